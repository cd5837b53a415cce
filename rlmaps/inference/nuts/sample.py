"""The `sample` function, and the tree of draws that it returns."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rlmaps.core.model import response_of, responses_of
from rlmaps.core.rollout import predicted_responses
from rlmaps.core.scans import step_latents
from rlmaps.data.dataset import Data, read
from rlmaps.data.frames import one_column_each
from rlmaps.data.options import ReadOptions, as_tuple
from rlmaps.engine.batches import loglik_by_name
from rlmaps.errors import DataError, listing, unknown
from rlmaps.inference import priors_used
from rlmaps.inference.effects import adjusted
from rlmaps.inference.identity import identity_of
from rlmaps.inference.nuts.posterior import Effort, Posterior, Sampled, sample_population
from rlmaps.inference.nuts.quantities import Quantity, effects_of
from rlmaps.inference.population import Population, Structure
from rlmaps.parameters.space import Constraints
from rlmaps.problem.catalogue import ModelLike
from rlmaps.problem.definition import Problem
from rlmaps.results import trees
from rlmaps.results.output import check_destination, inputs_in, record_of
from rlmaps.runtime.chunks import tell
from rlmaps.runtime.hardware import placed

if TYPE_CHECKING:
    import xarray as xr

EXTRAS = ("loglik", "predictions", "latents")
# The most values to keep for each response and draw, which take 4 GB as log-likelihoods.
MOST_KEPT = 1_000_000_000
_JITTER = 2e-4


@placed
def sample(
    model: ModelLike,
    data: Data,
    *,
    formula: str | Sequence[str] | None = None,
    tie: Mapping[str, str] | None = None,
    pooling: str = "partial",
    correlations: bool = False,
    priors: Mapping[str, Any] | None = None,
    prior_only: bool = False,
    fix: Mapping[str, float] | None = None,
    free: str | Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 400,
    target_accept: float = 0.8,
    retries: int = 3,
    keep: str | Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    as_tree: bool = False,
    seed: int = 0,
    threads: int | None = None,
    quiet: bool = False,
    device: str | None = None,
    client: Any = None,
    engine: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Any:
    """Sample a hierarchical posterior with NUTS. ArviZ's functions take the result.

    Args:
        formula: such as "learning_rate ~ group * condition". `rl.effects` tabulates its effects.
        pooling: "partial" for a hierarchy, "none" for separate subjects, or "complete" for one set.
        correlations: estimate how subjects' parameters go together.
        priors: NumPyro distributions or their text, for `<parameter>_group` on the parameter's own
            scale, and for `<parameter>_sd` and `<parameter>_effect` on its link's.
        prior_only: leave the likelihood out, to see what the priors imply.
        retries: how often to sample on, or again, if the chains have not converged.
        keep: also compute "loglik", "predictions" or "latents" for each trial.
        out: a netCDF file, which is written before those are computed, and again after.
        as_tree: return an xarray DataTree even under ArviZ 0.x, which saves importing it.

    Other keywords are those of `fit`. `result.posterior.attrs["converged"]` has the verdict.
    """
    for extra in set(as_tuple(keep)) - set(EXTRAS):
        raise unknown("thing to keep", extra, EXTRAS)
    constraints = Constraints(fix=fix, free=free, bounds=bounds, tie=tie, formula=formula)
    problem = Problem.of(model, read(data, **reading), constraints)
    if out is not None:
        check_destination(Path(out), inputs_in(record_of("sample", problem.options)["options"]))
    tell(problem.trials.understood, quiet)
    effort = Effort(chains, draws, warmup, target_accept, retries, prior_only, seed, threads, quiet)
    structure = Structure(pooling, correlations, priors)
    sampled = of_effects = sample_problem(problem, structure, effort)
    if (
        sampled.population.contrasts
        and not prior_only
        and (larger := adjusted(problem)) is not problem
    ):
        tell(["For the effects, sampling again with their terms on every parameter."], quiet)
        count = sampled.posterior.values.shape[1]
        of_effects = sample_problem(larger, structure, dataclasses.replace(effort, draws=count))
    tree, posterior = tree_of(problem, sampled, effort, of_effects), sampled.posterior
    most = MOST_KEPT // int(posterior.trials.n_scored.sum())
    if set(as_tuple(keep)) - {"latents"} and (stride := posterior.stride(most)) > 1:
        # ArviZ takes a posterior and its values for each trial to have the same draws.
        tell([f"To keep values for each trial, keeping one draw in {stride}."])
        tree, posterior = tree.isel(draw=slice(None, None, stride)), posterior.thinned(most)
        for group in (tree["posterior"], tree["sample_stats"]):
            group.coords["draw"] = np.arange(posterior.values.shape[1])
    for extra in (None, *as_tuple(keep)):
        if extra:
            name, kept = _extra(extra, posterior, effort)
            tree[name] = kept
        if out is not None:
            trees.save_tree(tree, out)
    return tree if as_tree else trees.for_arviz(tree)


def population_of(problem: Problem, structure: Structure) -> Population:
    trials = problem.trials
    if not len(trials.usable):
        raise DataError(f"No subject can be fitted: {listing(set(trials.refusals.values()))}.")
    if structure.pooling == "partial" and len(trials.usable) < 2:
        raise DataError("A hierarchy needs two or more subjects. Say --pooling none for one.")
    return Population(problem.space, trials.take(trials.usable), problem.dataset.table, structure)


def sample_problem(problem: Problem, structure: Structure, effort: Effort) -> Sampled:
    labels = problem.trials.labels.astype(str)
    tell(
        [
            f"Leaving out {' '.join(labels.iloc[unit])}: {why}."
            for unit, why in sorted(problem.trials.refusals.items())
        ]
    )
    sampled = sample_population(population_of(problem, structure), effort)
    if sampled.verdict.converged:
        tell([f"Converged: {sampled.verdict}."], effort.quiet)
    else:
        advice = "Do not rely on it. Raise --retries, or simplify the model."
        tell([f"NOT CONVERGED: {sampled.verdict}. {advice}"])
    return sampled


def tree_of(
    problem: Problem, sampled: Sampled, effort: Effort, of_effects: Sampled | None = None
) -> "xr.DataTree":
    """The group's effects come from `of_effects`, if that is given."""
    import xarray as xr

    population, response = sampled.population, response_of(problem.model)
    of_effects, count = of_effects or sampled, sampled.posterior.values.shape[1]
    options = problem.options | vars(population.structure) | dataclasses.asdict(effort)
    responses, identity = responses_of(problem.model), identity_of(problem.space, problem.trials)
    record = record_of("sample", options, problem.trials, responses, identity) | {
        "units": population.trials.labels.astype(object).to_dict("list"),
        "free": problem.space.free,
        "priors": priors_used.of_population(population, True),
        "fixed": {
            name: problem.space.fixed[name]
            for name in problem.space.reported
            if name in problem.space.fixed
        },
        "effects": effects_of(of_effects.population, of_effects.effects).to_dict("list"),
    }
    variables = dict(sampled.quantities)
    for name in (f"{x}_effect" for x in population.contrasts):
        values, labels = of_effects.quantities[name]
        variables[name] = Quantity(values[:, :: values.shape[1] // count], labels)
    quantities = trees.dataset_of(variables)
    verdict = sampled.verdict if of_effects.verdict.converged else of_effects.verdict
    quantities.attrs = {
        "rlmaps": json.dumps(record, default=str),
        "converged": int(verdict.converged),
        "diagnostics": str(verdict),
    }
    statistics = sampled.statistics | {"diverging": sampled.statistics["diverging"] > 0}
    trials, scored = population.trials, population.trials.mark("scored")
    rows = {"row": trials.table_rows[scored]}
    subject = trials.per_step(trials.subjects[0])[scored]
    groups = {
        "posterior": quantities,
        "sample_stats": trees.dataset_of({name: (x, {}) for name, x in statistics.items()}),
        "observed_data": trees.dataset_of({response: (trials.columns[response][scored], rows)}),
        "constant_data": trees.dataset_of({"subject_index": (subject, rows)}),
    }
    return xr.DataTree.from_dict(groups)


def per_response(
    posterior: Posterior, function: Any, threads: int | None, seed: int | None = None
) -> np.ndarray:
    """A function's one output for each scored step, by chain and draw."""
    scored = posterior.trials.mark("scored")
    chains, draws = posterior.values.shape[:2]
    values, start = np.empty(0), 0
    for found in posterior.over_draws(function, threads, seed):
        (chunk,) = found.values()
        if not start:
            kind = np.float32 if chunk.dtype.kind == "f" else np.int8
            values = np.empty((chains * draws, scored.sum()), kind)
        values[start : (start := start + len(chunk))] = chunk[:, scored]
    return values.reshape(chains, draws, -1)


def mean_latents(posterior: Posterior, threads: int | None) -> dict[str, np.ndarray]:
    """Each latent's mean over 200 draws, for each step."""
    few, sums = posterior.thinned(200), dict[str, np.ndarray]()
    for found in few.over_draws(step_latents, threads):
        sums = {name: sums.get(name, 0) + x.sum(axis=0) for name, x in found.items()}
    return {name: x / np.prod(few.values.shape[:2]) for name, x in sums.items()}


def _extra(kind: str, posterior: Posterior, effort: Effort) -> tuple[str, "xr.Dataset"]:
    trials = posterior.trials
    response = response_of(posterior.space.model_map.model)
    if kind == "latents":
        latents = one_column_each(mean_latents(posterior, effort.threads), trials.design)
        return "latents", trees.dataset_of(
            {name: (x, {"step_row": trials.table_rows}) for name, x in latents.items()}
        )
    rows = {"row": trials.table_rows[trials.mark("scored")]}
    if kind == "loglik":
        values = per_response(posterior, loglik_by_name, effort.threads)
        # ArviZ 1.x refuses a response that is as likely in all draws, as a first choice is.
        is_constant = np.ptp(values, axis=(0, 1)) < _JITTER
        ramp = np.linspace(-_JITTER, _JITTER, np.prod(values.shape[:2]))
        values[..., is_constant] += ramp.reshape(*values.shape[:2], 1)
        return "log_likelihood", trees.dataset_of({response: (values, rows)})
    values = per_response(posterior, predicted_responses, effort.threads, effort.seed)
    return "posterior_predictive", trees.dataset_of({response: (values, rows)})
