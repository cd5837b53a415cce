"""Reproductions of published analyses, which analyse through the public functions alone."""
