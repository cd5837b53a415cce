"""Pavlovian conditioning, with a continuous response to compound cues such as A+B."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.core.model import Model, Roles
from rlmaps.core.parameters import Scalar, Summary, parameter
from rlmaps.core.responses import Normal
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

Weights = Float[Array, "*time feature"]

LONGEST_TRIAL = 12


def in_responses(summary: Summary) -> Float[np.ndarray, " subject"]:
    return summary.largest("response")


def responses_per_reward(summary: Summary) -> Float[np.ndarray, " subject"]:
    return summary.largest("response") / summary.largest("reward")


class Conditioning(Model):
    """V is the summed weight of what is present. Every trial teaches, with a response or without.

    response ~ Normal(baseline + gain * V, noise)
    """

    learning_rate: Scalar = parameter(0, 1, typical=(0.05, 0.45))
    baseline: Scalar = parameter(typical=(0, 0.3), unit=in_responses)
    gain: Scalar = parameter(typical=(0.4, 1), unit=responses_per_reward)
    noise: Scalar = parameter(
        0.0001, typical=(0.05, 0.2), prior="LogNormal(-2, 1)", unit=in_responses
    )

    cues: ClassVar[Roles] = ("stimulus",)
    response = "response"
    learns_without_response = True

    def present(self, step: Step) -> Weights:
        return jnp.where(jnp.asarray(step.design.has_feature)[step.stimulus], 1.0, 0.0)

    def value(self, weights: Weights, step: Step) -> Scalar:
        return jnp.sum(self.present(step) * weights)

    def error(self, weights: Weights, step: Step) -> Scalar:
        return step.reward - self.value(weights, step)

    def init(self, design: Design, key: PRNGKeyArray | None) -> Weights:
        return jnp.zeros(len(design.features))

    def predict(self, weights: Weights, step: Step) -> Normal:
        return Normal(self.baseline + self.gain * self.value(weights, step), self.noise)

    def update(self, weights: Weights, step: Step) -> Weights:
        return weights + self.learning_rate * self.error(weights, step) * self.present(step)

    def latents(self, weights: Weights, step: Step) -> Mapping[str, Array]:
        first = weights.reshape(-1, weights.shape[-1])[0]
        each = {f"weight_{name}": first[i] for i, name in enumerate(step.design.features)}
        return {
            "value": self.value(weights, step),
            "prediction_error": self.error(weights, step),
            **each,
        }


class RescorlaWagner(Conditioning):
    """Each present cue's weight += learning_rate * (reward - V) (Rescorla & Wagner 1972)"""


class TemporalDifference(Conditioning):
    """Each cue has a weight for each `step` of a trial, counted from 1 to at most 12 (Sutton &
    Barto 1990). With V' the value of the same cues at the next step, or 0 after the last:

    each present weight += learning_rate * (reward + discount * V' - V)
    """

    discount: Scalar = parameter(0, 1, typical=(0.6, 0.98))

    cues: ClassVar[Roles] = ("stimulus", "step")

    def present(self, step: Step, ahead: int = 0) -> Weights:
        return (jnp.arange(1, LONGEST_TRIAL + 1) == step.step + ahead)[:, None] * super().present(
            step
        )

    def error(self, weights: Weights, step: Step) -> Scalar:
        following = jnp.where(step.terminal, 0, jnp.sum(self.present(step, 1) * weights))
        return super().error(weights, step) + self.discount * following

    def init(self, design: Design, key: PRNGKeyArray | None) -> Weights:
        return jnp.zeros((LONGEST_TRIAL, len(design.features)))

    def prepare(self, trials: "Trials") -> "Trials":
        trials.require(
            np.isin(trials.columns["step"], range(1, LONGEST_TRIAL + 1)),
            f"step must count from 1 to at most {LONGEST_TRIAL}.",
        )
        return trials
