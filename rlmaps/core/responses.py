"""Distributions of what a subject does on one step."""

import abc
import itertools
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from rlmaps.core.parameters import Scalar

Information = Sequence[tuple[Float[Array, "..."], Float[Array, "..."]]]


class Response(eqx.Module):
    """What `predict` returns. A NumPyro distribution serves as well."""

    @abc.abstractmethod
    def log_prob(self, value: Any) -> Scalar: ...

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray) -> Array: ...

    def information(self) -> Information | None:
        """Pairs (θ, w) such that the Fisher information is the sum of w ∇θ ∇θᵀ.

        Without it, fits use products of the steps' scores, and the Hessian for standard errors.
        """
        return None


def _tail(x: Scalar) -> tuple[Scalar, Scalar]:
    """The odds of the rarer outcome of a logit, and the chance of the likelier."""
    odds = jnp.exp(-jnp.abs(x))
    return odds, 1 / (1 + odds)


def _binary_variance(x: Scalar) -> Scalar:
    odds, likelier = _tail(x)
    return odds * likelier * likelier


@jax.custom_jvp
def _binary_probabilities(x: Scalar) -> tuple[Scalar, Scalar]:
    """σ(x) and σ(−x) from one exponential, each accurate far into its tail."""
    odds, likelier = _tail(x)
    return jnp.where(x > 0, 1, odds) * likelier, jnp.where(x > 0, odds, 1) * likelier


@_binary_probabilities.defjvp
def _binary_probabilities_jvp(primals: Any, tangents: Any) -> Any:
    change = _binary_variance(*primals) * tangents[0]
    return _binary_probabilities(*primals), (change, -change)


@jax.custom_jvp
def _binary_log_prob(x: Scalar, took_second: Bool[Array, ""]) -> Scalar:
    return jnp.minimum(jnp.where(took_second, x, -x), 0) - jnp.log(1 + jnp.exp(-jnp.abs(x)))


@_binary_log_prob.defjvp
def _binary_log_prob_jvp(primals: Any, tangents: Any) -> Any:
    x, took_second = primals
    second, first = _binary_probabilities(x)
    return _binary_log_prob(*primals), jnp.where(took_second, first, -second) * tangents[0]


def draw_index(weights: Float[Array, " option"], key: PRNGKeyArray) -> Int[Array, ""]:
    """One of the options, with a chance in proportion to its weight."""
    *below, total = itertools.accumulate(weights)
    draw = jax.random.uniform(key, dtype=weights.dtype) * total
    return sum((x <= draw for x in below), jnp.zeros((), jnp.int32))


class Choice(Response):
    """A choice among actions, from `logits` (a softmax) or from `probabilities`.

    Actions that are not `available` are never chosen. Between two actions the softmax is a
    logistic function of one difference, which halves the work.
    """

    weights: Float[Array, " action"]
    available: Bool[Array, " action"] | None
    from_logits: bool = eqx.field(static=True)

    def __init__(
        self,
        logits: ArrayLike | None = None,
        *,
        probabilities: ArrayLike | None = None,
        available: ArrayLike | None = None,
    ) -> None:
        if (logits is None) == (probabilities is None):
            raise TypeError("Choice takes either logits or probabilities")
        self.from_logits = logits is not None
        self.weights = jnp.asarray(logits if self.from_logits else probabilities)
        self.available = None if available is None else jnp.asarray(available, bool)

    def among(self, available: Bool[Array, " action"]) -> "Choice":
        """The same preferences when only some actions are on offer."""
        both = available if self.available is None else available & self.available
        return eqx.tree_at(lambda c: c.available, self, both, is_leaf=lambda x: x is None)

    def mixed_with(self, probabilities: ArrayLike, share: ArrayLike) -> "Choice":
        """Follow other probabilities, over the same actions on offer, on a share of the trials."""
        mixed = (1 - share) * self.probabilities + share * probabilities
        return _Mixture(probabilities=mixed, available=self.available)  # type: ignore[call-arg]

    @property
    def logits(self) -> Float[Array, " action"]:
        return self.weights if self.from_logits else jnp.log(self.weights)

    @property
    def probabilities(self) -> Float[Array, " action"]:
        if self._is_binary:
            second, first = _binary_probabilities(self._difference)
            return jnp.stack([first, second])
        if self.from_logits:
            weights = self._offered(jnp.exp(self._shifted), 0)
        else:
            weights = self._offered(self.weights, 0)
        return weights * (1 / weights.sum())

    def log_prob(self, value: Int[Array, ""]) -> Scalar:
        if self._is_binary:
            return _binary_log_prob(self._difference, value == 1)
        if self.from_logits:
            return self._log_probabilities[value]
        return jnp.log(self.probabilities[value])

    def sample(self, key: PRNGKeyArray) -> Int[Array, ""]:
        return draw_index(self.probabilities, key)

    def information(self) -> Information:
        if self._is_binary:
            return [(self._difference, _binary_variance(self._difference))]
        p = self.probabilities
        if self.from_logits:
            return [(self._offered(self._log_probabilities, 0), p)]
        theta, variance = (p[1], p[0] * p[1]) if p.size == 2 else (p, p)
        # The floor keeps impossible actions, which carry no information, from dividing by 0.
        return [(theta, 1 / jnp.maximum(variance, 1e-30))]

    @property
    def _is_binary(self) -> bool:
        return self.from_logits and self.weights.size == 2 and self.available is None

    @property
    def _difference(self) -> Scalar:
        return self.weights[1] - self.weights[0]

    @property
    def _shifted(self) -> Float[Array, " action"]:
        logits = self._offered(self.weights, -jnp.inf)
        return logits - jax.lax.stop_gradient(logits.max())

    @property
    def _log_probabilities(self) -> Float[Array, " action"]:
        return self._shifted - jnp.log(self._offered(jnp.exp(self._shifted), 0).sum())

    def _offered(self, x: Float[Array, " action"], otherwise: float) -> Float[Array, " action"]:
        return x if self.available is None else jnp.where(self.available, x, otherwise)


class _Mixture(Choice):
    """Probabilities that already sum to 1. Differentiating through their sum would waste time."""

    @property
    def probabilities(self) -> Float[Array, " action"]:
        return self.weights if self.available is None else super().probabilities


class Normal(Response):
    """A continuous response with Gaussian noise."""

    mean: Scalar = eqx.field(converter=jnp.asarray)
    sd: Scalar = eqx.field(converter=jnp.asarray)

    def log_prob(self, value: Scalar) -> Scalar:
        z = (value - self.mean) / self.sd
        return -0.5 * z**2 - jnp.log(self.sd) - 0.5 * math.log(2 * math.pi)

    def sample(self, key: PRNGKeyArray) -> Scalar:
        dtype = jnp.result_type(self.mean, self.sd, float)
        return self.mean + self.sd * jax.random.normal(key, dtype=dtype)

    def information(self) -> Information:
        precision = 1 / self.sd**2
        return [(self.mean, precision), (self.sd, 2 * precision)]


class TimedChoice(Response):
    """A pair of a choice and its reaction time, which follows from the preferences in `choice`."""

    choice: Choice
