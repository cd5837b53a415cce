"""Scanning a parameter over which the likelihood is flat in places.

There a search stands still, and the curvature at an optimum says nothing of how far the next
plateau is. So the parameter is held at each point of a grid, with the others refitted.
"""

import numpy as np
from jaxtyping import Float

from rlmaps.fitting.descent import Rows
from rlmaps.fitting.racing import Track, heats

Points = Float[np.ndarray, "unit point"]


def scan(
    track: Track, goals: Rows, best: Rows, index: int, drop: float
) -> tuple[Rows, Float[np.ndarray, "unit 2"]]:
    """The best lanes after the scan, and the outermost points whose loss is within `drop` of
    theirs.

    An end is infinite where the interval reaches the bound.
    """
    at = track.descent.at
    is_alone = at.point.stop - at.point.start == 1
    low, high = (np.sinh(goals[:, side.start + index]) for side in (at.goal.low, at.goal.high))
    grid = np.arcsinh(np.linspace(low, high, 128 if is_alone else 32, axis=1))
    losses, starts = _held(track, goals, best, index, grid)
    released = goals.copy()
    released[:, at.point] = starts[np.arange(len(grid)), losses.argmin(axis=1)]
    best = track.better(best, track.polish(released))

    limit = best[:, at.best.loss, None] + drop
    grid = np.column_stack([grid, best[:, at.best.point][:, index]])
    losses = np.column_stack([losses, best[:, at.best.loss]])
    brackets = [_bracket(grid, losses, limit, side)[:2] for side in (-1, 1)]
    count = 16 if is_alone else 4
    finer = np.hstack([np.linspace(a, b, count + 2, axis=1)[:, 1:-1] for a, b in brackets])
    grid = np.hstack([grid, finer])
    losses = np.hstack([losses, _held(track, goals, best, index, finer)[0]])
    ends = []
    for side in (-1, 1):
        inner, outer, share = _bracket(grid, losses, limit, side)
        ends.append(np.where(inner == outer, side * np.inf, inner + share * (outer - inner)))
    return best, np.column_stack(ends)


def _held(
    track: Track, goals: Rows, best: Rows, index: int, grid: Points
) -> tuple[Points, Float[np.ndarray, "unit point free"]]:
    """The least loss with the parameter at each point, and where it is found."""
    at, count = track.descent.at, grid.shape[1]
    losses, points = np.empty(grid.shape), np.empty((*grid.shape, best[:, at.point].shape[1]))
    for some in heats(np.arange(len(goals)), count):
        rows = np.repeat(goals[some], count, axis=0)
        rows[:, at.point] = np.repeat(best[some, at.best.point], count, axis=0)
        for field in (at.point, at.goal.low, at.goal.high):
            rows[:, field.start + index] = grid[some].ravel()
        rows = track.polish(rows, roughly=True).reshape(len(some), count, -1)
        losses[some], points[some] = rows[..., at.best.loss], rows[..., at.best.point]
    return losses, points


def _bracket(grid: Points, losses: Points, limit: np.ndarray, side: int) -> tuple[np.ndarray, ...]:
    """The outermost point within the limit, the next beyond it if any, and where between them
    the loss would cross."""
    units, outward = np.arange(len(grid)), side * grid
    inner = np.where(losses <= limit, outward, -np.inf).argmax(axis=1)
    is_beyond = outward > outward[units, inner, None]
    outer = np.where(
        is_beyond.any(axis=1), np.where(is_beyond, outward, np.inf).argmin(axis=1), inner
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        share = (limit[:, 0] - losses[units, inner]) / (losses[units, outer] - losses[units, inner])
    return grid[units, inner], grid[units, outer], np.nan_to_num(share, posinf=0, neginf=0)
