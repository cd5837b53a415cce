"""Scanning a parameter over which the likelihood is flat in places.

There a search stands still, and the curvature at an optimum says nothing of how far the next
plateau is. So the parameter is held at each point of a grid, with the others refitted.
"""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Float

from rlmaps.inference.optimise.descent import Packed
from rlmaps.inference.optimise.racing import Runner, batches_of
from rlmaps.inference.optimise.stepper import Iterate

Points = Float[np.ndarray, "unit point"]

# The drop for 99.5%. A plateau just outside the 95% interval is still a real possibility.
_GENEROUS = 3.94


def scan(
    runner: Runner, objectives: Packed, best: Packed, index: int, drop: float
) -> tuple[Packed, Float[np.ndarray, "unit 4"]]:
    """The best lanes after the scan, and the outermost points whose loss is within `drop` of
    theirs.

    The ends of the 99.5% interval follow. An end is infinite where the interval reaches the bound.
    """
    at = runner.descent.at
    is_alone = at.point.stop - at.point.start == 1
    low, high = (
        np.sinh(objectives[:, side.start + index]) for side in (at.objective.low, at.objective.high)
    )
    grid = np.arcsinh(np.linspace(low, high, 128 if is_alone else 32, axis=1))
    best, losses = _improved(runner, objectives, best, index, grid, not is_alone)

    # Every clipped step puts a kink in the likelihood, so it is rough near its optimum too.
    centre, spacing = np.sinh(best[:, at.best.point][:, index]), (high - low) / grid.shape[1]
    near = np.arcsinh(
        [np.maximum(centre - 2 * spacing, low), np.minimum(centre + 2 * spacing, high)]
    )
    spans: list[Any] = [
        near,
        *(_bracket(grid, losses, best, at, index, drop, side)[:2] for side in (-1, 1)),
    ]
    count = 20 if is_alone else 4
    finer = np.hstack([np.linspace(a, b, count + 2, axis=1)[:, 1:-1] for a, b in spans])
    best, more = _improved(runner, objectives, best, index, finer, True)
    grid, losses = np.hstack([grid, finer]), np.hstack([losses, more])
    ends = []
    for each, side in itertools.product((drop, _GENEROUS), (-1, 1)):
        inner, outer, share = _bracket(grid, losses, best, at, index, each, side)
        ends.append(np.where(inner == outer, side * np.inf, inner + share * (outer - inner)))
    return best, np.column_stack(ends)


def _improved(
    runner: Runner, objectives: Packed, best: Packed, index: int, grid: Points, descend: bool
) -> tuple[Packed, Points]:
    """The best lanes given the grid's lowest point or a descent from it, and the loss at each
    point."""
    at, count = runner.descent.at, grid.shape[1]
    losses = np.empty(grid.shape)
    points = np.empty((*grid.shape, best[:, at.point].shape[1]))
    for some in batches_of(np.arange(len(objectives)), count):
        rows = np.repeat(objectives[some], count, axis=0)
        rows[:, at.point] = np.repeat(best[some, at.best.point], count, axis=0)
        for field in (at.point, at.objective.low, at.objective.high):
            rows[:, field.start + index] = grid[some].ravel()
        rows = runner.polish(rows, roughly=True).reshape(len(some), count, -1)
        losses[some], points[some] = rows[..., at.best.loss], rows[..., at.best.point]
    released = objectives.copy()
    released[:, at.point] = points[np.arange(len(grid)), losses.argmin(axis=1)]
    found = runner.polish(released, roughly=True) if descend else runner.evaluate(released)
    return runner.better(best, found), losses


def _bracket(
    grid: Points, losses: Points, best: Packed, at: Iterate, index: int, drop: float, side: int
) -> tuple[np.ndarray, ...]:
    """The outermost point within `drop` of the best, the next beyond it if any, and where between
    them the loss would cross."""
    grid = np.column_stack([grid, best[:, at.best.point][:, index]])
    losses = np.column_stack([losses, best[:, at.best.loss]])
    limit = best[:, [at.best.loss]] + drop
    units, outward = np.arange(len(grid)), side * grid
    inner = np.where(losses <= limit, outward, -np.inf).argmax(axis=1)
    is_beyond = outward > outward[units, inner, None]
    outer = np.where(
        is_beyond.any(axis=1), np.where(is_beyond, outward, np.inf).argmin(axis=1), inner
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        share = (limit[:, 0] - losses[units, inner]) / (losses[units, outer] - losses[units, inner])
    return grid[units, inner], grid[units, outer], np.nan_to_num(share, posinf=0, neginf=0)
