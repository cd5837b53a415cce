"""Parts that read the last few choices and their outcomes. A win is a reward above 0."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.parts import Part
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step

PerAction = Float[Array, " action"]


def _weight(about: str) -> Scalar:
    return parameter(-10, 10, typical=(-0.5, 1.5), prior="Normal(0, 2)", about=about)


def _added(choice: Choice, logits: PerAction) -> Choice:
    return Choice(choice.logits + logits, available=choice.available)


def _chosen_if(holds: Array, step: Step) -> PerAction:
    return jnp.where(holds & step.teaches, step.chosen, 0.0)


class AfterWin(Part):
    """logit(a) += after_win if a was the last choice, and its reward was above 0"""

    after_win: Scalar = _weight("logit added to a choice that just won")

    excludes = ("WinStayLoseShift",)

    def init(self, design: Design) -> PerAction:
        return jnp.zeros(design.n_actions)

    def adjust(self, choice: Choice, won: PerAction, step: Step) -> Choice:
        return _added(choice, self.after_win * won)

    def remember(self, won: PerAction, step: Step) -> PerAction:
        return _chosen_if(step.reward > 0, step)


class AfterLoss(Part):
    """logit(a) += after_loss if a was the last choice, and its reward was 0 or less"""

    after_loss: Scalar = _weight("logit added to a choice that just lost")

    excludes = ("WinStayLoseShift",)

    def init(self, design: Design) -> PerAction:
        return jnp.zeros(design.n_actions)

    def adjust(self, choice: Choice, lost: PerAction, step: Step) -> Choice:
        return _added(choice, self.after_loss * lost)

    def remember(self, lost: PerAction, step: Step) -> PerAction:
        return _chosen_if(step.reward <= 0, step)


class TwoBack(Part):
    """logit(a) += two_back if a was the choice before the last"""

    two_back: Scalar = _weight("logit added to the choice before the last")

    def init(self, design: Design) -> tuple[PerAction, PerAction]:
        return jnp.zeros(design.n_actions), jnp.zeros(design.n_actions)

    def adjust(self, choice: Choice, past: tuple[PerAction, PerAction], step: Step) -> Choice:
        return _added(choice, self.two_back * past[1])

    def remember(
        self, past: tuple[PerAction, PerAction], step: Step
    ) -> tuple[PerAction, PerAction]:
        return step.chosen, past[0]


class RewardTrace(Part):
    """A trace of wins less losses, which starts at 0. With f = 1 for a reward above 0, and else -1:

    logit(a) += reward_trace_weight * R(a), and then R += reward_trace_rate * (f * chosen - R)
    """

    reward_trace_weight: Scalar = parameter(-30, 30, typical=(0, 3), prior="Normal(0, 3)")
    reward_trace_rate: Scalar = parameter(0, 1, typical=(0.1, 0.7))

    def init(self, design: Design) -> PerAction:
        return jnp.zeros(design.n_actions)

    def adjust(self, choice: Choice, trace: PerAction, step: Step) -> Choice:
        return _added(choice, self.reward_trace_weight * trace)

    def update(self, trace: PerAction, step: Step) -> PerAction:
        signed = jnp.where(step.reward > 0, step.chosen, -step.chosen)
        return trace + self.reward_trace_rate * (signed - trace)


Repeats = tuple[Scalar, PerAction, PerAction]


class Repeating(Part):
    """Whoever has been repeating goes on through a loss, and whoever has been switching switches.
    With s = 1 for a repeat and -1 for a switch, S += repeating_rate * (s - S), from 0. Then

    logit(a) += repeating_weight * S if a was the last choice, and its reward was 0 or less
    """

    repeating_weight: Scalar = parameter(-20, 20, typical=(0, 2), prior="Normal(0, 3)")
    repeating_rate: Scalar = parameter(0, 1, typical=(0.05, 0.5))

    def init(self, design: Design) -> Repeats:
        return jnp.zeros(()), jnp.zeros(design.n_actions), jnp.zeros(design.n_actions)

    def adjust(self, choice: Choice, state: Repeats, step: Step) -> Choice:
        trace, _, lost = state
        return _added(choice, self.repeating_weight * trace * lost)

    def remember(self, state: Repeats, step: Step) -> Repeats:
        trace, last, _ = state
        # It is 0 for the first choice.
        repeated = (last * (2 * step.chosen - 1)).sum()
        trace += self.repeating_rate * (repeated - trace)
        return trace, step.chosen, _chosen_if(step.reward <= 0, step)
