"""Responders in the ultimatum game, who learn what offer is normal."""

import abc
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from rlmaps.core.model import Model
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step


class Norm(NamedTuple):
    mean: Scalar
    offers: Scalar


class Responder(Model):
    """The choice is 1 to accept the offer, and 0 to reject it. The norm starts at 10.

    U = offer - envy * max(norm - offer, 0) - guilt * max(offer - norm, 0)
    P(accept) = σ(inverse_temperature * U)
    """

    envy: Scalar = parameter(0, 20)
    guilt: Scalar = parameter(0, 10, fixed=0.0)
    inverse_temperature: Scalar = parameter(0, 10)

    cues = ("offer",)
    outcomes = ()

    @abc.abstractmethod
    def rate(self, norm: Norm) -> Scalar: ...

    def applied(self, norm: Norm, step: Step) -> Scalar:
        return norm.mean

    def init(self, design: Design, key: PRNGKeyArray | None) -> Norm:
        return Norm(jnp.asarray(10.0), jnp.asarray(0.0))

    def predict(self, norm: Norm, step: Step) -> Choice:
        excess = step.offer - self.applied(norm, step)
        utility = step.offer + jnp.where(excess < 0, self.envy, -self.guilt) * excess
        return Choice(jnp.arange(2) * self.inverse_temperature * utility)

    def update(self, norm: Norm, step: Step) -> Norm:
        return Norm(norm.mean + self.rate(norm) * (step.offer - norm.mean), norm.offers + 1)

    def latents(self, norm: Norm, step: Step) -> Mapping[str, Array]:
        return {"norm": self.applied(norm, step), "prediction_error": step.offer - norm.mean}


class DeltaNorm(Responder):
    """After the choice, norm += learning_rate * (offer - norm) (Gu et al. 2015)."""

    learning_rate: Scalar = parameter(0, 1)

    def rate(self, norm: Norm) -> Scalar:
        return self.learning_rate


class MeanNorm(Responder):
    """The norm is the mean of all offers up to the present one, with the start counted four times
    (Xiang et al. 2013).
    """

    def rate(self, norm: Norm) -> Scalar:
        return 1 / (norm.offers + 5)

    def applied(self, norm: Norm, step: Step) -> Scalar:
        return self.update(norm, step).mean
