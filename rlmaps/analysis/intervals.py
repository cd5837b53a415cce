"""Intervals that hold near a bound, where standard errors do not."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlmaps.analysis.refitting import Rival, refits
from rlmaps.catalogue import ModelLike, TaskLike
from rlmaps.core.space import Space
from rlmaps.data.dataset import Data, read
from rlmaps.data.options import as_tuple
from rlmaps.data.trials import Units
from rlmaps.errors import RlmapsError, unknown
from rlmaps.execution.chunks import at_least, progress, tell
from rlmaps.execution.hardware import placed
from rlmaps.fitting.driver import plan, profile_drop, run
from rlmaps.fitting.fit import Fit, FitOptions, Problem, split_options
from rlmaps.fitting.methods import refuse_pooling
from rlmaps.fitting.search import Search
from rlmaps.output import record_of
from rlmaps.results import Result
from rlmaps.simulation.stages import Stage, build_on, stage_for

KINDS = ("profile", "bootstrap")
# Shares of the way from the estimate to a bound, outermost first, in the search's coordinates.
_GRID = (1.0, 0.75, 0.5, 0.3, 0.15, 0.06, 0.02)
_REFINEMENTS = 8
_FARTHEST = 8.0


@placed
def intervals(
    model: ModelLike,
    data: Data,
    *,
    kind: str = "profile",
    level: float = 0.95,
    only: str | Sequence[str] | None = None,
    simulations: int = 200,
    simulate_in: TaskLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[FitOptions],
) -> Result:
    """Fit the model, and give each parameter with `<parameter>_low` and `<parameter>_high`.

    Args:
        kind: "profile", for the outermost values that a likelihood-ratio test does not reject;
            or "bootstrap", for the quantiles of refits to `simulations` from each fit.
        level: the share of true values that the intervals should cover.
        only: the parameters that get an interval; all free ones by default.
        simulate_in, settings: for the bootstrap, as in `check`.

    Other keywords are those of `fit`.
    """
    constraints, how, reading = split_options(options)
    refuse_pooling(how, "`intervals`")
    if kind not in KINDS:
        raise unknown("kind of interval", kind, KINDS)
    if not 0 < level < 1:
        raise RlmapsError(f"level must lie between 0 and 1, not {level}.")
    if kind == "profile" and how.method != "mle":
        raise RlmapsError(
            "A profile is of the likelihood alone. Use --method mle, or --kind bootstrap."
        )
    problem = Problem.of(model, read(data, **reading), constraints)
    free = problem.space.free
    for name in set(as_tuple(only)) - set(free):
        raise unknown("free parameter", name, free)
    names = as_tuple(only) or free
    stage = stage_for([problem], simulate_in, settings) if kind == "bootstrap" else None
    tell(problem.trials.understood, how.quiet)
    fit = problem.fit(dataclasses.replace(how, level=level))
    if stage is None:
        ends = _profiles(fit, [free.index(name) for name in names], profile_drop(level))
    else:
        ends = _bootstrap(fit, stage, at_least(2, simulations, "simulations"), level)
    columns: dict[str, Any] = {}
    for name in names:
        low, high = ends[:, :, free.index(name)]
        columns |= {name: fit.table[name], f"{name}_low": low, f"{name}_high": high}
    table = problem.trials.labels.assign(**columns, flags=fit.table["flags"])
    origin = fit.options | {"kind": kind, "level": level, "simulate_in": simulate_in}
    return Result({"intervals": table}, record_of("intervals", origin, problem.trials))


def _profiles(fit: Fit, wanted: list[int], drop: float) -> np.ndarray:
    space, found = fit.problem.space, fit.estimates
    search = plan(space, fit.problem.trials, fit.how)
    units = np.flatnonzero(~np.isnan(found.loglik))
    ends = np.full((2, *found.values.shape), np.nan)
    with progress(2 * len(wanted), "Profiling", fit.how.quiet) as bar:
        for i in wanted:
            for side, bound in enumerate((search.ranges.low, search.ranges.high)):
                if i in search.scanned:
                    ends[side, :, i] = found.extra[f"{space.free[i]}_{('low', 'high')[side]}"]
                else:
                    end = _Profile(fit, search, i).end(units, bound[:, i], drop)
                    ends[side, units, i] = end[units]
                bar.update()
    return ends


@dataclasses.dataclass(frozen=True)
class _Profile:
    fit: Fit
    search: Search
    index: int

    def end(self, units: Units, bound: np.ndarray, drop: float) -> np.ndarray:
        """The outermost value toward `bound` at which the likelihood has fallen by `drop`."""
        ranges, i = self.search.ranges, self.index
        scale, knee = ranges.scale[:, i], 0.2 * (ranges.typical_high - ranges.typical_low)[:, i]
        start = np.arcsinh(self.fit.estimates.values[:, i] / scale / knee)
        edge = np.where(
            np.isinf(bound), start + np.sign(bound) * _FARTHEST, np.arcsinh(bound / knee)
        )

        def excess(point: np.ndarray, some: Units) -> np.ndarray:
            """Nearly linear in the point, and 0 at the end of the interval."""
            return np.sqrt(self._fall(knee * np.sinh(point), some)) - np.sqrt(drop)

        inner, outer = start.copy(), edge.copy()
        below, above = np.full(len(start), -np.sqrt(drop)), np.full(len(start), np.nan)

        def narrow(point: np.ndarray, some: Units) -> Units:
            value = excess(point, some)
            inside, outside = some[value <= 0], some[value > 0]
            inner[inside], below[inside] = point[inside], value[value <= 0]
            outer[outside], above[outside] = point[outside], value[value > 0]
            return outside

        searching = units
        for share in _GRID:
            searching = narrow(start + share * (edge - start), searching)
        crossing = units[~np.isnan(above[units])]
        for _ in range(_REFINEMENTS):
            # Interpolation alone can stall at one end of the bracket.
            share = np.clip(below / (below - above), 0.1, 0.9)
            narrow(inner + share * (outer - inner), crossing)
        point = inner + below / (below - above) * (outer - inner)
        return np.where(np.isnan(above), bound, knee * np.sinh(point)) * scale

    def _fall(self, multiple: np.ndarray, units: Units) -> np.ndarray:
        """Bounds that meet hold the parameter, so the fit's compiled code serves again."""
        ranges, found = self.search.ranges, self.fit.estimates
        low, high = ranges.low.copy(), ranges.high.copy()
        # Exactly on a bound a model may divide by 0.
        inset = 1e-10 * np.minimum(high - low, 1)[:, self.index]
        held = np.clip(multiple, low[:, self.index] + inset, high[:, self.index] - inset)
        low[:, self.index] = high[:, self.index] = held
        search = dataclasses.replace(
            self.search,
            ranges=dataclasses.replace(ranges, low=low, high=high),
            guesses=found.values[:, None],
            scanned=(),
        )
        quietly = dataclasses.replace(self.fit.how, quiet=True)
        best = run(self.fit.problem.space, search, quietly, units).loglik[units]
        return np.clip(np.nan_to_num(found.loglik[units] - best, nan=1e6), 0, 1e6)


def _bootstrap(fit: Fit, stage: Stage, count: int, level: float) -> np.ndarray:
    problem, how = fit.problem, fit.how
    space = Space(build_on(stage, problem), problem.constraints)
    units = np.repeat(np.flatnonzero(~np.isnan(fit.estimates.loglik)), count)
    ends = np.full((2, *fit.estimates.values.shape), np.nan)
    truth, rivals = fit.coefficients[units], [Rival(problem.model, space, how)]
    for batch, (found,) in refits(
        stage, space.build, truth, units, rivals, (how.seed,), "Resampling", count
    ):
        values = pd.DataFrame(found.estimates.values).groupby(units[batch])
        for side, share in enumerate(((1 - level) / 2, (1 + level) / 2)):
            ends[side, units[batch][::count]] = values.quantile(share)
    return ends
