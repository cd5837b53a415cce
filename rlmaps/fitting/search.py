"""The search for each unit's best point: many scouts, a few starts, and one polish.

Scouts take a few steps, the worse half is dropped, and so on until `starts` remain; those run to
convergence. All that uses a float32 likelihood. The best is then polished in float64.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from rlmaps.core.space import PerUnit, Ranges
from rlmaps.data.trials import Trials, Units
from rlmaps.execution.chunks import power_of_two
from rlmaps.execution.resuming import remembered
from rlmaps.fitting.descent import Descent, Rows
from rlmaps.fitting.starts import followers, scatter, scouting_steps, scouts_per_start
from rlmaps.fitting.stepper import DONE, RUNNING, STALLED

Columns = dict[str, Array]

CHUNK_STEPS = 1 << 19
_LANES_AT_ONCE = 1 << 15
# Tolerances are in log-likelihood, and the other constants in search coordinates.
_ROUGH, _FINE, _CONVERGED = 1e-4, 1e-9, 1e-3
_BEYOND_TYPICAL = 2.5
_FARTHEST = 25.0
_FINAL_GUESSES = 8
_NEIGHBOURS, _NEAR = 16, 1.0
_FOLLOWING = 0.4
_AT_BOUND = 1e-7
# Exactly on a bound a model may divide by 0, or take the wrong side of a kink.
_ROUGH_INSET, _FINE_INSET = 3e-6, 1e-11


class Optima(NamedTuple):
    """Each unit's optimum. `slope` turns the search coordinates of `curvature` into its units."""

    values: PerUnit
    loglik: Float[np.ndarray, " unit"]
    converged: Bool[np.ndarray, " unit"]
    at_low: Bool[np.ndarray, "unit free"]
    at_high: Bool[np.ndarray, "unit free"]
    slope: PerUnit
    curvature: Float[np.ndarray, "unit free free"]


@dataclasses.dataclass(frozen=True)
class Search:
    """`guesses` are further points to start from, in float64; with no `starts`, the only ones."""

    descent: Descent
    trials: Trials
    ranges: Ranges
    coefficients: Float[np.ndarray, "unit coefficient"]
    starts: int
    seed: int
    max_iterations: int
    guesses: Float[np.ndarray, "unit guess free"] | None = None
    cornered: tuple[int, ...] = ()
    looks_around: bool = False

    def __call__(self, units: Units) -> Optima:
        columns = self._columns(units)

        def inputs() -> Any:
            given = [
                *vars(self.ranges).values(),
                self.coefficients,
                self.trials.lengths,
                self.guesses,
            ]
            own = [x[units] for x in given if x is not None]
            return (
                self.descent.digest(columns),
                columns,
                own,
                (self.starts, self.looks_around, self.cornered),
                self.seed,
                self.max_iterations,
            )

        return Optima(*remembered(inputs, lambda: self._search(units, columns)))

    def _search(self, units: Units, columns: Columns) -> Optima:
        found = [self._from_scouts(units, columns)] if self.starts else []
        if self.guesses is not None:
            found.append(self._from_guesses(self.guesses[units], units, columns))
        best = self._better(found[0], found[-1])
        if self.looks_around:
            best = self._better(best, self._nearby(best, units, columns))
        for index in self.cornered:
            best = self._better(best, self._at_corner(best, index, units, columns))
        return self._optima(best, units, columns)

    def _better(self, rows: Rows, others: Rows) -> Rows:
        loss = self.descent.at.best.loss
        return np.where((others[:, loss] < rows[:, loss])[:, None], others, rows)

    def _nearby(self, best: Rows, units: Units, columns: Columns) -> Rows:
        """A few given starts miss optima just across a kink, which scouts would find."""
        at, goals = self.descent.at, self._goals(units, _FINE_INSET)
        rough, centre = self._goals(units, _ROUGH_INSET), best[:, at.best.point]
        for some in _batches(np.arange(len(units)), _NEIGHBOURS):
            rows = np.repeat(rough[some], _NEIGHBOURS, axis=0)
            points = scatter(
                centre[some] - _NEAR, centre[some] + _NEAR, _NEIGHBOURS, self.seed, True
            )
            rows[:, at.point] = np.clip(
                points.reshape(len(rows), -1), rows[:, at.goal.low], rows[:, at.goal.high]
            )
            goals[some, at.point] = self._race(rows, _NEIGHBOURS, columns, True, apart=0.02)[
                :, at.best.point
            ]
        return self._polish(goals, columns)

    def _at_corner(self, best: Rows, index: int, units: Units, columns: Columns) -> Rows:
        """Steps that straddle a corner stall, so the rest are polished with it held."""
        at, rows = self.descent.at, self._goals(units, _FINE_INSET)
        values = rows[:, at.goal.scale] * rows[:, at.goal.knee] * np.sinh(best[:, at.best.point])
        values[:, index] = np.round(values[:, index])
        sides = [side.start + index for side in (at.goal.low, at.goal.high)]
        rows = self._placed(rows, values)
        rows[:, sides] = rows[:, [at.point.start + index]]
        rows = self._polish(rows, columns)
        rows[:, sides] = best[:, sides]
        return rows

    def scouts(self, lengths: Units) -> Units:
        dimensions, n_actions = self.ranges.low.shape[1], self.trials.design.n_actions
        return self.starts * scouts_per_start(dimensions, lengths, n_actions)

    def _from_guesses(self, guesses: np.ndarray, units: Units, columns: Columns) -> Rows:
        at, goals, count = self.descent.at, self._goals(units, _FINE_INSET), guesses.shape[1]
        for some in _batches(np.arange(len(units)), count):
            rows = self._placed(np.repeat(goals[some], count, axis=0), guesses[some])
            goals[some, at.point] = self._race(rows, count, columns, single=False)[:, at.best.point]
        return self._polish(goals, columns)

    def _placed(self, rows: Rows, values: np.ndarray) -> Rows:
        at = self.descent.at
        points = np.arcsinh(
            values.reshape(len(rows), -1) / (rows[:, at.goal.scale] * rows[:, at.goal.knee])
        )
        rows[:, at.point] = np.clip(points, rows[:, at.goal.low], rows[:, at.goal.high])
        return rows

    def information(self, values: PerUnit, units: Units) -> Float[np.ndarray, "unit free free"]:
        """The information at these values, in search coordinates."""
        rows = self._placed(self._goals(units, _FINE_INSET), values)
        rows = self.descent.advance(rows, self._columns(units), 1, _FINE, False)
        return rows[:, self.descent.at.best.information].reshape(*values.shape, values.shape[1])

    def _from_scouts(self, units: Units, columns: Columns) -> Rows:
        at = self.descent.at
        rough, fine = self._goals(units, _ROUGH_INSET), self._goals(units, _FINE_INSET)
        best = self._explore(rough, units, columns, single=True)
        if (overflowed := np.isinf(best[:, at.best.loss])).any():
            best[overflowed] = self._explore(
                rough[overflowed], units[overflowed], columns, single=False
            )
        point = best[:, at.best.point]
        if self.descent.stepper.uses_information:
            for side in (at.goal.low, at.goal.high):
                point = np.where(point == rough[:, side], fine[:, side], point)
        fine[:, at.point] = point
        return self._polish(fine, columns)

    def _columns(self, units: Units) -> Columns:
        """The units' steps on the device, in arrays whose size rarely calls for a compilation."""
        steps, total = self.trials.steps_of(units), self.trials.lengths[units].sum()
        size, columns = max(CHUNK_STEPS, power_of_two(total)), {}
        for name, column in self.trials.columns.items():
            columns[name] = np.zeros((size, *column.shape[1:]), column.dtype)
            columns[name][:total] = column[steps]
        return jax.device_put(columns)

    def _goals(self, units: Units, inset: float) -> Rows:
        at, ranges = self.descent.at.goal, self.ranges
        rows = np.zeros((len(units), self.descent.width))
        lengths = self.trials.lengths[units]
        rows[:, at.first], rows[:, at.length] = np.cumsum(lengths) - lengths, lengths
        rows[:, at.coefficients], rows[:, at.scale] = self.coefficients[units], ranges.scale[units]
        width = ranges.typical_high[units] - ranges.typical_low[units]
        signed = (ranges.low[units] < 0) & (ranges.high[units] > 0)
        knee = rows[:, at.knee] = width * np.where(signed, 1, 0.2)
        low, high = (np.arcsinh(x[units] / knee) for x in (ranges.low, ranges.high))
        margin = inset * np.minimum(high - low, 1)
        rows[:, at.low] = np.where(np.isinf(low), -_FARTHEST, low + margin)
        rows[:, at.high] = np.where(np.isinf(high), _FARTHEST, high - margin)
        return rows

    def _explore(self, goals: Rows, units: Units, columns: Columns, single: bool) -> Rows:
        """Each unit's best lane."""
        at, best = self.descent.at, np.empty_like(goals)
        knee = goals[:, at.goal.knee]

        def edge(declared: PerUnit, typical: PerUnit, beyond: float) -> PerUnit:
            stated, usual = (np.arcsinh(x[units] / knee) for x in (declared, typical))
            within = np.clip(usual + beyond, goals[:, at.goal.low], goals[:, at.goal.high])
            return np.where(np.isnan(stated), within, stated)

        low = edge(self.ranges.search_low, self.ranges.typical_low, -_BEYOND_TYPICAL)
        high = edge(self.ranges.search_high, self.ranges.typical_high, _BEYOND_TYPICAL)
        counts = self.scouts(self.trials.lengths[units])
        for count in np.unique(counts):
            for some in _batches(np.flatnonzero(counts == count), count):
                rows = np.repeat(goals[some], count, axis=0)
                points = scatter(
                    low[some], high[some], count, self.seed, self.descent.stepper.uses_information
                )
                points = points.reshape(len(rows), knee.shape[1])
                rows[:, at.point] = np.clip(points, rows[:, at.goal.low], rows[:, at.goal.high])
                best[some] = self._race(rows, count, columns, single)
        return best

    def _race(
        self, rows: Rows, count: int, columns: Columns, single: bool, apart: float = _FOLLOWING
    ) -> Rows:
        """The winner of each `count` consecutive lanes."""
        at = self.descent.at
        field = np.arange(len(rows)).reshape(-1, count)
        winners, racing = field[:, 0].copy(), np.arange(len(field))
        taken, dimensions, finalists = 0, rows[0, at.point].size, self.starts or _FINAL_GUESSES
        while len(racing) and taken < self.max_iterations:
            scouting = field.shape[1] > finalists
            steps = self._round(taken, scouting_steps(dimensions, taken) if scouting else 2)
            active = field[rows[field, at.status] == RUNNING]
            rows[active] = self.descent.advance(rows[active], columns, steps, _ROUGH, single)
            taken += steps
            field = _sorted_by(rows[field, at.best.loss], field)
            winners[racing] = field[:, 0]
            # A lane close behind a better one would only find the same optimum again.
            dropped = followers(rows[field, at.best.point], apart)
            loss = rows[field, at.best.loss]
            dropped |= loss > loss[:, :1] + 3 + 10 * rows[field, at.best.remaining]
            rows[field[dropped], at.status] = DONE
            field = _sorted_by(dropped, field)[:, : max(finalists, field.shape[1] // 2)]
            unfinished = (rows[field, at.status] == RUNNING).any(axis=1)
            field, racing = field[unfinished], racing[unfinished]
        return rows[winners]

    def _polish(self, rows: Rows, columns: Columns) -> Rows:
        active, taken = np.arange(len(rows)), 0
        while len(active) and taken < self.max_iterations:
            steps = self._round(taken, 2)
            rows[active] = self.descent.advance(rows[active], columns, steps, _FINE, False)
            active, taken = active[rows[active, self.descent.at.status] == RUNNING], taken + steps
        return rows

    def _round(self, taken: int, least: int) -> int:
        """Rounds lengthen as a search drags on, which saves trips to the host."""
        return min(max(least, taken // 4, 1), self.max_iterations - taken)

    def _optima(self, rows: Rows, units: Units, columns: Columns) -> Optima:
        at, ranges = self.descent.at, self.ranges
        point, knee, scale = rows[:, at.best.point], rows[:, at.goal.knee], rows[:, at.goal.scale]
        at_low = (point - rows[:, at.goal.low] < _AT_BOUND) & np.isfinite(ranges.low[units])
        at_high = (rows[:, at.goal.high] - point < _AT_BOUND) & np.isfinite(ranges.high[units])
        multiples = np.select(
            [at_low, at_high], [ranges.low[units], ranges.high[units]], knee * np.sinh(point)
        )
        curvature = rows[:, at.best.information].reshape(*point.shape, point.shape[1])
        if not self.descent.likelihood.has_information:
            curvature = self._hessian(rows, columns, at_low | at_high)
        return Optima(
            multiples * scale,
            np.where(np.isinf(rows[:, at.best.loss]), np.nan, rows[:, at.best.loglik]),
            (rows[:, at.best.remaining] < _CONVERGED) | (rows[:, at.status] == STALLED),
            at_low,
            at_high,
            scale * knee * np.cosh(point),
            curvature,
        )

    def _hessian(self, rows: Rows, columns: Columns, held: np.ndarray) -> np.ndarray:
        """Central differences of the exact gradient, with the parameters at a bound held there."""
        at, (count, size) = self.descent.at, held.shape
        low, high = rows[:, None, at.goal.low], rows[:, None, at.goal.high]
        ends, gradients = [], []
        for shift in (1e-5, -1e-5):
            probes = np.repeat(rows, size, axis=0)
            ends.append(np.clip(rows[:, None, at.best.point] + shift * np.eye(size), low, high))
            probes[:, at.point] = ends[-1].reshape(len(probes), size)
            probes[:, [at.iterations, at.status]] = 0, RUNNING
            probes = self.descent.advance(probes, columns, 1, _FINE, False)
            gradients.append(probes[:, at.best.gradient].reshape(count, size, size))
        hessian = (gradients[0] - gradients[1]) / (ends[0] - ends[1]).sum(axis=2, keepdims=True)
        return np.where(held[:, :, None] | held[:, None], np.eye(size), (hessian + hessian.mT) / 2)


def _sorted_by(keys: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    return np.take_along_axis(lanes, np.argsort(keys, axis=1, kind="stable"), axis=1)


def _batches(members: Units, lanes_each: int) -> list[Units]:
    return np.array_split(
        members, min(-(-len(members) * lanes_each // _LANES_AT_ONCE), len(members))
    )
