"""The hierarchical model: its effects, their priors, and the coordinates that are sampled.

Everything is on the links' scales. One flat vector holds the fixed effects, the logs of the
standard deviations, the correlations, and then each layer's random effects.
"""

import itertools
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rlmaps.core.parameters import Scalar
from rlmaps.inference.episodes import Episodes
from rlmaps.parameters.links import Link

# The same functions run on the device while sampling, and in NumPy on the draws.
Either: TypeAlias = Any
Vector = Float[Either, "*draw position"]

# The default priors of effects and standard deviations, in a link's widths.
SPREAD = 0.7


class Layer(eqx.Module):
    """Random effects, in rows, for each subject or for each unit within its subject.

    Args:
        slots: the coefficient of an episode that each row adds to.
        design: what multiplies it there.
        member: whose effect each episode gets; None if they are the same.
        anchor: turns the fixed effects into the value from which a random effect departs.
        parent: in the second layer, each member's place in the first.
    """

    slots: tuple[int, ...] = eqx.field(static=True)
    design: Float[Either, "row episode"]
    member: Int[Either, " episode"] | None
    anchor: Float[Either, "row fixed member"]
    parent: Int[Either, " member"] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.slots), self.anchor.shape[-1]


class Site(NamedTuple):
    """A Gaussian stand-in for what the data say about each random effect plus its anchor.

    Effects are sampled in standard deviations from where that and their prior would put them.
    With no precision this is the non-centred form, and it moves toward the centred one as far as
    a subject's data warrant. It is a change of variables, so it cannot change the posterior.
    """

    precision: Float[Either, "row member"]
    weighted_mean: Float[Either, "row member"]


class Effects(NamedTuple):
    fixed: Float[Either, "*draw fixed"]
    log_sds: list[Float[Either, "*draw row"]]
    correlations: Float[Either, "*draw pair"]
    random: list[Float[Either, "*draw row member"]]


class Stated(eqx.Module):
    """A user's prior for some entries: of a value, through its `link`, or of a multiple of them."""

    distribution: Any
    entries: tuple[int, ...] = eqx.field(static=True)
    factors: Float[Either, " entry"]
    link: Link | None = eqx.field(static=True, default=None)

    def log_density(self, x: Array) -> Scalar:
        own = jnp.stack([x[i] for i in self.entries], axis=-1)
        if self.link is None:
            return self.distribution.log_prob(own * self.factors).sum()
        return jnp.sum(self.distribution.log_prob(self.link(own)) + jnp.log(self.link.slope(own)))


class Hierarchy(eqx.Module):
    """The first fixed effects are the intercepts, one for each link, as are a layer's first rows.

    Args:
        links: of the free coefficients; None where the link is applied within the step.
        slots, design: for the fixed effects, as in `Layer`.
        pooled: if False there are no fixed effects, and the random ones have the intercepts'
            priors.
        correlated: how many of the first layer's rows are correlated.
    """

    links: tuple[Link | None, ...] = eqx.field(static=True)
    slots: tuple[int, ...] = eqx.field(static=True)
    design: Float[Either, "fixed episode"]
    layers: tuple[Layer, ...]
    pooled: bool = eqx.field(static=True)
    correlated: int = eqx.field(static=True)
    prior_sds: Float[Either, " fixed"]
    of_fixed: tuple[Stated, ...]
    of_sds: tuple[Stated, ...]

    @property
    def sizes(self) -> list[int]:
        sds = [layer.shape[0] * self.pooled for layer in self.layers]
        pairs = self.correlated * (self.correlated - 1) // 2
        return [len(self.slots), *sds, pairs, *(int(np.prod(layer.shape)) for layer in self.layers)]

    def split(self, vector: Any) -> Effects:
        ends, count = np.cumsum([0, *self.sizes]), len(self.layers)
        fixed, *rest = (vector[..., a:b] for a, b in itertools.pairwise(ends))
        shapes = [(*vector.shape[:-1], *layer.shape) for layer in self.layers]
        random = [x.reshape(shape) for x, shape in zip(rest[count + 1 :], shapes, strict=True)]
        return Effects(fixed, rest[:count], rest[count], random)

    def join(self, effects: Effects) -> np.ndarray:
        random = [x.reshape(*x.shape[:-2], -1) for x in effects.random]
        return np.concatenate(
            [effects.fixed, *effects.log_sds, effects.correlations, *random], axis=-1
        )

    def flat_sites(self) -> list[Site]:
        return [Site(*np.zeros((2, *layer.shape))) for layer in self.layers]

    def anchor(self, effects: Effects, index: int) -> Any:
        layer = self.layers[index]
        anchor = (layer.anchor * effects.fixed[..., None, :, None]).sum(axis=-2)
        if layer.parent is None:
            return anchor
        return anchor + effects.random[0][..., : len(layer.slots), layer.parent]

    def frame(self, effects: Effects, index: int, site: Site, xp: Any) -> tuple[Any, Any, Any]:
        """The origin and unit of a layer's coordinates, and its effects' standard deviations."""
        sd = xp.exp(effects.log_sds[index])[..., None] if self.pooled else xp.ones(())
        variance = sd**2 / (1 + site.precision * sd**2)
        origin = variance * (site.weighted_mean - site.precision * self.anchor(effects, index))
        return origin, xp.sqrt(variance), sd

    def effects_at(self, position: Any, sites: list[Site], xp: Any) -> Effects:
        effects = self.split(position)
        for index, site in enumerate(sites):
            origin, unit, _ = self.frame(effects, index, site, xp)
            effects.random[index] = origin + unit * effects.random[index]
        return effects

    def position_of(self, effects: Effects, sites: list[Site]) -> np.ndarray:
        frames = [self.frame(effects, index, site, np) for index, site in enumerate(sites)]
        scaled = [
            (x - origin) / unit for x, (origin, unit, _) in zip(effects.random, frames, strict=True)
        ]
        return self.join(effects._replace(random=scaled))

    def log_prior(self, effects: Effects, sites: list[Site]) -> Scalar:
        """Up to a constant, as a density of the position."""
        if not self.pooled:
            return _mixed_prior(effects.random[0], jnp.ones((len(self.links), 1)), self.of_fixed)
        total = _mixed_prior(effects.fixed, self.prior_sds, self.of_fixed)
        if self.layers:
            log_sds = jnp.concatenate(effects.log_sds)
            total += (
                _mixed_prior(jnp.exp(log_sds), jnp.full(len(log_sds), SPREAD), self.of_sds)
                + log_sds.sum()
            )
        for index, site in enumerate(sites):
            _, unit, sd = self.frame(effects, index, site, jnp)
            standard = effects.random[index] / sd
            if index == 0 and self.correlated > 1:
                root, density = _correlation_prior(effects.correlations, self.correlated)
                whitened = jax.scipy.linalg.solve_triangular(
                    root, standard[: self.correlated], lower=True
                )
                standard = standard.at[: self.correlated].set(whitened)
                total += density - standard.shape[1] * jnp.log(jnp.diagonal(root)).sum()
            total += jnp.sum(jnp.log(unit / sd) - 0.5 * standard**2)
        return total

    def coefficients(self, effects: Effects, xp: Any) -> Any:
        """The free coefficients of each episode, on the last axis but one."""
        sums: list[Any] = [0.0] * len(self.links)
        for j, slot in enumerate(self.slots):
            sums[slot] = sums[slot] + effects.fixed[..., j, None] * self.design[j]
        for layer, random in zip(self.layers, effects.random, strict=True):
            own = random if layer.member is None else random[..., layer.member]
            for k, slot in enumerate(layer.slots):
                sums[slot] = sums[slot] + own[..., k, :] * layer.design[k]
        return xp.stack(
            [link(x, xp) if link else x for link, x in zip(self.links, sums, strict=True)], axis=-2
        )


class Density(eqx.Module):
    """What NUTS moves on. With `weight` 0 it is the prior."""

    hierarchy: Hierarchy
    episodes: Episodes
    sites: list[Site]
    weight: Float[Either, ""]

    def __call__(self, position: Vector) -> Scalar:
        effects = self.hierarchy.effects_at(position, self.sites, jnp)
        loglik = self.episodes(self.hierarchy.coefficients(effects, jnp)).sum()
        return -self.hierarchy.log_prior(effects, self.sites) - self.weight * loglik


def _mixed_prior(x: Array, sds: Array, stated: tuple[Stated, ...]) -> Scalar:
    """Normal around 0 for each entry of the first axis, unless a prior is stated for it."""
    is_default = ~np.isin(np.arange(len(x)), [i for prior in stated for i in prior.entries])
    squares = (x / sds) ** 2 * is_default.reshape(-1, *[1] * (x.ndim - 1))
    return sum((prior.log_density(x) for prior in stated), -0.5 * squares.sum())


def correlation_root(raw: Any) -> Array:
    from numpyro.distributions.transforms import CorrCholeskyTransform

    return CorrCholeskyTransform()(raw)


def _correlation_prior(raw: Array, size: int) -> tuple[Array, Scalar]:
    from numpyro.distributions import LKJCholesky, transforms

    root = correlation_root(raw)
    jacobian = transforms.CorrCholeskyTransform().log_abs_det_jacobian(raw, root)
    return root, LKJCholesky(size, 2.0).log_prob(root) + jacobian
