"""Two-step tasks in which only the first step is a choice, and the regression on stays."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models import two_step_tables as tables
from rlmaps.builtin.models.columns import Places, places, require_two_actions
from rlmaps.builtin.models.foraging import weight
from rlmaps.builtin.models.planning import Keys, key_perseveration, perseveration
from rlmaps.builtin.models.values import initial_value, inverse_temperature
from rlmaps.core.model import Model, Role, Roles, as_role
from rlmaps.core.parameters import Scalar, in_rewards, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import DataError

if TYPE_CHECKING:
    from rlmaps.data.table import Table
    from rlmaps.data.trials import Trials

Row = Float[Array, " action"]

_TWO = ("1", "2")
_CROSSED = Role("crossed", optional=True)
_START_NAMES = ("first_state", "state1", "level1_state", "stage1_state")


class OneChoice(Model):
    """A row is a trial, with a choice, the second_state that it led to, and a reward. The first
    action commonly leads to the first of those states; or to the other, for a subject whose trials
    show that, or where a column `crossed` says so. A row with a 1 in `viols` is a miss.
    """

    cues: ClassVar[Roles] = (_CROSSED,)
    outcomes = (Role("second_state", labels=_TWO), "reward")

    def heads_for_second(self, step: Step) -> Row:
        """For each action, 1 if it commonly leads to the second state, and else 0."""
        return jnp.where((jnp.arange(2) == 1) != (step.columns.get("crossed", 0) != 0), 1.0, 0.0)

    def is_common(self, step: Step) -> Array:
        return self.heads_for_second(step)[step.choice] == step.second_state

    def _default_options(self, table: "Table") -> Any:
        """The Brody laboratory's files have a v where the rat reached no port."""
        return {"missing": {"sides2": "v"}} if table.matching(["sides2"]) else {}

    def tabulate(self, table: "Table") -> "Table":
        table = _first_steps(table) if tables.has_row_per_step(table) else table
        choice = tables.column_of(table, "level1_choice") or table.column_for("choice", ["sides1"])
        if choice is None:
            raise DataError("No column holds the first choice. Name it with --column choice=NAME.")
        reached, made = _states_reached(table), {}
        reads_starts = any(as_role(role).name == "start_state" for role in self.cues)
        if reads_starts and (start := table.column_for("start_state", _START_NAMES)) is not None:
            starts = places(table, start, 2)
            taken = tables.places_within(table, choice, starts)
            made[start], choices = _numbered(starts), _numbered(taken)
        else:
            codes, labels = table.coded(choice)
            taken, choices = places(table, choice, 2), np.array([*labels, None])[codes]
        for role, cells in (("second_state", _numbered(reached)), ("choice", choices)):
            made[table.column_for(role) or role] = np.where(np.isnan(reached), None, cells)  # type: ignore[call-overload]
        notes = [f"the choice is {choice}"] * (choice not in made)
        return tables.with_swaps(table, taken).assign(made).noting(*notes)

    def prepare(self, trials: "Trials") -> "Trials":
        columns = trials.columns
        if "crossed" in columns:
            crossed = columns["crossed"] != 0
        else:
            votes = trials.mark("teaches") * (
                2 * (columns["choice"] != columns["second_state"]) - 1
            )
            start = columns.get("start_state", 0)
            crossed = np.where(
                start, *(tables.is_crossed(trials, votes * (start == x)) for x in (1, 0))
            )
        return tables.with_mapping(trials, crossed, "the later of the second states")


def _numbered(places: Places) -> np.ndarray:
    return np.array([1, 2, None])[np.nan_to_num(places, nan=2).astype(int)]


def _states_reached(table: "Table") -> Places:
    if (state := tables.column_of(table, "second_state")) is not None:
        reached = places(table, state, 2, first=2)
    elif (second := tables.column_of(table, "level2_choice")) is not None:
        reached = places(table, second, 4) // 2
    else:
        raise DataError(
            "No column holds the state that a choice led to. Name it with "
            "--column second_state=NAME."
        )
    for name in table.matching(["viols"])[:1]:
        reached[table.numbers(name) == 1] = np.nan
    return reached


def _first_steps(table: "Table") -> "Table":
    """Each with the state and the reward of the second step, which is on the next row."""
    step, state = (table.find(name, "The model") for name in ("step", "state"))
    reward = table.column_for("reward") or table.find("reward", "The model")
    is_first = table.numbers(step) == 1
    table.refuse(is_first == np.append(is_first[1:], True), "each step 1 needs its step 2 next.")
    following = {name: table.numbers(name)[~is_first] for name in (state, reward)}
    return table.repeat(1 * is_first).assign(following)


class Agents(NamedTuple):
    """Each is the second action's value less the first's."""

    model_based: Scalar
    model_free: Scalar
    transition: Scalar
    perseveration: Scalar


class RodentTwoStep(OneChoice):
    """A mixture of agents (Miller, Botvinick & Brody 2017; Venditto et al. 2024). With c as 1 for
    the second action and -1 for the first, f as 1 for a reward above 0 and else -1, and t as 1 for
    a common transition and -1 for a rare one, each agent's Q starts at 0 and follows a lesson:

    Q += rate * (lesson - Q)

    The lesson is c * f * t for model_based, c * f for model_free, c * t for transition, and c for
    perseveration. P(c = 1) = σ(the sum of each weight * Q, plus bias)
    """

    model_based_weight: Scalar = weight(0.5, 3)
    model_based_rate: Scalar = parameter(0, 1, typical=(0.2, 0.8))
    model_free_weight: Scalar = weight(-0.5, 1)
    model_free_rate: Scalar = parameter(0, 1, typical=(0.2, 0.8))
    transition_weight: Scalar = weight(-1, 1)
    transition_rate: Scalar = parameter(0, 1, typical=(0.3, 0.9))
    perseveration_weight: Scalar = weight(0, 2)
    perseveration_rate: Scalar = parameter(0, 1, typical=(0.2, 0.8))
    bias: Scalar = weight(-0.5, 0.5)

    def init(self, design: Design, key: PRNGKeyArray | None) -> Agents:
        require_two_actions(design)
        return Agents(*jnp.zeros(4))

    def predict(self, agents: Agents, step: Step) -> Choice:
        pulls = (getattr(self, f"{name}_weight") * x for name, x in agents._asdict().items())
        return Choice(jnp.arange(2) * sum(pulls, self.bias))

    def update(self, agents: Agents, step: Step) -> Agents:
        side = 2 * step.choice - 1
        won, common = (jnp.where(x, 1, -1) for x in (step.reward > 0, self.is_common(step)))
        lessons = side * won * common, side * won, side * common, side
        pairs = zip(agents._asdict().items(), lessons, strict=True)
        return Agents(*(x + getattr(self, f"{name}_rate") * (new - x) for (name, x), new in pairs))

    def latents(self, agents: Agents, step: Step) -> Mapping[str, Array]:
        return {f"{name}_value": x for name, x in agents._asdict().items()}


class Starts(NamedTuple):
    """`last` marks the latest pair of a start state and an action."""

    first: Float[Array, "start action"]
    second: Float[Array, " state"]
    last: Float[Array, "start action"]
    keys: Keys


class TwoStarts(OneChoice):
    """After Kool, Cushman & Gershman (2016). A trial begins in one of two start states, whose two
    actions each lead for certain to a second state. With s and a the start and the action, and z
    the state reached:

    Q1(s, a) += learning_rate * (Q2(z) - Q1(s, a) + eligibility * (reward - Q2(z)))
    Q2(z) += learning_rate * (reward - Q2(z))

    The choice is a softmax of inverse_temperature * (w * planned + (1 - w) * Q1), where w is
    model_based_weight and planned is the Q2 to which the action leads. The last choice gains
    perseveration if its start state comes again. The action on the last key gains
    key_perseveration; a column `swapped` or `first_key` says when the options changed sides.
    """

    learning_rate: Scalar = parameter(0, 1, typical=(0.3, 0.9))
    inverse_temperature: Scalar = inverse_temperature()
    model_based_weight: Scalar = parameter(0, 1)
    eligibility: Scalar = parameter(0, 1, typical=(0.3, 0.95))
    perseveration: Scalar = perseveration()
    key_perseveration: Scalar = key_perseveration()
    initial_value: Scalar = initial_value()

    cues = (
        Role("start_state", labels=_TWO, synonyms=_START_NAMES),
        _CROSSED,
        Role("swapped", optional=True),
    )

    def init(self, design: Design, key: PRNGKeyArray | None) -> Starts:
        require_two_actions(design)
        first, second = (jnp.full(shape, self.initial_value) for shape in ((2, 2), 2))
        return Starts(first, second, jnp.zeros((2, 2)), Keys())

    def _values(self, state: Starts, step: Step) -> Row:
        planned = jnp.where(self.heads_for_second(step) > 0, state.second[1], state.second[0])
        learned = state.first[step.start_state]
        return learned + self.model_based_weight * (planned - learned)

    def _pair(self, step: Step) -> Float[Array, "start action"]:
        return (jnp.arange(2) == step.start_state)[:, None] * step.chosen

    def predict(self, state: Starts, step: Step) -> Choice:
        return Choice(
            self.inverse_temperature * self._values(state, step)
            + self.perseveration * state.last[step.start_state]
            + self.key_perseveration * state.keys.repeats(step)
        )

    def update(self, state: Starts, step: Step) -> Starts:
        reached, at = state.second[step.second_state], jnp.arange(2) == step.second_state
        error = step.reward - reached
        lesson = self._pair(step) * (reached - state.first + self.eligibility * error)
        return state._replace(
            first=state.first + self.learning_rate * lesson,
            second=state.second + at * (self.learning_rate * error),
        )

    def remember(self, state: Starts, step: Step) -> Starts:
        return state._replace(last=self._pair(step), keys=Keys.after(step))

    def latents(self, state: Starts, step: Step) -> Mapping[str, Array]:
        error = step.reward - state.second[step.second_state]
        return {"value": self._values(state, step), "prediction_error": error}


class LastTrial(NamedTuple):
    """Each is 1 or -1, and 0 before the first trial."""

    aim: Scalar
    won: Scalar
    common: Scalar
    start: Scalar


class StayRegression(OneChoice):
    """The logistic regression of repeating the first choice (Daw et al. 2011), which reads the
    tables of every two-step model. With f as 1 if the last reward was above middle_reward and else
    -1, and t as 1 if the last transition was common and else -1:

    P(stay) = σ(stay + reward_effect * f + transition_effect * t + interaction * f * t)

    With two start states, to stay is to head for the same second state, and t is 1 if the start
    state is the same again.
    """

    stay: Scalar = weight(0, 1.5)
    reward_effect: Scalar = weight(0, 1)
    transition_effect: Scalar = weight(-0.3, 0.3)
    interaction: Scalar = weight(0, 1)
    middle_reward: Scalar = parameter(
        -10, 10, typical=(0, 1), from_rewards=lambda low, high: (low + high) / 2, unit=in_rewards
    )

    cues = (Role("start_state", optional=True, labels=_TWO, synonyms=_START_NAMES), _CROSSED)

    def init(self, design: Design, key: PRNGKeyArray | None) -> LastTrial:
        require_two_actions(design)
        return LastTrial(*jnp.zeros(4))

    def predict(self, last: LastTrial, step: Step) -> Choice:
        is_two = "start_state" in step.columns
        usual = last.start * (2 * step.start_state - 1) if is_two else last.common
        staying = self.stay + self.reward_effect * last.won
        staying += usual * (self.transition_effect + self.interaction * last.won)
        return Choice(self.heads_for_second(step) * last.aim * staying)

    def update(self, last: LastTrial, step: Step) -> LastTrial:
        aim, won = self.heads_for_second(step)[step.choice], step.reward > self.middle_reward
        facts = aim, won, self.is_common(step), step.columns.get("start_state", 0)
        return LastTrial(*(2.0 * x - 1 for x in facts))
