"""Scoring trials that a population was not fitted to."""

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.data.table import Rows
from rlmaps.engine.batches import loglik_by_name
from rlmaps.inference.empirical.likelihoods import Likelihoods
from rlmaps.inference.empirical.rounds import Rounds
from rlmaps.inference.nuts.posterior import Posterior
from rlmaps.runtime.chunks import thread_count

_POINTS, _DRAWS = 512, 32


def of_new_units(rounds: Rounds, held: Rows, threads: int | None) -> Float[np.ndarray, " unit"]:
    """The joint log-likelihood of the held-out steps, for units that had no others.

    Their parameters are integrated over the population, or over their subject's sessions. That
    equals predicting each trial from those before it.
    """
    population = rounds.population
    trials = population.trials.with_columns(scored=held)
    likelihoods = Likelihoods(population, trials, thread_count(threads))
    return special.logsumexp(rounds.weighted_points(likelihoods, 2 * _POINTS)[1], axis=0)


def of_new_steps(rounds: Rounds, held: Rows, threads: int | None) -> Float[np.ndarray, " unit"]:
    """A held-out step's probability is averaged over its unit's posterior given the rest."""
    population, (points, logs) = (
        rounds.population,
        rounds.weighted_points(rounds.likelihoods, _POINTS),
    )
    below = special.softmax(np.maximum(logs, -1e300), axis=0).cumsum(axis=0)
    picks = np.array([(below < (k + 0.5) / _DRAWS).sum(axis=0) for k in range(_DRAWS)])
    values = population.values(np.take_along_axis(points, picks[..., None], axis=0))
    total = np.full(len(held), -np.inf)
    posterior = Posterior(
        population.space, population.trials.with_columns(scored=held), values[None]
    )
    for found in posterior.over_draws(loglik_by_name, threads):
        total = np.logaddexp(total, special.logsumexp(found["loglik"], axis=0))
    return population.trials.per_unit(np.where(held, total - np.log(_DRAWS), 0))
