"""The parts that can be added to any model of choices."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.parts import Part
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step

PerAction = Float[Array, " action"]


class Lapse(Part):
    """Some choices are made at random among the actions on offer:

    P(a) = (1 - lapse) * P(a) + lapse / (number of actions)
    """

    # A high lapse rate smooths the likelihood, so searches from there get stuck less.
    lapse: Scalar = parameter(
        0,
        1,
        typical=(0.01, 0.2),
        search=(0.1, 0.5),
        prior="Beta(1.2, 6)",
        about="share of random choices",
    )

    mixes_probabilities = True

    def adjust(self, choice: Choice, state: tuple[()], step: Step) -> Choice:
        offered = choice.available
        uniform = 1 / step.design.n_actions if offered is None else offered / offered.sum()
        return choice.mixed_with(uniform, self.lapse)


class Stickiness(Part):
    """The last choice made, for whichever stimulus, is repeated (or, if negative, avoided):

    logit(a) += stickiness if a was the last choice
    """

    stickiness: Scalar = parameter(
        -10,
        10,
        typical=(-0.5, 1.5),
        search=(-25, 25),
        prior="Normal(0, 2)",
        about="logit added to the last choice",
    )

    def init(self, design: Design) -> PerAction:
        return jnp.zeros(design.n_actions)

    def adjust(self, choice: Choice, last: PerAction, step: Step) -> Choice:
        return Choice(choice.logits + self.stickiness * last, available=choice.available)

    def remember(self, last: PerAction, step: Step) -> PerAction:
        return step.chosen


class Bias(Part):
    """Each action but the first has a constant preference over the first:

    logit(a) += bias[a]

    With two actions there is one `bias`, toward the second; with more, a `bias_<action>` each.
    """

    bias: Float[Array, " action-1"] = parameter(
        -10,
        10,
        typical=(-1, 1),
        prior="Normal(0, 2)",
        entries=lambda design: design.actions[1:],
        about="logit added to an action",
    )

    def adjust(self, choice: Choice, state: tuple[()], step: Step) -> Choice:
        others = jnp.broadcast_to(self.bias, step.design.n_actions - 1)
        biases = jnp.concatenate([jnp.zeros(1, others.dtype), others])
        return Choice(choice.logits + biases, available=choice.available)
