"""R-hat and effective sample size (Vehtari et al. 2021), and PSIS (Vehtari et al. 2024).

These take all quantities at once, where ArviZ takes one at a time. The tests hold them to ArviZ's.
"""

import numpy as np
from jaxtyping import Float
from scipy import fft, special

Chains = Float[np.ndarray, "chain draw quantity"]
PerQuantity = Float[np.ndarray, " quantity"]


@np.errstate(invalid="ignore", divide="ignore")
def convergence(draws: Chains) -> tuple[PerQuantity, PerQuantity]:
    """The rank-normalised split R-hat, and the bulk effective sample size."""
    half, found = draws.shape[1] // 2, []
    for start in range(0, draws.shape[2], 256):
        some = draws[..., start : start + 256]
        split = np.ascontiguousarray(
            np.moveaxis(np.concatenate([some[:, :half], some[:, -half:]]), 2, 0)
        )
        bulk = _scores(split)
        tails = _scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
        found.append([np.maximum(_r_hat(bulk), _r_hat(tails)), _effective_size(bulk)])
    r_hat, size = np.concatenate(found, axis=1)
    return r_hat, size


def _scores(x: np.ndarray) -> np.ndarray:
    """Normal scores of the ranks among all of a quantity's draws."""
    flat = x.reshape(len(x), -1)
    scores, count = np.empty_like(flat), flat.shape[1]
    np.put_along_axis(
        scores, flat.argsort(), special.ndtri((np.arange(count) + 0.625) / (count + 0.25)), 1
    )
    # Ranks would turn a chain that never moved into noise.
    return np.where(np.ptp(x, axis=2, keepdims=True) > 0, scores.reshape(x.shape), np.nan)


def _r_hat(x: np.ndarray) -> PerQuantity:
    within, n = x.var(axis=2, ddof=1).mean(axis=1), x.shape[2]
    return np.sqrt((n - 1) / n + x.mean(axis=2).var(axis=1, ddof=1) / within)


def _effective_size(x: np.ndarray) -> PerQuantity:
    """By Geyer's initial monotone sequence."""
    _, chains, n = x.shape
    length = fft.next_fast_len(2 * n)
    spectrum = np.abs(fft.rfft(x - x.mean(axis=2, keepdims=True), length)) ** 2
    covariance = fft.irfft(spectrum.mean(axis=1), length)[:, : n - n % 2] / n
    within = covariance[:, :1] * n / (n - 1)
    correlation = 1 - (within - covariance) / (
        covariance[:, :1] + x.mean(axis=2).var(axis=1, ddof=1)[:, None]
    )
    correlation[:, 0] = 1
    pairs = np.minimum.accumulate(np.maximum(correlation[:, ::2] + correlation[:, 1::2], 0), axis=1)
    return chains * n / np.maximum(2 * pairs.sum(axis=1) - 1, 1 / np.log10(chains * n))


@np.errstate(all="ignore")
def leave_one_out(loglik: Float[np.ndarray, "step draw"]) -> tuple[PerQuantity, PerQuantity]:
    """Each response's log density without it, by Pareto-smoothed importance sampling, and its k."""
    ordered = -np.sort(-loglik.astype(float), axis=1)
    logs, count = ordered[:, -1:] - ordered, loglik.shape[1]
    n = int(np.ceil(min(count / 5, 3 * np.sqrt(count))))
    cutoff = np.exp(logs[:, -n - 1 : -n])
    tail = np.exp(logs[:, -n:]) - cutoff
    # Zhang and Stephens's (2009) estimate of a generalised Pareto distribution.
    m = 30 + int(np.sqrt(n))
    b = (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (
        3 * tail[:, int(n / 4 + 0.5) - 1, None]
    ) + 1 / tail[:, -1:]
    shapes = np.stack([np.log1p(-each[:, None] * tail).mean(axis=1) for each in b.T], axis=1)
    best = (special.softmax(n * (np.log(-b / shapes) - shapes - 1), axis=1) * b).sum(
        axis=1, keepdims=True
    )
    shape = np.log1p(-best * tail).mean(axis=1, keepdims=True)
    k = (n * shape + 5) / (n + 10)
    smooth = -shape / best * np.expm1(-k * np.log1p(-(np.arange(n) + 0.5) / n)) / k + cutoff
    # A response whose likelihood is the same in all draws has no tail, and needs no smoothing.
    logs[:, -n:] = np.where(np.isfinite(smooth), np.minimum(np.log(smooth), 0), logs[:, -n:])
    return special.logsumexp(logs + ordered, axis=1) - special.logsumexp(logs, axis=1), k[:, 0]
