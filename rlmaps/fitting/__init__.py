"""Fitting each subject: the likelihood, the optimiser, starts and uncertainty."""
