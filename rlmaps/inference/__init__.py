"""Estimating parameters: by optimising, by empirical Bayes or by sampling."""
