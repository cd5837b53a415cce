"""Posterior means as estimates, so that every analysis of fits can be one of posteriors."""

import dataclasses

import numpy as np

from rlmaps.bayes.population import Population, Structure
from rlmaps.bayes.posterior import Effort, Posterior, sample_population
from rlmaps.core.space import Space
from rlmaps.data.table import Table
from rlmaps.data.trials import Trials, Units
from rlmaps.errors import RlmapsError
from rlmaps.execution.batches import step_logliks
from rlmaps.execution.chunks import run_chunks, thread_count
from rlmaps.fitting.driver import Estimates, Method


def posterior_means(space: Space, trials: Trials, how: Method, table: Table | None) -> Estimates:
    """With `how.cohort`, each so many units are a study of their own. All share one compilation."""
    usable = trials.usable
    results = Estimates.blank(len(trials.labels), len(space.free))
    studies = np.array_split(usable, max(len(usable) // how.cohort, 1) if how.cohort else 1)
    effort = Effort(seed=how.seed, threads=how.threads, quiet=how.quiet)
    if len(studies) > 1:
        effort = dataclasses.replace(effort, chains=2, draws=500, threads=1, quiet=True)

    def work(units: Units) -> Estimates:
        population = Population(
            space, trials.take(units), table, Structure(how.formula, priors=how.priors)
        )
        return estimates_of(
            sample_population(
                population, dataclasses.replace(effort, seed=how.seed + int(units[0]))
            )
        )

    quiet = how.quiet or len(studies) == 1
    for units, found in run_chunks(
        work, studies, threads=thread_count(how.threads), doing="Sampling", quiet=quiet
    ):
        results.put(units, found)
    return results


def estimates_of(posterior: Posterior, converged: bool | None = None) -> Estimates:
    population = posterior.population
    if population.varies_within_units:
        raise RlmapsError(
            "The formula changes parameters within a subject, which one row cannot show. Add "
            "--by, or use `sample`."
        )
    space, trials = population.space, population.trials
    draws = population.unit_values(posterior.effects)
    means, count = draws.mean(axis=(0, 1)).T, len(trials.labels)
    loglik = trials.per_unit(step_logliks(space.build, trials, space.coefficients(means), 1))
    converged = posterior.converged if converged is None else converged
    flags = np.full(count, "" if converged else "did not converge", object)
    return Estimates(means, draws.std(axis=(0, 1)).T, loglik, np.full(count, converged), flags, {})
