"""Fitting the population and its units in turn.

Each round replaces every likelihood by a Gaussian, and solves the population for those. The
Gaussian has the likelihood's slope and information averaged over the unit's posterior, as in
variational Bayes (Opper & Archambeau 2009). Taken at the mode, as Laplace would, they bias the
population wherever a likelihood is skewed.
"""

import functools

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.data.trials import Trials
from rlmaps.errors import unknown
from rlmaps.inference.empirical.likelihoods import Likelihoods, Points
from rlmaps.inference.empirical.mixed import Mixed, Normal, Sites, Solved, power
from rlmaps.inference.empirical.modes import Modes, first_modes, modes_from
from rlmaps.inference.estimates import Method
from rlmaps.inference.optimise.starts import even_shares
from rlmaps.inference.population import Population
from rlmaps.parameters.priors import log_density
from rlmaps.parameters.space import PerUnit
from rlmaps.runtime.chunks import at_least, thread_count

# So wide that it holds only an effect which the data leave open. In a link's widths.
EFFECT_SD = 3.0
# In standard errors, for a unit's next step and for the population's last.
_UNIT_SETTLED, _SETTLED = 0.05, 0.02
# The log density by which another mode must win, for a unit to move there.
_CLEAR = 1.0
_SEARCHES = 3
_DRAWS = 256
# Draws are this much wider than the Gaussian, three quarters of them and the rest.
_WIDER = (1.1, 2.0)


class Rounds:
    """A fitted population. `trials` may score other steps than the population's own."""

    def __init__(
        self, population: Population, fitting: Method, trials: Trials | None = None
    ) -> None:
        self.population, self._seed = population, at_least(0, fitting.seed, "seed")
        self.mixed = Mixed(population, _prior(population))
        threads = thread_count(fitting.threads)
        self.likelihoods = Likelihoods(population, trials or population.trials, threads)
        x, z, _ = self.mixed.designs
        modes = first_modes(self.likelihoods, x @ self.mixed.prior.mean, z @ z.mT, self._seed)
        self.is_finite = np.isfinite(modes.cost).any(axis=0)
        self._centres: PerUnit = np.zeros(x.shape[:2])
        self._reach = np.ones(len(x))
        blank = Sites(np.zeros((*x.shape[:2], x.shape[1])), self._centres.copy())
        self.solved = Solved(self.mixed, blank, self.mixed.usual_spreads())
        self._move(modes, self.is_finite)
        for search in range(_SEARCHES):
            self._settle(at_least(1, fitting.max_iterations, "max_iterations"))
            if search == _SEARCHES - 1:
                break
            starts = np.concatenate([self._centres[None], modes.points])
            found = modes_from(self.likelihoods, *self.solved.priors(), starts)
            if not (is_wrong := found.cost.min(axis=0) < found.cost[0] - _CLEAR).any():
                break
            self._move(found, is_wrong)

    def _move(self, modes: Modes, marked: np.ndarray) -> None:
        units = np.flatnonzero(marked)
        at, (precision, shift) = (modes.cost.argmin(axis=0)[units], units), self.solved.sites
        self._centres[units], precision[units] = modes.points[at], modes.found.information[at]
        shift[units] = np.matvec(precision[units], modes.points[at]) - modes.found.gradient[at]
        self._reach[units] = 1
        self._solve(Sites(precision, shift), 4)

    def _solve(self, sites: Sites, times: int) -> None:
        self.solved = Solved(self.mixed, sites, self.solved.spreads)
        for _ in range(times):
            self.solved = Solved(self.mixed, sites, self.solved.better_spreads())

    def _settle(self, most: int) -> None:
        """A unit whose steps turn back takes shorter ones."""
        last = np.zeros_like(self._centres)
        for _ in range(most):
            before = self.solved
            self._solve(self._sites(), 2)
            step, precision = self.solved.means - self._centres, self.solved.sites.precision
            stiffness = precision + np.eye(step.shape[1])
            self.has_settled = np.vecdot(step, np.matvec(stiffness, step)) < _UNIT_SETTLED**2
            turns = np.vecdot(last, np.matvec(stiffness, step)) < 0
            self._reach = np.clip(self._reach * np.where(turns, 0.5, 1.2), 1e-3, 1)
            longest = np.maximum(2 * np.abs(step).max(axis=1), 1)
            self._centres += step * (self._reach / longest)[:, None]
            self.is_settled, last = _change(before, self.solved) < _SETTLED, step
            if self.is_settled and self.has_settled.all():
                return

    def _sites(self) -> Sites:
        """By three Gauss-Hermite points along each axis of the posterior."""
        axes = np.sqrt(3) * np.moveaxis(power(self.solved.covariances(False), 0.5), 1, 0)
        found = self.likelihoods(self._centres + np.concatenate([0 * axes[:1], axes, -axes]))
        is_finite = np.isfinite(found.loss[1:]) & np.isfinite(found.loss[0])
        weights = np.concatenate([1 - is_finite.sum(axis=0, keepdims=True) / 6, is_finite / 6])
        gradient = np.einsum("ku,kuf->uf", weights, found.gradient)
        precision = power(np.einsum("ku,kufg->ufg", weights, found.information), 1)
        old = self.solved.sites.precision
        precision = old + self._reach[:, None, None] * (precision - old)
        return Sites(precision, np.matvec(precision, self._centres) - gradient)

    def draws(self, count: int) -> tuple[Points, Float[np.ndarray, " point"]]:
        """Evenly spread around each unit's Gaussian, with the log weights that make them of it."""
        size = self._centres.shape[1]
        half = special.ndtri(even_shares(count // 2, size, self._seed))
        scales = np.where(np.arange(len(half)) % 4 == 3, _WIDER[1], _WIDER[0])[:, None]
        standard = np.concatenate([half * scales, -half * scales])
        squares = (standard**2).sum(axis=1)
        proposal = np.logaddexp(
            *(
                np.log(x / s**size) - squares / (2 * s**2)
                for x, s in zip((0.75, 0.25), _WIDER, strict=True)
            )
        )
        # Other signs for each unit keep the errors of the units from adding up.
        signs = np.random.default_rng(self._seed).choice([-1.0, 1.0], self._centres.shape)
        root = power(self.solved.covariances(False), 0.5) * signs[:, None]
        points = self.solved.means + np.moveaxis(root @ standard.T, -1, 0)
        return points, special.log_softmax(-squares / 2 - proposal)

    @functools.cached_property
    def log_evidence(self) -> Float[np.ndarray, " unit"]:
        """The Gaussians' evidence, corrected toward the likelihoods' by importance sampling."""
        points, weights = self.draws(_DRAWS)
        excess = -self.likelihoods.losses(points) - self.solved.sites.at(points)
        return self.solved.log_evidence() + special.logsumexp(excess + weights[:, None], axis=0)


def _change(before: Solved, after: Solved) -> float:
    """In standard errors of the effects, and in about those of the log standard deviations."""
    effects = (after.effects - before.effects) / np.sqrt(np.diag(after.covariance))
    old, new = (np.append(np.diag(x.spreads.between), x.spreads.within) for x in (before, after))
    spreads = (np.sqrt(new) - np.sqrt(old)) / np.sqrt(np.diag(after.covariance)).min()
    return float(np.abs(np.append(effects, spreads)).max())


def _prior(population: Population) -> Normal:
    """A declared prior counts by its mean and spread on the link's scale."""
    mean, sd = np.zeros(len(population.owners)), np.full(len(population.owners), EFFECT_SD)
    known = [f"{name}_group" for name in population.parameters]
    for name in population.stated_priors.keys() - set(known):
        raise unknown("prior for --method em,", name, population.parameters)
    grid = np.linspace(-12, 12, 961)
    for p, link in enumerate(population.links):
        distribution, scale = population.prior(p)
        density = -(grid**2) / 2
        if distribution is not None:
            with np.errstate(divide="ignore"):
                density = log_density(distribution, link(grid, np) / scale) + np.log(
                    link.slope(grid, np)
                )
        weights = special.softmax(np.nan_to_num(density, nan=-np.inf))
        mean[p] = weights @ grid
        sd[p] = max(np.sqrt(weights @ (grid - mean[p]) ** 2), grid[1] - grid[0])
    return Normal(mean, sd)
