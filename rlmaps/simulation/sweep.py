"""Simulating a grid of parameters and settings, and keeping only summaries of each run."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from rlmaps.core.model import Model
from rlmaps.core.parameters import declarations
from rlmaps.core.steps import MOST_STEPS, Design
from rlmaps.core.task import Task
from rlmaps.data.frames import labels_of, one_column_each
from rlmaps.data.options import as_tuple
from rlmaps.errors import RlmapsError, unknown
from rlmaps.parameters.derived import has_parameter
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Constraints, Space
from rlmaps.problem.binding import with_options
from rlmaps.problem.catalogue import (
    ModelLike,
    TaskLike,
    find_function,
    find_model,
    find_task,
    name_of,
)
from rlmaps.problem.defaults import suited_to_task
from rlmaps.results.output import record_of
from rlmaps.runtime.chunks import at_least
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.agents import Agents, Cohort
from rlmaps.simulation.population import Expected, draw
from rlmaps.simulation.recorders import Quantity, Recorder, Recording
from rlmaps.simulation.setup import bound_to, experiment_in
from rlmaps.simulation.totals import refuse_large, totals_of

Record = Quantity | Recorder


@placed
def sweep(
    model: ModelLike,
    task: TaskLike,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    runs: int = 100,
    trials: int | None = None,
    record: Record | Sequence[Record] | Mapping[str, Record] = "reward",
    every: int | None = None,
    by: Quantity | None = None,
    bins: int = 128,
    settings: Mapping[str, Any] | None = None,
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
) -> pd.DataFrame:
    """Simulate every combination in a grid. No step is kept, so memory does not grow with them.

    The table has a row for each combination, run and bin, with its `steps` and `trials`. A run has
    the random numbers of that subject in `simulate`, at every combination.

    Args:
        grid: the values to try, for parameters of the model and settings of the task.
        runs: how many for each combination.
        record: columns or latents to average over steps, by name or as in "max:gpe"; functions of
            a step; or `Recorder`s. A dict names them.
        every: make a bin of so many trials, labelled by its last. By default a run is one bin.
        by: make a bin for each value of a column such as "session", or of a function of the step.
            Steps with a negative value are left out.
        bins: with `by`, a number above all its values.

    Other keywords are those of `simulate`.

    >>> table = sweep("delta", "bandit", grid={"learning_rate": [0.1, 0.5]}, runs=3, every=100)
    >>> table[["learning_rate", "run", "trial", "steps"]].iloc[-1].tolist()
    [0.5, 3.0, 200.0, 100.0]
    """
    constraints = Constraints(fix=fix, free=free, bounds=bounds, tie=tie, formula=formula)
    learner = with_options(find_model(model), constraints)
    axes = {name: list(as_tuple(_listed(values))) for name, values in (grid or {}).items()}
    given = {*(settings or {}), *(fix or {}), *(bounds or {}), *as_tuple(free)}
    for name in (name for name, values in axes.items() if name in given or not values):
        raise RlmapsError(f"'{name}' is in the grid, so it needs values there and nowhere else.")
    if every is not None and by is not None:
        raise RlmapsError("Make bins either of `every` so many trials, or `by` a column.")
    runs, seed = at_least(1, runs, "runs"), at_least(0, seed, "seed")
    refuse_large(runs * math.prod(map(len, axes.values())))
    of_task = _settings_among(axes, learner, find_task(task, settings or {}, {}, (), learner))
    recorders, tables = _recorders(record), []
    for values in itertools.product(*(axes[name] for name in of_task)):
        chosen = dict(zip(of_task, values, strict=True))
        experiment = experiment_in(task, trials, {**(settings or {}), **chosen}, {}, [learner])
        world = experiment.task
        count = experiment.trials
        bound, model_map = bound_to(experiment, learner, name_of(model), constraints)
        design = model_map.design
        size = MOST_STEPS if every is None else at_least(1, every, "every")
        most = -(-count // size) if by is None else at_least(1, bins, "bins")
        recording = Recording(recorders, design, by, size, most)
        varied = {name: values for name, values in axes.items() if name not in of_task}
        labels, lanes = _grid(bound, world, design, varied, constraints, runs, seed, count)
        for name in reversed(of_task):
            labels.insert(
                0, name, [getattr(getattr(world, "base", world), name, chosen[name])] * len(labels)
            )
        agents = Agents.of(model_map, world, recording)
        tables.append(
            _table(labels, recording, learner, count, totals_of(agents, lanes, threads, quiet))
        )
    table = pd.concat(tables, ignore_index=True)
    options = {"model": name_of(model), "task": name_of(task), "grid": axes, "runs": runs}
    options |= {"trials": trials, "record": [name for name, _ in recorders[1:]], "every": every}
    options |= {"by": getattr(by, "__name__", by), "settings": settings, "seed": seed}
    table.attrs["rlmaps"] = record_of("sweep", {**options, **constraints})
    return table


def _settings_among(names: Iterable[str], model: Model, task: Task) -> list[str]:
    """A name that is both a parameter's and a setting's means the parameter."""
    parameters, tasks = declarations(model), [task, getattr(task, "base", task)]
    settings = [x.name for each in tasks for x in dataclasses.fields(each)]
    for name in set(names) - {*parameters, *settings}:
        if not has_parameter(model, name):
            raise unknown("parameter or setting", name, [*parameters, *settings])
    return [name for name in names if name in settings and name not in parameters]


def _listed(values: Any) -> Any:
    return list(values) if isinstance(values, range | np.ndarray | pd.Series) else values


def _recorders(record: Any) -> tuple[tuple[str, Recorder], ...]:
    found = {"trials": Recorder("terminal", "sum")}
    pairs = record.items() if isinstance(record, Mapping) else ((None, x) for x in as_tuple(record))
    for name, each in pairs:
        if isinstance(each, str):
            how, _, rest = each.partition(":")
            has_how = how in ("mean", "sum", "max", "min") and rest
            each = Recorder(_quantity(rest), how) if has_how else Recorder(_quantity(each))
        recorder = each if isinstance(each, Recorder) else Recorder(find_function(each))
        usual = getattr(recorder.of, "__name__", str(recorder.of)).strip("<>")
        name = name or (usual if recorder.how == "mean" else f"{recorder.how}_{usual}")
        if found.setdefault(name, recorder) is not recorder:
            raise RlmapsError(f"Two columns would be named '{name}'. In Python, a dict names them.")
    return tuple(found.items())


def _quantity(text: str) -> Quantity:
    return find_function(text) if ".py:" in text else text


def _grid(
    model: Model,
    task: Task,
    design: Design,
    axes: dict[str, list[Any]],
    constraints: Constraints,
    runs: int,
    seed: int,
    trials: int,
) -> tuple[pd.DataFrame, Cohort]:
    """Each lane's labels and values. What is neither given nor varied is drawn for each run."""
    model_map, blocks = ParameterMap(suited_to_task(model, constraints, task), design), []
    points = [dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())]
    for point in points:
        fix = {**(constraints.get("fix") or {}), **point}
        space = Space(model_map, cast(Constraints, {**constraints, "fix": fix}), keep_given=True)
        blocks.append(draw(space, Expected(task), runs, seed))
    coefficients = np.concatenate(blocks)
    numbers = np.tile(np.arange(runs), len(points))
    labels = {name: np.repeat([float(x[name]) for x in points], runs) for name in axes}
    labels["run"] = numbers + 1
    labels |= {name: coefficients[:, model_map.names.index(name)] for name in space.free}
    schedules = numbers % max(len(task.subjects()), 1)
    return pd.DataFrame(labels), Cohort.of(coefficients, schedules, numbers, seed, trials)


def _table(
    labels: pd.DataFrame, recording: Recording, model: Model, trials: int, totals: list[Any]
) -> pd.DataFrame:
    steps = totals[0][1]
    rows = np.flatnonzero(steps)
    lane, place = np.divmod(rows, recording.bins)
    columns: dict[str, Any] = {}
    if isinstance(recording.by, str):
        coded = labels_of(model, recording.design).get(recording.by)
        columns[recording.by] = pd.Series(coded).array.take(place) if coded else place
        if recording.by == "trial":
            columns["trial"] = place + 1
    elif recording.by is not None:
        columns["bin"] = place
    elif recording.every < MOST_STEPS:
        columns["trial"] = np.minimum((place + 1) * recording.every, trials)
    found = recording.results(jax.tree.map(lambda x: x[rows], totals))
    columns |= {"steps": steps[rows], "trials": found.pop("trials").astype(int)}
    found = one_column_each(found, recording.design)
    for name in found.keys() & {*labels, *columns} | columns.keys() & set(labels):
        raise RlmapsError(f"Two columns would be named '{name}'. In Python, a dict names them.")
    return pd.concat(
        [labels.iloc[lane].reset_index(drop=True), pd.DataFrame(columns | found)], axis=1
    )
