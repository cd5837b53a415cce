"""Random-effects model selection (Stephan et al. 2009; Rigoux et al. 2014)."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from rlmaps.core.keywords import public
from rlmaps.errors import RlmapsError

Evidence = Float[np.ndarray, "subject model"]
PerModel = Float[np.ndarray, " model"]

_HOPELESS = -1e9


@public
def select_models(log_evidence: pd.DataFrame) -> pd.DataFrame:
    """How common each model is, from a column of log evidences per model and a row per subject.

    `frequency` is the expected share of subjects who follow a model, and `xp` the probability
    that it is the most common. `pep` protects that against `omnibus_risk`, the probability that
    all are equally common. The prior over frequencies is Dirichlet(1).

    >>> evidence = pd.DataFrame({"a": [-10.0] * 12, "b": [-14.0] * 12})
    >>> select_models(evidence)["pep"].round(2).tolist()
    [1.0, 0.0]
    """
    evidence = log_evidence.to_numpy(float)
    if not evidence.size or np.isnan(evidence).any() or not np.isfinite(evidence.max(axis=1)).all():
        raise RlmapsError("Model selection needs a log evidence for every subject and model.")
    evidence, count = evidence - evidence.max(axis=1, keepdims=True), evidence.shape[1]
    counts = _dirichlet_counts(evidence)
    expected_logs = special.digamma(counts) - special.digamma(counts.sum())
    divergence = (
        special.gammaln(counts.sum())
        - special.gammaln(counts).sum()
        - special.gammaln(count)
        + (counts - 1) @ expected_logs
    )
    free_energy = special.logsumexp(evidence + expected_logs, axis=1).sum() - divergence
    of_null = (special.logsumexp(evidence, axis=1) - np.log(count)).sum()
    risk, exceedance = special.expit(of_null - free_energy), _exceedance(counts)
    return pd.DataFrame(
        {
            "model": log_evidence.columns,
            "frequency": counts / counts.sum(),
            "xp": exceedance,
            "pep": exceedance * (1 - risk) + risk / count,
            "omnibus_risk": risk,
        }
    )


def _dirichlet_counts(evidence: Evidence) -> PerModel:
    """The variational posterior over the models' frequencies."""
    likelihoods, counts = np.exp(evidence), np.ones(evidence.shape[1])
    for _ in range(10_000):
        weights = np.exp(special.digamma(counts))
        previous, counts = counts, 1 + weights * ((1 / (likelihoods @ weights)) @ likelihoods)
        if np.abs(counts - previous).max() < 1e-10 * counts.sum():
            break
    return counts


def _exceedance(counts: PerModel) -> PerModel:
    """A Dirichlet is normalised gammas, so this is the chance that each gamma is the largest."""
    nodes, weights = np.polynomial.legendre.leggauss(200)
    values = special.gammaincinv(counts[:, None], (nodes + 1) / 2)
    below = special.gammainc(counts[:, None, None], values)
    below[np.diag_indices(len(counts))] = 1
    chances = below.prod(axis=0) @ weights
    return chances / chances.sum()


def totals_by_model(
    subjects: pd.DataFrame, column: str, factor: float = 1.0, counted: pd.Series | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Sums over subjects with the selection among models, and the log evidence it rests on.

    Only the `counted` rows have any evidence.
    """
    groups = subjects.drop(columns="subject").groupby("model", sort=False)
    some = (subjects if counted is None else subjects[counted]).groupby("model", sort=False)
    logs = pd.DataFrame({name: factor * rows[column].to_numpy() for name, rows in some})
    # A fit on a bound may hold a held-out response to be impossible.
    logs = logs.clip(lower=_HOPELESS)
    table = groups.sum().reset_index()
    table.insert(1, "subjects", len(subjects) // len(table))
    table["best_for"] = np.bincount(logs.to_numpy().argmax(axis=1), minlength=len(table))
    return table.merge(select_models(logs), on="model"), logs
