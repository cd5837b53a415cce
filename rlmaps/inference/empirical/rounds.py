"""Fitting the population and its units in turn.

Each round replaces every likelihood by the Gaussian that gives its unit's posterior the right mean
and covariance, and solves the population for those: expectation propagation (Minka 2001). Taken at
the mode, as Laplace would, they bias the population wherever a likelihood is skewed.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.data.trials import Trials
from rlmaps.engine.batches import current_code
from rlmaps.errors import unknown
from rlmaps.inference.copies import order_of_copies
from rlmaps.inference.empirical import moments
from rlmaps.inference.empirical.likelihoods import Likelihoods, Points
from rlmaps.inference.empirical.mixed import Mixed, Normal, Sites, Solved, power
from rlmaps.inference.empirical.modes import Modes, first_modes, modes_from, with_peers
from rlmaps.inference.estimates import Method
from rlmaps.inference.population import EFFECT_SD, Population
from rlmaps.parameters.parameter_map import fingerprint
from rlmaps.parameters.priors import log_density
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import at_least, thread_count

# In standard errors, for a unit's next step and for the population's last.
_UNIT_SETTLED, _SETTLED = 0.1, 0.03
# The log density by which another mode must win, for a unit to move there.
_CLEAR = 1.0
_SEARCHES = 3
# For each coefficient. While a round stays within so many steps, large models get more, and the
# smallest get 128 in all.
_POINTS, _STEPS = 32, 10_000_000


class Rounds:
    """A fitted population. `trials` may score other steps than the population's own.

    A unit's estimate is its mode, since a mean may lie beside a curved ridge.
    """

    def __init__(
        self, population: Population, fitting: Method, trials: Trials | None = None
    ) -> None:
        self.population, self._seed = population, at_least(0, fitting.seed, "seed")
        self.mixed = Mixed(population, prior_of(population))
        threads = thread_count(fitting.threads)
        self.likelihoods = Likelihoods(population, trials or population.trials, threads)
        x, z, _ = self.mixed.designs
        modes = first_modes(self.likelihoods, x @ self.mixed.prior.mean, z @ z.mT, self._seed)
        modes = _in_order(modes, population, self.likelihoods)
        self.is_finite = np.isfinite(modes.cost).any(axis=0)
        size, steps = x.shape[1], int(population.trials.starts[-1])
        more = max(min(_STEPS // (_POINTS * size * steps), max(size - 1, 4 // size), 4), 1)
        self._reach, self._count = np.ones(len(x)), more * _POINTS * size
        self._cloud = moments.Cloud.of(len(x), self._count, size, self._seed)
        blank = Sites(np.zeros((*x.shape[:2], x.shape[1])), np.zeros(x.shape[:2]))
        self.solved = Solved(self.mixed, blank, self.mixed.usual_spreads())
        self._move(modes, self.is_finite)
        others = with_peers(self.likelihoods, modes)
        for left in reversed(range(_SEARCHES)):
            self._settle(at_least(1, fitting.max_iterations, "max_iterations"))
            starts = np.concatenate([self.solved.means[None], others])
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
        self.solved = Solved(self.mixed, sites, self.solved.spreads).improved(times)

    def _settle(self, most: int) -> None:
        """Each site goes part of the way to its target, and less far each time its steps turn back.

        So one that the noise of its points sends to and fro comes to rest in between. When the
        population turns back, all do.
        """
        last, drift = np.zeros_like(self.solved.sites.shift), _change(self.solved, self.solved)
        for _ in range(most):
            before = self.solved
            (bend, pull), step = moments.update(self.likelihoods, before, self._cloud)
            self._reach *= np.where(np.vecdot(last, step) < -(_UNIT_SETTLED**2), 0.6, 1)
            (precision, shift), share = before.sites, self._reach[:, None]
            self._solve(Sites(precision + share[..., None] * bend, shift + share * pull), 3)
            self.has_settled, last = np.linalg.norm(share * step, axis=1) < _UNIT_SETTLED, step
            change = _change(before, self.solved)
            self._reach *= 0.7 if change @ drift < -0.3 * drift @ drift else 1
            self.is_settled, drift = np.abs(change).max() < _SETTLED, change
            if self.is_settled and self.has_settled.all():
                return

    def weighted_points(self, likelihoods: Likelihoods, count: int) -> tuple[Points, np.ndarray]:
        """Around each unit's Gaussian, with log weights for the likelihood in place of its site."""
        means, root = self.solved.means, power(self.solved.covariances(False), 0.5)
        cloud = moments.Cloud.of(len(means), count, means.shape[1], self._seed)
        return cloud.weighed(likelihoods, self.solved.sites, means, root)

    @functools.cached_property
    def corrections(self) -> Float[np.ndarray, " unit"]:
        """What the likelihoods add to the log evidence of their sites, by importance sampling."""
        logs = self.weighted_points(self.likelihoods, 2 * self._count)[1]
        return np.where(self.is_finite, special.logsumexp(logs, axis=0), np.nan)


def all_behind(population: Population, fitting: Method) -> tuple[Any, ...]:
    """What its rounds depend on, as arrays and text, for `remembered`."""
    space, trials = population.space, population.trials
    # A built-in model's code is not traced, but its fields say what it is.
    code = current_code(space.model_map, trials.columns), repr(fingerprint(space.model_map.model))
    shape = space.free, space.fixed, population.coefficient_links, population.random
    effort = population.blocks, fitting.seed, fitting.max_iterations, hardware.current().engine
    return *code, trials.digest(), repr((shape, effort)), population.design, prior_of(population)


def _in_order(modes: Modes, population: Population, likelihoods: Likelihoods) -> Modes:
    """Copies of a part start in the same order in all units, and the population keeps them so."""
    order = order_of_copies(population.space, modes.points)
    if order is None:
        return modes
    points = np.take_along_axis(modes.points, order, axis=-1)
    return Modes(points, likelihoods(points), modes.cost)


def _change(before: Solved, after: Solved) -> np.ndarray:
    """Of the effects and the standard deviations, in the effects' standard errors."""
    random, errors = after.mixed.population.random, np.sqrt(np.diag(after.covariance))
    changes = (
        (after.effects - before.effects) / errors,
        np.subtract(*(np.sqrt(np.diag(x.spreads.between)) for x in (after, before)))
        / errors[random],
        np.subtract(*(np.sqrt(x.spreads.within) for x in (after, before)))
        / errors[: len(after.spreads.within)],
    )
    return np.concatenate(changes)


def prior_of(population: Population) -> Normal:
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
