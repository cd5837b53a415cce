"""The hierarchical model: its effects, their priors, and the coordinates that are sampled.

Everything is on the links' scales. One flat vector holds the fixed effects, the logs of the
standard deviations, the correlations, and then each layer's random effects.
"""

import itertools
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from rlmaps.core.parameters import Scalar
from rlmaps.inference.episodes import Episodes
from rlmaps.inference.nuts.frames import Coordinates, Either, Frame, Site
from rlmaps.inference.population import SPREAD
from rlmaps.parameters.links import Link

Vector = Float[Either, "*draw position"]


class Linear(eqx.Module):
    """Each entry adds one of some `rows`, times its `design`, to one of a unit's coefficients."""

    slots: tuple[int, ...] = eqx.field(static=True)
    rows: tuple[int, ...] = eqx.field(static=True)
    design: Float[Either, "entry unit"]

    @classmethod
    def of(cls, design: Float[np.ndarray, "unit free row"]) -> "Linear":
        slots, rows = np.nonzero(design.any(axis=0))
        return cls(tuple(slots.tolist()), tuple(rows.tolist()), design[:, slots, rows].T)

    def add_to(self, sums: list[Any], values: Float[Either, "*draw row unit"]) -> None:
        for slot, row, design in zip(self.slots, self.rows, self.design, strict=True):
            sums[slot] = sums[slot] + values[..., row, :] * design


class Layer(eqx.Module):
    """Random effects, in rows, for each subject or for each unit within its subject.

    Args:
        member: whose effect each unit gets; None if they are the same.
        anchor: turns the fixed effects into the value from which a random effect departs.
        parent: in the second layer, each member's place in the first.
    """

    linear: Linear
    member: Int[Either, " unit"] | None
    anchor: Float[Either, "row fixed member"]
    parent: Int[Either, " member"] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.anchor.shape[0], self.anchor.shape[-1]


class Effects(NamedTuple):
    fixed: Float[Either, "*draw fixed"]
    log_sds: list[Float[Either, "*draw row"]]
    correlations: Float[Either, "*draw pair"]
    random: list[Float[Either, "*draw row member"]]


class Stated(eqx.Module):
    """A prior for some entries, or their values through a `link`, times the `factors`."""

    distribution: Any
    entries: tuple[int, ...] = eqx.field(static=True)
    factors: Float[Either, " entry"]
    link: Link | None = eqx.field(static=True, default=None)

    def log_density(self, x: Array) -> Scalar:
        own = jnp.stack([x[i] for i in self.entries], axis=-1)
        if self.link is None:
            return self.distribution.log_prob(own * self.factors).sum()
        value = self.link(own) * self.factors
        return jnp.sum(self.distribution.log_prob(value) + jnp.log(self.link.slope(own)))


class Hierarchy(eqx.Module):
    """The first fixed effects are the intercepts, as are a layer's first rows.

    Args:
        links: of the free coefficients.
        pooled: if False there are no fixed effects, and the random ones have the intercepts'
            priors.
        blocks: the first layer's rows that are correlated.
        scales: for each standard deviation, the one that has its prior. The contrasts of a term
            share one, so that it does not matter which they are.
    """

    links: tuple[Link, ...] = eqx.field(static=True)
    linear: Linear
    layers: tuple[Layer, ...]
    pooled: bool = eqx.field(static=True)
    blocks: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    scales: tuple[int, ...] = eqx.field(static=True)
    prior_sds: Float[Either, " fixed"]
    of_fixed: tuple[Stated, ...]
    of_sds: tuple[Stated, ...]

    @property
    def _pairs(self) -> list[tuple[int, int, float]]:
        """Each partial correlation's rows, and the shape of its beta prior under LKJ(2)."""
        return [
            (row, column, 1 + (len(block) - k) / 2)
            for block in self.blocks
            for i, row in enumerate(block)
            for k, column in enumerate(block[:i])
        ]

    @property
    def sizes(self) -> list[int]:
        sds = [layer.shape[0] * self.pooled for layer in self.layers]
        random = (int(np.prod(layer.shape)) for layer in self.layers)
        return [len(self.prior_sds), *sds, len(self._pairs), *random]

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

    def coordinates(self, sites: list[Site] | None = None) -> Coordinates | None:
        """Without `sites` they are non-centred. Without a population, positions are effects."""
        if not (self.pooled and self.layers):
            return None
        sites = sites or [Site.flat(*layer.shape) for layer in self.layers]
        return Coordinates.of(sites, self.layers[0].anchor)

    def anchor(self, effects: Effects, index: int) -> Any:
        layer = self.layers[index]
        anchor = (layer.anchor * effects.fixed[..., None, :, None]).sum(axis=-2)
        if layer.parent is None:
            return anchor
        return anchor + effects.random[0][..., : layer.shape[0], layer.parent]

    def root(self, effects: Effects, xp: Any) -> Float[Either, "*draw row row"]:
        """The Cholesky factor of the first layer's covariance."""
        size = self.layers[0].shape[0]
        places = np.zeros((len(self._pairs), size, size))
        for k, (row, column, _) in enumerate(self._pairs):
            places[k, row, column] = 1
        partial = xp.tensordot(xp.tanh(effects.correlations), places, 1)
        left = xp.exp(xp.log1p(-(partial**2)) @ np.triu(np.ones((size, size)), 1) / 2)
        return xp.exp(effects.log_sds[0])[..., None] * (partial + np.eye(size)) * left

    def _precision(self, effects: Effects, index: int, xp: Any) -> Float[Either, "*draw row row"]:
        """Of a layer's prior."""
        eye = np.eye(self.layers[index].shape[0])
        if index or not self._pairs:
            return eye * xp.exp(-2 * effects.log_sds[index])[..., None]
        root = self.root(effects, xp)
        sd = xp.diagonal(root, axis1=-2, axis2=-1)[..., None]
        # With a unit diagonal, a triangular matrix's inverse is a short series.
        below, inverse = eye - root / sd.mT, eye
        for _ in range(max(map(len, self.blocks)) - 1):
            inverse = eye + below @ inverse
        return (inverse / sd).mT @ (inverse / sd)

    def frame(self, effects: Effects, index: int, site: Site, xp: Any) -> Frame:
        prior = self._precision(effects, index, xp)[..., None]
        return Frame.of(site, prior, self.anchor(effects, index), xp)

    def _of_fixed(self, effects: Effects, coordinates: Coordinates, xp: Any) -> tuple[Any, Any]:
        sds = xp.exp(effects.log_sds[0])
        return coordinates.of_fixed(self.layers[0].anchor, sds, self.prior_sds)

    def effects_at(
        self, position: Any, coordinates: Coordinates | None, xp: Any
    ) -> tuple[Effects, list[Frame], Any]:
        """With each layer's frame, and the log of the volume that the fixed effects take."""
        effects, frames = self.split(position), list[Frame]()
        if coordinates is None:
            return effects, frames, 0.0
        origin, unit = self._of_fixed(effects, coordinates, xp)
        effects = effects._replace(fixed=origin + unit * effects.fixed)
        for index, site in enumerate(coordinates.sites):
            frames.append(self.frame(effects, index, site, xp))
            effects.random[index] = frames[-1].effects(effects.random[index], xp)
        return effects, frames, xp.log(unit).sum(axis=-1)

    def position_of(self, joined: Vector, coordinates: Coordinates | None) -> Vector:
        if coordinates is None:
            return joined
        effects = self.split(joined)
        origin, unit = self._of_fixed(effects, coordinates, np)
        random = [
            self.frame(effects, index, site, np).position(effects.random[index])
            for index, site in enumerate(coordinates.sites)
        ]
        return self.join(effects._replace(fixed=(effects.fixed - origin) / unit, random=random))

    def log_prior(self, effects: Effects, frames: list[Frame]) -> Scalar:
        """Up to a constant, as a density of the fixed effects and the rest of the position."""
        if not self.pooled:
            return _mixed_prior(effects.random[0], jnp.ones((len(self.links), 1)), self.of_fixed)
        total = _mixed_prior(effects.fixed, self.prior_sds, self.of_fixed)
        if self.layers:
            total += self._of_spreads(jnp.concatenate(effects.log_sds))
        if self._pairs:
            # The normal's determinant takes half of each such term for every subject.
            shapes = np.array([shape for *_, shape in self._pairs]) - self.layers[0].shape[1] / 2
            total += shapes @ jnp.log1p(-(jnp.tanh(effects.correlations) ** 2))
        for frame, random, log_sds in zip(frames, effects.random, effects.log_sds, strict=True):
            total += frame.log_density(random, jnp) - random.shape[-1] * log_sds.sum()
        return total

    def _of_spreads(self, log_sds: Array) -> Scalar:
        """A term's variances share out their mean as a Wishart's diagonal does. With the LKJ prior,
        which is that Wishart's too, no rotation of the term's contrasts changes the density."""
        logs, shares = log_sds, np.zeros(())
        if len(set(self.scales)) < len(self.scales):
            means = np.equal.outer(range(max(self.scales) + 1), self.scales)
            logs = jnp.log(means / means.sum(axis=1, keepdims=True) @ jnp.exp(2 * log_sds)) / 2
            freedom = np.zeros(len(self.scales))
            for block in self.blocks:
                freedom[list(block)] = len(block) + 3
            shares = freedom @ (log_sds - logs @ means.astype(float))
        spread = jnp.full(len(logs), SPREAD)
        return _mixed_prior(jnp.exp(logs), spread, self.of_sds) + logs.sum() + shares

    def coefficients(self, effects: Effects, xp: Any) -> Float[Either, "*draw free unit"]:
        sums: list[Any] = [0.0] * len(self.links)
        self.linear.add_to(sums, effects.fixed[..., None])
        for layer, random in zip(self.layers, effects.random, strict=True):
            layer.linear.add_to(sums, random if layer.member is None else random[..., layer.member])
        return xp.stack([link(x, xp) for link, x in zip(self.links, sums, strict=True)], axis=-2)


class Density(eqx.Module):
    """What NUTS moves on. With `weight` 0 it is the prior. `unit` is None if each is an episode."""

    hierarchy: Hierarchy
    episodes: Episodes
    unit: Int[Either, " episode"] | None
    coordinates: Coordinates | None
    weight: Float[Either, ""]

    def __call__(self, position: Vector) -> Scalar:
        effects, frames, volume = self.hierarchy.effects_at(position, self.coordinates, jnp)
        values = self.hierarchy.coefficients(effects, jnp)
        loglik = self.episodes(values if self.unit is None else values[:, self.unit]).sum()
        return -self.hierarchy.log_prior(effects, frames) - volume - self.weight * loglik


def _mixed_prior(x: Array, sds: Array, stated: tuple[Stated, ...]) -> Scalar:
    """Normal around 0 for each entry of the first axis, unless a prior is stated for it."""
    is_default = ~np.isin(np.arange(len(x)), [i for prior in stated for i in prior.entries])
    squares = (x / sds) ** 2 * is_default.reshape(-1, *[1] * (x.ndim - 1))
    return sum((prior.log_density(x) for prior in stated), -0.5 * squares.sum())
