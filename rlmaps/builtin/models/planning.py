"""Learners whose trials have several steps."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models.values import initial_value, inverse_temperature
from rlmaps.core.labels import natural_key
from rlmaps.core.model import Model, Role
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import DataError, listing, option

if TYPE_CHECKING:
    from rlmaps.data.table import Table
    from rlmaps.data.trials import Trials

Row = Float[Array, " action"]

_SECOND_STATES = ("state2", "level2_state", "stage2_state", "state")
# With common transitions on 70% of trials, chance gives either in under 1 of 1,000 subjects.
_MANY_VISITS, _CLEAR_LEAD = 20, 9


class Stages(NamedTuple):
    """`last` is the latest first choice, and `pending` the same until its second step."""

    first: Row
    second: Float[Array, "2 action"]
    last: Row
    pending: Row


class TwoStep(Model):
    """The hybrid of Daw et al. (2011). State 1 leads by its first action to state 2, and by its
    second to state 3, each with probability common; or the other way round for a subject whose
    trials show that, or where a column `crossed` says so. With a and b the two choices of a trial:

    Q1(a) += first_rate * (Q2(b) - Q1(a) + eligibility * (reward - Q2(b)))
    Q2(b) += second_rate * (reward - Q2(b))

    The first choice is a softmax of first_inverse_temperature * (w * planned + (1 - w) * Q1), plus
    perseveration for the last one. There w is model_based_weight, and planned is the expected best
    Q2. The second is a softmax of second_inverse_temperature * Q2. A table may instead have a row
    for each trial, with level1_choice (1-2), level2_choice (1-4, or 1-2 beside a second_state) and
    reward.
    """

    first_rate: Scalar = parameter(0, 1, typical=(0.2, 0.8))
    second_rate: Scalar = parameter(0, 1, typical=(0.2, 0.8))
    first_inverse_temperature: Scalar = inverse_temperature()
    second_inverse_temperature: Scalar = inverse_temperature()
    model_based_weight: Scalar = parameter(0, 1)
    eligibility: Scalar = parameter(0, 1, typical=(0.3, 0.95))
    perseveration: Scalar = parameter(-10, 10, typical=(0, 1.2), prior="Normal(0, 2)")
    common: Scalar = parameter(0, 1, fixed=0.7)
    initial_value: Scalar = initial_value()

    cues = ("step", Role("state", labels=("1", "2", "3")), Role("crossed", optional=True))

    def init(self, design: Design, key: PRNGKeyArray | None) -> Stages:
        if design.n_actions != 2:
            raise DataError("Each state of the two-step task has the same two choices.")
        first, second = (jnp.full(shape, self.initial_value) for shape in (2, (2, 2)))
        return Stages(first, second, jnp.zeros(2), jnp.zeros(2))

    def _values(self, stages: Stages, step: Step) -> Row:
        best = jnp.maximum(stages.second[:, 0], stages.second[:, 1])
        straight = self.common
        if "crossed" in step.columns:
            straight = jnp.where(step.crossed, jnp.minimum(straight, 1 - straight), straight)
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
        return Choice(
            steepness * self._values(stages, step) + is_first * self.perseveration * stages.last
        )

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
            last=jnp.where(is_first, step.chosen, stages.last), pending=is_first * step.chosen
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
        if not table.matching(["level1_choice"]) or all(
            table.matching([name]) for name in ("step", "state")
        ):
            return table
        first, second = (table.find(f"level{n}_choice", "The two-step model") for n in (1, 2))
        reward = table.column_for("reward") or table.find("reward", "The two-step model")
        state = table.column_for("second_state", _SECOND_STATES) if table.reading.infers else None
        if state is None:
            reached, taken = np.divmod(_places(table, second, 4), 2)
        else:
            reached, taken = _places(table, state, 2, first=2), np.full(len(table), np.nan)
            for rows in (reached == 0, reached == 1):
                taken[rows] = _places(table.only(rows), second, 2)
            table.refuse(
                np.isnan(reached) & (table.coded(second)[0] >= 0),
                f"'{state}' is empty beside a second choice. Fill it in.",
            )
        ones = np.ones(len(table))
        halves = {
            "step": (ones, 2 * ones),
            table.column_for("state") or "state": (ones, reached + 2),
            "choice": (_places(table, first, 2) + 1, taken + 1),
            reward: (0 * ones, table.numbers(reward)),
        }
        return table.repeat(2).assign(
            {name: np.column_stack(pair).ravel() for name, pair in halves.items()}
        )

    def prepare(self, trials: "Trials") -> "Trials":
        state, responded = trials.columns["state"], trials.mark("responded")
        trials.require(
            ((trials.columns["step"] == 1) == (state == 0)) | ~responded,
            "step 1 is in state 1, and step 2 in state 2 or 3.",
        )
        if "crossed" in trials.columns:
            return _with_mapping(trials, trials.columns["crossed"] != 0)
        is_second = (state > 0) & responded
        visits = np.array([trials.per_unit(1 * (is_second & (state == x))) for x in (1, 2)])
        trials = trials.refusing(
            trials.per_step((visits.min(axis=0) == 0) & (visits.max(axis=0) >= _MANY_VISITS)),
            "one second state never occurs. If level2_choice is 1 or 2 in both, name the state "
            "with --column second_state=NAME",
        )
        follows = is_second & np.roll(responded & (state == 0), 1) & ~trials.new_run
        votes = follows * np.where(np.roll(trials.columns["choice"], 1) == state - 1, -1, 1)
        return _with_mapping(trials, _is_crossed(trials, votes))


def _places(table: "Table", column: Any, count: int, first: int = 1) -> np.ndarray:
    """Each row's place among the column's `count` labels, from 0; or NaN."""
    codes, labels = table.coded(column)
    numberings = ([start + i for i in range(count)] for start in (first, 1, 0))
    order = next((x for x in numberings if set(labels) <= set(x)), sorted(labels, key=natural_key))
    if len(order) > count or (count > 2 and order[-1] not in (count - 1, count)):
        rarest = labels[np.bincount(codes[codes >= 0]).argmin()]
        raise DataError(
            f"'{column}' must be 1 to {count}, but has {listing(order)}. Use --recode, or say "
            f"{option('missing', f'{column}={rarest}')} if that one is a miss."
        )
    return np.array([*map(order.index, labels), np.nan])[codes]


def _is_crossed(trials: "Trials", votes: np.ndarray) -> np.ndarray:
    """A subject's commoner mapping, but for a run that clearly has the other. The first breaks a
    tie, so that the labels never do."""
    runs, subject = trials.runs, trials.per_step(trials.subjects[0])
    voting = np.flatnonzero(votes)
    totals = np.bincount(subject, 2 * votes).astype(int)
    voters, firsts = np.unique(subject[voting], return_index=True)
    totals[voters] += votes[voting[firsts]]
    own = np.bincount(runs, votes)[runs]
    return np.where(np.abs(own) >= _CLEAR_LEAD, own, totals[subject]) > 0


def _with_mapping(trials: "Trials", crossed: np.ndarray) -> "Trials":
    columns = {name: x for name, x in trials.columns.items() if name != "crossed"}
    if not crossed.any():
        return dataclasses.replace(trials, columns=columns)
    labels = trials.labels.iloc[trials.per_unit(1 * crossed) > 0, 0].unique()
    told = f"Mapping:  the first action commonly leads to state 3 for {listing(labels, 5)}"
    return dataclasses.replace(
        trials, columns=columns | {"crossed": crossed}, understood=(*trials.understood, told)
    )


class ModelFree(TwoStep):
    """Here nothing is planned."""

    model_based_weight: Scalar = parameter(0, 1, fixed=0.0)


class ModelBased(TwoStep):
    """Here the first choice is planned alone."""

    model_based_weight: Scalar = parameter(0, 1, fixed=1.0)
    first_rate: Scalar = parameter(0, 1, fixed=0.0)
    eligibility: Scalar = parameter(0, 1, fixed=0.0)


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

    cues = ("step", Role("stimulus", synonyms=("state",)))

    def init(self, design: Design, key: PRNGKeyArray | None) -> Occupancy:
        pairs = design.n_stimuli * design.n_actions
        return Occupancy(jnp.eye(pairs), jnp.zeros(pairs), jnp.zeros(pairs))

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
