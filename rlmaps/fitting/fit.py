"""Fitting a model to every subject of a table."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

import numpy as np
import optax
import pandas as pd
from jaxtyping import Float

from rlmaps.catalogue import ModelLike, find_model, name_of
from rlmaps.core.model import Model, responses_of
from rlmaps.core.parameter_map import ParameterMap
from rlmaps.core.space import Constraints, Space
from rlmaps.data.dataset import Data, Dataset, laid_out, read, trials_for
from rlmaps.data.options import ReadOptions, TableOptions, as_tuple
from rlmaps.data.trials import Trials
from rlmaps.execution.chunks import tell
from rlmaps.execution.hardware import Placement, placed
from rlmaps.fitting.driver import Estimates, Method, Starts
from rlmaps.fitting.methods import estimate
from rlmaps.fitting.starts import default_starts
from rlmaps.fitting.table import announce, table_of
from rlmaps.identity import Record, identity_of
from rlmaps.output import record_of, write_table
from rlmaps.results import as_text


class TableFitOptions(TableOptions, Constraints, Placement, total=False):
    """The keywords of `fit` but `task`, for functions whose own task is to be simulated."""

    method: str
    formula: str | Sequence[str] | None
    starts: Starts
    priors: Mapping[str, Any] | None
    optimizer: optax.GradientTransformation | None
    max_iterations: int
    seed: int
    threads: int | None
    chunk_size: int | None
    quiet: bool


class FitOptions(TableFitOptions, ReadOptions, total=False):
    """The keywords of `fit`, which the functions that fit along the way accept too."""


def split_options(options: Mapping[str, Any]) -> tuple[Constraints, Method, ReadOptions]:
    rest: Any = dict(options)
    constraints, method = (
        {name: rest.pop(name) for name in kind.__annotations__ if name in rest}
        for kind in (Constraints, Method)
    )
    return cast(Constraints, constraints), Method(**method), rest


@dataclasses.dataclass(frozen=True, repr=False)
class Problem:
    """A model, its free parameters and its view of the data: all that a fit starts from."""

    name: str
    model: Model
    dataset: Dataset
    trials: Trials
    space: Space
    constraints: Constraints

    @classmethod
    def of(cls, model: ModelLike, dataset: Dataset, constraints: Constraints) -> "Problem":
        found = find_model(model)
        dataset = laid_out(found, dataset)
        trials = trials_for(found, dataset)
        space = Space(ParameterMap(found, trials.design), constraints, keep_given=True)
        return cls(name_of(model), found, dataset, trials, space, constraints)

    @property
    def options(self) -> dict[str, Any]:
        data = {"data": self.dataset.path, **self.dataset.options}
        return {"model": self.name, **data, **self.constraints}

    @functools.cached_property
    def identity(self) -> Record:
        return identity_of(self.space, self.trials)

    def record(self, command: str, options: dict[str, Any]) -> Record:
        responses = responses_of(self.model)
        return record_of(command, options, self.trials, responses, self.identity)

    def fit(self, how: Method) -> "Fit":
        # It is taken now, before anything that the model reads can change.
        _ = self.identity
        result = Fit(self, how, estimate(self.space, self.trials, how, self.dataset.table))
        announce(result.table, self.trials, how.quiet)
        tell([] if result.effects is None else [result.effects.to_string(index=False)], how.quiet)
        return result


@dataclasses.dataclass(frozen=True, repr=False)
class Fit:
    """The result of `fit`."""

    problem: Problem
    how: Method
    estimates: Estimates

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """A row for each subject, or each subject and `by` value."""
        table = table_of(self.problem.space, self.problem.trials, self.estimates)
        return (
            table.assign(shrunk_toward="; ".join(as_tuple(self.how.formula)))
            if self.how.formula
            else table
        )

    @property
    def effects(self) -> pd.DataFrame | None:
        """The contrasts of the formulas, for `method="em"`."""
        return self.estimates.effects

    @property
    def coefficients(self) -> Float[np.ndarray, "unit coefficient"]:
        """Fixed and fitted values, and NaN for units that were not fitted."""
        every = self.problem.space.coefficients(self.estimates.values)
        return np.where(np.isnan(self.estimates.loglik)[:, None], np.nan, every)

    @property
    def options(self) -> dict[str, Any]:
        how = self.how
        return self.problem.options | {
            "method": how.method,
            "starts": how.starts or default_starts(len(self.problem.space.free)),
            "seed": how.seed,
            "priors": how.priors,
            "formula": how.formula,
            "optimizer": how.optimizer and "custom",
            "max_iterations": how.max_iterations,
        }

    @property
    def record(self) -> dict[str, Any]:
        """How the table was made, and which responses it scores."""
        return self.problem.record("fit", self.options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table in the format of the suffix, and its record to `<path>.json`."""
        write_table(self.table, path, self.record)

    def __repr__(self) -> str:
        return f"Fit of {self.problem.name}\n{as_text(self.table)}"

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


@placed
def fit(
    model: ModelLike,
    data: Data,
    *,
    method: str = "mle",
    formula: str | Sequence[str] | None = None,
    starts: Starts = None,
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
    device: str | None = None,
    client: Any = None,
    **reading: Unpack[ReadOptions],
) -> Fit:
    """Find each subject's best parameters. Other keywords are those of `read` and `using`.

    Args:
        method: "mle" for maximum likelihood, "map" to weigh in the priors, "wls" for weighted least
            squares; or, to pool subjects, "em" for empirical Bayes or "nuts" for posterior means.
        formula: when pooling, what each subject is shrunk toward, as in "learning_rate ~ group".
        starts: how many searches run to the end for each subject; 4, or 8 beyond two parameters.
            Or the points to start from, as a list of dicts.
        fix: values at which to hold parameters. Those that a model object has are held too.
        free: parameters to fit although the model fixes or holds them.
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
    problem = Problem.of(
        model,
        read(data, **reading),
        Constraints(fix=fix, free=free, bounds=bounds),
    )
    tell(problem.trials.understood, quiet)
    return problem.fit(
        Method(
            method,
            priors,
            starts,
            optimizer,
            max_iterations,
            seed,
            threads,
            chunk_size,
            quiet,
            formula,
        )
    )
