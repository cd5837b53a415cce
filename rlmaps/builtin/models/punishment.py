"""Learners that keep track of punishments apart from rewards."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.core.model import Model
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

Row = Float[Array, " action"]


class GainsAndLosses(Model):
    """After Seymour et al. (2012). G learns the gains and L the losses, both from 0:

    G(chosen) += gain_rate * (gain_sensitivity * gain - G), and the others *= 1 - gain_decay
    L(chosen) += loss_rate * (loss_sensitivity * |loss| - L), and the others *= 1 - loss_decay
    P(a) ∝ exp(G(a) - L(a))
    """

    gain_rate: Scalar = parameter(0, 1)
    loss_rate: Scalar = parameter(0, 1)
    gain_decay: Scalar = parameter(0, 1)
    loss_decay: Scalar = parameter(0, 1)
    gain_sensitivity: Scalar = parameter(0, 30, fixed=1.0)
    loss_sensitivity: Scalar = parameter(0, 30, fixed=1.0)

    cues = ()
    outcomes = ("gain", "loss")

    def init(self, design: Design, key: PRNGKeyArray | None) -> tuple[Row, Row]:
        return jnp.zeros(design.n_actions), jnp.zeros(design.n_actions)

    def predict(self, state: tuple[Row, Row], step: Step) -> Choice:
        return Choice(state[0] - state[1])

    def update(self, state: tuple[Row, Row], step: Step) -> tuple[Row, Row]:
        def learned(values: Row, outcome: Scalar, rate: Scalar, decay: Scalar) -> Row:
            return values + jnp.where(step.chosen > 0, rate * (outcome - values), -decay * values)

        gain, loss = self.gain_sensitivity * step.gain, self.loss_sensitivity * jnp.abs(step.loss)
        return (
            learned(state[0], gain, self.gain_rate, self.gain_decay),
            learned(state[1], loss, self.loss_rate, self.loss_decay),
        )

    def latents(self, state: tuple[Row, Row], step: Step) -> Mapping[str, Array]:
        return {"expected_gain": state[0], "expected_loss": state[1]}


class Aversive(Model):
    """After Browning et al. (2015). A blue and an orange option each show the size of a shock. With
    p the learned chance of that shock, kept between 0 and 1 after its distortion:

    threat = (0.5 + risk_preference * (p - 0.5)) * size
    P(a) ∝ exp(-inverse_temperature * threat(a))
    """

    learning_rate: Scalar = parameter(0, 1)
    inverse_temperature: Scalar = parameter(0, 20)
    risk_preference: Scalar = parameter(0, 10)

    cues = ("blue_punish", "orange_punish")

    def threats(self, chances: Row, step: Step) -> Row:
        felt = jnp.clip(0.5 + self.risk_preference * (chances - 0.5), 0, 1)
        return felt * jnp.stack([step.blue_punish, step.orange_punish])

    def prepare(self, trials: "Trials") -> "Trials":
        trials.require(np.isin(trials.columns["reward"], (0, 1)), "the outcome must be 0 or 1.")
        return trials


class CoupledThreats(Aversive):
    """The blue option's p starts at 0.5 and moves toward each outcome at learning_rate. The orange
    one's is 1 - p.
    """

    def init(self, design: Design, key: PRNGKeyArray | None) -> Scalar:
        return jnp.asarray(0.5)

    def predict(self, blue: Scalar, step: Step) -> Choice:
        return Choice(-self.inverse_temperature * self.threats(jnp.stack([blue, 1 - blue]), step))

    def update(self, blue: Scalar, step: Step) -> Scalar:
        return blue + self.learning_rate * (step.reward - blue)

    def latents(self, blue: Scalar, step: Step) -> Mapping[str, Array]:
        return {"chance_of_blue": blue}


class RememberedThreats(Aversive):
    """Each p and each threat starts at 0. The chosen p moves toward the outcome at learning_rate.
    Only the chosen threat is then renewed, so it has the size of the trial that last chose it.
    """

    def init(self, design: Design, key: PRNGKeyArray | None) -> tuple[Row, Row]:
        return jnp.zeros(2), jnp.zeros(2)

    def predict(self, state: tuple[Row, Row], step: Step) -> Choice:
        return Choice(-self.inverse_temperature * state[1])

    def update(self, state: tuple[Row, Row], step: Step) -> tuple[Row, Row]:
        chances = state[0] + self.learning_rate * step.chosen * (step.reward - state[0])
        return chances, jnp.where(step.chosen > 0, self.threats(chances, step), state[1])

    def latents(self, state: tuple[Row, Row], step: Step) -> Mapping[str, Array]:
        return {"chance": state[0], "threat": state[1]}
