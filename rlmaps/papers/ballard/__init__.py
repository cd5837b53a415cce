"""Ballard, Wagner & McClure (2019), Nature Communications 10:1073."""
