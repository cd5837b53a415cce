"""From a fitted model to neural data: regressors, regressions and pattern similarity."""
