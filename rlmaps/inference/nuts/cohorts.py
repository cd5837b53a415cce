"""Posterior means as estimates, so that every analysis of fits can be one of posteriors."""

import dataclasses

import numpy as np

from rlmaps.data.table import Table
from rlmaps.data.trials import Trials, Units
from rlmaps.engine.batches import step_logliks
from rlmaps.errors import RlmapsError
from rlmaps.inference.estimates import Estimates, Method
from rlmaps.inference.nuts.posterior import Effort, Posterior, sample_population
from rlmaps.inference.population import Population, Structure
from rlmaps.parameters.space import Space
from rlmaps.runtime.chunks import run_chunks, thread_count


def posterior_means(
    space: Space, trials: Trials, fitting: Method, table: Table | None
) -> Estimates:
    """With `fitting.cohort`, each so many units are a study. All share one compilation."""
    usable = trials.usable
    results = Estimates.blank(len(trials.labels), len(space.free))
    studies = np.array_split(usable, max(len(usable) // fitting.cohort, 1) if fitting.cohort else 1)
    effort = Effort(seed=fitting.seed, threads=fitting.threads, quiet=fitting.quiet)
    if len(studies) > 1:
        effort = dataclasses.replace(effort, chains=2, draws=500, threads=1, quiet=True)

    def work(units: Units) -> Estimates:
        population = Population(
            space, trials.take(units), table, Structure(fitting.formula, priors=fitting.priors)
        )
        return estimates_of(
            sample_population(
                population, dataclasses.replace(effort, seed=fitting.seed + int(units[0]))
            )
        )

    quiet = fitting.quiet or len(studies) == 1
    for units, found in run_chunks(
        work, studies, threads=thread_count(fitting.threads), doing="Sampling", quiet=quiet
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
    loglik = trials.per_unit(step_logliks(space.model_map, trials, space.coefficients(means), 1))
    converged = posterior.converged if converged is None else converged
    flags = np.full(count, "" if converged else "did not converge", object)
    return Estimates(means, draws.std(axis=(0, 1)).T, loglik, np.full(count, converged), flags, {})
