"""The coordinates in which random effects are sampled.

A member's effects are measured in standard deviations from where their prior and a Gaussian
stand-in for their likelihood would put them. With no information that is the non-centred form, and
it moves toward the centred one as far as the data warrant. It is a change of variables, so it
cannot change the posterior.

Members lie along the last axis, so each small matrix is worked out for all of them at once.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float

# The same functions run on the device while sampling, and in NumPy on the draws.
Either: TypeAlias = Any
Members = Float[Either, "*draw row member"]
# Keeps what the data leave open finite, and one precise subject from outweighing all others.
_VAGUE = 0.05


def times(matrix: Float[Either, "*draw row row #member"], vector: Members) -> Members:
    return (matrix * vector[..., None, :, :]).sum(axis=-2)


class Site(NamedTuple):
    """An effect with its anchor, x, has a log-likelihood near pull · x - x · precision · x / 2."""

    precision: Float[Either, "row row member"]
    pull: Float[Either, "row member"]

    @classmethod
    def flat(cls, rows: int, members: int) -> "Site":
        return cls(np.zeros((rows, rows, members)), np.zeros((rows, members)))

    @classmethod
    def of(cls, values: Members, slopes: Members) -> "Site":
        """From draws on the first axis. A Gaussian likelihood's slopes are linear in the values."""
        centred = (values - values.mean(axis=0)).T
        spread = centred @ centred.mT
        spread += np.eye(values.shape[1]) * (1e-6 * spread + 1e-12)
        fitted = -np.linalg.solve(spread, centred @ slopes.transpose(2, 0, 1))
        sizes, axes = np.linalg.eigh(fitted + fitted.mT)
        precision = np.moveaxis((axes * np.maximum(sizes / 2, 0)[:, None]) @ axes.mT, 0, -1)
        return cls(precision, slopes.mean(axis=0) + times(precision, values.mean(axis=0)))


class Coordinates(NamedTuple):
    """Each layer's site, and what the first says of the fixed effects.

    Those are known less well the more the subjects differ, which would make a funnel where there
    are few. `noise` is the variance of a subject's own estimates, and `centre` their regression.
    """

    sites: list[Site]
    centre: Float[Either, " fixed"]
    noise: Float[Either, "row member"]

    @classmethod
    def of(cls, sites: list[Site], design: Float[np.ndarray, "row fixed member"]) -> "Coordinates":
        precision, pull = sites[0]
        covariance = np.linalg.inv(precision.T + _VAGUE * np.eye(len(pull))).T
        noise = np.diagonal(covariance).T
        weighted = design / (noise + _VAGUE)[:, None]
        left = np.einsum("rim,rjm->ij", weighted, design) + 1e-6 * np.eye(design.shape[1])
        right = np.einsum("rim,rm->i", weighted, times(covariance, pull))
        return cls(sites, np.linalg.solve(left, right), noise)

    def of_fixed(self, design: Either, sds: Either, prior_sds: Either) -> tuple[Either, Either]:
        """Each one's origin and unit, given the first layer's standard deviations."""
        weights = 1 / (self.noise + sds[..., None] ** 2)
        precision = (weights[..., None, :] * design**2).sum(axis=(-3, -1))
        variance = 1 / (precision + prior_sds**-2)
        return variance * precision * self.centre, variance**0.5


class Frame(NamedTuple):
    """Effects are K⁻ᵀ (position + shift), where K Kᵀ is the prior's precision and the site's.

    `columns` are those of K, from the diagonal down.
    """

    columns: list[Members]
    shift: Members
    prior: Float[Either, "*draw row row 1"]

    @classmethod
    def of(cls, site: Site, prior: Either, anchor: Members, xp: Any) -> "Frame":
        """Cholesky's elimination, which carries the pull along as a last row."""
        pull, rest = site.pull - times(site.precision, anchor), site.precision + prior
        rest, columns = xp.concatenate([rest, pull[..., None, :, :]], axis=-3), []
        for _ in range(len(site.pull)):
            columns.append(rest[..., 0, :] * rest[..., :1, 0, :] ** -0.5)
            below = columns[-1][..., 1:, :]
            rest = rest[..., 1:, 1:, :] - below[..., None, :] * below[..., None, :-1, :]
        shift = xp.stack([x[..., -1, :] for x in columns], axis=-2)
        return cls([x[..., :-1, :] for x in columns], shift, prior)

    def effects(self, position: Members, xp: Any) -> Members:
        shifted, later = position + self.shift, position[..., :0, :]
        for i, column in reversed(list(enumerate(self.columns))):
            own = shifted[..., i, :] - (column[..., 1:, :] * later).sum(axis=-2)
            later = xp.concatenate([own[..., None, :] / column[..., :1, :], later], axis=-2)
        return later

    def position(self, effects: Members) -> Members:
        rows = [(x * effects[..., i:, :]).sum(axis=-2) for i, x in enumerate(self.columns)]
        return np.stack(rows, axis=-2) - self.shift

    def slopes(self, effects: Members, gradient: Members) -> Members:
        """The log-likelihood's in the effects, from the potential's `gradient` in the position."""
        slopes = times(self.prior, effects)
        for i, column in enumerate(self.columns):
            slopes[..., i:, :] -= column * gradient[..., i, None, :]
        return slopes

    def log_density(self, effects: Members, xp: Any) -> Any:
        """The prior's, of the position, but for its own determinant."""
        volume = xp.log(xp.stack([column[0] for column in self.columns])).sum()
        return -0.5 * (effects * times(self.prior, effects)).sum() - volume
