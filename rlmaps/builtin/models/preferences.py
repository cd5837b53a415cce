"""Choices between described options, in which nothing is learned."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.core.model import Model, Roles
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

Options = Float[Array, " 2"]


def power(size: Array, exponent: Scalar) -> Array:
    """Of a size that may be 0, where the slope of `**` is not finite."""
    return (size > 0) * jnp.exp(exponent * jnp.log(jnp.where(size > 0, size, 1)))


def prospect_utility(amount: Array, curvature: Scalar, loss_aversion: Scalar) -> Array:
    return power(jnp.abs(amount), curvature) * jnp.where(amount < 0, -loss_aversion, 1)


class Preference(Model):
    """P(a) ∝ exp(inverse_temperature * U(a))"""

    inverse_temperature: Scalar = parameter(0, 100)

    outcomes: ClassVar[Roles] = ()

    @abc.abstractmethod
    def utilities(self, step: Step) -> Options: ...

    def init(self, design: Design, key: PRNGKeyArray | None) -> tuple[()]:
        return ()

    def predict(self, state: tuple[()], step: Step) -> Choice:
        return Choice(self.inverse_temperature * self.utilities(step))

    def update(self, state: tuple[()], step: Step) -> tuple[()]:
        return state

    def latents(self, state: tuple[()], step: Step) -> Mapping[str, Array]:
        return {"utility": self.utilities(step)}


class Discounting(Preference):
    """The choice is 0 for the sooner amount and 1 for the later."""

    discount_rate: Scalar = parameter(0, 1)

    cues = ("amount_sooner", "delay_sooner", "amount_later", "delay_later")

    @abc.abstractmethod
    def discount(self, waits: Options) -> Options: ...

    def utilities(self, step: Step) -> Options:
        waits = self.discount_rate * jnp.stack([step.delay_sooner, step.delay_later])
        return jnp.stack([step.amount_sooner, step.amount_later]) * self.discount(waits)

    def prepare(self, trials: "Trials") -> "Trials":
        for name in ("delay_sooner", "delay_later"):
            trials.require(trials.columns[name] >= 0, f"{name} cannot be negative.")
        return trials


class Hyperbolic(Discounting):
    """U = amount / (1 + discount_rate * delay) (Mazur 1987)"""

    def discount(self, waits: Options) -> Options:
        return 1 / (1 + waits)


class Exponential(Discounting):
    """U = amount * exp(-(discount_rate * delay)^time_sensitivity) (Ebert & Prelec 2007)"""

    time_sensitivity: Scalar = parameter(0, 10, fixed=1.0)

    def discount(self, waits: Options) -> Options:
        return jnp.exp(-power(waits, self.time_sensitivity))


class Risky(Preference):
    """Prospect theory: u(x) = x^curvature, and -loss_aversion * |x|^curvature for a loss."""

    curvature: Scalar = parameter(0, 2, fixed=1.0)
    loss_aversion: Scalar = parameter(0, 10, fixed=1.0)

    def utility(self, *amounts: Scalar) -> Float[Array, " amount"]:
        return prospect_utility(jnp.stack(amounts), self.curvature, self.loss_aversion)


class EvenGamble(Risky):
    """The choice is 0 for the certain amount, and 1 for even chances of the gain and the loss
    (Sokol-Hessner et al. 2009).
    """

    cues = ("cert", "gain", "loss")

    def utilities(self, step: Step) -> Options:
        certain, gain, loss = self.utility(step.cert, step.gain, -jnp.abs(step.loss))
        return jnp.stack([certain, (gain + loss) / 2])


class WeightedGambles(Risky):
    """Each of two options pays its high value with a stated chance, and else its low one. A chance
    p has the weight exp(-(-log p)^weighting) (Prelec 1998).
    """

    weighting: Scalar = parameter(0, 1)

    cues = tuple(f"opt{option}{x}" for option in (1, 2) for x in ("hprob", "hval", "lval"))

    def utilities(self, step: Step) -> Options:
        def option(chance: Scalar, high: Scalar, low: Scalar) -> Scalar:
            chances = jnp.stack([chance, 1 - chance])
            surprise = -jnp.log(jnp.where(chances > 0, chances, 1))
            weights = (chances > 0) * jnp.exp(-power(surprise, self.weighting))
            return jnp.sum(weights * self.utility(high, low))

        shown = [step.columns[str(name)] for name in self.cues]
        return jnp.stack([option(*shown[:3]), option(*shown[3:])])

    def prepare(self, trials: "Trials") -> "Trials":
        for name in ("opt1hprob", "opt2hprob"):
            trials.require(abs(trials.columns[name] - 0.5) <= 0.5, f"{name} must be from 0 to 1.")
        return trials
