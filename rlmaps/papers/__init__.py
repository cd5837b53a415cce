"""Reproductions of published analyses, written with the public API alone."""
