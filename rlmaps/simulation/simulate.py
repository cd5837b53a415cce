"""Simulating many subjects into one table of trials."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlmaps.core.model import OF_FORMULA, Model, as_role, outcomes_of
from rlmaps.core.steps import MARKS
from rlmaps.core.task import Task
from rlmaps.data.frames import labels_of
from rlmaps.data.options import TableOptions
from rlmaps.engine.batches import Coefficients
from rlmaps.inference.reuse import Parameters, model_for, table_in
from rlmaps.parameters.space import Constraints, Space
from rlmaps.parameters.tables import TRUE
from rlmaps.problem.binding import with_options
from rlmaps.problem.catalogue import ModelLike, TaskLike, name_of
from rlmaps.results.output import record_of
from rlmaps.runtime.chunks import at_least
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.agents import Agents, Cohort
from rlmaps.simulation.in_task import simulate_steps
from rlmaps.simulation.population import Subjects, population
from rlmaps.simulation.setup import bound_to, experiment_in


@placed
def simulate(
    model: ModelLike,
    task: TaskLike,
    *,
    subjects: int | None = None,
    trials: int | None = None,
    settings: Mapping[str, Any] | None = None,
    parameters: Parameters | None = None,
    fix: Mapping[str, float] | None = None,
    free: str | Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    tie: Mapping[str, str] | None = None,
    formula: str | Sequence[str] | None = None,
    seed: int = 0,
    threads: int | None = None,
    quiet: bool = False,
    device: str | None = None,
    client: Any = None,
    engine: str | None = None,
    **reading: Unpack[TableOptions],
) -> pd.DataFrame:
    """A table of simulated trials that `fit` takes as it is, with `true_<parameter>` columns.

    Args:
        subjects: how many; by default one per row of `parameters` or subject of a schedule, or 20.
        trials: how many for each subject; by default the task's own number.
        settings: the task's settings.
        parameters: fits, or a table of values, whose rows are used in turn. Without it, each
            subject's parameters are drawn uniformly from their typical ranges.
        fix: values that all subjects share, as do those that a model object holds.
        free: parameters to draw although the model fixes them.
        bounds: (low, high) ranges to draw from instead.
        tie, formula: as in `fit`. A formula names conditions of the task.
        seed: a subject's trials depend only on this and their number.

    Other keywords are those of `using`, and of `read` for a task that is a schedule table.
    """
    constraints = Constraints(fix=fix, free=free, bounds=bounds, tie=tie, formula=formula)
    learner = with_options(model_for(model, parameters), constraints)
    experiment = experiment_in(task, trials, settings, reading, [learner])
    learner, model_map = bound_to(experiment, learner, name_of(model), constraints)
    world, trials = experiment.task, experiment.trials
    space = Space(model_map, constraints, keep_given=True)
    source = None if parameters is None else table_in(parameters, learner)
    labels, coefficients, schedules = population(
        space, world, source, subjects, trials, at_least(0, seed, "seed")
    )
    lanes = Cohort.of(coefficients, schedules, np.arange(len(labels)), seed, trials)
    columns, lengths = simulate_steps(Agents.of(space.model_map, world), lanes, threads, quiet)
    table = _table(learner, world, space, labels, coefficients, columns, lengths)
    options = {
        "model": name_of(model),
        "task": name_of(task),
        "subjects": len(labels),
        "trials": trials,
    }
    options |= {"settings": settings, "parameters": None if source is None else name_of(source)}
    table.attrs["rlmaps"] = record_of(
        "simulate", {**options, **constraints, **reading, "seed": seed}
    )
    return table


def _table(
    model: Model,
    task: Task,
    space: Space,
    labels: pd.DataFrame,
    coefficients: Coefficients,
    columns: dict[str, np.ndarray],
    lengths: Subjects,
) -> pd.DataFrame:
    """The steps as a lab would have saved them: labels for codes, and gaps for no response."""
    subject, design = np.repeat(np.arange(len(labels)), lengths), space.model_map.design
    table: dict[Any, Any] = {name: cells.array.take(subject) for name, cells in labels.items()}
    begun = np.cumsum(columns["first"])
    columns["trial"] = begun - begun[np.searchsorted(subject, np.arange(len(labels)))][subject] + 1
    if columns["first"].all() and "step" not in [as_role(role).name for role in model.cues]:
        del columns["step"]
    if model.order:
        del columns["trial"]
    roles = [as_role(role) for role in (*model.cues, model.response, *model.outcomes)]
    coded = labels_of(model, design) | {x: tuple(each) for x, each in task.conditions().items()}
    response = as_role(model.response)
    order = [
        *model.order,
        "session",
        "run",
        "trial",
        "step",
        *(role.name for role in roles),
        *columns,
    ]
    for name in dict.fromkeys(name for name in order if name in columns and name not in MARKS):
        if name.startswith(OF_FORMULA):
            continue
        values: Any = columns[name]
        if name == "available":
            sets, which = np.unique(values, axis=0, return_inverse=True)
            texts = [
                "+".join(str(a) for a, on in zip(design.actions, each, strict=True) if on)
                for each in sets
            ]
            values = pd.Series(texts).array.take(which.ravel())
        elif coded.get(name):
            values = pd.Series(coded[name]).array.take(values, allow_fill=True)
        elif (
            any(role.name == name and role.may_be_empty for role in roles) and (values == -1).any()
        ):
            values = np.where(values == -1, np.nan, values)
        if name in (response.name, response.source) and "responded" in columns:
            values = pd.Series(values).where(columns["responded"]).array
        if name in outcomes_of(model) and model.outcomes_may_lack and "teaches" in columns:
            values = np.where(columns["teaches"], values, np.nan)
        table[f"task_{name}" if name in table else name] = values
    for i, name in enumerate(space.model_map.names):
        if name in space.reported or (coefficients[:, i] != space.fixed[name]).any():
            table[TRUE + name] = coefficients[subject, i]
    return pd.DataFrame(table, copy=False)
