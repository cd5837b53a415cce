"""A variant's evidence from a quick population, which starts where a neighbour's ended.

Each likelihood is taken as the Gaussian at its unit's mode, and importance sampling corrects the
evidence for that. The short list is fitted again in full.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.discovery.families import Embedding, InFamily
from rlmaps.engine.batches import current_code
from rlmaps.inference.empirical.mixed import Mixed, Sites, Solved, Spreads, power
from rlmaps.inference.empirical.modes import Modes, first_modes, modes_from, with_peers
from rlmaps.inference.empirical.moments import Cloud
from rlmaps.inference.empirical.rounds import all_behind, prior_of
from rlmaps.inference.estimates import Method
from rlmaps.inference.population import Population
from rlmaps.parameters.space import PerUnit
from rlmaps.runtime.resuming import remembered

_ROUNDS, _STEPS, _POINTS = 8, 2, 32
# In log evidence.
_SETTLED = 0.5


class Screened(NamedTuple):
    """`score` is the log evidence less the integrated BIC's penalty. The rest is on the links."""

    score: float
    names: tuple[str, ...]
    modes: PerUnit
    variances: Float[np.ndarray, "level free"]


@dataclasses.dataclass(frozen=True)
class Screening:
    """A job. It starts from the `neighbour`'s modes, and searches widely if it is `thorough`."""

    population: Population
    embedding: Embedding
    neighbour: Screened | None
    is_thorough: bool
    fitting: Method

    def __call__(self) -> Screened:
        score, modes, variances = remembered(self._inputs, self._fitted)
        return Screened(float(score), self.population.space.free, modes, variances)

    def _inputs(self) -> tuple[object, ...]:
        family, behind = self.embedding.space, all_behind(self.population, self.fitting)
        code = current_code(family.model_map, self.population.trials.columns)
        return behind, code, family.free, self.neighbour, self.is_thorough

    def _fitted(self) -> list[np.ndarray]:
        population, seed = self.population, self.fitting.seed
        likelihoods = InFamily(population, population.trials, self.embedding)
        mixed = Mixed(population, prior_of(population))
        points, spreads = self._start(mixed)
        (units, size), covariance = points.shape, spreads.between + np.diag(spreads.within)
        prior = np.tile(points.mean(axis=0), (units, 1)), np.tile(covariance, (units, 1, 1))
        modes = modes_from(likelihoods, *prior, points[None], 2 * _STEPS)
        if self.is_thorough:
            others = first_modes(likelihoods, *prior, seed)
            starts = np.concatenate([modes.points, with_peers(likelihoods, others)])
            modes = modes_from(likelihoods, *prior, starts)
        if not np.isfinite(modes.cost.min(axis=0)).all():
            return [np.array(-np.inf), points, np.array([np.diag(spreads.between), spreads.within])]
        evidence = -np.inf
        for left in reversed(range(_ROUNDS)):
            points, sites, missed = _sites(modes)
            solved = Solved(mixed, sites, spreads).improved(4)
            spreads, before, evidence = (
                solved.spreads,
                evidence,
                solved.log_evidence().sum() + missed,
            )
            if abs(evidence - before) < _SETTLED or not left:
                break
            modes = modes_from(likelihoods, *solved.priors(), points[None], _STEPS)
        root = power(solved.covariances(False), 0.5)
        logs = _cloud(units, size, seed).weighed(likelihoods, sites, solved.means, root)[1]
        evidence = (solved.log_evidence() + special.logsumexp(logs, axis=0)).sum()
        score = evidence - population.size * np.log(population.trials.n_scored.sum()) / 2
        return [score, points, np.array([np.diag(spreads.between), spreads.within])]

    def _start(self, mixed: Mixed) -> tuple[PerUnit, Spreads]:
        """What is new starts at 0 if it can, and so changes nothing."""
        population, usual = self.population, mixed.usual_spreads()
        links = enumerate(population.coefficient_links)
        centre = [x.inverse(0) if x.low < 0 < x.high else mixed.prior.mean[i] for i, x in links]
        points = np.tile(centre, (len(population.subject), 1)).astype(float)
        variances = np.array([np.diag(usual.between), usual.within])
        for i, name in enumerate(population.space.free):
            if self.neighbour and name in self.neighbour.names:
                j = self.neighbour.names.index(name)
                points[:, i], variances[:, i] = (
                    self.neighbour.modes[:, j],
                    self.neighbour.variances[:, j],
                )
        return points, Spreads(np.diag(variances[0]), variances[1])


def _cloud(units: int, size: int, seed: int) -> Cloud:
    """Plain draws, as so few cannot be given exact moments. Variants share most of theirs."""
    half = np.random.default_rng(seed).normal(size=(size, _POINTS // 2, units)).T
    return Cloud(np.hstack([half, -half]), np.full((_POINTS, units), -np.log(_POINTS)))


def _sites(modes: Modes) -> tuple[PerUnit, Sites, float]:
    """The best modes, the Gaussians there, and the log-likelihood that those leave out."""
    best = modes.cost.argmin(axis=0), np.arange(modes.cost.shape[1])
    points, (loss, gradient, information) = modes.points[best], (x[best] for x in modes.found)
    sites = Sites(information, np.matvec(information, points) - gradient)
    return points, sites, float(-(loss + sites.at(points)).sum())
