"""Running a model over real trials: its latents, and the arrays for the pure functions."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlmaps.core.keywords import public
from rlmaps.core.scans import step_latents
from rlmaps.core.steps import Steps
from rlmaps.data.dataset import Data, read
from rlmaps.data.frames import decoded, one_column_each
from rlmaps.data.options import ReadOptions
from rlmaps.engine.batches import Coefficients, over_steps
from rlmaps.errors import DataError, RlmapsError, listing
from rlmaps.inference.estimates import Method
from rlmaps.inference.fit import Fit, FitOptions, split_options
from rlmaps.inference.methods import ready
from rlmaps.inference.reuse import Parameters, model_for, read_as_before, record_behind, table_in
from rlmaps.parameters.tables import read_parameters
from rlmaps.problem.catalogue import ModelLike, find_model, name_of
from rlmaps.problem.definition import Problem
from rlmaps.results.output import record_of
from rlmaps.results.trees import is_posterior
from rlmaps.runtime.chunks import tell
from rlmaps.runtime.hardware import placed


@public
def steps(
    model: ModelLike, data: Data, **reading: Unpack[ReadOptions]
) -> tuple[Steps, pd.DataFrame]:
    """Every subject's steps side by side, for the pure functions, and the subjects' labels.

    Subjects that `fit` would refuse are left out.

    >>> import jax, rlmaps as rl
    >>> batch, labels = rl.steps("delta", rl.simulate("delta", "bandit", subjects=5))
    >>> model = rl.model("delta", learning_rate=0.3, inverse_temperature=4.0)
    >>> jax.vmap(rl.log_likelihood, (None, 0))(model, batch).shape
    (5,)
    """
    trials = Problem.of(model, read(data, **reading), {}).trials
    units = trials.usable
    return trials.padded(units, trials.lengths[units].max(initial=0)), trials.labels.iloc[units]


@public
def prepared(
    model: ModelLike, data: Data, *, keep: Sequence[str] = (), **reading: Unpack[ReadOptions]
) -> pd.DataFrame:
    """The trials as a model reads them: checked, recoded, in time order, and named by their roles.

    Args:
        keep: other columns to carry along, as they were read.
    """
    problem = Problem.of(model, read(data, **reading), {})
    found, trials, table = problem.model, problem.trials, problem.dataset.table
    labels = trials.labels.set_axis(["subject", *trials.labels.columns[1:]], axis=1)
    columns = {name: trials.per_step(cells.to_numpy()) for name, cells in labels.items()}
    for name in keep:
        codes, distinct = table.labels(table.find(name, "The analysis"))
        columns[name] = pd.Series(distinct).array.take(codes[trials.table_rows], allow_fill=True)
    return pd.DataFrame(
        columns | {name: np.asarray(x) for name, x in decoded(found, trials).items()}
    )


@placed
def latents(
    model: ModelLike,
    data: Data,
    *,
    parameters: Parameters | None = None,
    **options: Unpack[FitOptions],
) -> pd.DataFrame:
    """The input's rows, in their order, with the model's latents and `loglik` beside them.

    Values are those before each outcome. They are computed at `parameters`; without it, whatever
    has no value from `fix` or from the model object is fitted first, with `fit`'s keywords.
    For a posterior of these trials, they are means over its draws. The table is read as it was
    for those fits or that posterior.
    """
    constraints, fitting, reading = split_options(options)
    dataset = read_as_before(model, data, record_behind(parameters), reading, fitting.quiet)
    if parameters is not None and is_posterior(parameters):
        from rlmaps.inference.nuts.sample import mean_latents
        from rlmaps.inference.restoring import restore

        if any(x for name, x in constraints.items() if name not in ("formula", "tie")):
            raise RlmapsError("A posterior brings its own fixed and free parameters.")
        problem, posterior = restore(table_in(parameters, find_model(model)), [model], dataset)
        trials = posterior.trials
        found = mean_latents(posterior, fitting.threads)
        origin = problem.options | {"parameters": name_of(parameters)}
    else:
        problem = Problem.of(model_for(model, parameters), dataset, constraints)
        problem = dataclasses.replace(problem, name=name_of(model))
        trials = problem.trials
        tell(trials.understood, fitting.quiet)
        problem = problem if parameters is not None else ready(problem, fitting)
        coefficients, origin = coefficients_for(problem, parameters, fitting)
        found = over_steps(
            step_latents,
            problem.space.model_map,
            trials,
            coefficients,
            fitting.threads,
            fitting.quiet,
        )
    frame = problem.dataset.frame
    if not found:
        raise DataError(
            f"No subject has latents: {listing(set(trials.refusals.values())) or 'no parameters'}."
        )
    columns = {}
    for name, values in one_column_each(found, trials.design).items():
        column = columns[_unused(name, frame)] = np.full(len(frame), np.nan)
        column[trials.table_rows] = values
    result = pd.concat([frame, pd.DataFrame(columns, frame.index, copy=False)], axis=1)
    result.attrs["rlmaps"] = record_of("latents", origin, trials)
    return result


def coefficients_for(
    problem: Problem, parameters: Parameters | None, fitting: Method, draws: bool = False
) -> tuple[Coefficients, dict[str, Any]]:
    """Each unit's coefficients, as given or else as fitted, and the options that led to them.

    With `draws`, a posterior gives all of its own on a first axis, in place of their mean.
    """
    space, labels = problem.space, problem.trials.labels
    if parameters is not None:
        source = table_in(parameters, problem.model)
        origin = problem.options | {"parameters": name_of(source)}
        return read_parameters(source, space).for_units(
            labels, draws, problem.trials.refusals
        ), origin
    if not space.free:
        return space.coefficients(np.zeros((len(labels), 0))), problem.options
    fitted = Fit.of(problem, fitting)
    return fitted.coefficients, fitted.options


def _unused(name: str, frame: pd.DataFrame) -> str:
    """A name for a new column that leaves the user's own untouched."""
    return _unused(f"model_{name}", frame) if name in frame.columns else name
