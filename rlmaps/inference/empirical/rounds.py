"""Fitting the population and its units in turn.

Each round replaces every likelihood by the Gaussian that gives its unit's posterior the right mean
and covariance, and solves the population for those: expectation propagation (Minka 2001). Taken at
the mode, as Laplace would, they bias the population wherever a likelihood is skewed.
"""

import functools

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.data.trials import Trials
from rlmaps.errors import unknown
from rlmaps.inference.empirical import moments
from rlmaps.inference.empirical.likelihoods import Likelihoods
from rlmaps.inference.empirical.mixed import Mixed, Normal, Sites, Solved, power
from rlmaps.inference.empirical.modes import Modes, first_modes, modes_from
from rlmaps.inference.estimates import Method
from rlmaps.inference.population import Population
from rlmaps.parameters.priors import log_density
from rlmaps.runtime.chunks import at_least, thread_count

# So wide that it holds only an effect which the data leave open. In a link's widths.
EFFECT_SD = 3.0
# In standard errors, for a unit's next step and for the population's last.
_UNIT_SETTLED, _SETTLED = 0.1, 0.03
# The log density by which another mode must win, for a unit to move there.
_CLEAR = 1.0
_SEARCHES = 3
_POINTS_PER_COEFFICIENT = 32


class Rounds:
    """A fitted population. `trials` may score other steps than the population's own.

    A unit's estimate is its mode, since a mean may lie beside a curved ridge.
    """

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
        self._reach, self._count = np.ones(len(x)), _POINTS_PER_COEFFICIENT * x.shape[1]
        blank = Sites(np.zeros((*x.shape[:2], x.shape[1])), np.zeros(x.shape[:2]))
        self.solved = Solved(self.mixed, blank, self.mixed.usual_spreads())
        self._move(modes, self.is_finite)
        for left in reversed(range(_SEARCHES)):
            self._settle(at_least(1, fitting.max_iterations, "max_iterations"))
            starts = np.concatenate([self.solved.means[None], modes.points])
            found = modes_from(self.likelihoods, *self.solved.priors(), starts)
            if not left or not (is_wrong := found.cost.min(axis=0) < found.cost[0] - _CLEAR).any():
                break
            self._move(found, is_wrong)
        best = found.cost.argmin(axis=0), np.arange(len(x))
        self.modes, self.loglik = found.points[best], -found.found.loss[best]

    def _move(self, modes: Modes, marked: np.ndarray) -> None:
        units = np.flatnonzero(marked)
        at, (precision, shift) = (modes.cost.argmin(axis=0)[units], units), self.solved.sites
        precision[units] = modes.found.information[at]
        shift[units] = np.matvec(precision[units], modes.points[at]) - modes.found.gradient[at]
        self._reach[units] = 1
        self._solve(Sites(precision, shift), 4)

    def _solve(self, sites: Sites, times: int) -> None:
        self.solved = Solved(self.mixed, sites, self.solved.spreads)
        for _ in range(times):
            self.solved = Solved(self.mixed, sites, self.solved.better_spreads())

    def _settle(self, most: int) -> None:
        """Each site goes part of the way to its target, and less far each time its steps turn back.

        So one that the noise of its points sends to and fro comes to rest in between.
        """
        last = np.zeros_like(self.solved.sites.shift)
        for _ in range(most):
            before = self.solved
            (bend, pull), step = moments.update(self.likelihoods, before, self._count, self._seed)
            self._reach *= np.where(np.vecdot(last, step) < -(_UNIT_SETTLED**2), 0.6, 1)
            (precision, shift), share = before.sites, self._reach[:, None]
            self._solve(Sites(precision + share[..., None] * bend, shift + share * pull), 3)
            self.has_settled, last = np.linalg.norm(share * step, axis=1) < _UNIT_SETTLED, step
            self.is_settled = _change(before, self.solved) < _SETTLED
            if self.is_settled and self.has_settled.all():
                return

    def integrated(self, likelihoods: Likelihoods, count: int) -> Float[np.ndarray, " unit"]:
        """The log of each unit's likelihood over its site, averaged over its Gaussian."""
        means, root = self.solved.means, power(self.solved.covariances(False), 0.5)
        root = root * moments.signs(means.shape, self._seed)
        logs = moments.weighed(likelihoods, self.solved.sites, means, root, count, self._seed)
        return special.logsumexp(logs, axis=0)

    @functools.cached_property
    def log_evidence(self) -> Float[np.ndarray, " unit"]:
        """The Gaussians' evidence, corrected toward the likelihoods' by importance sampling."""
        return self.solved.log_evidence() + self.integrated(self.likelihoods, 2 * self._count)


def _change(before: Solved, after: Solved) -> float:
    """Of the effects and the standard deviations, in the effects' standard errors."""
    random, errors = after.mixed.population.random, np.sqrt(np.diag(after.covariance))
    changes = (
        (after.effects - before.effects) / errors,
        np.subtract(*(np.sqrt(np.diag(x.spreads.between)) for x in (after, before)))
        / errors[random],
        np.subtract(*(np.sqrt(x.spreads.within) for x in (after, before)))
        / errors[: len(after.spreads.within)],
    )
    return float(np.abs(np.concatenate(changes)).max())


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
