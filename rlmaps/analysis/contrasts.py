"""Tests of a difference between two groups or conditions, on the last axis of many samples."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.errors import unknown

TESTS = ("t", "rank")
Samples = Float[np.ndarray, "*study subject"]
Numbers = Float[np.ndarray, "*study"]


class Contrast(NamedTuple):
    """The second sample less the first. `effect_size` is Hedges' g, of differences if paired."""

    difference: Numbers
    low: Numbers
    high: Numbers
    effect_size: Numbers
    effect_low: Numbers
    effect_high: Numbers
    t: Numbers
    df: Numbers
    p: Numbers


@np.errstate(invalid="ignore", divide="ignore")
def contrast(
    first: Samples, second: Samples, paired: bool, test: str, level: float = 0.95
) -> Contrast:
    """Welch's or the paired t test; for ranks, Mann-Whitney or Wilcoxon. NaN is skipped."""
    if test not in TESTS:
        raise unknown("test", test, TESTS)
    if paired:
        n, difference, variance = _moments(second - first)
        error, df, spread = np.sqrt(variance / n), n - 1.0, np.sqrt(variance)
        pooled_df, scale = df, 1 / n
    else:
        n, mean, variance = _moments(first)
        m, other_mean, other_variance = _moments(second)
        a, b, difference = variance / n, other_variance / m, other_mean - mean
        error, df = np.sqrt(a + b), (a + b) ** 2 / (a**2 / (n - 1) + b**2 / (m - 1))
        pooled_df, scale = n + m - 2.0, 1 / n + 1 / m
        spread = np.sqrt(((n - 1) * variance + (m - 1) * other_variance) / pooled_df)
    t, half = difference / error, special.stdtrit(df, (1 + level) / 2) * error
    effect = difference / spread * (1 - 3 / (4 * pooled_df - 1))
    effect_half = special.ndtri((1 + level) / 2) * np.sqrt(scale + effect**2 / (2 * pooled_df))
    p = 2 * special.stdtr(df, -np.abs(t)) if test == "t" else _rank_test(first, second, paired)
    bounds = (
        difference - half,
        difference + half,
        effect,
        effect - effect_half,
        effect + effect_half,
    )
    return Contrast(difference, *bounds, t, df, p)


def _moments(x: Samples) -> tuple[Numbers, Numbers, Numbers]:
    n = (~np.isnan(x)).sum(axis=-1)
    mean = np.nansum(x, axis=-1) / n
    return n, mean, np.nansum((x - mean[..., None]) ** 2, axis=-1) / (n - 1)


def _rank_test(first: Samples, second: Samples, paired: bool) -> Numbers:
    from scipy import stats

    if not paired:
        return stats.mannwhitneyu(first, second, axis=-1, nan_policy="omit").pvalue
    # With ties SciPy would enumerate permutations for each study, which takes minutes.
    method = "asymptotic" if first.ndim > 1 else "auto"
    return stats.wilcoxon(second - first, axis=-1, nan_policy="omit", method=method).pvalue
