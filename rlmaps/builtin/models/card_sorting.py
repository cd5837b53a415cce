"""A model of the Wisconsin card sorting test."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from rlmaps.builtin.models.preferences import power
from rlmaps.core.model import Model
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import DataError, listing

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

Attention = Float[Array, " rule"]

# For each card of the test's deck, the pile that it matches under each rule.
_DECK = {
    "colour": "2141234123414324131342341341212143234324143213432342124213124312",
    "form": "1314231434213214241423212134234243214243124123413212413431342313",
    "number": "1421414342132134234123234234214134142314134232132413241321324321",
}
_PILES = np.array([[int(pile) - 1 for pile in piles] for piles in _DECK.values()]).T
_FLOOR = 0.0001


class CardSorting(Model):
    """After Bishara et al. (2010), on the test's 64 cards in their usual order, over and over.
    Attention A to colour, form and number starts evenly. After a right answer it moves by
    reward_rate toward its shares among the rules that the choice fits. After a wrong one it moves
    by punishment_rate toward its shares among the others.

    P(pile) ∝ the sum of A^consistency over the rules under which the card matches it

    From the second trial on, A and these sums are multiplied by 0.9998, and gain 0.0001.
    """

    reward_rate: Scalar = parameter(0, 1)
    punishment_rate: Scalar = parameter(0, 1)
    consistency: Scalar = parameter(0, 5)

    cues = ()

    def matches(self, step: Step) -> Bool[Array, "rule pile"]:
        return jnp.asarray(_PILES)[step.trial % len(_PILES)][:, None] == jnp.arange(4)

    def init(self, design: Design, key: PRNGKeyArray | None) -> Attention:
        if design.n_actions != 4:
            raise DataError(f"The choices must be the piles 1 to 4, not {listing(design.actions)}.")
        return jnp.full(3, 1 / 3)

    def predict(self, attention: Attention, step: Step) -> Choice:
        sums = jnp.sum(power(attention, self.consistency)[:, None] * self.matches(step), axis=0)
        return Choice(probabilities=jnp.where(step.trial == 0, sums, _floored(sums)))

    def update(self, attention: Attention, step: Step) -> Attention:
        is_right = step.reward == 1
        fitting = attention * (self.matches(step)[:, step.choice] == is_right)
        # Feedback that no rule explains teaches nothing.
        fitting = jnp.where(fitting.sum() > 0, fitting, attention)
        rate = jnp.where(is_right, self.reward_rate, self.punishment_rate)
        moved = attention + rate * (fitting / fitting.sum() - attention)
        return _floored(moved / moved.sum())

    def latents(self, attention: Attention, step: Step) -> Mapping[str, Array]:
        return {f"attention_{rule}": attention[i] for i, rule in enumerate(_DECK)}

    def prepare(self, trials: "Trials") -> "Trials":
        trials.require(np.isin(trials.columns["reward"], (0, 1)), "the outcome must be 0 or 1.")
        return trials


def _floored(shares: Array) -> Array:
    return shares * (1 - 2 * _FLOOR) + _FLOOR
