"""The evidence for an effect against none, and how much it hangs on the prior."""

import numpy as np

from rlmaps.inference.population import SPREAD, Population

_WIDTHS = {"bayes_factor": 1.0, "bayes_factor_narrow": 0.5, "bayes_factor_wide": 2.0}
_NORMAL = 1e6


def freedom(population: Population, name: str, fewest: int = 1) -> float:
    """The subjects less the effects between them. With under `fewest`, errors count as known."""
    regression = population.regressions[name]
    between = [
        x for x in regression.term_of_column if not any(map(regression.varies_within_subjects, x))
    ]
    count = len(population.subjects)
    return max(count - 1 - len(between), 1) if count >= fewest else _NORMAL


def bayes_factors(
    mean: float, variance: float, df: float, prior_mean: float, prior_variance: float
) -> dict[str, float]:
    """By the Savage-Dickey ratio, for the default prior, and for it halved and doubled.

    The estimate is on the link's scale, and the prior that it was made under is divided out. What
    remains is taken to be a t distribution, whose tails keep a large factor cautious.
    """
    precision = 1 / variance - 1 / prior_variance
    if not precision > 0.01 / prior_variance:
        return dict.fromkeys(_WIDTHS, 1.0)
    centre, scale = (mean / variance - prior_mean / prior_variance) / precision, precision**-0.5

    def log_likelihood(x: np.ndarray | float) -> np.ndarray:
        return -(df + 1) / 2 * np.log1p(((x - centre) / scale) ** 2 / df)

    factors = {}
    for name, width in _WIDTHS.items():
        sd, steps = width * SPREAD, np.linspace(-8, 8, 801)
        grid = np.union1d(sd * steps, centre + scale * steps)
        logs = log_likelihood(grid) - log_likelihood(0.0) - (grid / sd) ** 2 / 2
        with np.errstate(over="ignore"):
            factors[name] = float(np.trapezoid(np.exp(logs), grid) / (sd * np.sqrt(2 * np.pi)))
    return factors
