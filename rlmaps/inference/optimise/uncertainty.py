"""Standard errors and flags, from the curvature at each optimum."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from rlmaps.inference.optimise.search import Optima, Search
from rlmaps.parameters.space import PerUnit, Ranges

Marks = Bool[np.ndarray, "unit free"]

# The least distance from a bound, in standard errors, that an interval reckons with.
_ROOM = 0.5
# Intervals from n responses widen by 1 + this / n. It was set by simulation, where plain ones
# covered 92% with 100 trials or fewer.
_SMALL_SAMPLE = 6


def inverse_curvature(optima: Optima) -> Float[np.ndarray, "unit free free"]:
    curvature = np.nan_to_num(optima.curvature, posinf=0, neginf=0)
    diagonal = np.abs(np.diagonal(curvature, axis1=1, axis2=2))
    # The ridge turns a flat direction into a huge error instead of a singular matrix.
    ridge = np.eye(diagonal.shape[1]) * (1e-10 + 1e-13 * diagonal)[:, None]
    return np.linalg.inv(curvature + ridge)


def standard_errors(optima: Optima, ranges: Ranges) -> tuple[PerUnit, Marks]:
    """The standard errors, even on a bound, and which parameters are not identified.

    That is when the error exceeds the width of the bounds or, without bounds, both ten typical
    ranges and the estimate. Parameters at a bound count as unknown for the others' errors, so
    that one which only compensates for them is exposed.
    """
    variances = np.diagonal(inverse_curvature(optima), axis1=1, axis2=2)
    errors = np.sqrt(np.where(variances > 0, variances, np.inf)) * optima.slope
    scale = ranges.scale
    width = (ranges.high - ranges.low) * scale
    typical = (ranges.typical_high - ranges.typical_low) * scale
    widest = np.where(np.isinf(width), np.maximum(10 * typical, np.abs(optima.values)), width)
    at_bound = optima.at_low | optima.at_high
    # On a bound the slope holds an estimate in place, unless the likelihood is all but flat.
    unidentified = (errors > widest) & ~(at_bound & (errors < 1e3 * widest)) | optima.by_prior
    is_known = (optima.converged | ~np.isnan(optima.curvature).all(axis=(1, 2)))[:, None]
    return np.where(unidentified, np.nan, errors), unidentified & is_known


@np.errstate(all="ignore")
def interval(
    values: PerUnit, errors: PerUnit, ranges: Ranges, drop: float, n: Int[np.ndarray, " unit"]
) -> Float[np.ndarray, "unit free 2"]:
    """Symmetric on the link's scale, and from bound to bound where there is no error.

    Near a bound that would reach all the way to the other, so there the bound is moved back.
    """
    low, high = (x * ranges.scale for x in (ranges.low, ranges.high))
    below, above = (np.maximum(x, _ROOM * errors) for x in (values - low, high - values))
    rate = 1 / below + 1 / above
    reach = np.sqrt(2 * drop) * errors * (1 + _SMALL_SAMPLE / n[:, None])
    grown = np.expm1(np.multiply.outer([-1, 1], reach * rate))
    shifts = np.where(rate > 0, grown / (rate + grown / above), np.multiply.outer([-1, 1], reach))
    ends = np.stack([np.fmax(values + shifts[0], low), np.fmin(values + shifts[1], high)], axis=-1)
    return np.where(np.isnan(values)[..., None], np.nan, ends)


def blurred(
    optima: Optima, search: Search, index: int, errors: np.ndarray, blur: float
) -> tuple[np.ndarray, Float[np.ndarray, "2 unit"]]:
    """A scanned parameter's errors and interval, with a further, independent source of error."""
    scale, values = search.ranges.scale[:, index], optima.values[:, index]
    reach = np.hypot(optima.ends[:2, :, index] - values, np.sqrt(2 * search.drop) * blur * scale)
    bounds = (x[:, index] * scale for x in (search.ranges.low, search.ranges.high))
    return np.hypot(errors, blur * scale), np.clip(values + reach * [[-1], [1]], *bounds)


def poorly_determined(optima: Optima, ranges: Ranges) -> Marks:
    """Where a 99.5% profile interval spans more than two thirds of the typical range."""
    typical = (ranges.typical_high - ranges.typical_low) * ranges.scale
    return optima.ends[3] - optima.ends[2] > typical * 2 / 3


def flags(names: Sequence[str], optima: Optima, unidentified: Marks, vague: Marks) -> np.ndarray:
    """Each unit's flags as text, which is empty where there are none."""
    kinds = np.select([vague, unidentified, optima.at_low, optima.at_high], [1, 2, 3, 4], 0)
    marks = np.column_stack([kinds, ~optima.converged]).astype(np.uint8)
    # As bytes, rows sort many times faster than along an axis.
    _, firsts, which = np.unique(marks.view(f"S{marks.shape[1]}"), True, True)
    patterns = marks[firsts].tolist()
    words = (None, "poorly determined", "not identified", "at lower bound", "at upper bound")
    texts = [
        [f"{name} {words[kind]}" for name, kind in zip(names, pattern, strict=False) if kind]
        + ["did not converge"] * pattern[-1]
        for pattern in patterns
    ]
    return np.array(["; ".join(text) for text in texts], object)[which.ravel()]
