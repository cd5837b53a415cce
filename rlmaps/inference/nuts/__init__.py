"""Sampling hierarchical posteriors."""
