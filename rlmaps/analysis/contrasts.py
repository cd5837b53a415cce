"""Tests of a difference between two groups or conditions, on the last axis of many samples."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.errors import DataError, unknown

TESTS = ("pooled", "trimmed", "t", "rank")
_TRIMMED = 0.2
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
    """Welch's or the paired t test, perhaps of trimmed means (Yuen 1974); for ranks, Mann-Whitney
    or Wilcoxon. NaN is skipped."""
    if test not in TESTS:
        raise unknown("test", test, TESTS)
    moments = _trimmed_moments if test == "trimmed" else _moments
    if paired:
        n, difference, variance = moments(second - first)
        error, df, spread = np.sqrt(variance / n), n - 1.0, np.sqrt(variance)
        pooled_df, scale = df, 1 / n
    else:
        n, mean, variance = moments(first)
        m, other_mean, other_variance = moments(second)
        a, b, difference = variance / n, other_variance / m, other_mean - mean
        error, df = np.sqrt(a + b), (a + b) ** 2 / (a**2 / (n - 1) + b**2 / (m - 1))
        pooled_df, scale = n + m - 2.0, 1 / n + 1 / m
        spread = np.sqrt(((n - 1) * variance + (m - 1) * other_variance) / pooled_df)
    t, half = difference / error, special.stdtrit(df, (1 + level) / 2) * error
    effect = difference / spread * (1 - 3 / (4 * pooled_df - 1))
    effect_half = special.ndtri((1 + level) / 2) * np.sqrt(scale + effect**2 / (2 * pooled_df))
    p = _rank_test(first, second, paired) if test == "rank" else 2 * special.stdtr(df, -np.abs(t))
    bounds = (
        difference - half,
        difference + half,
        effect,
        effect - effect_half,
        effect + effect_half,
    )
    return Contrast(difference, *bounds, t, df, p)


def centre_of(x: Samples, test: str) -> float:
    return float((_trimmed_moments if test == "trimmed" else _moments)(x)[1])


def adjusted_contrast(
    values: Samples,
    predictor: Samples,
    held: Float[np.ndarray, "subject column"],
    test: str,
    level: float,
) -> Contrast:
    """The slope on a predictor with other columns held, and its size in standard deviations.

    Errors allow for unequal variances (HC3). For "trimmed" the fit is Huber's, and for "rank" the
    p is that of a fit to ranks.
    """
    import statsmodels.api as sm
    from scipy import linalg, stats

    known = ~np.isnan(values)
    others = linalg.orth(np.column_stack([np.ones(len(values)), held])[known])
    y, x = values[known], np.column_stack([predictor[known], others])
    if (df := len(y) - x.shape[1]) < 1 or np.linalg.matrix_rank(x) < x.shape[1]:
        raise DataError("The covariates leave no subjects, or no part of the factor, to test.")
    fit = sm.RLM(y, x).fit() if test == "trimmed" else sm.OLS(y, x).fit(cov_type="HC3")
    ranked = sm.OLS(stats.rankdata(y), x).fit(cov_type="HC3") if test == "rank" else fit
    ends = fit.params[0] + special.stdtrit(df, (1 + level) / 2) * fit.bse[0] * np.array([0, -1, 1])
    unit = 1.0 if len(np.unique(x[:, 0])) == 2 else x[:, 0].std()
    spread = fit.scale if test == "trimmed" else np.sqrt(fit.scale)
    p = 2 * special.stdtr(df, -abs(ranked.tvalues[0]))
    return Contrast._make([*ends, *(ends * unit / spread), fit.tvalues[0], df, p])


def _moments(x: Samples) -> tuple[Numbers, Numbers, Numbers]:
    n = (~np.isnan(x)).sum(axis=-1)
    mean = np.nansum(x, axis=-1) / n
    return n, mean, np.nansum((x - mean[..., None]) ** 2, axis=-1) / (n - 1)


def _trimmed_moments(x: Samples) -> tuple[Numbers, Numbers, Numbers]:
    """The number kept, their mean, and the winsorised squares over that number less one."""
    x, n = np.sort(x, axis=-1), (~np.isnan(x)).sum(axis=-1, keepdims=True)
    cut, place = (_TRIMMED * n).astype(int), np.arange(x.shape[-1])
    winsorised = np.take_along_axis(x, np.clip(place, cut, n - 1 - cut), axis=-1)
    kept, mean, _ = _moments(np.where((place >= cut) & (place < n - cut), x, np.nan))
    count, _, variance = _moments(np.where(place < n, winsorised, np.nan))
    return kept, mean, variance * (count - 1) / (kept - 1)


def _rank_test(first: Samples, second: Samples, paired: bool) -> Numbers:
    from scipy import stats

    if not paired:
        return stats.mannwhitneyu(first, second, axis=-1, nan_policy="omit").pvalue
    # With ties SciPy would enumerate permutations for each study, which takes minutes.
    method = "asymptotic" if first.ndim > 1 else "auto"
    return stats.wilcoxon(second - first, axis=-1, nan_policy="omit", method=method).pvalue
