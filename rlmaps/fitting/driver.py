"""Planning a search for prepared trials, and running it chunk by chunk."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from jaxtyping import Bool, Float

from rlmaps.core.space import PerUnit, Ranges, Space
from rlmaps.data.resident import Fittable
from rlmaps.data.trials import Units
from rlmaps.errors import RlmapsError, listing
from rlmaps.execution import hardware
from rlmaps.execution.batches import current_code
from rlmaps.execution.chunks import at_least, jobs_at_once, run_jobs, split_evenly
from rlmaps.fitting.descent import descent_for
from rlmaps.fitting.evidence import laplace_evidence
from rlmaps.fitting.fisher import fisher_scoring
from rlmaps.fitting.likelihood import kinds_of
from rlmaps.fitting.priors import Prior, priors_for
from rlmaps.fitting.search import Optima, Search
from rlmaps.fitting.starts import default_starts
from rlmaps.fitting.uncertainty import blurred, flags, poorly_determined, standard_errors

Starts = int | Sequence[Mapping[str, float]] | None

_DEFAULT_OPTIMIZER = fisher_scoring()
# Lane-steps in a chunk: about a second of work, which keeps the progress bar moving.
_CHUNK_EFFORT = 1 << 25
_WIDE = 1 << 17


@dataclasses.dataclass(frozen=True)
class Method:
    """How to search; see `fit`."""

    method: str = "mle"
    priors: Mapping[str, Any] | None = None
    starts: Starts = None
    optimizer: optax.GradientTransformation | None = None
    max_iterations: int = 500
    seed: int = 0
    threads: int | None = None
    chunk_size: int | None = None
    quiet: bool = False
    formula: str | Sequence[str] | None = None
    cohort: int | None = None
    level: float = 0.95


@dataclasses.dataclass(frozen=True)
class Estimates:
    """What was found for each unit; NaN where it was not fitted. `extra` is the method's own."""

    values: PerUnit
    errors: PerUnit
    loglik: Float[np.ndarray, " unit"]
    converged: Bool[np.ndarray, " unit"]
    flags: np.ndarray
    extra: dict[str, Float[np.ndarray, " unit"]]
    effects: pd.DataFrame | None = None

    @classmethod
    def blank(cls, units: int, free: int) -> "Estimates":
        values, errors, loglik = (
            np.full(shape, np.nan) for shape in ((units, free), (units, free), units)
        )
        return cls(values, errors, loglik, np.zeros(units, bool), np.full(units, "", object), {})

    def put(self, units: Units, found: "Estimates", rows: Any = slice(None)) -> None:
        for name in ("values", "errors", "loglik", "converged", "flags"):
            getattr(self, name)[units] = getattr(found, name)[rows]
        for name, values in found.extra.items():
            self.extra.setdefault(name, np.full(len(self.loglik), np.nan))[units] = values[rows]


def run(
    space: Space,
    search: Search,
    how: Method,
    units: Units | None = None,
    amend: Callable[[Search, Optima], Optima] | None = None,
) -> Estimates:
    """Search for these units, or for all that can be fitted."""
    results = Estimates.blank(len(search.coefficients), len(space.free))
    units = search.trials.usable if units is None else units
    blurs = {name: space.build.declared[name].blur for name in space.free}
    done = run_jobs(
        lambda chunk: functools.partial(_estimates, blurs, search.only(chunk), amend),
        _chunks(search, units, how.chunk_size, jobs_at_once(how.threads)),
        threads=how.threads,
        doing="Fitting",
        quiet=how.quiet,
    )
    for chunk, found in done:
        results.put(chunk, found)
    return results


def _estimates(
    blurs: dict[str, float], search: Search, amend: Callable[[Search, Optima], Optima] | None
) -> Estimates:
    optima, names = amend(search, search()) if amend else search(), list(blurs)
    errors, unidentified = standard_errors(optima, search.ranges)
    for name, blind in search.trials.left_open.items():
        if name in names:
            at = blind, names.index(name)
            errors[at], unidentified[at] = np.nan, True
    priors, extra = search.descent.stepper.priors, {}
    if priors:
        extra["log_evidence"] = laplace_evidence(priors, optima, search.ranges)
    for i in () if priors else search.scanned:
        errors[:, i], ends = blurred(optima, search, i, errors[:, i], blurs[names[i]])
        extra[f"{names[i]}_low"], extra[f"{names[i]}_high"] = ends
    vague = poorly_determined(optima, search.ranges)
    errors[vague], words = np.nan, flags(names, optima, unidentified, vague)
    return Estimates(optima.values, errors, optima.loglik, optima.converged, words, extra)


@jax.enable_x64(True)
def plan(space: Space, trials: Fittable, how: Method) -> Search:
    count = len(trials.lengths)
    ranges: Ranges = space.ranges(trials, count)
    priors: tuple[Prior, ...] = ()
    if how.method == "map":
        priors, ranges = priors_for(space, ranges, how.priors or {})
    free = tuple(space.build.names.index(name) for name in space.free)
    starts, guesses = _starts(space, how.starts, count)
    declared = [space.build.declared[name] for name in space.free]
    is_bounded = np.isfinite(ranges.high - ranges.low).all(axis=0)
    optimizer = how.optimizer or _DEFAULT_OPTIMIZER
    code = current_code(space.build, trials.columns)
    return Search(
        descent_for(space.build, free, priors, optimizer, kinds_of(trials.columns), code),
        trials,
        ranges,
        space.coefficients(np.zeros((count, len(free)))),
        starts,
        at_least(0, how.seed, "seed"),
        at_least(1, how.max_iterations, "max_iterations"),
        guesses,
        cornered=tuple(i for i, each in enumerate(declared) if each.has_corners),
        looks_around=guesses is not None,
        scanned=tuple(i for i, each in enumerate(declared) if each.has_plateaus and is_bounded[i]),
        drop=profile_drop(how.level),
    )


def profile_drop(level: float) -> float:
    """The fall in log-likelihood at which a likelihood-ratio test rejects a value."""
    return statistics.NormalDist().inv_cdf((1 + level) / 2) ** 2 / 2


def _starts(space: Space, starts: Starts, count: int) -> tuple[int, np.ndarray | None]:
    """How many starts are scouted for, or else the points that the user gives."""
    if starts is None:
        return default_starts(len(space.free)), None
    if not isinstance(starts, Sequence) or isinstance(starts, str):
        return at_least(1, starts, "starts"), None
    points = [space.by_entry(point) for point in starts if isinstance(point, Mapping)]
    if (
        not points
        or len(points) < len(starts)
        or any(set(space.free) - point.keys() for point in points)
    ):
        raise RlmapsError(f"Each start must be a dict with a value for {listing(space.free)}.")
    guesses = np.array([[point[name] for name in space.free] for point in points], float)
    return 0, np.broadcast_to(guesses, (count, *guesses.shape))


def _chunks(search: Search, units: Units, size: int | None, threads: int) -> list[Units]:
    """Units in order of length: a block of lanes takes as long as its longest."""
    lengths = search.trials.lengths
    units = units[np.argsort(lengths[units], kind="stable")]
    if size is not None:
        return [units[i : i + size] for i in range(0, len(units), at_least(1, size, "chunk_size"))]
    here = hardware.current()
    scouts = int(search.scouts(np.median(lengths, keepdims=True))[0])
    capacity = here.steps_at_once(
        16 * len(search.trials.columns) + 256 * bool(search.descent.likelihood.replay)
    )
    if here.is_cpu:
        capacity = min(capacity, _CHUNK_EFFORT // max(scouts, 1) + 1)
    else:
        # An accelerator is no faster for being given a small job in several pieces.
        threads = min(threads, -(-len(units) * max(scouts, 1) // _WIDE))
    return split_evenly(units, lengths[units], capacity, threads)
