"""Fitting a model to every subject of a table."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
import optax
import pandas as pd
from jaxtyping import Float

from rlmaps.core.model import responses_of
from rlmaps.core.packing import Pickles
from rlmaps.data.dataset import Data, read
from rlmaps.data.options import ReadOptions, TableOptions
from rlmaps.inference.effects import group_effects
from rlmaps.inference.estimates import Estimates, Method, Starts
from rlmaps.inference.identity import Record, identity_of
from rlmaps.inference.methods import POOLING, estimate, ready
from rlmaps.inference.optimise.starts import default_starts
from rlmaps.inference.table import announce, table_of
from rlmaps.parameters.space import Constraints
from rlmaps.problem.catalogue import ModelLike
from rlmaps.problem.definition import Problem
from rlmaps.results.output import record_of, write_table
from rlmaps.results.result import Result, as_text
from rlmaps.runtime.chunks import tell
from rlmaps.runtime.hardware import Placement, placed


class TableFitOptions(TableOptions, Constraints, Placement, total=False):
    """The keywords of `fit` but `task`, for functions whose own task is to be simulated."""

    method: str
    correlations: bool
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
    stated = {name: value for name, value in method.items() if value is not None}
    return cast(Constraints, constraints), Method(**stated), rest


@dataclasses.dataclass(frozen=True, repr=False)
class Fit(Pickles):
    """The result of `fit`."""

    problem: Problem
    fitting: Method
    estimates: Estimates
    identity: Record

    @classmethod
    def of(cls, problem: Problem, fitting: Method, found: Estimates | None = None) -> "Fit":
        estimates = found or estimate(problem.space, problem.trials, fitting, problem.dataset.table)
        result = cls(problem, fitting, estimates, identity_of(problem.space, problem.trials))
        announce(result.table, problem.trials, fitting.quiet)
        return result

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """A row for each subject, or each subject and `by` value."""
        table = table_of(self.problem.space, self.problem.trials, self.estimates)
        formulas = [str(x) for x in self.problem.formulas if x.terms]
        is_shrunk = formulas and self.fitting.method in POOLING
        return table.assign(shrunk_toward="; ".join(formulas)) if is_shrunk else table

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        others = {"effects": self.effects, "population": self.estimates.population}
        return {"fits": self.table} | {name: x for name, x in others.items() if x is not None}

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        """The `estimates`, any `effects` or `lags`, and the first subject's first `session`."""
        from rlmaps.inference.pictures import figures_of

        return figures_of(self)

    @functools.cached_property
    def effects(self) -> pd.DataFrame | None:
        """The group's effects of the formulas. They are estimated when first asked for."""
        return group_effects(self.problem, self.fitting)

    @property
    def coefficients(self) -> Float[np.ndarray, "unit coefficient"]:
        """Fixed and fitted values, and NaN for units that were not fitted."""
        every = self.problem.space.coefficients(self.estimates.values)
        return np.where(np.isnan(self.estimates.loglik)[:, None], np.nan, every)

    @property
    def options(self) -> dict[str, Any]:
        fitting = self.fitting
        return self.problem.options | {
            "method": fitting.method,
            "starts": fitting.starts or default_starts(len(self.problem.space.free)),
            "seed": fitting.seed,
            "priors": fitting.priors,
            "correlations": fitting.correlations or None,
            "optimizer": fitting.optimizer and "custom",
            "max_iterations": fitting.max_iterations,
        }

    @property
    def record(self) -> dict[str, Any]:
        """How the table was made, and which responses it scores."""
        trials, responses = self.problem.trials, responses_of(self.problem.model)
        return record_of("fit", self.options, trials, responses, self.identity)

    def save(
        self, path: str | os.PathLike[str], figures: str | None = None, tables: str | None = None
    ) -> None:
        """Write the table in the format of the suffix, and its record to `<path>.json`.

        Args:
            figures: svg, pdf or png, to write those beside it.
            tables: tex or docx, to write all tables beside it too, rounded for a paper.
        """
        write_table(self.table, path, self.record, name="fits")
        if figures or tables:
            shown = Result(self.tables, self.record, draw=lambda: self.figures)
            shown.save_beside(Path(path), figures, tables)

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
    tie: Mapping[str, str] | None = None,
    correlations: bool = False,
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
    engine: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Fit:
    """Find each subject's best parameters. Other keywords are those of `read` and `using`.

    Args:
        method: "mle" for maximum likelihood, "map" to weigh in the priors, "wls" for weighted least
            squares; or, to pool subjects, "em" for empirical Bayes or "nuts" for posterior means.
        formula: what a parameter depends on, as in "learning_rate ~ laser". `Fit.effects` then has
            the group's effects, and the table each subject's own.
        tie: parameters that follow from others, as in {"loss_rate": "gain_rate"}.
        correlations: when pooling, estimate how subjects' parameters go together.
        starts: how many searches run to the end for each subject; 4, or 8 beyond two parameters.
            Or the points to start from, as a list of dicts.
        fix: values at which to hold parameters. Those that a model object has are held too.
        free: parameters to fit although the model fixes or holds them.
        bounds: (low, high) for parameters.
        priors: NumPyro distributions or their text, in place of the model's own: of each subject
            for "map", and of the typical one when pooling.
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
    constraints = Constraints(fix=fix, free=free, bounds=bounds, tie=tie, formula=formula)
    problem = Problem.of(model, read(data, **reading), constraints)
    tell(problem.trials.understood, quiet)
    effort = starts, optimizer, max_iterations, seed, threads, chunk_size
    fitting = Method(method, priors, *effort, quiet, correlations)
    result = Fit.of(ready(problem, fitting), fitting)
    if not quiet and result.effects is not None:
        tell([as_text(result.effects)])
    return result
