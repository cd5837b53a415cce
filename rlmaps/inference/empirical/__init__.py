"""Empirical Bayes: a normal population on the links' scales, with a Gaussian for each unit."""
