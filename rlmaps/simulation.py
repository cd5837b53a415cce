"""Simulating many subjects into one table of trials."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from rlmaps.catalogue import ModelLike, TaskLike, find_model, find_task, name_of
from rlmaps.core import rollout
from rlmaps.core.checks import call
from rlmaps.core.model import Model, as_role, response_of
from rlmaps.core.parameter_map import ParameterMap
from rlmaps.core.space import Constraints, Space
from rlmaps.core.steps import MARKS, MOST_STEPS, Design
from rlmaps.core.task import Task
from rlmaps.data.files import Source
from rlmaps.data.options import TableOptions
from rlmaps.data.parameter_table import TRUE, read_parameters
from rlmaps.errors import ModelError, RlmapsError
from rlmaps.execution.chunks import at_least, power_of_two, run_chunks, tell, thread_count
from rlmaps.fitting.fit import Fit
from rlmaps.output import record_of

Subjects = Int[np.ndarray, " subject"]
Coefficients = Float[np.ndarray, "subject coefficient"]

MOST_ROWS = 200_000_000
_LANES = 512
_BLOCK = 256


def simulate(
    model: ModelLike,
    task: TaskLike,
    *,
    subjects: int | None = None,
    trials: int | None = None,
    settings: Mapping[str, Any] | None = None,
    parameters: Fit | Source | None = None,
    fix: Mapping[str, float] | None = None,
    free: str | Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    seed: int = 0,
    threads: int | None = None,
    quiet: bool = False,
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
        seed: a subject's trials depend only on this and their number.

    Other keywords are those of `read`, for a task that is a schedule table.
    """
    learner, world = find_model(model), find_task(task, settings or {}, reading)
    design = _design(learner, world, name_of(model), name_of(task))
    constraints = Constraints(fix=fix, free=free, bounds=bounds)
    space = Space(ParameterMap(learner, design), constraints, keep_given=True)
    trials = at_least(1, world.default_trials() if trials is None else trials, "trials")
    source = parameters.table if isinstance(parameters, Fit) else parameters
    labels, coefficients, schedules = _population(
        space, world, source, subjects, trials, at_least(0, seed, "seed")
    )
    run = functools.partial(
        _simulate_chunk, space.build, world, coefficients, schedules, trials, seed
    )
    chunks = np.split(np.arange(len(labels)), range(_LANES, len(labels), _LANES))
    done = run_chunks(run, chunks, threads=thread_count(threads), doing="Simulating", quiet=quiet)
    pieces = [piece for _, piece in done]
    columns = {
        name: np.concatenate([piece.pop(name) for piece in pieces]) for name in list(pieces[0])
    }
    table = _table(learner, space, labels, coefficients, columns)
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


def _design(model: Model, task: Task, model_name: str, task_name: str) -> Design:
    design = call(task, "design")
    if not isinstance(design, Design):
        raise ModelError(
            f"{type(task).__name__}.design must return rl.Design(actions=..., stimuli=...)."
        )
    if (response_of(model) == "choice") != bool(design.actions):
        offers = "asks for choices" if design.actions else "offers no choices"
        raise RlmapsError(
            f"The response of {model_name} is {response_of(model)}, but {task_name} {offers}."
        )
    return design


@dataclasses.dataclass(frozen=True)
class _Expected:
    """A task's stand-in for a summary of the data."""

    task: Task

    def largest(self, role: str) -> Any:
        return self.task.reward_scale() if role == "reward" else 1.0


def _population(
    space: Space, task: Task, source: Source | None, count: int | None, trials: int, seed: int
) -> tuple[pd.DataFrame, Coefficients, Subjects]:
    """Each simulated subject's labels, coefficients and place among the task's schedules."""
    labels = pd.DataFrame({"subject": task.subjects()})
    schedules, given = np.arange(len(labels)), None
    if source is not None:
        table = read_parameters(source, space)
        given = table.for_units(labels) if len(labels) else table.coefficients
        complete = ~np.isnan(given).any(axis=1)
        if not complete.any():
            raise RlmapsError("No row of the parameters has a value for every parameter.")
        tell(
            [f"Leaving out {(~complete).sum():,} subjects without parameters."],
            bool(complete.all()),
        )
        labels = (labels if len(labels) else table.labels)[complete]
        schedules, given = np.flatnonzero(complete), given[complete]
    count = at_least(1, (len(labels) or 20) if count is None else count, "subjects")
    if trials > task.most_trials() or count * trials > MOST_ROWS:
        raise RlmapsError(
            f"{count:,} subjects of {trials:,} trials is too many: this task has at most "
            f"{task.most_trials():,} trials, and a table at most {MOST_ROWS:,} rows."
        )
    turn = np.arange(count) % max(len(labels), 1)
    numbered = pd.DataFrame({"subject": np.arange(1, count + 1)})
    keeps_labels = labels.shape[1] and count <= len(labels) and not labels.duplicated().any()
    return (
        labels.iloc[:count].reset_index(drop=True) if keeps_labels else numbered,
        _draw(space, task, count, seed) if given is None else given[turn],
        schedules[turn] if len(schedules) else turn,
    )


def _draw(space: Space, task: Task, count: int, seed: int) -> Coefficients:
    ranges = space.ranges(_Expected(task), 1)
    stated = np.isin(space.free, list(space.bounds)) & np.isfinite(ranges.high - ranges.low)
    low, high = np.where(
        stated, (ranges.low, ranges.high), (ranges.typical_low, ranges.typical_high)
    )
    shares = np.random.default_rng(seed).random((count, len(space.free)))
    return space.coefficients((low + (high - low) * shares) * ranges.scale)


def _simulate_chunk(
    build: ParameterMap,
    task: Task,
    coefficients: Coefficients,
    schedules: Subjects,
    trials: int,
    seed: int,
    subjects: Subjects,
) -> dict[str, np.ndarray]:
    """The columns of these subjects' steps, end to end, with each step's `subject`."""
    lanes = np.resize(subjects, min(_LANES, max(power_of_two(len(coefficients)), 32)))
    given = build, task, jnp.asarray(coefficients[lanes]), jnp.asarray(schedules[lanes])
    length = -(-trials // -(-trials // _BLOCK))
    episodes = _begin(*given, jnp.asarray(lanes), jax.random.key(seed))
    blocks: list[dict[str, np.ndarray]] = []
    while not np.asarray(episodes.done).all():
        if len(blocks) * length >= MOST_STEPS:
            raise ModelError(
                f"{type(task).__name__}.answer has not ended its trials after {MOST_STEPS:,} steps."
            )
        episodes, block = _advance(*given, episodes, jnp.asarray(trials), length)
        blocks.append(jax.device_get(block))
    columns = {
        name: np.concatenate([b[name][: len(subjects)] for b in blocks], axis=1)
        for name in blocks[0]
    }
    real = columns.pop("real")
    return {"": np.repeat(subjects, real.sum(axis=1))} | {
        name: x[real] for name, x in columns.items()
    }


@eqx.filter_jit
def _begin(
    build: ParameterMap,
    task: Task,
    coefficients: Array,
    schedules: Array,
    subjects: Array,
    key: Array,
) -> rollout.Episode:
    def one(own: Array, schedule: Array, subject: Array) -> rollout.Episode:
        return rollout.begin(
            build(list(own)), task.for_subject(schedule), jax.random.fold_in(key, subject)
        )

    return jax.vmap(one)(coefficients, schedules, subjects)


@eqx.filter_jit
def _advance(
    build: ParameterMap,
    task: Task,
    coefficients: Array,
    schedules: Array,
    episodes: rollout.Episode,
    trials: Array,
    length: int,
) -> tuple[rollout.Episode, dict[str, Array]]:
    def one(own: Array, schedule: Array, episode: rollout.Episode) -> Any:
        return rollout.advance_block(
            build(list(own)), task.for_subject(schedule), episode, trials, length
        )

    return jax.vmap(one)(coefficients, schedules, episodes)


def _table(
    model: Model,
    space: Space,
    labels: pd.DataFrame,
    coefficients: Coefficients,
    columns: dict[str, np.ndarray],
) -> pd.DataFrame:
    """The steps as a lab would have saved them: labels for codes, and gaps for no response."""
    subject, design = columns.pop(""), space.build.design
    table: dict[Any, Any] = {name: cells.array.take(subject) for name, cells in labels.items()}
    begun = np.cumsum(columns["first"])
    columns["trial"] = begun - begun[np.searchsorted(subject, np.arange(len(labels)))][subject] + 1
    if columns["first"].all() and "step" not in [as_role(role).name for role in model.cues]:
        del columns["step"]
    roles = [as_role(role) for role in (*model.cues, model.response, *model.outcomes)]
    coded = {role.name: role.labels for role in roles if role.labels}
    coded |= {"choice": design.actions, "best": design.actions, "stimulus": design.stimuli}
    response = as_role(model.response)
    order = ["session", "run", "trial", "step", *(role.name for role in roles), *columns]
    for name in dict.fromkeys(name for name in order if name in columns and name not in MARKS):
        values: Any = columns[name]
        if name == "available":
            sets, which = np.unique(values, axis=0, return_inverse=True)
            texts = [
                "+".join(str(a) for a, on in zip(design.actions, each, strict=True) if on)
                for each in sets
            ]
            values = pd.Series(texts).array.take(which.ravel())
        elif coded.get(name):
            values = pd.Series(coded[name]).array.take(values)
        if name in (response.name, response.source) and "responded" in columns:
            values = pd.Series(values).where(columns["responded"]).array
        table[f"task_{name}" if name in table else name] = values
    for i, name in enumerate(space.build.names):
        if name in space.reported or (coefficients[:, i] != space.fixed[name]).any():
            table[TRUE + name] = coefficients[subject, i]
    return pd.DataFrame(table, copy=False)
