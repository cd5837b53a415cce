"""Models of dynamic foraging, in which past choices matter as much as past rewards."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models.columns import require_two_actions
from rlmaps.builtin.models.values import inverse_temperature
from rlmaps.core.model import Model
from rlmaps.core.parameters import Scalar, in_rewards, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step

Row = Float[Array, " action"]


def weight(low: float, high: float) -> Any:
    """Of a term in a sum of logits, with its typical range."""
    return parameter(-20, 20, typical=(low, high), prior="Normal(0, 3)")


class Traces(NamedTuple):
    value: Row
    fast_trace: Row
    slow_trace: Row


class DoubleTrace(Model):
    """After López-Yépez et al. (2021). Values Q start at 0.5, and two traces of choices at 0. For
    every action, with chosen as 1 or 0:

    Q += learning_rate * (chosen * reward - Q)
    F += fast_rate * (chosen - F)
    S += slow_ratio * fast_rate * (chosen - S)
    P(a) ∝ exp(inverse_temperature * (Q(a) + fast_weight * F(a) + slow_weight * S(a)))

    The slow rate is a share of the fast one, so that the two traces cannot change places.
    """

    learning_rate: Scalar = parameter(0, 1, typical=(0.15, 0.7))
    inverse_temperature: Scalar = inverse_temperature()
    fast_rate: Scalar = parameter(0, 1, typical=(0.5, 0.95))
    slow_ratio: Scalar = parameter(0, 1, typical=(0.05, 0.4))
    fast_weight: Scalar = parameter(-10, 10, typical=(-0.5, 0.2), unit=in_rewards)
    slow_weight: Scalar = parameter(-10, 10, typical=(0, 0.6), unit=in_rewards)

    cues = ()

    def init(self, design: Design, key: PRNGKeyArray | None) -> Traces:
        zeros = jnp.zeros(design.n_actions)
        return Traces(zeros + 0.5, zeros, zeros)

    def predict(self, state: Traces, step: Step) -> Choice:
        habit = self.fast_weight * state.fast_trace + self.slow_weight * state.slow_trace
        return Choice(self.inverse_temperature * (state.value + habit))

    def update(self, state: Traces, step: Step) -> Traces:
        errors = step.chosen * step.reward - state.value
        return state._replace(value=state.value + self.learning_rate * errors)

    def remember(self, state: Traces, step: Step) -> Traces:
        value, fast, slow = state
        return Traces(
            value,
            fast + self.fast_rate * (step.chosen - fast),
            slow + self.slow_ratio * self.fast_rate * (step.chosen - slow),
        )

    def latents(self, state: Traces, step: Step) -> Mapping[str, Array]:
        return state._asdict() | {"prediction_error": step.reward - state.value[step.choice]}


class Patch(NamedTuple):
    """`surplus` is the value of the `last` action, less the threshold."""

    surplus: Scalar
    last: Row


class Threshold(Model):
    """After Zid et al. (2026). The subject does not compare actions, but decides whether to stay.
    One value V belongs to the present action. It starts at the threshold, and again after a switch:

    V += learning_rate * (reward - V)
    P(stay) = σ(inverse_temperature * (V - threshold))

    The other actions share the rest, and the first choice is random.
    """

    learning_rate: Scalar = parameter(0, 1, typical=(0.2, 0.8))
    threshold: Scalar = parameter(-2, 2, typical=(-0.2, 0.3), unit=in_rewards)
    inverse_temperature: Scalar = inverse_temperature()

    cues = ()

    def init(self, design: Design, key: PRNGKeyArray | None) -> Patch:
        return Patch(jnp.asarray(0.0), jnp.zeros(design.n_actions))

    def predict(self, patch: Patch, step: Step) -> Choice:
        others = float(np.log(step.design.n_actions - 1))
        return Choice(patch.last * (self.inverse_temperature * patch.surplus + others))

    def _kept(self, patch: Patch, step: Step) -> Scalar:
        return patch.surplus * patch.last[step.choice]

    def update(self, patch: Patch, step: Step) -> Patch:
        kept = self._kept(patch, step)
        return Patch(kept + self.learning_rate * (step.reward - self.threshold - kept), step.chosen)

    def remember(self, patch: Patch, step: Step) -> Patch:
        return Patch(self._kept(patch, step), step.chosen)

    def latents(self, patch: Patch, step: Step) -> Mapping[str, Array]:
        return {
            "value": self.threshold + patch.surplus,
            "prediction_error": step.reward - self.threshold - self._kept(patch, step),
        }


class Tendencies(NamedTuple):
    reward_seeking: Scalar
    habit: Scalar
    gamblers_fallacy: Scalar


class Habits(Model):
    """After Miller, Botvinick & Brody (2021). With c as 1 for the second action and -1 for the
    first, and f as 1 for a reward above 0 and else -1, three tendencies start at 0:

    R = reward_retention * R + (1 - reward_retention) * f * c
    H = habit_retention * H + (1 - habit_retention) * c
    G = gambler_retention * G + (1 - gambler_retention) * (c - f * c)
    P(c = 1) = σ(2 * (reward_weight * R + habit_weight * H + gambler_weight * G + bias))
    """

    reward_weight: Scalar = weight(0.3, 1.5)
    habit_weight: Scalar = weight(0, 1)
    gambler_weight: Scalar = weight(-0.8, 0.5)
    reward_retention: Scalar = parameter(0, 1, typical=(0.3, 0.8))
    habit_retention: Scalar = parameter(0, 1, typical=(0.6, 0.95))
    gambler_retention: Scalar = parameter(0, 1, typical=(0.5, 0.95))
    bias: Scalar = weight(-0.3, 0.3)

    cues = ()

    def init(self, design: Design, key: PRNGKeyArray | None) -> Tendencies:
        require_two_actions(design)
        return Tendencies(*jnp.zeros(3))

    def predict(self, state: Tendencies, step: Step) -> Choice:
        weights = self.reward_weight, self.habit_weight, self.gambler_weight
        pull = sum((w * x for w, x in zip(weights, state, strict=True)), self.bias)
        return Choice(jnp.arange(2) * 2 * pull)

    def update(self, state: Tendencies, step: Step) -> Tendencies:
        side = 2 * step.choice - 1
        lesson = jnp.where(step.reward > 0, side, -side)
        return state._replace(
            reward_seeking=lesson + self.reward_retention * (state.reward_seeking - lesson),
            gamblers_fallacy=self.gambler_retention * state.gamblers_fallacy
            + (1 - self.gambler_retention) * (side - lesson),
        )

    def remember(self, state: Tendencies, step: Step) -> Tendencies:
        side = 2 * step.choice - 1
        return state._replace(habit=side + self.habit_retention * (state.habit - side))

    def latents(self, state: Tendencies, step: Step) -> Mapping[str, Array]:
        return state._asdict()
