"""Models of the go/no-go, probabilistic selection and working-memory tasks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rlmaps.builtin.models.values import (
    DualRate,
    Rate,
    ValueLearner,
    initial_value,
    inverse_temperature,
)
from rlmaps.core.model import Model, Role
from rlmaps.core.parameters import Scalar, parameter, per_reward
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import DataError, listing, option

if TYPE_CHECKING:
    from rlmaps.data.table import Table
    from rlmaps.data.trials import Trials

State = tuple[Array, ...]


class GoNoGo(Model):
    """After Guitart-Masip et al. (2012). Q(s, a) learns the chosen action's reward, and V(s) the
    stimulus's, both at learning_rate. The choices are 0 and 1, or nogo and go, or one key and
    empty cells.

    logit(go) = inverse_temperature * (Q(s, go) - Q(s, nogo)) + go_bias + pavlovian_bias * V(s)
    """

    learning_rate: Scalar = parameter(0, 1, typical=(0.05, 0.6))
    inverse_temperature: Scalar = inverse_temperature()
    go_bias: Scalar = parameter(-10, 10, typical=(-0.5, 1.5), prior="Normal(0, 2)")
    pavlovian_bias: Scalar = parameter(
        -30, 30, typical=(0, 3), prior="Normal(0, 4)", unit=per_reward
    )
    initial_value: Scalar = initial_value()

    cues = (Role("stimulus", synonyms=("cue",)),)
    response = Role("choice", synonyms=("keyPressed",), blank="nogo")
    keeps_values = True

    def init(self, design: Design, key: PRNGKeyArray | None) -> State:
        shapes = (design.n_stimuli, 2), design.n_stimuli
        return tuple(jnp.full(shape, self.initial_value) for shape in shapes)

    def predict(self, state: State, step: Step) -> Choice:
        push = self.go_bias + self.pavlovian_bias * state[1][step.stimulus]
        return Choice(
            self.inverse_temperature * state[0][step.stimulus]
            + jnp.where(_is_go(step.design), push, 0)
        )

    def update(self, state: State, step: Step) -> State:
        actions, stimuli = (step.reward - x[step.stimulus] for x in state)
        return (
            state[0].at[step.stimulus].add(self.learning_rate * step.chosen * actions),
            state[1].at[step.stimulus].add(self.learning_rate * stimuli),
        )

    def latents(self, state: State, step: Step) -> Mapping[str, Array]:
        values = state[0][step.stimulus]
        return {
            "value": values,
            "stimulus_value": state[1][step.stimulus],
            "prediction_error": step.reward - values[step.choice],
        }


def _is_go(design: Design) -> np.ndarray:
    labels = [str(action).casefold() for action in design.actions]
    withholds = np.isin(labels, ("nogo", "no-go", "no go"))
    if len(labels) == 2 and withholds.sum() == 1:
        return ~withholds
    if len(labels) != 2 or not ("go" in labels or set(labels) in ({"0", "1"}, {"false", "true"})):
        raise DataError(
            f"The choices must be 0 and 1, or nogo and go, not {listing(design.actions)}. Say "
            f"which is go, as in {option('recode', f'{design.actions[-1]}=go')} for the last."
        )
    return np.isin(labels, ("go", "1", "true"))


class Selection(ValueLearner):
    """Probabilistic selection (Frank et al. 2007). The actions are the symbols, and `available`
    lists the pair that is shown. A trial without a reward, as in transfer, teaches nothing. A table
    may instead have a `type` such as 12, with the choice 1 for its first symbol and else 0.
    """

    rate: Rate = DualRate()

    cues = (Role("available"),)
    outcomes_may_lack = True

    def tabulate(self, table: "Table") -> "Table":
        if table.matching(["available"]) or table.reading.offered or not table.matching(["type"]):
            return table
        column = table.find("choice", "A table with a type")
        pair = table.numbers(table.find("type", "The model"))
        first = table.numbers(column)
        table.refuse(
            ~np.isin(pair, np.arange(11, 100)) | (~np.isin(first, (0, 1)) & ~np.isnan(first)),
            "type must be two digits, and choice 0 or 1.",
        )
        a, b = (x.astype(int).astype(str).astype(object) for x in np.divmod(pair, 10))
        return table.assign(
            {
                "available": a + "+" + b,
                column: np.where(np.isnan(first), "", np.where(first == 1, a, b)),
            }
        )


class WorkingMemory(Model):
    """RLWM (Collins & Frank 2018). Tables Q and W start at 1 / actions. Each gives a softmax of
    inverse_temperature * (its value + repetition for the last choice). They mix with the weight
    reliance * min(1, capacity / set_size) on W, and then with a share `noise` of random choices.

    After a choice all of W moves toward its start by memory_decay. After a reward above 0, the
    chosen Q moves toward 1 by learning_rate and the chosen W becomes 1. Capacity need not be whole.
    """

    learning_rate: Scalar = parameter(0, 1, typical=(0.02, 0.2))
    reliance: Scalar = parameter(0, 1, typical=(0.6, 0.98))
    capacity: Scalar = parameter(1, 6, typical=(2, 5), has_corners=True)
    memory_decay: Scalar = parameter(0, 1, typical=(0.05, 0.35))
    repetition: Scalar = parameter(-1, 1, typical=(-0.02, 0.04))
    noise: Scalar = parameter(0, 1, typical=(0.01, 0.08))
    inverse_temperature: Scalar = parameter(0, 100, fixed=25.0)

    cues = (Role("stimulus", synonyms=("stimseq",)), Role("set_size", synonyms=("ns",)))
    outcomes = (Role("reward", synonyms=("rew",)),)

    def init(self, design: Design, key: PRNGKeyArray | None) -> State:
        table = jnp.full((design.n_stimuli, design.n_actions), 1 / design.n_actions)
        return table, table, jnp.zeros(design.n_actions)

    def predict(self, state: State, step: Step) -> Choice:
        slow, fast = (
            Choice(self.inverse_temperature * (x[step.stimulus] + self.repetition * state[2]))
            for x in state[:2]
        )
        mixed = slow.mixed_with(fast.probabilities, self._weight(step))
        return mixed.mixed_with(1 / step.design.n_actions, self.noise)

    def _weight(self, step: Step) -> Scalar:
        return self.reliance * jnp.minimum(1, self.capacity / step.set_size)

    def update(self, state: State, step: Step) -> State:
        values, memory, last = state
        memory += self.memory_decay * (1 / step.design.n_actions - memory)
        taught = (
            (jnp.arange(len(values)) == step.stimulus)[:, None]
            & (step.chosen > 0)
            & (step.reward > 0)
        )
        return (
            jnp.where(taught, values + self.learning_rate * (1 - values), values),
            jnp.where(taught, 1, memory),
            last,
        )

    def remember(self, state: State, step: Step) -> Any:
        return *state[:2], step.chosen

    def latents(self, state: State, step: Step) -> Mapping[str, Array]:
        return {
            "value": state[0][step.stimulus],
            "memory": state[1][step.stimulus],
            "memory_weight": self._weight(step),
        }

    def prepare(self, trials: "Trials") -> "Trials":
        trials.require(
            (trials.columns["set_size"] >= 1) | ~trials.mark("responded"),
            "set_size must be 1 or more.",
        )
        return trials.with_columns(set_size=np.maximum(trials.columns["set_size"], 1.0))
