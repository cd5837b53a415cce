"""Searching combinations of learning rules, parts and ties."""
