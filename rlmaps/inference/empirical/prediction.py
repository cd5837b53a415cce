"""Scoring trials that a population was not fitted to."""

import dataclasses

import numpy as np
from jaxtyping import Array, Float
from scipy import special

from rlmaps.core.model import Model
from rlmaps.core.scans import replay
from rlmaps.core.steps import Steps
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
    trials, total = rounds.population.trials, np.full(len(held), -np.inf)
    posterior = dataclasses.replace(posterior_of(rounds), trials=trials.with_columns(scored=held))
    for found in posterior.over_draws(loglik_by_name, threads):
        total = np.logaddexp(total, special.logsumexp(found["loglik"], axis=0))
    return trials.per_unit(np.where(held, total - np.log(_DRAWS), 0))


def posterior_of(rounds: Rounds, draws: int = _DRAWS) -> Posterior:
    population = rounds.population
    points, logs = rounds.weighted_points(rounds.likelihoods, _POINTS)
    below = special.softmax(np.maximum(logs, -1e300), axis=0).cumsum(axis=0)
    picks = np.array([(below < (k + 0.5) / draws).sum(axis=0) for k in range(draws)])
    values = population.values(np.take_along_axis(points, picks[..., None], axis=0))
    return Posterior(population.space, population.trials, values[None])


def chances_of(
    posterior: Posterior, fitted: Rows, learned_from: Rows, threads: int | None
) -> Float[np.ndarray, "step action"]:
    """Of each action, never given the step's own choice.

    The draws are weighed to leave a `fitted` step out, and to take in earlier ones `learned_from`.
    """
    trials = posterior.trials
    steps, total = np.arange(trials.starts[-1]), np.full((trials.starts[-1], 1), -np.inf)
    for found in posterior.over_draws(_chances, threads):
        logs = np.log(np.maximum(found["chances"], 1e-300))
        own = logs[:, steps, trials.columns["choice"]]
        before = np.nancumsum(own * learned_from, axis=1) - own * learned_from
        before -= before[:, trials.per_step(trials.firsts)] + own * fitted
        total = np.logaddexp(total, special.logsumexp(logs + before[..., None], axis=0))
    return special.softmax(total, axis=1)


def _chances(model: Model, steps: Steps) -> dict[str, Array]:
    return {"chances": replay(model, steps, lambda _, __, choice, step: choice.probabilities)}
