"""Putting a model with settings into a task, whose conditions its formulas name."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from rlmaps.core.model import Model
from rlmaps.data.options import TableOptions
from rlmaps.errors import RlmapsError
from rlmaps.parameters.derived import base_of, settings_of
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Constraints
from rlmaps.problem.binding import in_task
from rlmaps.problem.catalogue import TaskLike, find_task, name_of
from rlmaps.problem.defaults import suited_to_task
from rlmaps.simulation.experiments import InTask
from rlmaps.simulation.population import Expected


def experiment_in(
    task: TaskLike,
    trials: int | None,
    settings: Mapping[str, Any] | None,
    reading: TableOptions,
    models: Iterable[Model],
) -> InTask:
    """A schedule brings the columns that the models' formulas name."""
    models = list(models)
    columns = [x for model in models for each in settings_of(model).formulas for x in each.columns]
    found = find_task(task, settings or {}, reading, columns, models[0])
    return dataclasses.replace(InTask.of(found, trials, None, {}), name=name_of(task))


def bound_to(
    experiment: InTask, model: Model, name: str, constraints: Constraints
) -> tuple[Model, ParameterMap]:
    experiment.design(base_of(model), name)
    model = in_task(model, constraints, experiment.task, Expected(experiment.task))
    model = suited_to_task(model, constraints, experiment.task)
    return model, ParameterMap(model, experiment.design(model, name))


def refuse_cut_short(experiment: InTask) -> None:
    if experiment.trials < (fewest := experiment.task.fewest_trials()):
        raise RlmapsError(
            f"With {experiment.trials:,} trials, {experiment.name} would lose a phase: it needs "
            f"{fewest:,}. Leave out --trials, and shorten its phases with --set."
        )
