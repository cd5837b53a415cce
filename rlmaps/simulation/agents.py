"""The compiled part of a simulation: a model in a task, on many lanes, a block of steps at a time.

Every array has the lanes on its last axis.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from rlmaps.builtin.tasks.tabular import Tabular
from rlmaps.core import rollout
from rlmaps.core.model import Model, State
from rlmaps.core.rollout import Episode
from rlmaps.core.task import Task
from rlmaps.engine import reference
from rlmaps.engine.choice import current_engine
from rlmaps.engine.protocol import Engine, Loop
from rlmaps.parameters.parameter_map import ParameterMap, fingerprint, is_built_in
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import power_of_two

# What is kept of a step: from the model, its state, the step's columns and the trials so far.
Observer = Callable[[Model, State, dict[str, Array], Array], Any]

_CACHE_BYTES, _SMALL_STATE = 1 << 17, 1 << 10


class Cohort(NamedTuple):
    """Who acts in each lane. Random numbers depend on nothing but the `seed` and the `number`."""

    coefficients: list[Float[Any, " lane"]]
    schedule: Int[Any, " lane"]
    number: Int[Any, " lane"]
    seed: Int[Any, " lane"]
    trials: Int[Any, " lane"]

    @classmethod
    def of(
        cls, coefficients: np.ndarray, schedules: Any, numbers: Any, seed: int, trials: int
    ) -> "Cohort":
        rest = (
            np.broadcast_to(np.int64(x), len(numbers)) for x in (schedules, numbers, seed, trials)
        )
        return cls(list(coefficients.T), *rest)

    def take(self, lanes: np.ndarray) -> "Cohort":
        return jax.tree.map(lambda x: x[lanes], self)


def _all_columns(model: Model, state: State, columns: dict[str, Array], trial: Array) -> Any:
    return columns


@dataclasses.dataclass(frozen=True)
class _Settings:
    """A task without its arrays, which equals another that has the same `key`."""

    task: Task = dataclasses.field(compare=False)
    key: Hashable


class Agents(eqx.Module):
    """A task's arrays, such as a schedule, are arguments. All else is part of the program."""

    arrays: Any
    model_map: ParameterMap = eqx.field(static=True)
    settings: _Settings = eqx.field(static=True)
    observe: Observer = eqx.field(static=True)

    @classmethod
    def of(cls, model_map: ParameterMap, task: Task, observe: Observer = _all_columns) -> "Agents":
        # The program for a task from tables depends on the numbers in them.
        arrays, others = eqx.partition(
            task, not isinstance(getattr(task, "base", task), Tabular) and eqx.is_array
        )
        agents = cls(arrays, model_map, _Settings(others, key := fingerprint(others)), observe)
        if is_built_in([model_map.model, task]):
            return agents
        code = model_map.code_of((key, observe), Agents._first_step, agents, agents._lane())
        return cls(arrays, model_map, _Settings(others, (key, code)), observe)

    @property
    def task(self) -> Task:
        return eqx.combine(self.arrays, self.settings.task)

    def width(self, count: int, jobs: int, kept: int) -> int:
        """How many of `count` agents a job takes, with `jobs` at once and `kept` bytes for each."""
        here, size = hardware.current(), self._state_bytes()
        if not here.is_cpu:
            each = max(power_of_two(-(-count // len(here.devices))), 64)
            return len(here.devices) * min(each, here.room_for(size + kept, 1 << 18))
        if size <= _SMALL_STATE:
            most = min(power_of_two(_CACHE_BYTES // size), 512)
            return len(here.devices) * min(most, max(power_of_two(count), 64))
        # Each lane costs so much that an even split pays for a compilation.
        rounds = jobs * len(here.devices) * -(-count // (64 * jobs * len(here.devices)))
        return len(here.devices) * max(4 * -(-count // (4 * rounds)), 8)

    def begin(self, lanes: Cohort) -> Episode:
        return self._on_lanes(lambda x: _without_keys(self._begin(x)), self._lane())[0](lanes)

    def observed(self) -> Any:
        """The shapes and types of what is kept of one lane's step."""
        return _observed(*self._abstract())

    def advance(self, lanes: Cohort, episodes: Episode, length: int) -> tuple[Episode, Any]:
        """What is kept of `length` steps comes with the steps on a first axis."""
        step, loop = self._on_lanes(self._step, *self._examples())

        def body(t: Array, carry: Any, lanes: Cohort) -> Any:
            after, seen = step(lanes, carry[0])
            write = functools.partial(
                lax.dynamic_update_index_in_dim, index=t, axis=0, allow_negative_indices=False
            )
            return after, jax.tree.map(write, carry[1], seen)

        blank = jax.tree.map(
            lambda x: jnp.zeros((length, *x.shape, len(lanes.number)), x.dtype), self.observed()
        )
        # Every lane has trials, but a count that XLA knew would be a constant of the fused loop.
        count = (length * (lanes.trials[0] > 0)).astype(np.int32)
        return loop(count, body, (episodes, blank), lanes)

    def _on_lanes(self, function: Callable[..., Any], *examples: Any) -> tuple[Any, Loop]:
        """A task's arrays are tracers here, which only `vmap` can close over."""
        engine: Engine = reference if jax.tree.leaves(self.arrays) else current_engine()
        return engine.on_lanes(function, *examples)

    def _begin(self, lane: Cohort) -> Episode:
        key = jax.random.fold_in(jax.random.key(lane.seed), lane.number)
        model = self.model_map(lane.coefficients)
        task = self.task.for_subject(lane.schedule)
        return rollout.begin(model, task, key)

    def _first_step(self, lane: Cohort) -> tuple[Episode, Any]:
        return self._step_with_keys(lane, self._begin(lane))

    def _step(self, lane: Cohort, episode: Episode) -> tuple[Episode, Any]:
        return self._step_with_keys(lane, _with_keys(episode, self._kinds()))

    def _step_with_keys(self, lane: Cohort, episode: Episode) -> tuple[Episode, Any]:
        model = self.model_map(lane.coefficients)
        task = self.task.for_subject(lane.schedule)
        after, columns, state = rollout.advance(model, task, episode, lane.trials)
        return _without_keys(after), self.observe(model, state, columns, episode.trials)

    def _lane(self) -> Cohort:
        return Cohort([np.float64(0)] * len(self.model_map.names), *[np.int64(0)] * 4)

    def _kinds(self) -> Episode:
        return _kinds(*self._abstract())

    def _abstract(self) -> tuple[Any, tuple[Any, ...]]:
        arrays, structure = jax.tree.flatten(self)
        return structure, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays)

    def _examples(self) -> tuple[Cohort, Episode]:
        return self._lane(), jax.eval_shape(_without_keys, self._kinds())

    def _state_bytes(self) -> int:
        return 8 * sum(math.prod(x.shape) for x in jax.tree.leaves(self._kinds()))


@functools.lru_cache(maxsize=64)
@jax.enable_x64(True)
def _kinds(structure: Any, arrays: tuple[Any, ...]) -> Episode:
    agents = jax.tree.unflatten(structure, arrays)
    return jax.eval_shape(Agents._begin, agents, agents._lane())


@functools.lru_cache(maxsize=64)
@jax.enable_x64(True)
def _observed(structure: Any, arrays: tuple[Any, ...]) -> Any:
    agents = jax.tree.unflatten(structure, arrays)
    return jax.eval_shape(Agents._step, agents, *agents._examples())[1]


def _is_key(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def _without_keys(episode: Episode) -> Episode:
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, episode)


def _with_keys(episode: Episode, kinds: Episode) -> Episode:
    return jax.tree.map(
        lambda x, kind: jax.random.wrap_key_data(x) if _is_key(kind) else x, episode, kinds
    )
