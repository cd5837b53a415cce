"""Fitting a model to every subject of a table."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import jax
import numpy as np
import optax
import pandas as pd

from rlmaps.catalogue import ModelLike, find_model, name_of
from rlmaps.core.model import Model
from rlmaps.core.parameter_map import ParameterMap
from rlmaps.core.space import Constraints, Ranges, Space
from rlmaps.data.dataset import Data, read, trials_for
from rlmaps.data.options import ReadOptions
from rlmaps.data.trials import Trials, Units
from rlmaps.errors import DataError, RlmapsError, listing, unknown
from rlmaps.execution.chunks import at_least, run_chunks, split_evenly, tell, thread_count
from rlmaps.fitting.descent import descent_for
from rlmaps.fitting.fisher import fisher_scoring
from rlmaps.fitting.priors import Prior, priors_for
from rlmaps.fitting.search import CHUNK_STEPS, Search
from rlmaps.fitting.starts import default_starts, scouts_per_start
from rlmaps.fitting.uncertainty import flags, standard_errors
from rlmaps.output import record_of, write_table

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


@dataclasses.dataclass(frozen=True, repr=False)
class Fit:
    """The result of `fit`. `table` has a row for each subject, or each subject and `by` value."""

    table: pd.DataFrame
    model: Model
    trials: Trials
    options: dict[str, Any]

    @property
    def record(self) -> dict[str, Any]:
        """How the table was made."""
        return record_of("fit", self.options, self.trials)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as CSV, and its record to `<path>.json`."""
        write_table(self.table, path, self.record)

    def __repr__(self) -> str:
        return f"Fit of {self.options['model']}\n{self.table}"


def fit(
    model: ModelLike,
    data: Data,
    *,
    method: str = "mle",
    starts: int | None = None,
    fix: Mapping[str, float] | None = None,
    free: str | Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    priors: Mapping[str, Any] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_iterations: int = 500,
    seed: int = 0,
    threads: int | None = None,
    chunk_size: int | None = None,
    quiet: bool = False,
    **reading: Unpack[ReadOptions],
) -> Fit:
    """Find each subject's best parameters. Other keywords are those of `read`.

    Args:
        method: "mle" for maximum likelihood, or "map" to weigh in the priors.
        starts: how many searches run to the end for each subject; 4, or 8 beyond two parameters.
        fix: values at which to hold parameters.
        free: parameters to fit although the model fixes them.
        bounds: (low, high) for parameters.
        priors: for "map", NumPyro distributions or their text, in place of the model's own.
        optimizer: any optax transformation, in place of `fisher_scoring()`.
        max_iterations: the most steps from a start, and again to polish the best.
        seed: moves the starting points.
        threads: how many cores to use; all by default.
        chunk_size: how many subjects a thread takes at a time. It changes no result.
        quiet: print neither progress nor how the table was understood.

    >>> import rlmaps as rl
    >>> trials = rl.simulate("delta", "reversal", subjects=3, trials=300)
    >>> rl.fit("delta", trials, quiet=True).table["n"].tolist()
    [300, 300, 300]
    """
    found, dataset = find_model(model), read(data, **reading)
    trials = trials_for(found, dataset)
    constraints = Constraints(fix=fix, free=free, bounds=bounds)
    space = Space(ParameterMap(found, trials.design), constraints)
    how = Method(
        method, priors, starts, optimizer, max_iterations, seed, threads, chunk_size, quiet
    )
    tell(trials.understood, quiet)
    table = fit_trials(space, trials, how)
    options = {"model": name_of(model), "data": dataset.path, **dataset.options, **constraints}
    options |= {"method": method, "starts": starts or default_starts(len(space.free)), "seed": seed}
    options |= {
        "priors": priors,
        "optimizer": optimizer and "custom",
        "max_iterations": max_iterations,
    }
    return Fit(table, found, trials, options)


def fit_trials(space: Space, trials: Trials, how: Method) -> pd.DataFrame:
    """The table of fits for prepared trials."""
    with jax.enable_x64(True):
        search = _plan(space, trials, how)

    def work(units: Units) -> dict[str, np.ndarray]:
        optima = search(units)
        errors, unidentified = standard_errors(optima, search.ranges, units)
        return {
            "values": optima.values,
            "errors": errors,
            "loglik": optima.loglik,
            "converged": optima.converged,
            "flags": flags(space.free, optima, unidentified),
        }

    count, threads = len(trials.labels), thread_count(how.threads)
    results: dict[str, np.ndarray] = {
        "values": np.full((count, len(space.free)), np.nan),
        "errors": np.full((count, len(space.free)), np.nan),
        "loglik": np.full(count, np.nan),
        "converged": np.zeros(count, bool),
        "flags": np.full(count, "", object),
    }
    chunks = _chunks(search, len(space.free), how.chunk_size, threads)
    for units, found in run_chunks(work, chunks, threads=threads, doing="Fitting", quiet=how.quiet):
        for name, values in found.items():
            results[name][units] = values
    table = _table(space, trials, results)
    _report(table, trials, how.quiet)
    return table


def _plan(space: Space, trials: Trials, how: Method) -> Search:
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


def _chunks(search: Search, dimensions: int, size: int | None, threads: int) -> list[Units]:
    """The units that can be fitted, by length: a block of lanes takes as long as its longest."""
    lengths = search.trials.lengths
    units = np.argsort(lengths, kind="stable")
    units = units[~np.isin(units, list(search.trials.refusals))]
    if size is not None:
        return [units[i : i + size] for i in range(0, len(units), at_least(1, size, "chunk_size"))]
    scouts = search.starts * scouts_per_start(dimensions, np.median(lengths, keepdims=True))
    return split_evenly(
        units, lengths[units], min(CHUNK_STEPS, _CHUNK_EFFORT // int(scouts[0]) + 1), threads
    )


def _table(space: Space, trials: Trials, results: dict[str, np.ndarray]) -> pd.DataFrame:
    loglik, k = results["loglik"], len(space.free)
    fitted = ~np.isnan(loglik)
    results["flags"][~fitted] = "not fitted: the likelihood is not finite at any starting point"
    for unit, reason in trials.refusals.items():
        results["flags"][unit] = f"not fitted: {reason}"
    columns: dict[str, Any] = {}
    value: Any
    error: Any
    for name in space.reported:
        if name in space.fixed:
            value, error = space.fixed[name], np.nan
        else:
            value, error = (results[key][:, space.free.index(name)] for key in ("values", "errors"))
        columns |= {
            name: np.where(fitted, value, np.nan),
            f"{name}_se": np.where(fitted, error, np.nan),
        }
    n, converged = trials.n_scored, results["converged"]
    columns |= {
        "loglik": loglik,
        "n": n if fitted.all() else pd.Series(n, dtype="Int64").where(fitted),
        "aic": 2 * k - 2 * loglik,
        "bic": k * np.log(np.maximum(n, 1)) - 2 * loglik,
        "converged": converged
        if fitted.all()
        else pd.Series(converged, dtype="boolean").where(fitted),
        "flags": results["flags"],
    }
    if clashes := columns.keys() & set(trials.labels.columns):
        raise DataError(
            f"Rename the column {listing(clashes)}: the fits need that name themselves."
        )
    return trials.labels.assign(**columns)


def _report(table: pd.DataFrame, trials: Trials, quiet: bool) -> None:
    failed = table[table["loglik"].isna()]
    names = (
        failed[trials.labels.columns].astype(str).agg(" ".join, axis=1)
        if len(failed)
        else failed["flags"]
    )
    lines = [f"{listing(group)}: {reason}" for reason, group in names.groupby(failed["flags"])]
    if len(failed) == len(table):
        raise DataError("No subject could be fitted.\n" + "\n".join(lines))
    flagged = int((table["flags"] != "").sum()) - len(failed)
    tell([f"Fitted {len(table) - len(failed):,} of {len(table):,}; {flagged:,} with flags."], quiet)
    tell(lines)
