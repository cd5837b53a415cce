"""The search for each unit's best point: many candidates, a few starts, and one polish.

The candidates race with a float32 likelihood. The winner is then polished in float64.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jax import tree
from jaxtyping import Bool, Float

from rlmaps.data.resident import Fittable, Resident
from rlmaps.data.trials import Units
from rlmaps.engine.protocol import MANY_PARAMETERS
from rlmaps.inference.optimise import plateaus
from rlmaps.inference.optimise.descent import Descent, Packed
from rlmaps.inference.optimise.racing import Runner
from rlmaps.inference.optimise.rounds import FOLLOWING
from rlmaps.inference.optimise.starts import Candidates, candidates_per_start, scatter
from rlmaps.inference.optimise.stepper import RUNNING, STALLED
from rlmaps.parameters.space import PerUnit, Ranges
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import power_of_two
from rlmaps.runtime.resuming import remembered

# This is in log-likelihood, and the other constants in search coordinates.
_CONVERGED = 1e-3
_BEYOND_TYPICAL = 2.5
_FARTHEST = 25.0
_FINAL_GUESSES = 8
_NEIGHBOURS, _NEAR = 16, 1.0
_AT_BOUND = 1e-7
# Exactly on a bound a model may divide by 0, or take the wrong side of a kink.
_ROUGH_INSET, _FINE_INSET = 3e-6, 1e-11


class Optima(NamedTuple):
    """Each unit's optimum. `slope` turns the search coordinates of `curvature` into its units.

    `ends` are those of a scanned parameter's profile interval and of its 99.5% one, or NaN.
    `by_prior` marks the parameters that nothing but their priors holds in place.
    """

    values: PerUnit
    loglik: Float[np.ndarray, " unit"]
    converged: Bool[np.ndarray, " unit"]
    at_low: Bool[np.ndarray, "unit free"]
    at_high: Bool[np.ndarray, "unit free"]
    slope: PerUnit
    curvature: Float[np.ndarray, "unit free free"]
    ends: Float[np.ndarray, "4 unit free"]
    by_prior: Bool[np.ndarray, "unit free"]


@dataclasses.dataclass(frozen=True)
class Search:
    """`guesses` are further points to start from, in float64; with no `starts`, the only ones.

    The parameters in `scanned` get the interval within which the loss rises by less than `drop`.
    A search that goes `roughly` wants only the loss, to about 0.001.
    """

    descent: Descent
    trials: Fittable
    ranges: Ranges
    coefficients: Float[np.ndarray, "unit coefficient"]
    starts: int
    seed: int
    max_iterations: int
    guesses: Float[np.ndarray, "unit guess free"] | None = None
    cornered: tuple[int, ...] = ()
    looks_around: bool = False
    scanned: tuple[int, ...] = ()
    drop: float = 0.0
    roughly: bool = False

    def only(self, units: Units) -> Self:
        """The search for one chunk, which holds no other data."""
        return dataclasses.replace(
            self,
            trials=self.trials.bare(units),
            ranges=self.ranges.take(units),
            coefficients=self.coefficients[units],
            guesses=None if self.guesses is None else self.guesses[units],
        )

    def __call__(self) -> Optima:
        runner = self._runner()
        if isinstance(self.trials, Resident):
            # Filing the result would bring all the trials to the host, for their hash.
            return self._search(runner)

        def inputs() -> Any:
            arrays = vars(self.ranges), self.coefficients, self.trials.lengths, self.guesses
            ways = (
                self.starts,
                self.looks_around,
                self.cornered,
                self.scanned,
                self.drop,
                self.roughly,
            )
            code = self.descent.digest(runner.columns)
            # The runner's columns hold what was replayed too, whose code is not in the digest.
            steps = [
                np.asarray(x)[: self.trials.lengths.sum()] for x in tree.leaves(runner.columns)
            ]
            return code, steps, arrays, repr(ways), self.seed, self.max_iterations

        return Optima(*remembered(inputs, lambda: self._search(runner)))

    def candidates(self, lengths: Units) -> Units:
        dimensions, n_actions = self.ranges.low.shape[1], self.trials.design.n_actions
        return self.starts * candidates_per_start(dimensions, lengths, n_actions)

    def information(self, values: PerUnit) -> Float[np.ndarray, "unit free free"]:
        """The information at these values, in search coordinates."""
        rows = self._runner().evaluate(self._placed(self._objectives(_FINE_INSET), values))
        return rows[:, self.descent.at.best.information].reshape(*values.shape, values.shape[1])

    def _runner(self) -> Runner:
        """The steps go to the device, in arrays whose size rarely calls for a compilation."""
        trials, columns = self.trials, self.trials.columns
        if not isinstance(trials, Resident):
            size = max(hardware.CHUNK_STEPS, power_of_two(trials.starts[-1]))
            columns = {name: _padded(x, size) for name, x in trials.columns.items()}
        columns = hardware.current().shared(columns)
        columns = self.descent.likelihood.prepared(
            self.coefficients, columns, trials.firsts, trials.lengths
        )
        return Runner(self.descent, columns, self.starts or _FINAL_GUESSES, self.max_iterations)

    def _search(self, runner: Runner) -> Optima:
        if self.scanned and self.ranges.low.shape[1] == 1:
            # The scan leaves nothing for candidates to find.
            found = [self._objectives(_FINE_INSET)]
            found[0][:, self.descent.at.best.loss] = np.inf
        else:
            found = [self._from_candidates(runner)] if self.starts else []
        if self.guesses is not None:
            found.append(self._from_guesses(self.guesses, runner))
        best = runner.better(found[0], found[-1])
        if self.looks_around:
            best = runner.better(best, self._nearby(best, runner))
        for index in self.cornered:
            best = runner.better(best, self._at_corner(best, index, runner))
        ends = np.full((*self.ranges.low.shape, 4), np.nan)
        for i in self.scanned:
            best, ends[:, i] = plateaus.scan(
                runner, self._objectives(_FINE_INSET), best, i, self.drop
            )
        return self._optima(best, np.moveaxis(ends, -1, 0), runner)

    def _from_candidates(self, runner: Runner) -> Packed:
        at = self.descent.at
        rough, fine = self._objectives(_ROUGH_INSET), self._objectives(_FINE_INSET)
        best = self._explore(rough, np.arange(len(rough)), runner, single=True)
        if len(overflowed := np.flatnonzero(np.isinf(best[:, at.best.loss]))):
            best[overflowed] = self._explore(rough[overflowed], overflowed, runner, single=False)
        point = best[:, at.best.point]
        if self.descent.stepper.uses_information:
            for side in (at.objective.low, at.objective.high):
                point = np.where(point == rough[:, side], fine[:, side], point)
        fine[:, at.point] = point
        if not self.descent.likelihood.is_gradient_only:
            return runner.polish(fine, self.roughly)
        # The race was in float64 already, so a lane that used up its steps gets no more.
        has_ended = best[:, at.status] != RUNNING
        best[has_ended] = runner.polish(fine[has_ended], self.roughly)
        return best

    def _explore(self, objectives: Packed, units: Units, runner: Runner, single: bool) -> Packed:
        """Each unit's best lane."""
        at, best = self.descent.at, np.empty_like(objectives)
        linear_width = objectives[:, at.objective.linear_width]

        def edge(declared: PerUnit, typical: PerUnit, beyond: float) -> PerUnit:
            stated, usual = (np.arcsinh(x[units] / linear_width) for x in (declared, typical))
            within = np.clip(
                usual + beyond, objectives[:, at.objective.low], objectives[:, at.objective.high]
            )
            return np.where(np.isnan(stated), within, stated)

        # A single start for many parameters had better be an ordinary one.
        is_wide = linear_width.shape[1] <= MANY_PARAMETERS
        low = edge(self.ranges.search_low, self.ranges.typical_low, -_BEYOND_TYPICAL * is_wide)
        high = edge(self.ranges.search_high, self.ranges.typical_high, _BEYOND_TYPICAL * is_wide)
        counts = self.candidates(self.trials.lengths[units])
        on_faces = self.descent.stepper.uses_information and is_wide

        for count in np.unique(counts).tolist():
            alike = counts == count
            starts = self._scattered(low[alike], high[alike], count, on_faces)
            best[alike] = runner.race(objectives[alike], starts, count, single)
        return best

    def _scattered(
        self, low: PerUnit, high: PerUnit, count: int, on_faces: bool
    ) -> Callable[[Units], Candidates]:
        return lambda some: scatter(low[some], high[some], count, self.seed, on_faces)

    def _from_guesses(self, guesses: np.ndarray, runner: Runner) -> Packed:
        at, objectives = self.descent.at, self._objectives(_FINE_INSET)
        points = self._points(guesses)
        # Each guess was chosen, so it does not count as a follower as early as a candidate would.
        objectives = runner.race(
            objectives, lambda some: points[some], guesses.shape[1], False, FOLLOWING
        )
        if self.roughly:
            return objectives
        fresh = self._objectives(_FINE_INSET)
        fresh[:, at.point] = objectives[:, at.best.point]
        return runner.polish(fresh)

    def _nearby(self, best: Packed, runner: Runner) -> Packed:
        """A few given starts miss optima just across a kink, which candidates would find."""
        at, objectives = self.descent.at, self._objectives(_FINE_INSET)
        rough, centre = self._objectives(_ROUGH_INSET), best[:, at.best.point]

        starts = self._scattered(centre - _NEAR, centre + _NEAR, _NEIGHBOURS, True)
        winners = runner.race(rough, starts, _NEIGHBOURS, True, apart=0.02)
        objectives[:, at.point] = winners[:, at.best.point]
        return runner.polish(objectives)

    def _at_corner(self, best: Packed, index: int, runner: Runner) -> Packed:
        """Steps that straddle a corner stall, so the rest are polished with it held."""
        at, rows = self.descent.at, self._objectives(_FINE_INSET)
        values = (
            rows[:, at.objective.scale]
            * rows[:, at.objective.linear_width]
            * np.sinh(best[:, at.best.point])
        )
        values[:, index] = np.round(values[:, index])
        sides = [side.start + index for side in (at.objective.low, at.objective.high)]
        rows = self._placed(rows, values)
        rows[:, sides] = rows[:, [at.point.start + index]]
        rows = runner.polish(rows)
        rows[:, sides] = best[:, sides]
        return rows

    def _objectives(self, inset: float) -> Packed:
        at, ranges = self.descent.at.objective, self.ranges
        rows = np.zeros((len(self.coefficients), self.descent.width))
        rows[:, at.first], rows[:, at.length] = self.trials.firsts, self.trials.lengths
        rows[:, at.coefficients], rows[:, at.scale] = self.coefficients, ranges.scale
        linear_width = rows[:, at.linear_width] = ranges.linear_width
        low, high = (np.arcsinh(x / linear_width) for x in (ranges.low, ranges.high))
        margin = inset * np.minimum(high - low, 1)
        rows[:, at.low] = np.where(np.isinf(low), -_FARTHEST, low + margin)
        rows[:, at.high] = np.where(np.isinf(high), _FARTHEST, high - margin)
        return rows

    def _points(self, values: Float[np.ndarray, "unit start free"]) -> Candidates:
        """In search coordinates."""
        return np.arcsinh(values / (self.ranges.scale * self.ranges.linear_width)[:, None])

    def _placed(self, rows: Packed, values: PerUnit) -> Packed:
        at, points = self.descent.at, self._points(values[:, None])[:, 0]
        rows[:, at.point] = np.clip(points, rows[:, at.objective.low], rows[:, at.objective.high])
        return rows

    def _optima(self, rows: Packed, ends: np.ndarray, runner: Runner) -> Optima:
        at, ranges = self.descent.at, self.ranges
        point, linear_width, scale = (
            rows[:, at.best.point],
            rows[:, at.objective.linear_width],
            rows[:, at.objective.scale],
        )
        at_low = (point - rows[:, at.objective.low] < _AT_BOUND) & np.isfinite(ranges.low)
        at_high = (rows[:, at.objective.high] - point < _AT_BOUND) & np.isfinite(ranges.high)
        multiples = np.select(
            [at_low, at_high], [ranges.low, ranges.high], linear_width * np.sinh(point)
        )
        curvature = rows[:, at.best.information].reshape(*point.shape, point.shape[1])
        converged = (rows[:, at.best.remaining] < _CONVERGED) | (rows[:, at.status] == STALLED)
        if not (self.descent.likelihood.has_information or self.roughly):
            # Away from an optimum, a Hessian for many parameters is costly and says nothing.
            some = converged | (not self.descent.likelihood.is_gradient_only)
            curvature = np.full(curvature.shape, np.nan)
            curvature[some] = self._hessian(rows[some], runner, (at_low | at_high)[some])
        has_priors = bool(self.descent.stepper.priors)
        by_prior = rows[:, at.best.of_data] < 1e-10 if has_priors else np.zeros_like(at_low)
        return Optima(
            multiples * scale,
            np.where(np.isinf(rows[:, at.best.loss]), np.nan, rows[:, at.best.loglik]),
            converged,
            at_low,
            at_high,
            scale * linear_width * np.cosh(point),
            curvature,
            np.clip(linear_width * np.sinh(ends), ranges.low, ranges.high) * scale,
            by_prior,
        )

    def _hessian(self, rows: Packed, runner: Runner, held: np.ndarray) -> np.ndarray:
        """Central differences of the exact gradient, with the parameters at a bound held there."""
        at, (count, size) = self.descent.at, held.shape
        low, high = rows[:, None, at.objective.low], rows[:, None, at.objective.high]
        ends, gradients = [], []
        for shift in (1e-5, -1e-5):
            probes = np.repeat(rows, size, axis=0)
            ends.append(np.clip(rows[:, None, at.best.point] + shift * np.eye(size), low, high))
            probes[:, at.point] = ends[-1].reshape(len(probes), size)
            probes[:, [at.iterations, at.status]] = 0, RUNNING
            probes = runner.evaluate(probes)
            gradients.append(probes[:, at.best.gradient].reshape(count, size, size))
        hessian = (gradients[0] - gradients[1]) / (ends[0] - ends[1]).sum(axis=2, keepdims=True)
        return np.where(held[:, :, None] | held[:, None], np.eye(size), (hessian + hessian.mT) / 2)


def _padded(column: np.ndarray, size: int) -> np.ndarray:
    """Zeros that are never touched cost nothing, and JAX does not copy memory aligned like this."""
    shape = size, *column.shape[1:]
    memory = np.zeros(math.prod(shape) * column.itemsize + 64, np.uint8)
    start = -memory.ctypes.data % 64
    padded = memory[start : start - 64].view(column.dtype).reshape(shape)
    padded[: len(column)] = column
    return padded
