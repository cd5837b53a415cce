"""Models of the Iowa gambling task."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models.preferences import prospect_utility
from rlmaps.core.model import Model
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import DataError

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

Decks = Float[Array, " action"]
State = tuple[Decks, ...]


class Gambling(Model):
    """Rewards are in the task's usual dollars, with gains of 50 and 100, and x = reward / 100."""

    pay_scale: float = eqx.field(default=100.0, static=True)

    cues = ()

    def init(self, design: Design, key: PRNGKeyArray | None) -> State:
        return (jnp.zeros(design.n_actions),) * 3

    def latents(self, state: State, step: Step) -> Mapping[str, Array]:
        return {"value": state[0]}

    def prepare(self, trials: "Trials") -> "Trials":
        largest = np.abs(trials.columns["reward"]).max()
        if not 0.2 <= largest / self.pay_scale <= 50:
            raise DataError(
                f"This model assumes gains of about {self.pay_scale:g}, but the largest reward is "
                f"{largest:g}. Rescale the rewards, or set the model's pay_scale."
            )
        return trials


class Prospect(Gambling):
    """Prospect valence learning (Ahn et al. 2008):

    u = x^curvature for a gain, and -loss_aversion * |x|^curvature for a loss
    P(a) ∝ exp((3^consistency - 1) * Q(a))
    """

    curvature: Scalar = parameter(0, 2, typical=(0.2, 0.9))
    loss_aversion: Scalar = parameter(0, 10, typical=(0.3, 2.5))
    consistency: Scalar = parameter(0, 5, typical=(0.4, 1.5))

    def utility(self, step: Step) -> Scalar:
        return prospect_utility(step.reward / self.pay_scale, self.curvature, self.loss_aversion)

    def attraction(self, state: State) -> Decks:
        return state[0]

    def predict(self, state: State, step: Step) -> Choice:
        return Choice(jnp.expm1(float(np.log(3)) * self.consistency) * self.attraction(state))


class ProspectDelta(Prospect):
    """Q(chosen) += learning_rate * (u - Q(chosen))"""

    learning_rate: Scalar = parameter(0, 1, typical=(0.05, 0.6))

    def update(self, state: State, step: Step) -> State:
        return state[0] + self.learning_rate * step.chosen * (
            self.utility(step) - state[0]
        ), *state[1:]


class ProspectDecay(Prospect):
    """Every Q *= retention, and then Q(chosen) += u"""

    retention: Scalar = parameter(0, 1, typical=(0.3, 0.9))

    def update(self, state: State, step: Step) -> State:
        return self.retention * state[0] + step.chosen * self.utility(step), *state[1:]


class ValuePlusPerseverance(ProspectDelta):
    """VPP (Worthy et al. 2013). Every perseverance R *= perseverance_retention, and the chosen one
    gains gain_impact if x >= 0, else loss_impact. Choices follow, in place of Q:

    value_weight * Q + (1 - value_weight) * R
    """

    gain_impact: Scalar = parameter(-10, 10, typical=(-0.3, 1))
    loss_impact: Scalar = parameter(-10, 10, typical=(-1, 0.3))
    perseverance_retention: Scalar = parameter(0, 1, typical=(0.2, 0.7))
    value_weight: Scalar = parameter(0, 1, typical=(0.4, 0.9))

    def attraction(self, state: State) -> Decks:
        return self.value_weight * state[0] + (1 - self.value_weight) * state[1]

    def update(self, state: State, step: Step) -> State:
        impact = jnp.where(step.reward >= 0, self.gain_impact, self.loss_impact)
        return (
            super().update(state, step)[0],
            self.perseverance_retention * state[1] + step.chosen * impact,
            state[2],
        )


class OutcomeRepresentation(Gambling):
    """ORL (Haines et al. 2018). The chosen deck's value Q moves toward x, and its frequency F
    toward sign(x), at gain_rate if x >= 0 and else loss_rate. The others' F move toward -sign(x) /
    their number at the other rate. The chosen R becomes 1, and every R is divided by
    3^perseverance_decay.

    P(a) ∝ exp(Q(a) + frequency_weight * F(a) + perseverance_weight * R(a))
    """

    gain_rate: Scalar = parameter(0, 1, typical=(0.1, 0.5))
    loss_rate: Scalar = parameter(0, 1, typical=(0.02, 0.3))
    perseverance_decay: Scalar = parameter(0, 5, typical=(0.1, 1))
    frequency_weight: Scalar = parameter(-20, 20, typical=(0, 3))
    perseverance_weight: Scalar = parameter(-20, 20, typical=(-2, 2))

    def predict(self, state: State, step: Step) -> Choice:
        return Choice(
            state[0] + self.frequency_weight * state[1] + self.perseverance_weight * state[2]
        )

    def update(self, state: State, step: Step) -> State:
        (values, frequencies, recent), chosen = state, step.chosen > 0
        sign = 1.0 * (step.reward > 0) - (step.reward < 0)
        rates = jnp.where(chosen == (step.reward >= 0), self.gain_rate, self.loss_rate)
        return (
            values + step.chosen * rates * (step.reward / self.pay_scale - values),
            frequencies
            + rates * (jnp.where(chosen, sign, -sign / (chosen.size - 1)) - frequencies),
            jnp.where(chosen, 1, recent) * jnp.exp(-float(np.log(3)) * self.perseverance_decay),
        )
