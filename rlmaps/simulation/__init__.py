"""Simulated subjects: in a task, or on the trials of a real experiment."""
