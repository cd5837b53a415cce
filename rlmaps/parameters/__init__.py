"""From a fitter's coefficients to a model: bounds, links, priors and formulas."""
