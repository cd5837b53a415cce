"""Hierarchical models of subjects: sampled, or fitted by empirical Bayes."""
