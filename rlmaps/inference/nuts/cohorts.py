"""Posterior means as estimates, so that every analysis of fits can be one of posteriors."""

import dataclasses

import numpy as np

from rlmaps.data.table import Table
from rlmaps.data.trials import Trials, Units
from rlmaps.engine.batches import step_logliks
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
        population = Population(space, trials.take(units), table, structure_of(fitting))
        own = dataclasses.replace(effort, seed=fitting.seed + int(units[0]))
        sampled = sample_population(population, own)
        return estimates_of(sampled.posterior, sampled.verdict.converged)

    quiet = fitting.quiet or len(studies) == 1
    for units, found in run_chunks(
        work, studies, threads=thread_count(fitting.threads), doing="Sampling", quiet=quiet
    ):
        results.put(units, found)
    return results


def structure_of(fitting: Method) -> Structure:
    return Structure(correlations=fitting.correlations, priors=fitting.priors)


def estimates_of(posterior: Posterior, converged: bool) -> Estimates:
    space, trials, draws = posterior.space, posterior.trials, np.concatenate(posterior.values)
    means, count = draws.mean(axis=0), len(trials.labels)
    covariance = np.einsum("dui,duj->uij", draws - means, draws - means) / len(draws)
    loglik = trials.per_unit(step_logliks(space.model_map, trials, space.coefficients(means), 1))
    flags = np.full(count, "" if converged else "did not converge", object)
    marks = np.full(count, converged)
    ends = np.moveaxis(np.quantile(draws, [0.025, 0.975], axis=0), 0, -1)
    return Estimates(means, draws.std(axis=0), ends, loglik, marks, flags, {}, covariance)
