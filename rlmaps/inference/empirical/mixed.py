"""The population's linear model, solved exactly where each unit's likelihood is a Gaussian.

A unit's coefficients are X β + Z b + W e: effects β, its subject's departures b with covariance
G, and its own departures e with variances R. Nothing here inverts G or R, which may be near 0.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rlmaps.inference.population import SPREAD, Population
from rlmaps.parameters.space import PerUnit

Matrices = Float[np.ndarray, "unit free free"]
Square = Float[np.ndarray, "row row"]
PerSubject = Float[np.ndarray, " subject"]


class Sites(NamedTuple):
    """Each unit's log-likelihood at u is about shift · u - u · precision · u / 2."""

    precision: Matrices
    shift: PerUnit

    def at(self, points: PerUnit) -> Float[np.ndarray, " unit"]:
        return np.vecdot(points, self.shift - 0.5 * np.matvec(self.precision, points))


class Spreads(NamedTuple):
    between: Square
    within: Float[np.ndarray, " parameter"]


class Normal(NamedTuple):
    mean: Float[np.ndarray, " effect"]
    sd: Float[np.ndarray, " effect"]


@dataclasses.dataclass(frozen=True)
class Mixed:
    """The design, with a normal `prior` for the effects."""

    population: Population
    prior: Normal

    @functools.cached_property
    def designs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x, count = self.population.design, len(self.population.parameters)
        return x, x[..., self.population.random], x[0, :, :count]

    @functools.cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.population.subject, kind="stable")
        return order, np.unique(self.population.subject[order], return_index=True)[1]

    def by_subject(self, values: np.ndarray) -> np.ndarray:
        order, starts = self._runs
        return np.add.reduceat(values[order], starts) if self.population.has_units else values

    def usual_spreads(self) -> Spreads:
        population = self.population
        within = np.full(len(population.parameters), SPREAD**2 / 2 * population.has_units)
        return Spreads(SPREAD**2 * np.eye(len(population.random)), within)


class Solved:
    """The posterior of all effects and departures, given the sites and the spreads.

    `weights` say how far each subject belongs to this population.
    """

    def __init__(
        self, mixed: Mixed, sites: Sites, spreads: Spreads, weights: PerSubject | None = None
    ) -> None:
        self.mixed, self.sites, self.spreads = mixed, sites, spreads
        self.weights = np.ones(len(mixed.population.subjects)) if weights is None else weights
        (x, z, w), total, subject = mixed.designs, mixed.by_subject, mixed.population.subject
        # With each unit's own departures integrated out.
        self._own = (w * spreads.within) @ w.T
        self._kept = np.eye(len(w))
        precision, shift = sites
        if mixed.population.has_units:
            self._kept = np.linalg.inv(self._kept + self._own @ precision)
            precision, shift = precision @ self._kept, np.vecmat(shift, self._kept)
        self._reduced = Sites(precision, shift)
        # With each subject's departures integrated out.
        px = precision @ x
        self._cross, pull = total(z.mT @ px), total(np.vecmat(shift, z))
        self._informed = self._cross[..., mixed.population.random]
        self._inflation = np.eye(len(spreads.between)) + spreads.between @ self._informed
        self._remaining = np.linalg.inv(self._inflation) @ spreads.between
        self._taken = self._remaining @ self._cross
        self.left = total(x.mT @ px) - self._cross.mT @ self._taken
        self.right = total(np.vecmat(shift, x)) - np.vecmat(pull, self._taken)
        self._left = np.tensordot(self.weights, self.left, 1) + np.diag(mixed.prior.sd**-2)
        self._right = self.weights @ self.right + mixed.prior.mean / mixed.prior.sd**2
        self.covariance = np.linalg.inv(self._left)
        self.effects = self.covariance @ self._right
        self._pull = pull - self._cross @ self.effects
        departures = np.matvec(self._remaining, self._pull)
        self.expected = x @ self.effects + np.matvec(z, departures[subject])

    @property
    def means(self) -> PerUnit:
        return np.matvec(self._kept, self.expected + self.sites.shift @ self._own)

    def _of_expected(self, with_effects: bool) -> Matrices:
        (x, z, _), subject = self.mixed.designs, self.mixed.population.subject
        covariance = z @ self._remaining[subject] @ z.mT
        if not with_effects:
            return covariance
        leaning = x - z @ self._taken[subject]
        return covariance + leaning @ self.covariance @ leaning.mT

    def covariances(self, with_effects: bool) -> Matrices:
        """Of each unit's coefficients; `with_effects`, the effects count as uncertain too."""
        return self._kept @ (self._own + self._of_expected(with_effects) @ self._kept.mT)

    def priors(self) -> tuple[PerUnit, Matrices]:
        """What all other data say of each unit: its mean and covariance without its own site."""
        covariances, (precision, shift) = self.covariances(False), self.sites
        undone = np.linalg.inv(np.eye(shift.shape[1]) - covariances @ precision)
        return np.matvec(undone, self.means - np.matvec(covariances, shift)), undone @ covariances

    def without_each(self) -> Float[np.ndarray, "subject effect"]:
        """The effects with one subject left out at a time."""
        return np.linalg.solve(self._left - self.left, (self._right - self.right)[..., None])[
            ..., 0
        ]

    def _balance(self) -> tuple[Square, Square, np.ndarray, np.ndarray]:
        """The restricted likelihood's gradient in G, and in R, is half of seen less expected."""
        (_, _, w), informed = self.mixed.designs, self._informed
        force = self._pull - np.matvec(informed @ self._remaining, self._pull)
        leaning = self._cross - informed @ self._taken
        expected = informed - informed @ self._remaining @ informed
        expected = np.tensordot(self.weights, expected - leaning @ self.covariance @ leaning.mT, 1)
        seen = (force.T * self.weights) @ force
        if not self.mixed.population.has_units:
            return seen, expected, np.zeros(w.shape[1]), np.zeros(w.shape[1])
        (precision, shift), weights = self._reduced, self.weights[self.mixed.population.subject]
        own_force, pw = (shift - np.matvec(precision, self.expected)) @ w, precision @ w
        own_expected = ((w - self._of_expected(True) @ pw) * pw).sum(axis=1)
        return seen, expected, weights @ own_force**2, weights @ own_expected

    def improved(
        self, times: int, shuns_zero: float = 1.0, since: Spreads | None = None
    ) -> "Solved":
        """With better spreads. No variance more than doubles `since` the sites were fitted, or from
        now, as sites hold only near where they were."""
        solved, old = self, since or self.spreads
        root, inverse = power(old.between, 0.5), power(old.between, -0.5, 1e-12)
        for _ in range(times):
            between, within = solved._better_spreads(shuns_zero)
            excess = root @ power(inverse @ between @ inverse - 2 * np.eye(len(root)), 1) @ root
            spreads = Spreads(between - excess, np.minimum(within, 2 * old.within))
            solved = Solved(self.mixed, self.sites, spreads, self.weights)
        return solved

    def _better_spreads(self, shuns_zero: float) -> Spreads:
        """A step toward the mode of the spreads' logarithms, under half-normal priors.

        That mode is never 0, so a few subjects are not all given the same value (Chung et al.
        2013). Unless it `shuns_zero`, it is the mode of the spreads themselves. The step is twice
        that of Zhou et al.'s (2019) MM algorithm, as in MacKay's update.
        """
        seen, expected, own_seen, own_expected = self._balance()
        between, within = np.zeros_like(expected), self.spreads.within
        for block in self.mixed.population.blocks:
            at = np.ix_(block, block)
            old = self.spreads.between[at]
            root = power(expected[at] + np.eye(len(block)) / SPREAD**2, 0.5, SPREAD**-2)
            inverse = np.linalg.inv(root)
            half = (
                inverse
                @ power(root @ (old @ seen[at] @ old + shuns_zero * old) @ root, 0.5)
                @ inverse
            )
            between[at] = half @ np.linalg.solve(old, half)
        if self.mixed.population.has_units:
            within = (within * own_seen + shuns_zero) / (own_expected + SPREAD**-2)
        return Spreads((between + between.T) / 2, within)

    def slopes(self) -> Float[np.ndarray, " variance"]:
        """Of that objective, in the log of each variance between subjects and then within them."""
        seen, expected, own_seen, own_expected = self._balance()
        between, within = self.spreads
        slopes = np.diag((seen - expected - np.eye(len(seen)) / SPREAD**2) @ between)
        own = (own_seen - own_expected - SPREAD**-2) * within
        return (np.concatenate([slopes, own[: len(own) * self.mixed.population.has_units]]) + 1) / 2

    def log_evidence(self) -> Float[np.ndarray, " unit"]:
        """Of the sites, at the estimated effects. A subject's part is shared among its units."""
        (x, _, _), subject, shift = (
            self.mixed.designs,
            self.mixed.population.subject,
            self.sites.shift,
        )
        own = np.linalg.slogdet(self._kept)[1] + np.vecdot(
            shift, np.matvec(self._kept @ self._own, shift)
        )
        shared = np.vecdot(self._pull, np.matvec(self._remaining, self._pull))
        shared = (shared - np.linalg.slogdet(self._inflation)[1]) / np.bincount(subject)
        return self._reduced.at(x @ self.effects) + (own + shared[subject]) / 2


def power(matrices: np.ndarray, exponent: float, least: float = 0.0) -> np.ndarray:
    """Of symmetric matrices, whose eigenvalues count as at `least` so much."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.maximum(values, least)[..., None, :] ** exponent) @ vectors.mT
