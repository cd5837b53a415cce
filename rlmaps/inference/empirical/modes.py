"""Finding each unit's best mode, under what the population says about it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rlmaps.inference.empirical.likelihoods import Found, Likelihoods, Points
from rlmaps.inference.empirical.mixed import Matrices, power
from rlmaps.inference.optimise.starts import default_starts, even_shares
from rlmaps.parameters.space import PerUnit

_CANDIDATES_PER_START = 6
_PEERS = 32
_MOST_STEPS = 25
# In log density.
_CLOSE = 0.002


class Modes(NamedTuple):
    """Each unit's local optima. `cost` is the loss with the prior's penalty."""

    points: Points
    found: Found
    cost: Float[np.ndarray, "point unit"]


def first_modes(likelihoods: Likelihoods, mean: PerUnit, covariance: Matrices, seed: int) -> Modes:
    """From the prior's centre, and from points around it that lie far apart.

    The points that fit best would mostly lie in one broad basin, and miss a narrow one.
    """
    size, starts = mean.shape[1], default_starts(mean.shape[1])
    around = 4 * even_shares(_CANDIDATES_PER_START * starts, size, seed) - 2
    points = np.vstack([np.zeros(size), around])
    standard = np.repeat(points[_far_apart(points, starts), None], len(mean), axis=1)
    return _descend(likelihoods, mean, power(covariance, 0.5), standard)


def modes_from(
    likelihoods: Likelihoods,
    mean: PerUnit,
    covariance: Matrices,
    old: Points,
    steps: int = _MOST_STEPS,
) -> Modes:
    """From earlier points, as near to them as this prior allows."""
    root = power(covariance, 0.5)
    nearest = np.linalg.solve(covariance + 1e-3 * np.eye(mean.shape[1]), root)
    return _descend(likelihoods, mean, root, np.matvec(nearest, old - mean), steps)


def with_peers(likelihoods: Likelihoods, modes: Modes) -> Points:
    """The same modes, but those that were found twice give way to other units' that fit well.

    People who alternate, say, have a narrow mode, which some of them find and the rest miss.
    """
    units = np.arange(modes.cost.shape[1])
    best = np.nan_to_num(modes.points[modes.cost.argmin(axis=0), units])
    peers = np.array(_far_apart(best, min(_PEERS, len(units))))
    losses = likelihoods.losses(np.repeat(best[peers, None], len(units), axis=1))
    is_near = np.abs(modes.points[:, None] - modes.points).max(axis=-1) < 0.3
    is_repeat = (is_near & np.tri(len(is_near), k=-1, dtype=bool)[..., None]).any(axis=1)
    ranks = np.clip(is_repeat.cumsum(axis=0) - 1, 0, len(peers) - 1)
    taken = peers[np.take_along_axis(np.argsort(losses, axis=0), ranks, axis=0)]
    return np.where(is_repeat[..., None], best[taken], modes.points)


def _far_apart(points: Float[np.ndarray, "point free"], count: int) -> list[int]:
    """The first, and then each time the one that is farthest from all that were taken."""
    taken, distances = [0], np.full(len(points), np.inf)
    while len(taken) < count:
        distances = np.minimum(distances, np.abs(points - points[taken[-1]]).sum(axis=1))
        taken.append(int(distances.argmax()))
    return taken


def _descend(
    likelihoods: Likelihoods,
    mean: PerUnit,
    root: Matrices,
    standard: Points,
    steps: int = _MOST_STEPS,
) -> Modes:
    """Fisher scoring in the prior's standard deviations. A step that fails is tried shorter."""

    def evaluated(standard: Points) -> Modes:
        found = likelihoods(points := mean + np.matvec(root, standard))
        return Modes(points, found, found.loss + 0.5 * (standard**2).sum(axis=-1))

    here, reach = evaluated(standard), np.ones(standard.shape[:2])
    for _ in range(steps):
        slope = np.matvec(root, here.found.gradient) + standard
        curvature = root @ here.found.information @ root + np.eye(mean.shape[1])
        step = -np.linalg.solve(curvature, slope[..., None])[..., 0]
        gain = -0.5 * np.vecdot(step, slope) * reach
        # Only a start that could still overtake its unit's best is worth waiting for.
        is_open = (gain > _CLOSE) & (here.cost - 4 * gain - 2 < here.cost.min(axis=0))
        if not len(rows := np.flatnonzero(is_open.any(axis=1))):
            break
        longest = np.abs(np.matvec(root, step)).max(axis=-1)
        tried = (standard + step * (reach / np.maximum(longest, 1))[..., None])[rows]
        there = evaluated(tried)
        better = there.cost < here.cost[rows]
        places, units = np.nonzero(better)
        olds = standard, here.points, here.cost, *here.found
        for old, new in zip(olds, (tried, there.points, there.cost, *there.found), strict=True):
            old[rows[places], units] = new[better]
        reach[rows] = np.where(better, np.minimum(1.5 * reach[rows], 1), reach[rows] / 3)
    return here
