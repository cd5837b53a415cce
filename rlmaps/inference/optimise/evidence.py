"""The Laplace approximation to each unit's marginal likelihood."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from rlmaps.inference.optimise.search import Optima
from rlmaps.parameters.priors import Prior
from rlmaps.parameters.space import Ranges


def laplace_evidence(
    priors: Sequence[Prior], optima: Optima, ranges: Ranges
) -> Float[np.ndarray, " unit"]:
    """The Gaussian around the optimum counts only within the bounds."""
    from scipy.special import ndtr

    scale, low, high = ranges.scale, ranges.low, ranges.high
    multiples, slope = optima.values / scale, optima.slope / scale
    log_prior = sum(
        prior.normalised(multiples[:, i], scale[:, i], low[:, i], high[:, i])
        for i, prior in enumerate(priors)
    )
    curvature = np.nan_to_num(optima.curvature) / (slope[:, :, None] * slope[:, None])
    # A flat direction has the spread of its bounds, not an infinite one.
    curvature = curvature + np.eye(len(priors)) * (1e-12 + (high - low) ** -2.0)[:, None]
    sd = np.sqrt(np.abs(np.diagonal(np.linalg.inv(curvature), axis1=1, axis2=2)))
    inside = np.log(ndtr((high - multiples) / sd) - ndtr((low - multiples) / sd)).sum(axis=1)
    volume = 0.5 * (len(priors) * np.log(2 * np.pi) - np.linalg.slogdet(curvature)[1])
    return optima.loglik + log_prior + volume + inside
