"""Profile likelihoods: how far a parameter can go, with the others refitted."""

import dataclasses

import numpy as np
from jaxtyping import Float

from rlmaps.core.space import PerUnit
from rlmaps.data.trials import Units
from rlmaps.execution.chunks import progress
from rlmaps.fitting.driver import plan, profile_drop, run
from rlmaps.fitting.fit import Fit
from rlmaps.fitting.search import Search

# Shares of the way from the estimate to a bound, outermost first, in the search's coordinates.
_GRID = (1.0, 0.75, 0.5, 0.3, 0.15, 0.06, 0.02)
_REFINEMENTS = 30
# In the square root of the fall, which is about 0.7 standard errors.
_CLOSE = 2e-3
_FARTHEST = 8.0


def profile_ends(fit: Fit, wanted: list[int]) -> Float[np.ndarray, "2 unit free"]:
    space, found = fit.problem.space, fit.estimates
    search = plan(space, fit.problem.trials, fit.how)
    units = np.flatnonzero(~np.isnan(found.loglik))
    ends = np.full((2, *found.values.shape), np.nan)
    with progress(2 * len(wanted), "Profiling", fit.how.quiet) as bar:
        for i in wanted:
            for side, word in enumerate(("low", "high")):
                if i in search.scanned:
                    ends[side, :, i] = found.extra[f"{space.free[i]}_{word}"]
                else:
                    bound = getattr(search.ranges, word)[:, i]
                    ends[side, units, i] = _Profile(fit, search, i).end(units, bound)[units]
                bar.update()
    return ends


@dataclasses.dataclass(frozen=True)
class _Profile:
    fit: Fit
    search: Search
    index: int

    def end(self, units: Units, bound: np.ndarray) -> np.ndarray:
        """The outermost value toward `bound` that a likelihood-ratio test does not reject."""
        ranges, i, values = self.search.ranges, self.index, self.fit.estimates.values
        scale, knee = ranges.scale[:, i], 0.2 * (ranges.typical_high - ranges.typical_low)[:, i]
        start, limit = (
            np.arcsinh(values[:, i] / scale / knee),
            np.sqrt(profile_drop(self.fit.how.level)),
        )
        edge = np.where(
            np.isinf(bound), start + np.sign(bound) * _FARTHEST, np.arcsinh(bound / knee)
        )
        # For the inner and the outer end of each bracket. The excess is nearly linear between them.
        points, optima = np.array([start, edge]), np.stack([values, values], axis=1)
        excess = np.array([np.full(len(start), -limit), np.full(len(start), np.nan)])

        def narrow(point: np.ndarray, some: Units, scouting: bool) -> np.ndarray:
            fall, best = self._fall(knee * np.sinh(point), some, optima, scouting)
            value = np.sqrt(fall) - limit
            side = (value > 0).astype(int)
            points[side, some], excess[side, some] = point[some], value
            optima[some, side] = np.where(np.isnan(best), values[some], best)
            return value

        def crossing(least: float) -> np.ndarray:
            share = np.clip(excess[0] / (excess[0] - excess[1]), least, 1 - least)
            return points[0] + share * (points[1] - points[0])

        some = units
        for share in _GRID:
            some = some[narrow(start + share * (edge - start), some, True) > 0]
        some = units[~np.isnan(excess[1, units])]
        for turn in range(_REFINEMENTS):
            # Interpolation alone can stall at one end of the bracket, so later turns also halve it.
            some = some[
                abs(narrow(crossing(0.5 * (turn % 2 == 0 < turn)), some, turn < 2 or turn % 4 == 2))
                > _CLOSE
            ]
        return np.where(np.isnan(excess[1]), bound, knee * np.sinh(crossing(0))) * scale

    def _fall(
        self, multiple: np.ndarray, units: Units, guesses: np.ndarray, scouting: bool
    ) -> tuple[np.ndarray, PerUnit]:
        """Bounds that meet hold the parameter, so the fit's compiled code serves again."""
        ranges = self.search.ranges
        low, high = ranges.low.copy(), ranges.high.copy()
        # Exactly on a bound a model may divide by 0.
        inset = 1e-10 * np.minimum(high - low, 1)[:, self.index]
        held = np.clip(multiple, low[:, self.index] + inset, high[:, self.index] - inset)
        low[:, self.index] = high[:, self.index] = held
        search = dataclasses.replace(
            self.search,
            ranges=dataclasses.replace(ranges, low=low, high=high),
            guesses=guesses,
            starts=self.search.starts * scouting,
            scanned=(),
            roughly=True,
        )
        found = run(
            self.fit.problem.space, search, dataclasses.replace(self.fit.how, quiet=True), units
        )
        fall = np.nan_to_num(self.fit.estimates.loglik - found.loglik, nan=1e6)
        return np.clip(fall[units], 0, 1e6), found.values[units]
