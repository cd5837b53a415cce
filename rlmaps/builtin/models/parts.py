"""The parts that can be added to any model of choices."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rlmaps.core.parameters import Scalar, both_ends, in_rewards, parameter
from rlmaps.core.parts import Part
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import DataError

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

    stage = 1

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

    excludes = ("WinStayLoseShift", "TwoStep", "WorkingMemory")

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


class Trace(Part):
    """A trace of recent choices, which starts at 0, draws the next ones:

    logit(a) += trace_weight * C(a), and then C += trace_rate * (chosen - C)
    """

    trace_weight: Scalar = parameter(-20, 20, typical=(0, 2), prior="Normal(0, 3)")
    trace_rate: Scalar = parameter(0, 1, typical=(0.1, 0.7))

    def init(self, design: Design) -> PerAction:
        return jnp.zeros(design.n_actions)

    def adjust(self, choice: Choice, trace: PerAction, step: Step) -> Choice:
        return Choice(choice.logits + self.trace_weight * trace, available=choice.available)

    def remember(self, trace: PerAction, step: Step) -> PerAction:
        return trace + self.trace_rate * (step.chosen - trace)


class Bonus(Part):
    """Actions that were seldom tried for this stimulus are more uncertain:

    logit(a) += bonus / √(1 + times chosen)
    """

    bonus: Scalar = parameter(-30, 30, typical=(0, 4), prior="Normal(0, 5)")

    def init(self, design: Design) -> Array:
        return jnp.ones((design.n_stimuli, design.n_actions))

    def adjust(self, choice: Choice, counts: Array, step: Step) -> Choice:
        return Choice(
            choice.logits + self.bonus / jnp.sqrt(counts[step.stimulus]), available=choice.available
        )

    def remember(self, counts: Array, step: Step) -> Array:
        return counts.at[step.stimulus].add(step.chosen)


class Sensitivity(Part):
    """A reward below 0 counts loss_sensitivity times as much as one above it."""

    loss_sensitivity: Scalar = parameter(0, 20, typical=(0.4, 2.5), prior="LogNormal(0, 0.7)")

    needs_values = True

    def perceive(self, reward: Scalar) -> Scalar:
        return reward * jnp.where(reward < 0, self.loss_sensitivity, 1)


class Sensitivities(Sensitivity):
    """Here a reward above 0 is also multiplied, by gain_sensitivity."""

    gain_sensitivity: Scalar = parameter(0, 20)

    def perceive(self, reward: Scalar) -> Scalar:
        return super().perceive(reward) * jnp.where(reward > 0, self.gain_sensitivity, 1)


class Sign(Part):
    """Only the sign of a reward counts: it is 1, 0 or -1."""

    def perceive(self, reward: Scalar) -> Scalar:
        return jnp.sign(reward)


class Mirror(Part):
    """The value of the other action is kept at minus that of the chosen one."""

    needs_values = True

    def revise(self, unchosen: PerAction, step: Step) -> PerAction:
        return jnp.full_like(unchosen, -unchosen[step.choice])


class Forgets(Part):
    """The values of the actions not chosen decay toward 0: Q(s, b) *= 1 - forgetting_rate"""

    forgetting_rate: Scalar = parameter(0, 1, typical=(0.02, 0.6))

    needs_values = True

    def revise(self, unchosen: PerAction, step: Step) -> PerAction:
        return unchosen * (1 - self.forgetting_rate)


class Fictive(Part):
    """The actions not chosen learn the opposite of the reward:

    Q(s, b) += fictive_rate * (opposites_sum - reward - Q(s, b))

    opposites_sum is the lowest plus the highest usual reward: 1 for 0 and 1, and 0 for -1 and 1.
    Unless you give it, values start at half of it.
    """

    fictive_rate: Scalar = parameter(0, 1, typical=(0.05, 0.7))
    opposites_sum: Scalar = parameter(
        -10, 10, typical=(0, 1), from_rewards=both_ends, unit=in_rewards
    )

    needs_values = True
    excludes = ("Counterfactual",)

    def revise(self, unchosen: PerAction, step: Step) -> PerAction:
        return unchosen + self.fictive_rate * (self.opposites_sum - step.reward - unchosen)


class Counterfactual(Part):
    """The other of two actions learns from its own outcome:

    Q(s, b) += unchosen_rate * (unchosen_reward - Q(s, b))
    """

    unchosen_rate: Scalar = parameter(0, 1)

    needs_values = True
    outcomes = ("unchosen_reward",)

    def revise(self, unchosen: PerAction, step: Step) -> PerAction:
        if step.design.n_actions > 2 and "available" not in step.columns:
            raise DataError(
                "unchosen_reward is of one action, so `available` must say which two are on offer."
            )
        return unchosen + self.unchosen_rate * (step.unchosen_reward - unchosen)
