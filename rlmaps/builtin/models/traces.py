"""Learners of a table of states and actions, by temporal differences with eligibility traces."""

import abc
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from rlmaps.builtin.models.eligibility import Cells, Dense, OnePerState, Tables, stored
from rlmaps.builtin.models.values import initial_value, inverse_temperature
from rlmaps.core.model import Model, Role, Roles
from rlmaps.core.parameters import Scalar, in_rewards, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step


class Memory(NamedTuple):
    """The latest step's update waits for the next step, which completes its error.

    `owed` is that error without the next value, and `ended` says that no next value will come.
    """

    store: Dense | OnePerState
    owed: Scalar
    ended: Bool[Array, ""]


def _chosen(memory: Memory, step: Step) -> Cells:
    return memory.store.at_state(step).map(lambda row: row[step.choice])


class TraceLearner(Model):
    """The stimulus s is the state. With s' and a' the next state and action of the trial:

    error = reward + step_reward + discount * V(s', a') - V(s, a)
    trace(s, a) += 1; every cell learns learning_rate * error * trace; trace *= trace_decay

    Each trial starts with no trace, and ends in a value of 0. States may recur within it.
    """

    learning_rate: Scalar = parameter(0, 1, typical=(0.02, 0.4))
    discount: Scalar = parameter(0, 1, fixed=0.9)
    trace_decay: Scalar = parameter(0, 1, fixed=0.9)
    step_reward: Scalar = parameter(
        -10, 10, typical=(-0.3, 0), fixed=0.0, unit=in_rewards, about="added to every reward"
    )

    cues: ClassVar[Roles] = ("step", Role("stimulus", synonyms=("state",)))
    learns_across_sessions = True

    @abc.abstractmethod
    def first_tables(self, shape: tuple[int, int], key: PRNGKeyArray | None) -> Tables: ...

    def value(self, tables: Tables) -> Array:
        return tables[0]

    def moved(self, tables: Tables, amounts: Array) -> Tables:
        return (tables[0] + amounts,)

    def init(self, design: Design, key: PRNGKeyArray | None) -> Memory:
        tables = self.first_tables((design.n_stimuli, design.n_actions), key)
        return Memory(stored(tables, design), jnp.zeros(()), jnp.asarray(True))

    def tables(self, memory: Memory, step: Step) -> Tables:
        """The tables, by state and action, from which this step's action is drawn."""
        return self._after(memory.store.everywhere(step.design), self._early_error(memory, step))

    def row(self, memory: Memory, step: Step) -> Tables:
        """The same, for the step's own state alone."""
        return self._after(memory.store.at_state(step), self._early_error(memory, step))

    def update(self, memory: Memory, step: Step) -> Memory:
        error = self._error(memory, step)
        decay = jnp.where(memory.ended | step.first, 0, self.trace_decay)
        store = memory.store.after(lambda cells: self._after(cells, error), decay, step)
        return Memory(store, self._owed(memory, step), jnp.asarray(step.terminal))

    def latents(self, memory: Memory, step: Step) -> Mapping[str, Array]:
        return {
            "value": self.value(self.row(memory, step)),
            "choice_error": jnp.where(
                memory.ended | step.first, jnp.nan, self._error(memory, step)
            ),
            "outcome_error": jnp.where(step.terminal, self._owed(memory, step), jnp.nan),
        }

    def _after(self, cells: Cells, error: Scalar) -> Tables:
        return self.moved(cells.tables, self.learning_rate * error * cells.trace)

    def _owed(self, memory: Memory, step: Step) -> Scalar:
        now = self._after(_chosen(memory, step), self._error(memory, step))
        return step.reward + self.step_reward - self.value(now)

    def _error(self, memory: Memory, step: Step) -> Scalar:
        """The error of the step before."""
        ahead = self.discount * self._next_value(memory, step)
        return memory.owed + jnp.where(memory.ended | step.first, 0, ahead)

    def _next_value(self, memory: Memory, step: Step) -> Scalar:
        return self.value(_chosen(memory, step).tables)

    def _early_error(self, memory: Memory, step: Step) -> Scalar:
        """What is learned before the action is drawn. SARSA waits for it, within a trial."""
        return jnp.where(memory.ended | step.first, memory.owed, 0)


class Sarsa(TraceLearner):
    """V starts at initial_value, and P(a) ∝ exp(inverse_temperature * V(s, a))."""

    inverse_temperature: Scalar = inverse_temperature()
    initial_value: Scalar = initial_value()

    def first_tables(self, shape: tuple[int, int], key: PRNGKeyArray | None) -> Tables:
        return (jnp.full(shape, self.initial_value),)

    def predict(self, memory: Memory, step: Step) -> Choice:
        return Choice(self.inverse_temperature * self.value(self.row(memory, step)))


class QLearning(Sarsa):
    """Here the best value of s' takes the place of V(s', a'), so learning precedes the choice."""

    trace_decay: Scalar = parameter(0, 1, fixed=0.0)

    def _next_value(self, memory: Memory, step: Step) -> Scalar:
        values = self.value(memory.store.at_state(step).tables)
        return jnp.where(step.columns.get("available", True), values, -jnp.inf).max()

    def _early_error(self, memory: Memory, step: Step) -> Scalar:
        return self._error(memory, step)
