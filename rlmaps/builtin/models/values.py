"""Learners that keep a value for each action, per stimulus, and choose by softmax."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.core.model import Model
from rlmaps.core.parameters import Scalar, in_rewards, midway, parameter, per_reward
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

Values = Float[Array, "stimulus action"]


def inverse_temperature() -> Any:
    return parameter(
        0,
        100,
        typical=(1, 10),
        # Searches find their way down from a steep softmax, but rarely up to its narrow optima.
        search=(10, 100),
        prior="Gamma(1.5, 0.15)",
        unit=per_reward,
        about="how strongly values decide the choice",
    )


def initial_value() -> Any:
    return parameter(
        -10,
        10,
        typical=(0, 1),
        from_rewards=midway,
        unit=in_rewards,
        about="every value before learning",
    )


def require_rewards_within(trials: "Trials", limit: float) -> "Trials":
    rule = (
        f"this model assumes rewards between -{limit:g} and {limit:g}. Divide them by the largest."
    )
    trials.require(abs(trials.columns["reward"]) <= limit, rule)
    return trials


class Rate(eqx.Module):
    @abc.abstractmethod
    def __call__(self, errors: Float[Array, " action"], reward: Scalar) -> Float[Array, "..."]:
        """How far each value would move toward a reward, as a share of its prediction error."""


class SingleRate(Rate):
    """The chosen value moves toward the reward (Rescorla & Wagner 1972):

    Q(s, a) += learning_rate * (reward - Q(s, a))
    """

    learning_rate: Scalar = parameter(0, 1, about="share of the prediction error that is learned")

    def __call__(self, errors: Float[Array, " action"], reward: Scalar) -> Float[Array, "..."]:
        return self.learning_rate


class DualRate(Rate):
    """The chosen value moves toward the reward, at one rate upward and another downward:

    Q(s, a) += (gain_rate if reward > Q(s, a) else loss_rate) * (reward - Q(s, a))
    """

    gain_rate: Scalar = parameter(0, 1, about="learning rate for a reward above the value")
    loss_rate: Scalar = parameter(0, 1, about="learning rate for a reward below the value")

    def __call__(self, errors: Float[Array, " action"], reward: Scalar) -> Float[Array, "..."]:
        return jnp.where(errors > 0, self.gain_rate, self.loss_rate)


class OutcomeRate(Rate):
    """The chosen value moves toward the reward, at one rate after a win and another otherwise:

    Q(s, a) += (win_rate if reward > 0 else loss_rate) * (reward - Q(s, a))
    """

    win_rate: Scalar = parameter(0, 1)
    loss_rate: Scalar = parameter(0, 1)

    def __call__(self, errors: Float[Array, " action"], reward: Scalar) -> Float[Array, "..."]:
        return jnp.where(reward > 0, self.win_rate, self.loss_rate)


class Forgetting(eqx.Module):
    """The values of the actions not chosen, for the same stimulus, decay toward 0:

    Q(s, b) *= 1 - forgetting_rate
    """

    forgetting_rate: Scalar = parameter(0, 1, typical=(0.02, 0.6), about="decay of unchosen values")

    def __call__(self, values: Float[Array, " action"]) -> Float[Array, " action"]:
        return values * (1 - self.forgetting_rate)


class ValueLearner(Model):
    """Values start at initial_value, and action a is chosen for stimulus s by softmax:

    P(a) ∝ exp(inverse_temperature * Q(s, a))
    """

    rate: Rate = SingleRate()
    forgetting: Forgetting | None = None
    inverse_temperature: Scalar = inverse_temperature()
    initial_value: Scalar = initial_value()

    keeps_values = True

    def init(self, design: Design, key: PRNGKeyArray | None) -> Values:
        return jnp.full((design.n_stimuli, design.n_actions), self.initial_value)

    def predict(self, values: Values, step: Step) -> Choice:
        return Choice(self.inverse_temperature * values[step.stimulus])

    def update(self, values: Values, step: Step) -> Values:
        shown = values[step.stimulus]
        errors = step.reward - shown
        learned = shown + self.rate(errors, step.reward) * errors
        unchosen = shown if self.forgetting is None else self.forgetting(shown)
        return values.at[step.stimulus].set(jnp.where(step.chosen > 0, learned, unchosen))

    def latents(self, values: Values, step: Step) -> Mapping[str, Array]:
        shown = values[step.stimulus]
        chosen = shown[step.choice]
        return {"value": shown, "chosen_value": chosen, "prediction_error": step.reward - chosen}
