"""Profile likelihoods: how far a parameter can go, with the others refitted."""

import dataclasses

import numpy as np
from jaxtyping import Float

from rlmaps.data.trials import Units
from rlmaps.inference.fit import Fit
from rlmaps.inference.optimise.driver import plan, profile_drop, run
from rlmaps.inference.optimise.search import Search
from rlmaps.parameters.space import PerUnit
from rlmaps.runtime.chunks import progress, split_evenly

# Shares of the way from the estimate to a bound, outermost first, in the search's coordinates.
_GRID = (1.0, 0.75, 0.5, 0.3, 0.15, 0.06, 0.02)
_REFINEMENTS = 30
# In the square root of the fall, which is about 0.7 standard errors.
_CLOSE = 2e-3
_FARTHEST = 8.0
_STEPS_AT_ONCE = 1 << 22


def profile_ends(fit: Fit, wanted: list[int]) -> Float[np.ndarray, "2 unit free"]:
    space, found = fit.problem.space, fit.estimates
    search = plan(space, fit.problem.trials, fit.fitting)
    ends = np.full((2, *found.values.shape), np.nan)
    is_open = np.zeros(ends.shape, bool)
    for i in wanted:
        if i in search.scanned:
            ends[:, :, i] = found.ends[:, i].T
        else:
            is_open[:, :, i] = ~np.isnan(found.loglik)
    sides, units, indices = np.nonzero(is_open)
    lengths = search.trials.lengths[units]
    with progress(len(units), "Profiling", fit.fitting.quiet) as bar:
        for some in split_evenly(np.arange(len(units)), lengths, _STEPS_AT_ONCE, 1):
            at = sides[some], units[some], indices[some]
            ends[at] = _Profiles(fit, search.only(units[some]), *at).ends()
            bar.update(len(some))
    return ends


@dataclasses.dataclass(frozen=True)
class _Profiles:
    """Many ends at once, each of one side, unit and parameter. Each is a unit of the `search`."""

    fit: Fit
    search: Search
    sides: Units
    units: Units
    indices: Units

    def _own(self, values: PerUnit) -> Float[np.ndarray, " end"]:
        return values[np.arange(len(values)), self.indices]

    def ends(self) -> Float[np.ndarray, " end"]:
        """The outermost values that a likelihood-ratio test does not reject."""
        ranges, values = self.search.ranges, self.fit.estimates.values[self.units]
        scale, linear_width = self._own(ranges.scale), self._own(ranges.linear_width)
        bound = np.where(self.sides, self._own(ranges.high), self._own(ranges.low))
        start = np.arcsinh(self._own(values) / scale / linear_width)
        edge = np.where(
            np.isinf(bound), start + np.sign(bound) * _FARTHEST, np.arcsinh(bound / linear_width)
        )
        limit = np.sqrt(profile_drop(self.fit.fitting.level))
        # For the inner and the outer end of each bracket. The excess is nearly linear between them.
        points, optima = np.array([start, edge]), np.stack([values, values], axis=1)
        excess = np.array([np.full(len(start), -limit), np.full(len(start), np.nan)])

        def narrow(point: np.ndarray, some: Units, screening: bool) -> np.ndarray:
            fall, best = self._fall(linear_width * np.sinh(point), some, optima, screening)
            value = np.sqrt(fall) - limit
            side = (value > 0).astype(int)
            points[side, some], excess[side, some] = point[some], value
            optima[some, side] = np.where(np.isnan(best), values[some], best)
            return value

        def crossing(least: float) -> np.ndarray:
            share = np.clip(excess[0] / (excess[0] - excess[1]), least, 1 - least)
            return points[0] + share * (points[1] - points[0])

        some = np.arange(len(start))
        for share in _GRID:
            some = some[narrow(start + share * (edge - start), some, True) > 0]
        some = np.flatnonzero(~np.isnan(excess[1]))
        for turn in range(_REFINEMENTS):
            # Interpolation alone can stall at one end of the bracket, so later turns also halve it.
            halves, screening = turn > 0 and turn % 2 == 0, turn < 2 or turn % 4 == 2
            some = some[abs(narrow(crossing(0.5 * halves), some, screening)) > _CLOSE]
        return np.where(np.isnan(excess[1]), bound, linear_width * np.sinh(crossing(0))) * scale

    def _fall(
        self, multiple: np.ndarray, some: Units, guesses: np.ndarray, screening: bool
    ) -> tuple[np.ndarray, PerUnit]:
        """Bounds that meet hold the parameter, so the fit's compiled code serves again."""
        ranges = self.search.ranges
        low, high = self._own(ranges.low), self._own(ranges.high)
        # Exactly on a bound a model may divide by 0.
        inset = 1e-10 * np.minimum(high - low, 1)
        held = np.clip(multiple, low + inset, high - inset)[:, None]
        is_held = self.indices[:, None] == np.arange(ranges.low.shape[1])
        low, high = np.where(is_held, held, (ranges.low, ranges.high))
        search = dataclasses.replace(
            self.search,
            ranges=dataclasses.replace(ranges, low=low, high=high),
            guesses=guesses,
            starts=self.search.starts * screening,
            scanned=(),
            roughly=True,
        )
        fitting = dataclasses.replace(self.fit.fitting, quiet=True)
        found = run(self.fit.problem.space, search, fitting, some)
        fall = np.nan_to_num(self.fit.estimates.loglik[self.units] - found.loglik, nan=1e6)
        return np.clip(fall[some], 0, 1e6), found.values[some]
