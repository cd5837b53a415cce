"""Searching for each unit's best parameters."""
