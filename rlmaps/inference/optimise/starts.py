"""How many points a search begins from, and where they lie."""

import numpy as np
from jaxtyping import Float

from rlmaps.data.trials import Units
from rlmaps.engine.protocol import MANY_PARAMETERS
from rlmaps.parameters.space import PerUnit

Candidates = Float[np.ndarray, "unit candidate free"]


def default_starts(dimensions: int) -> int:
    return 4 if dimensions <= 2 else 8 if dimensions <= MANY_PARAMETERS else 1


def candidates_per_start(dimensions: int, lengths: Units, n_actions: int) -> Units:
    """More parameters make more optima to miss; more data make fewer, and cost more to search.

    The count depends on nothing but a unit's own length, so other units cannot change its fit.
    """
    if dimensions > MANY_PARAMETERS:
        return np.ones_like(lengths)
    bits = lengths * np.log2(max(n_actions, 2))
    rounded = 2 ** (np.round(2 * np.log2(bits / 200)) / 2)
    affordable = np.clip(23 * rounded**-0.7, 4, 64)
    # On long data, more candidates found no better optima for two parameters.
    wanted = np.where((dimensions <= 2) & (rounded >= 4), 1, 2.3 ** max(dimensions - 1, 0))
    return np.round(np.minimum(wanted, affordable)).astype(int)


def even_shares(count: int, dimensions: int, seed: int) -> Float[np.ndarray, "point free"]:
    """Evenly spread points in the unit box (Roberts's sequence)."""
    root = 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (dimensions + 1))
    strides = root ** -np.arange(1.0, dimensions + 1)
    return (np.random.default_rng(seed).random(dimensions) + np.outer(range(count), strides)) % 1


def scatter(low: PerUnit, high: PerUnit, count: int, seed: int, on_faces: bool) -> Candidates:
    """The same evenly spread points in each unit's box.

    Optima on a bound often have narrow basins, so some points can be put on the box's faces.
    """
    shares = even_shares(count, low.shape[1], seed)
    shares = np.clip(0.5 + (1.3 if on_faces else 0.9) * (shares - 0.5), 0, 1)
    return low[:, None] + (high - low)[:, None] * shares
