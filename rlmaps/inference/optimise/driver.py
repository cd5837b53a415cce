"""Planning a search for prepared trials, and running it chunk by chunk."""

import functools
import statistics
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from rlmaps.data.resident import Fittable
from rlmaps.data.trials import Units
from rlmaps.engine.batches import current_code
from rlmaps.engine.protocol import Wanted, kinds_of
from rlmaps.errors import RlmapsError, listing
from rlmaps.inference.estimates import Estimates, Method, Starts
from rlmaps.inference.optimise.descent import descent_for
from rlmaps.inference.optimise.evidence import laplace_evidence
from rlmaps.inference.optimise.search import Optima, Search
from rlmaps.inference.optimise.starts import default_starts
from rlmaps.inference.optimise.uncertainty import (
    blurred,
    flags,
    interval,
    inverse_curvature,
    poorly_determined,
    standard_errors,
)
from rlmaps.parameters.derived import Derived
from rlmaps.parameters.priors import Prior, priors_for
from rlmaps.parameters.space import Ranges, Space
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import at_least, jobs_at_once, run_jobs, split_evenly, tell

# Lane-steps in a chunk: about a second of work, which keeps the progress bar moving.
_CHUNK_EFFORT = 1 << 25
_WIDE = 1 << 17


def run(
    space: Space,
    search: Search,
    fitting: Method,
    units: Units | None = None,
    amend: Callable[[Search, Optima], Optima] | None = None,
) -> Estimates:
    """Search for these units, or for all that can be fitted."""
    results = Estimates.blank(len(search.coefficients), len(space.free))
    units = search.trials.usable if units is None else units
    blurs = {name: space.model_map.declared[name].blur for name in space.free}
    has_rules = isinstance(space.model_map.model, Derived)
    tell([search.descent.remark] * bool(search.descent.remark), fitting.quiet)
    done = run_jobs(
        lambda chunk: functools.partial(_estimates, blurs, has_rules, search.only(chunk), amend),
        _chunks(search, units, fitting.chunk_size, jobs_at_once(fitting.threads)),
        threads=fitting.threads,
        doing="Fitting",
        quiet=fitting.quiet,
    )
    for chunk, found in done:
        results.put(chunk, found)
    return results


def _estimates(
    blurs: dict[str, float],
    keeps_covariance: bool,
    search: Search,
    amend: Callable[[Search, Optima], Optima] | None,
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
    ends = interval(optima.values, errors, search.ranges, search.drop, search.trials.n_scored)
    errors[optima.at_low | optima.at_high] = np.nan
    for i in () if priors else search.scanned:
        errors[:, i], scanned = blurred(optima, search, i, errors[:, i], blurs[names[i]])
        ends[:, i] = scanned.T
    vague = poorly_determined(optima, search.ranges)
    errors[vague], words = np.nan, flags(names, optima, unidentified, vague)
    ends[np.isnan(optima.loglik)] = np.nan
    found = Estimates(optima.values, errors, ends, optima.loglik, optima.converged, words, extra)
    if keeps_covariance:
        found.covariance = (
            inverse_curvature(optima) * optima.slope[:, None] * optima.slope[..., None]
        )
    return found


@jax.enable_x64(True)
def plan(space: Space, trials: Fittable, fitting: Method) -> Search:
    count = len(trials.lengths)
    ranges: Ranges = space.ranges(trials, count)
    priors: tuple[Prior, ...] = ()
    if fitting.method == "map":
        priors, ranges = priors_for(space, ranges, fitting.priors or {})
    free = tuple(space.model_map.names.index(name) for name in space.free)
    starts, guesses = _starts(space, fitting.starts, count)
    declared = [space.model_map.declared[name] for name in space.free]
    is_bounded = np.isfinite(ranges.high - ranges.low).all(axis=0)
    wanted = Wanted(space.model_map, free, kinds_of(trials.columns), search=True)
    code = current_code(space.model_map, trials.columns)
    return Search(
        descent_for(wanted, code, priors, fitting.optimizer),
        trials,
        ranges,
        space.coefficients(np.zeros((count, len(free)))),
        starts,
        at_least(0, fitting.seed, "seed"),
        at_least(1, fitting.max_iterations, "max_iterations"),
        guesses,
        cornered=tuple(i for i, each in enumerate(declared) if each.has_corners),
        looks_around=guesses is not None,
        scanned=tuple(i for i, each in enumerate(declared) if each.has_plateaus and is_bounded[i]),
        drop=profile_drop(fitting.level),
    )


def profile_drop(level: float) -> float:
    """The fall in log-likelihood at which a likelihood-ratio test rejects a value."""
    return statistics.NormalDist().inv_cdf((1 + level) / 2) ** 2 / 2


def _starts(space: Space, starts: Starts, count: int) -> tuple[int, np.ndarray | None]:
    """How many starts are screened for, or else the points that the user gives."""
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
    candidates = int(search.candidates(np.median(lengths, keepdims=True))[0])
    capacity = here.steps_at_once(
        16 * len(search.trials.columns) + search.descent.likelihood.step_bytes
    )
    if here.is_cpu:
        capacity = min(capacity, _CHUNK_EFFORT // max(candidates, 1) + 1)
    else:
        # An accelerator is no faster for being given a small job in several pieces.
        threads = min(threads, -(-len(units) * max(candidates, 1) // _WIDE))
    return split_evenly(units, lengths[units], capacity, threads)
