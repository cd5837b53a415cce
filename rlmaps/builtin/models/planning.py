"""Learners whose trials have several steps."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models import two_step_tables as tables
from rlmaps.builtin.models.columns import places
from rlmaps.builtin.models.values import initial_value, inverse_temperature
from rlmaps.core.model import Model, Role
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.core.transition import select
from rlmaps.errors import DataError

if TYPE_CHECKING:
    from rlmaps.data.table import Table
    from rlmaps.data.trials import Trials

Row = Float[Array, " action"]

# With common transitions on 70% of trials, chance hardly ever leaves out a state for so long.
_MANY_VISITS = 20


def perseveration() -> Any:
    return parameter(-10, 10, typical=(0, 1.2), prior="Normal(0, 2)")


def key_perseveration() -> Any:
    return parameter(-10, 10, typical=(-0.5, 0.5), prior="Normal(0, 2)", fixed=0.0)


class Keys(NamedTuple):
    """The latest first key, as 1 for the second key and -1 for the first."""

    last: Scalar | float = 0.0

    @classmethod
    def after(cls, step: Step) -> "Keys":
        return cls((2.0 * step.choice - 1) * _sides(step))

    def repeats(self, step: Step) -> Row:
        """Up to a constant, 1 for the action that is now on that key."""
        return jnp.arange(2) * self.last * _sides(step)


def _sides(step: Step) -> Any:
    return jnp.where(step.swapped != 0, -1, 1) if "swapped" in step.columns else 1


class Stages(NamedTuple):
    """`last` is the latest first choice, and `pending` the same until its second step.
    `lessons` is what has been learned about where each first action leads.
    """

    first: Row
    second: Float[Array, "2 action"]
    last: Row
    pending: Row
    keys: Keys
    lessons: Any = None


class TwoStep(Model):
    """The hybrid of Daw et al. (2011). State 1 leads by its first action to state 2, and by its
    second to state 3, each with probability common; or the other way round for a subject whose
    trials show that, or where a column `crossed` says so. With a and b the two choices of a trial:

    Q1(a) += first_rate * (Q2(b) - Q1(a) + eligibility * (reward - Q2(b)))
    Q2(b) += second_rate * (reward - Q2(b))

    The first choice is a softmax of first_inverse_temperature * (w * planned + (1 - w) * Q1), plus
    perseveration for the last one. There w is model_based_weight, and planned is the expected best
    Q2. The action on the last first key gains key_perseveration, and a column `swapped` says where
    the options have changed sides. The second choice is a softmax of
    second_inverse_temperature * Q2.

    A table may instead have a row for each trial, with choice1, state2, choice2, reward and perhaps
    key1; or with level1_choice (1-2), level2_choice (1-4) and reward.
    """

    first_rate: Scalar = parameter(0, 1, typical=(0.2, 0.8))
    second_rate: Scalar = parameter(0, 1, typical=(0.2, 0.8))
    first_inverse_temperature: Scalar = inverse_temperature()
    second_inverse_temperature: Scalar = inverse_temperature()
    model_based_weight: Scalar = parameter(0, 1)
    eligibility: Scalar = parameter(0, 1, typical=(0.3, 0.95))
    perseveration: Scalar = perseveration()
    key_perseveration: Scalar = key_perseveration()
    common: Scalar = parameter(0, 1, fixed=0.7)
    initial_value: Scalar = initial_value()

    cues = (
        "step",
        Role("state", labels=("1", "2", "3")),
        Role("crossed", optional=True),
        Role("swapped", optional=True),
    )

    def init(self, design: Design, key: PRNGKeyArray | None) -> Stages:
        if design.n_actions != 2:
            raise DataError("Each state of the two-step task has the same two choices.")
        first, second = (jnp.full(shape, self.initial_value) for shape in (2, (2, 2)))
        return Stages(first, second, jnp.zeros(2), jnp.zeros(2), Keys())

    def _straight(self, stages: Stages, step: Step) -> Array:
        """The chance that action 1 leads to state 2, and action 2 to state 3."""
        straight = self.common
        if "crossed" in step.columns:
            straight = jnp.where(step.crossed, jnp.minimum(straight, 1 - straight), straight)
        return straight

    def _values(self, stages: Stages, step: Step) -> Row:
        best = jnp.maximum(stages.second[:, 0], stages.second[:, 1])
        straight = self._straight(stages, step)
        planned = straight * best + (1 - straight) * best[::-1]
        first = stages.first + self.model_based_weight * (planned - stages.first)
        return jnp.where(step.state == 0, first, self._second(stages, step))

    def _second(self, stages: Stages, step: Step) -> Row:
        return jnp.where(step.state == 1, stages.second[0], stages.second[1])

    def predict(self, stages: Stages, step: Step) -> Choice:
        is_first = step.state == 0
        steepness = jnp.where(
            is_first, self.first_inverse_temperature, self.second_inverse_temperature
        )
        staying = self.perseveration * stages.last + self.key_perseveration * stages.keys.repeats(
            step
        )
        return Choice(steepness * self._values(stages, step) + is_first * staying)

    def update(self, stages: Stages, step: Step) -> Stages:
        reached = self._second(stages, step)[step.choice]
        error, at = step.reward - reached, (jnp.arange(1, 3) == step.state)[:, None]
        lesson = (
            (step.state > 0) * stages.pending * (reached - stages.first + self.eligibility * error)
        )
        return stages._replace(
            first=stages.first + self.first_rate * lesson,
            second=stages.second + at * step.chosen * (self.second_rate * error),
        )

    def remember(self, stages: Stages, step: Step) -> Stages:
        is_first = step.state == 0
        return stages._replace(
            last=jnp.where(is_first, step.chosen, stages.last),
            pending=is_first * step.chosen,
            keys=select(is_first, Keys.after(step), stages.keys),
        )

    def latents(self, stages: Stages, step: Step) -> Mapping[str, Array]:
        values = self._values(stages, step)
        return {
            "value": values,
            "prediction_error": jnp.where(
                step.state > 0, step.reward - values[step.choice], jnp.nan
            ),
        }

    def tabulate(self, table: "Table") -> "Table":
        if not table.reading.infers:
            table = table.assign({"crossed": 0})
        first = tables.column_of(table, "level1_choice")
        if first is None or tables.has_row_per_step(table):
            return table
        if (second := tables.column_of(table, "level2_choice")) is None:
            raise DataError(
                "No column holds the second choice. Name it with --column level2_choice=NAME, or "
                "use rodent_two_step or two_step_kool if there is none."
            )
        reward = table.column_for("reward") or table.find("reward", "The two-step model")
        if (state := tables.column_of(table, "second_state")) is None:
            reached, taken = np.divmod(places(table, second, 4), 2)
        else:
            reached = places(table, state, 2, first=2)
            taken = tables.places_within(table, second, reached)
            table.refuse(
                np.isnan(reached) & (table.coded(second)[0] >= 0),
                f"'{state}' is empty beside a second choice. Fill it in.",
            )
        chosen = places(table, first, 2)
        ones = np.ones(len(table))
        halves = {
            "step": (ones, 2 * ones),
            table.column_for("state") or "state": (ones, reached + 2),
            "choice": (chosen + 1, taken + 1),
            reward: (0 * ones, table.numbers(reward)),
        }
        return (
            tables.with_swaps(table, chosen)
            .repeat(2)
            .assign({name: np.column_stack(pair).ravel() for name, pair in halves.items()})
        )

    def prepare(self, trials: "Trials") -> "Trials":
        state, responded = trials.columns["state"], trials.mark("responded")
        trials.require(
            ((trials.columns["step"] == 1) == (state == 0)) | ~responded,
            "step 1 is in state 1, and step 2 in state 2 or 3.",
        )
        if "crossed" in trials.columns:
            return tables.with_mapping(trials, trials.columns["crossed"] != 0, "state 3")
        is_second = (state > 0) & responded
        visits = np.array([trials.per_unit(1 * (is_second & (state == x))) for x in (1, 2)])
        trials = trials.refusing(
            trials.per_step((visits.min(axis=0) == 0) & (visits.max(axis=0) >= _MANY_VISITS)),
            "one second state never occurs. If level2_choice is 1 or 2 in both, name the state "
            "with --column second_state=NAME",
        )
        follows = is_second & np.roll(responded & (state == 0), 1) & ~trials.new_run
        votes = follows * np.where(np.roll(trials.columns["choice"], 1) == state - 1, -1, 1)
        return tables.with_mapping(trials, tables.is_crossed(trials, votes), "state 3")


class ModelFree(TwoStep):
    """Here nothing is planned."""

    model_based_weight: Scalar = parameter(0, 1, fixed=0.0)


class ModelBased(TwoStep):
    """Here the first choice is planned alone."""

    model_based_weight: Scalar = parameter(0, 1, fixed=1.0)
    first_rate: Scalar = parameter(0, 1, fixed=0.0)
    eligibility: Scalar = parameter(0, 1, fixed=0.0)


class LearnedTransitions(TwoStep):
    """Here the transitions are learned, from `common` on. With T(a) the chance of state 2:

    T(a) += transition_rate * ((1 if state 2 was reached, else 0) - T(a))
    """

    transition_rate: Scalar = parameter(0, 1, typical=(0.05, 0.6))
    common: Scalar = parameter(0, 1, fixed=0.5)

    def init(self, design: Design, key: PRNGKeyArray | None) -> Stages:
        return super().init(design, key)._replace(lessons=jnp.zeros(2))

    def _straight(self, stages: Stages, step: Step) -> Array:
        return super()._straight(stages, step) + stages.lessons

    def update(self, stages: Stages, step: Step) -> Stages:
        errors = (step.state == jnp.arange(1, 3)) - self._straight(stages, step)
        lessons = stages.lessons + self.transition_rate * (step.state > 0) * stages.pending * errors
        return super().update(stages, step)._replace(lessons=lessons)


class Occupancy(NamedTuple):
    successors: Float[Array, "pair pair"]
    rewards: Float[Array, " pair"]
    pending: Float[Array, " pair"]


class Successor(Model):
    """The successor representation (Dayan 1993) over pairs x of a state and an action, on any task
    whose stimulus is its state. M starts as the identity. With x' the next pair, if there is one:

    M(x) += successor_rate * (onehot(x) + discount * M(x') - M(x))
    R(x) += reward_rate * (reward - R(x))
    P(a) ∝ exp(inverse_temperature * M(s, a) · R)
    """

    successor_rate: Scalar = parameter(0, 1, typical=(0.1, 0.7))
    reward_rate: Scalar = parameter(0, 1, typical=(0.1, 0.8))
    inverse_temperature: Scalar = inverse_temperature()
    discount: Scalar = parameter(0, 1, fixed=0.9)
    initial_value: Scalar = initial_value()

    cues = ("step", Role("stimulus", synonyms=("state",)))

    def init(self, design: Design, key: PRNGKeyArray | None) -> Occupancy:
        pairs = design.n_stimuli * design.n_actions
        return Occupancy(jnp.eye(pairs), jnp.full(pairs, self.initial_value), jnp.zeros(pairs))

    def _values(self, state: Occupancy, step: Step) -> Row:
        return (state.successors @ state.rewards).reshape(-1, step.design.n_actions)[step.stimulus]

    def predict(self, state: Occupancy, step: Step) -> Choice:
        return Choice(self.inverse_temperature * self._values(state, step))

    def update(self, state: Occupancy, step: Step) -> Occupancy:
        successors, rewards, pending = state
        identity = jnp.eye(len(rewards))
        pair = step.stimulus * step.design.n_actions + step.choice
        here = jnp.where(jnp.arange(len(rewards)) == pair, 1.0, 0.0)
        before = jnp.where(step.first, 0, pending)[:, None]
        successors += (
            self.successor_rate
            * before
            * (identity + self.discount * successors[pair] - successors)
        )
        successors += (
            self.successor_rate
            * jnp.where(step.terminal, here, 0)[:, None]
            * (identity - successors)
        )
        return Occupancy(
            successors, rewards + self.reward_rate * here * (step.reward - rewards), here
        )

    def latents(self, state: Occupancy, step: Step) -> Mapping[str, Array]:
        return {"value": self._values(state, step)}
