"""R-hat, effective sample size and leave-one-out densities, from ArviZ's own library."""

import numpy as np
from jaxtyping import Float

Chains = Float[np.ndarray, "chain draw quantity"]
PerQuantity = Float[np.ndarray, " quantity"]


@np.errstate(invalid="ignore", divide="ignore")
def convergence(draws: Chains) -> tuple[PerQuantity, PerQuantity]:
    """The rank-normalised split R-hat, and the bulk effective sample size (Vehtari et al. 2021)."""
    from arviz_stats.base import array_stats

    chains = np.ascontiguousarray(np.moveaxis(draws, 2, 0))
    size = array_stats.ess(chains)
    if len(draws) == 1:
        # ArviZ gives no R-hat for a single chain, so its halves stand in for two.
        chains = chains[..., draws.shape[1] % 2 :].reshape(len(chains), 2, -1)
    # ArviZ counts every draw of a quantity that never moved as effective.
    has_moved = np.ptp(chains, axis=2).all(axis=1)
    return np.where(has_moved, array_stats.rhat(chains), np.nan), np.where(has_moved, size, np.nan)


@np.errstate(all="ignore")
def leave_one_out(loglik: Float[np.ndarray, "step draw"]) -> tuple[PerQuantity, PerQuantity]:
    """Each response's log density without it, by Pareto-smoothed importance sampling, and its k."""
    from arviz_stats.base import array_stats
    from scipy.special import logsumexp

    loglik = loglik.astype(float)
    weights, k = -loglik, np.full(len(loglik), np.nan)
    # Where the least likely draws tie, as for a first choice, there is no tail to smooth.
    has_tail = (loglik == loglik.min(axis=1, keepdims=True)).mean(axis=1) < 0.02
    if has_tail.any():
        weights[has_tail], k[has_tail] = array_stats.psislw(loglik[has_tail])
    return logsumexp(weights + loglik, axis=1) - logsumexp(weights, axis=1), k
