"""Running many subjects through a task, a chunk at a time."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rlmaps.core import rollout
from rlmaps.core.checks import call
from rlmaps.core.model import Model, response_of
from rlmaps.core.parameter_map import ParameterMap
from rlmaps.core.steps import MOST_STEPS, Design
from rlmaps.core.task import Task
from rlmaps.errors import ModelError, RlmapsError
from rlmaps.execution.batches import Coefficients
from rlmaps.execution.chunks import power_of_two, run_chunks, thread_count
from rlmaps.simulation.population import Subjects

_LANES = 512
_BLOCK = 256


def design_for(model: Model, task: Task, model_name: str, task_name: str) -> Design:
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


def simulate_steps(
    build: ParameterMap,
    task: Task,
    coefficients: Coefficients,
    schedules: Subjects,
    trials: int,
    seed: int,
    threads: int | None,
    quiet: bool,
) -> tuple[dict[str, np.ndarray], Subjects]:
    """The columns of all subjects' steps, end to end, and each subject's number of steps."""
    run = functools.partial(_simulate_chunk, build, task, coefficients, schedules, trials, seed)
    chunks = np.split(np.arange(len(coefficients)), range(_LANES, len(coefficients), _LANES))
    done = run_chunks(run, chunks, threads=thread_count(threads), doing="Simulating", quiet=quiet)
    pieces = [piece for _, piece in done]
    columns = {
        name: np.concatenate([piece.pop(name) for piece in pieces]) for name in list(pieces[0])
    }
    return columns, columns.pop("")


def _simulate_chunk(
    build: ParameterMap,
    task: Task,
    coefficients: Coefficients,
    schedules: Subjects,
    trials: int,
    seed: int,
    subjects: Subjects,
) -> dict[str, np.ndarray]:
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
        name: x if len(blocks) == 1 else np.concatenate([b[name] for b in blocks], axis=1)
        for name, x in blocks[0].items()
    }
    real = columns.pop("real")[: len(subjects)]
    kept = slice(None) if real.all() else real.ravel()
    return {"": real.sum(axis=1)} | {
        name: x[: len(subjects)].reshape(-1, *x.shape[2:])[kept] for name, x in columns.items()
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
