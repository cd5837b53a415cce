"""How large a column's values are, and between which two its rewards lie, jackpots aside."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

Values = Float[np.ndarray, " step"]

# Enough to show how a study pays, however large its table is.
_HISTORIES, _SAMPLE = 2000, 30
_FEWEST, _EARLY = 10, 200
# The units of two groups differ by more than this factor, and subjects' luck by less.
_OTHER_UNIT = 4


def usual_largest(
    sizes: Any, reduce: Callable[[Any, str], np.ndarray], per_step: Callable[[np.ndarray], Any]
) -> Float[np.ndarray, " unit"]:
    """Each unit's largest size that is no jackpot, or 0 if all are 0. It needs no sorting.

    A jackpot is more than twice as large as all but a tenth of the sizes above 0, or all others.
    `reduce` takes each unit's "max" or "sum", so that `sizes` may stay on an accelerator.
    """
    top, few = reduce(sizes, "max"), np.maximum(reduce(sizes > 0, "sum") / 10, 1)
    while (is_rare := (reduce(sizes > per_step(top / 2), "sum") <= few) & (top > 0)).any():
        below = reduce(sizes * (sizes < per_step(0.9 * top)), "max")
        if not (is_rare := is_rare & (below > 0)).any():
            break
        top = np.where(is_rare, below, top)
    return top


def shared(largest: Float[np.ndarray, " unit"]) -> float:
    """The same rule among the units' own, so that no single subject sets the scale of all."""
    found = usual_largest(largest, lambda x, how: getattr(x, how)(keepdims=True), lambda x: x)
    return float(found[0]) or 1.0


def with_outcome(columns: Mapping[str, Any]) -> Any:
    """The steps whose reward is real. Before a trial's last step, 0 only fills the column."""
    is_filler = ~columns["terminal"] & (columns["reward"] == 0) if "terminal" in columns else False
    return columns.get("teaches", np.ones(columns["reward"].shape, bool)) > is_filler


def usual_range(rewards: Values) -> tuple[float, float]:
    """From the 5th to the 95th percentile. If those are one value, the rest give the other end."""
    if not len(rewards):
        return 0.0, 0.0
    low, high = float(rewards.min()), float(rewards.max())
    if min(np.count_nonzero(rewards == x) for x in (low, high)) <= 0.05 * len(rewards):
        low, high = np.quantile(rewards, [0.05, 0.95], method="nearest").tolist()
    if low < high:
        return low, high
    others = rewards[rewards != low]
    other = float(np.quantile(others, 0.5, method="nearest")) if len(others) else 0.0
    return min(low, other), max(low, other)


def range_met(rewards: Values, counts: Int[np.ndarray, " history"]) -> tuple[float, float]:
    """Learners soon avoid the worse actions, so the first rewards of histories may widen it."""
    low, high = usual_range(rewards)
    counts = counts[counts > 0]
    places = np.arange(max(_EARLY // max(len(counts), 1), 5))
    early = rewards[((np.cumsum(counts) - counts)[:, None] + places)[places < counts[:, None]]]
    if len(early) < _EARLY / 2:
        return low, high
    first, last = np.quantile(early, [0.05, 0.95], method="nearest").tolist()
    return min(low, first), max(high, last)


@np.errstate(over="ignore")
def frames(
    rewards: Values,
    is_real: Bool[np.ndarray, " step"],
    firsts: Int[np.ndarray, " history"],
    scales: Float[np.ndarray, " history"],
) -> tuple[list[tuple[float, float]], Int[np.ndarray, " history"]]:
    """The usual range of each way in which a study pays, and the way of each history.

    Most studies have one. Gains and losses that never overlap are two, as are cents and dollars.
    """
    counts = np.add.reduceat(is_real, firsts, dtype=int)
    taught = rewards if counts.sum() == len(rewards) else rewards[is_real]
    long = np.flatnonzero(counts >= _FEWEST)
    # Evenly spaced histories could all be of one frame, if frames alternate.
    long = np.random.default_rng(0).permutation(long)[:_HISTORIES]
    places = counts[long, None] * np.arange(_SAMPLE) // _SAMPLE
    sample = taught[(np.cumsum(counts) - counts)[long, None] + places]
    low, high = np.sort(sample)[:, [_SAMPLE // 10, -1 - _SAMPLE // 10]].T
    levels = _gaps(low[low < high], high[low < high])
    units = _gaps(scales[long], _OTHER_UNIT * scales[long])
    if not len(levels) + len(units):
        return [range_met(taught, counts)], np.zeros(len(firsts), int)
    history = np.repeat(np.arange(len(firsts)), counts)
    by_history = pd.Series(taught).groupby(history)
    # The middle of a range lies inside it, where the median of 0 and 1 would be at an end.
    middles = (by_history.quantile(0.1) + by_history.quantile(0.9)) / 2
    middles = middles.reindex(range(len(firsts)), fill_value=0.0).to_numpy()
    keys = np.searchsorted(levels, middles) * (len(units) + 1) + np.searchsorted(units, scales)
    frame = np.unique(keys, return_inverse=True)[1]
    members = (frame == i for i in range(frame.max() + 1))
    return [range_met(taught[x[history]], counts[x]) for x in members], frame


def _gaps(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A point in each gap between overlapping intervals."""
    starts, ends = np.sort(low)[1:], np.sort(high)[:-1]
    return ((starts + ends) / 2)[starts >= ends]
