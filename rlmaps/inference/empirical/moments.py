"""Moving each unit's Gaussian toward the mean and covariance of its true posterior."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.inference.empirical.likelihoods import Likelihoods, Points
from rlmaps.inference.empirical.mixed import Matrices, Sites, Solved, power
from rlmaps.inference.optimise.starts import even_shares
from rlmaps.parameters.space import PerUnit

# Three quarters of the points are a little wider than the Gaussian, and the rest find its tails.
_WIDER, _SHARES = np.array([1.1, 1.8]), np.array([0.75, 0.25])
# No direction is probed more narrowly than this share of the variance that the unit's own trials
# would leave. Else noise from the other directions would pass for its curvature.
_NARROWEST = 0.02
_SETS = 256


class Update(NamedTuple):
    """What to add to the sites. `step` is the mean's error in standard deviations, up to 1."""

    change: Sites
    step: PerUnit


class Cloud(NamedTuple):
    """Points for each unit, with log weights that give them a mean of 0 and a unit covariance."""

    standard: Float[np.ndarray, "unit point free"]
    weights: Float[np.ndarray, "point unit"]

    @classmethod
    def of(cls, units: int, count: int, size: int, seed: int) -> "Cloud":
        """Units get different sets, so that their errors do not add up."""
        shifts = np.random.default_rng(seed).random((min(units, _SETS), 1, size))
        shares = (even_shares(count // 2, size, seed) + shifts) % 1
        # A point that chance put far out would get a weight that nothing balances.
        half = special.ndtri(np.clip(shares, 1 / count, 1 - 1 / count))
        half *= _WIDER[1 * (np.arange(count // 2) % 4 == 3), None]
        points = np.concatenate([half, -half], axis=1)
        squares = (points**2).sum(axis=-1, keepdims=True)
        proposal = special.logsumexp(-squares / (2 * _WIDER**2), b=_SHARES / _WIDER**size, axis=-1)
        weights = special.log_softmax(-squares[..., 0] / 2 - proposal, axis=1)
        points = points @ power((points.mT * np.exp(weights)[:, None]) @ points, -0.5)
        own = np.arange(units) % _SETS
        return cls(points[own], weights[own].T)

    def weighed(
        self, likelihoods: Likelihoods, sites: Sites, means: PerUnit, root: Matrices
    ) -> tuple[Points, Float[np.ndarray, "point unit"]]:
        """Around each mean, with log weights for the likelihood in place of its site."""
        points = means[:, None] + self.standard @ root.mT
        of_sites = np.vecdot(points, sites.shift[:, None] - 0.5 * points @ sites.precision).T
        points = points.swapaxes(0, 1)
        return points, self.weights - likelihoods.losses(points) - of_sites


def update(likelihoods: Likelihoods, solved: Solved, cloud: Cloud) -> Update:
    """A step of expectation propagation. It is 0 where a likelihood is Gaussian and its site is."""
    (precision, _), means = solved.sites, solved.means
    eye = np.eye(means.shape[1])
    alone = power(precision + eye, -0.5)
    relative = np.linalg.solve(alone, np.linalg.solve(alone, solved.covariances(False)).mT)
    root = alone @ power(relative, 0.5, _NARROWEST)
    _, logs = cloud.weighed(likelihoods, solved.sites, means, root)
    weights = special.softmax(np.where(np.isfinite(logs).any(axis=0), logs, cloud.weights), 0).T
    step = np.vecmat(weights, cloud.standard)
    spread = (cloud.standard.mT * weights[:, None]) @ cloud.standard - step[:, None] * step[
        ..., None
    ]
    step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True), 1)
    # Where a few points have all the weight, their spread says little.
    trust = 1 / (1 + len(eye) * (weights**2).sum(axis=1))[:, None, None]
    inverse = np.linalg.inv(root)
    bend = inverse.mT @ (np.linalg.inv(eye + trust * (spread - eye)) - eye) @ inverse
    # A site that curved upward could undo the population's own curvature.
    bend = power(precision + bend, 1) - precision
    pull = np.matvec(inverse.mT + bend @ root, step) + np.matvec(bend, means)
    return Update(Sites(bend, pull), step)
