"""Planning a search for prepared trials, and running it chunk by chunk."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from jaxtyping import Bool, Float

from rlmaps.core.space import PerUnit, Ranges, Space
from rlmaps.data.trials import Trials, Units
from rlmaps.errors import RlmapsError, listing
from rlmaps.execution.chunks import at_least, run_chunks, split_evenly, thread_count
from rlmaps.fitting.descent import descent_for
from rlmaps.fitting.evidence import laplace_evidence
from rlmaps.fitting.fisher import fisher_scoring
from rlmaps.fitting.priors import Prior, priors_for
from rlmaps.fitting.search import CHUNK_STEPS, Optima, Search
from rlmaps.fitting.starts import default_starts
from rlmaps.fitting.uncertainty import flags, standard_errors

Starts = int | Sequence[Mapping[str, float]] | None

_DEFAULT_OPTIMIZER = fisher_scoring()
# Lane-steps in a chunk: about a second of work, which keeps the progress bar moving.
_CHUNK_EFFORT = 1 << 24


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
    amend: Callable[[Optima, Units], Optima] = lambda optima, units: optima,
) -> Estimates:
    """Search for these units, or for all that can be fitted."""

    def work(units: Units) -> Estimates:
        optima = amend(search(units), units)
        errors, unidentified = standard_errors(optima, search.ranges, units)
        for name, blind in search.trials.left_open.items():
            if name in space.free:
                at = blind[units], space.free.index(name)
                errors[at], unidentified[at] = np.nan, True
        priors, words = search.descent.stepper.priors, flags(space.free, optima, unidentified)
        extra = (
            {"log_evidence": laplace_evidence(priors, optima, search.ranges, units)}
            if priors
            else {}
        )
        return Estimates(optima.values, errors, optima.loglik, optima.converged, words, extra)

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
    count = len(trials.labels)
    ranges: Ranges = space.ranges(trials, count)
    priors: tuple[Prior, ...] = ()
    if how.method == "map":
        priors, ranges = priors_for(space, ranges, how.priors or {})
    free = tuple(space.build.names.index(name) for name in space.free)
    starts, guesses = _starts(space, how.starts, count)
    return Search(
        descent_for(space.build, free, priors, how.optimizer or _DEFAULT_OPTIMIZER, trials.kinds),
        trials,
        ranges,
        space.coefficients(np.zeros((count, len(free)))),
        starts,
        at_least(0, how.seed, "seed"),
        at_least(1, how.max_iterations, "max_iterations"),
        guesses,
        tuple(i for i, name in enumerate(space.free) if space.build.declared[name].has_corners),
        guesses is not None,
    )


def _starts(space: Space, starts: Starts, count: int) -> tuple[int, np.ndarray | None]:
    """How many starts are scouted for, or else the points that the user gives."""
    if not isinstance(starts, Sequence) or isinstance(starts, str):
        return default_starts(len(space.free)) if starts is None else at_least(
            1, starts, "starts"
        ), None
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
    scouts = search.scouts(np.median(lengths, keepdims=True))
    return split_evenly(
        units,
        lengths[units],
        min(CHUNK_STEPS, _CHUNK_EFFORT // max(int(scouts[0]), 1) + 1),
        threads,
    )
