"""Planning a search for prepared trials, and running it chunk by chunk."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Bool, Float

from rlmaps.core.space import PerUnit, Ranges, Space
from rlmaps.data.trials import Trials, Units
from rlmaps.errors import RlmapsError, unknown
from rlmaps.execution.chunks import at_least, run_chunks, split_evenly, thread_count
from rlmaps.fitting.descent import descent_for
from rlmaps.fitting.evidence import laplace_evidence
from rlmaps.fitting.fisher import fisher_scoring
from rlmaps.fitting.priors import Prior, priors_for
from rlmaps.fitting.search import CHUNK_STEPS, Search
from rlmaps.fitting.starts import default_starts
from rlmaps.fitting.uncertainty import flags, standard_errors

METHODS = ("mle", "map")
_DEFAULT_OPTIMIZER = fisher_scoring()
# Lane-steps in a chunk: about a second of work, which keeps the progress bar moving.
_CHUNK_EFFORT = 1 << 24


@dataclasses.dataclass(frozen=True)
class Method:
    """How to search; see `fit`."""

    method: str = "mle"
    priors: Mapping[str, Any] | None = None
    starts: int | None = None
    optimizer: optax.GradientTransformation | None = None
    max_iterations: int = 500
    seed: int = 0
    threads: int | None = None
    chunk_size: int | None = None
    quiet: bool = False


@dataclasses.dataclass(frozen=True)
class Estimates:
    """What a search found for each unit; NaN where it was not fitted. `evidence` needs priors."""

    values: PerUnit
    errors: PerUnit
    loglik: Float[np.ndarray, " unit"]
    evidence: Float[np.ndarray, " unit"]
    converged: Bool[np.ndarray, " unit"]
    flags: np.ndarray

    @classmethod
    def blank(cls, units: int, free: int) -> "Estimates":
        numbers = [np.full(shape, np.nan) for shape in ((units, free), (units, free), units, units)]
        return cls(*numbers, np.zeros(units, bool), np.full(units, "", object))  # type: ignore[call-arg]

    def put(self, units: Units, found: "Estimates", rows: Any = slice(None)) -> None:
        for name, values in vars(found).items():
            getattr(self, name)[units] = values[rows]


def estimate(space: Space, trials: Trials, how: Method) -> Estimates:
    return run(space, plan(space, trials, how), how)


def run(space: Space, search: Search, how: Method, units: Units | None = None) -> Estimates:
    """Search for these units, or for all that can be fitted."""

    def work(units: Units) -> Estimates:
        optima = search(units)
        errors, unidentified = standard_errors(optima, search.ranges, units)
        evidence = laplace_evidence(search.descent.stepper.priors, optima, search.ranges, units)
        words = flags(space.free, optima, unidentified)
        return Estimates(optima.values, errors, optima.loglik, evidence, optima.converged, words)

    threads = thread_count(how.threads)
    results = Estimates.blank(len(search.trials.labels), len(space.free))
    chunks = _chunks(
        search, search.trials.usable if units is None else units, how.chunk_size, threads
    )
    for chunk, found in run_chunks(work, chunks, threads=threads, doing="Fitting", quiet=how.quiet):
        results.put(chunk, found)
    return results


@jax.enable_x64(True)
def plan(space: Space, trials: Trials, how: Method) -> Search:
    if how.method not in METHODS:
        raise unknown("method", how.method, METHODS)
    if how.priors and how.method == "mle":
        raise RlmapsError("Maximum likelihood uses no priors. Add --method map.")
    count = len(trials.labels)
    ranges: Ranges = space.ranges(trials, count)
    priors: tuple[Prior, ...] = ()
    if how.method == "map":
        priors, ranges = priors_for(space, ranges, how.priors or {})
    free = tuple(space.build.names.index(name) for name in space.free)
    kinds = tuple((name, x.shape[1:], x.dtype) for name, x in sorted(trials.columns.items()))
    return Search(
        descent_for(space.build, free, priors, how.optimizer or _DEFAULT_OPTIMIZER, kinds),
        trials,
        ranges,
        space.coefficients(np.zeros((count, len(free)))),
        default_starts(len(free)) if how.starts is None else at_least(1, how.starts, "starts"),
        at_least(0, how.seed, "seed"),
        at_least(1, how.max_iterations, "max_iterations"),
    )


def _chunks(search: Search, units: Units, size: int | None, threads: int) -> list[Units]:
    """Units in order of length: a block of lanes takes as long as its longest."""
    lengths = search.trials.lengths
    units = units[np.argsort(lengths[units], kind="stable")]
    if size is not None:
        return [units[i : i + size] for i in range(0, len(units), at_least(1, size, "chunk_size"))]
    scouts = search.scouts(np.median(lengths, keepdims=True))
    return split_evenly(
        units,
        lengths[units],
        min(CHUNK_STEPS, _CHUNK_EFFORT // max(int(scouts[0]), 1) + 1),
        threads,
    )
