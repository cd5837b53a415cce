"""The two rules of a cognitive map: counts of transitions, and beliefs about values.

Both take any number of cues and outcomes. An update by k times the amount equals k updates.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

PerOutcome = Float[Array, " outcome"]
PerSource = Float[Array, " source"]

PRIOR_COUNT = 11.0


class Beliefs(NamedTuple):
    """Normal-gamma beliefs (m, λ, α, β), which start at (0, 3, 1.5, 1.5). α is always λ / 2."""

    mean: Float[Array, " state"]
    count: Float[Array, " state"]  # type: ignore[assignment]
    squares: Float[Array, " state"]

    @classmethod
    def prior(cls, states: int) -> Self:
        return cls(jnp.zeros(states), jnp.full(states, 3.0), jnp.full(states, 1.5))

    def observing(self, value: Array, amounts: Float[Array, " state"]) -> "Beliefs":
        share, error = amounts / (self.count + amounts), value - self.mean
        squares = self.squares + 0.5 * share * self.count * error**2
        return Beliefs(self.mean + share * error, self.count + amounts, squares)

    @property
    def variance(self) -> Float[Array, " state"]:
        return self.squares / (self.count * (self.count / 2 - 1))


class Transitions(NamedTuple):
    """Dirichlet counts from cues or levers to outcomes. Every state also leads to every other
    with the prior count, so a row's probabilities of outcomes sum to less than 1."""

    counts: Float[Array, "source outcome"]

    @classmethod
    def prior(cls, sources: int, outcomes: int) -> Self:
        return cls(jnp.full((sources, outcomes), PRIOR_COUNT))

    def crediting(self, amounts: PerSource, outcome: PerOutcome) -> "Transitions":
        return Transitions(self.counts + amounts[:, None] * outcome)

    def leads_to(self, source: PerSource) -> PerOutcome:
        """The chance of each outcome after a source, given as a one-hot vector."""
        row = jnp.sum(source[:, None] * self.counts, axis=0)
        return row * (1 / (row.sum() + PRIOR_COUNT * len(self.counts)))


def one_hot(index: Array, size: int) -> Float[Array, " size"]:
    """All 0 for an index of -1. Weakly typed, it takes the precision of what it multiplies."""
    return jnp.where(jnp.arange(size) == index, 1.0, 0.0)
