"""Running many subjects through a task, a chunk at a time."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rlmaps.core.checks import call
from rlmaps.core.model import Model, response_of
from rlmaps.core.rollout import Episode
from rlmaps.core.steps import MOST_STEPS, Design
from rlmaps.core.task import Task
from rlmaps.engine.compiling import CompiledOnce, Static
from rlmaps.errors import ModelError, RlmapsError
from rlmaps.parameters.derived import Derived, condition_in
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import jobs_at_once, run_jobs
from rlmaps.simulation.agents import Agents, Cohort
from rlmaps.simulation.population import Subjects

Piece = TypeVar("Piece")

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
    for variable in model.variables.values() if isinstance(model, Derived) else ():
        variable.places(condition_in(task, variable.column)[1])
    return design


def simulate_steps(
    agents: Agents, lanes: Cohort, threads: int | None, quiet: bool
) -> tuple[dict[str, np.ndarray], Subjects]:
    """The columns of all subjects' steps, end to end, and each subject's number of steps."""
    pieces = in_chunks(_unpadded, agents, lanes, threads, quiet)
    columns = {
        name: np.concatenate([piece.pop(name) for piece in pieces]) for name in list(pieces[0])
    }
    return columns, columns.pop("")


def in_chunks(
    job: Callable[[Agents, Cohort, int], Piece],
    agents: Agents,
    lanes: Cohort,
    threads: int | None,
    quiet: bool,
    kept: int = 1 << 14,
) -> list[Piece]:
    """`job(agents, lanes, width)` for each chunk of the lanes, of which each keeps `kept` bytes."""
    count = len(lanes.number)
    width = agents.width(count, jobs_at_once(threads), kept)
    done = run_jobs(
        lambda own: functools.partial(job, agents, lanes.take(own), width),
        np.split(np.arange(count), range(width, count, width)),
        threads=threads,
        doing="Simulating",
        quiet=quiet,
    )
    return [piece for _, piece in done]


def padded_steps(agents: Agents, lanes: Cohort, width: int, xp: Any = jnp) -> dict[str, Any]:
    """Columns by lane and step, for `width` lanes. With `jnp` they stay on the device."""
    lanes = lanes.take(np.resize(np.arange(len(lanes.number)), width))
    usual = int(lanes.trials[0] * agents.task.steps_per_trial())
    length = Static(_BLOCK if usual > 8 * _BLOCK else -(-usual // -(-usual // _BLOCK)))
    episodes, blocks = _begin(agents, lanes), list[dict[str, Array]]()
    while not np.asarray(episodes.done).all():
        if len(blocks) * length.value >= MOST_STEPS:
            raise endless(agents.task, "its trials")
        episodes, block = _advance(agents, lanes, episodes, length)
        blocks.append(jax.tree.map(xp.asarray, block))
    return jax.tree.map(lambda *x: xp.concatenate(x, axis=1) if x[1:] else x[0], *blocks)


def endless(task: Task, what: str) -> ModelError:
    name = type(task).__name__
    return ModelError(f"{name}.answer has not ended {what} after {MOST_STEPS:,} steps.")


def _unpadded(agents: Agents, lanes: Cohort, width: int) -> dict[str, np.ndarray]:
    columns, count = padded_steps(agents, lanes, width, np), len(lanes.number)
    real = columns.pop("real")[:count]
    kept = slice(None) if real.all() else real.ravel()
    return {"": real.sum(axis=1)} | {
        name: x[:count].reshape(-1, *x.shape[2:])[kept] for name, x in columns.items()
    }


@CompiledOnce
def _begin(agents: Agents, lanes: Cohort) -> Episode:
    return hardware.current().sharded(lambda own, x: x.begin(own), lanes, agents, axis=-1)


@CompiledOnce
def _advance(
    agents: Agents, lanes: Cohort, episodes: Episode, length: Static
) -> tuple[Episode, dict[str, Array]]:
    episodes, columns = hardware.current().sharded(
        lambda own, x: x.advance(*own, length.value), (lanes, episodes), agents, axis=-1
    )
    return episodes, jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), columns)
