"""How many points a search begins from, and where they lie."""

import numpy as np
from jaxtyping import Bool, Float

from rlmaps.core.space import PerUnit
from rlmaps.data.trials import Units

Scouts = Float[np.ndarray, "unit scout free"]

_LEADERS = 96


def default_starts(dimensions: int) -> int:
    return 4 if dimensions <= 2 else 8


def scouts_per_start(dimensions: int, lengths: Units, n_actions: int) -> Units:
    """More parameters make more optima to miss; more data make fewer, and cost more to search.

    The count depends on nothing but a unit's own length, so other units cannot change its fit.
    """
    bits = lengths * np.log2(max(n_actions, 2))
    rounded = 2 ** (np.round(2 * np.log2(bits / 200)) / 2)
    affordable = np.clip(23 * rounded**-0.7, 4, 64)
    # On long data, more scouts found no better optima for two parameters.
    wanted = np.where((dimensions <= 2) & (rounded >= 4), 1, 2.3 ** max(dimensions - 1, 0))
    return np.round(np.minimum(wanted, affordable)).astype(int)


def scouting_steps(dimensions: int, taken: int) -> int:
    """Steps until the next cull. With many parameters, early losses say little about late ones."""
    return min(dimensions, 3 if taken else 4)


def surviving(dimensions: int, taken: int) -> float:
    """The largest share of the scouts that goes on after so many steps."""
    return 0.5 ** ((0.75 * taken / min(max(dimensions, 1), 6)) ** 1.4)


def following_distance(dimensions: int, taken: int) -> float:
    """In search coordinates. Early steps are long, so lanes then merge from farther apart."""
    return max(0.4, min(dimensions, 6) ** 2 / 9 / taken)


def scatter(low: PerUnit, high: PerUnit, count: int, seed: int, on_faces: bool) -> Scouts:
    """The same evenly spread points (Roberts's sequence) in each unit's box.

    Optima on a bound often have narrow basins, so some points can be put on the box's faces.
    """
    dimensions, root = low.shape[1], 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (dimensions + 1))
    strides = root ** -np.arange(1.0, dimensions + 1)
    shares = (np.random.default_rng(seed).random(dimensions) + np.outer(range(count), strides)) % 1
    shares = np.clip(0.5 + (1.3 if on_faces else 0.9) * (shares - 0.5), 0, 1)
    return low[:, None] + (high - low)[:, None] * shares


def followers(points: Scouts, radius: float) -> Bool[np.ndarray, "unit scout"]:
    """Which scouts, given best first, are close behind one of the leaders."""
    ranked = np.ascontiguousarray(points.T, np.float32)
    behind = np.zeros(ranked.shape[1:], bool)
    for k in range(min(_LEADERS, len(behind) - 1)):
        behind[k + 1 :] |= ((ranked[:, k + 1 :] - ranked[:, k, None]) ** 2).sum(axis=0) < radius**2
    return behind.T
