"""The way back from a saved posterior to its model and trials. It runs no code that it names."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlmaps.core.model import Model
from rlmaps.core.parameters import declarations
from rlmaps.data.dataset import Data
from rlmaps.errors import DataError, RlmapsError, option
from rlmaps.inference.identity import Record, built_in_in, has_made, refuse_other_model
from rlmaps.inference.nuts.posterior import Posterior
from rlmaps.inference.nuts.sample import population_of
from rlmaps.inference.population import Structure
from rlmaps.inference.reuse import read_as_before
from rlmaps.parameters.space import Constraints
from rlmaps.problem.catalogue import ModelLike, find_model
from rlmaps.problem.definition import Problem
from rlmaps.results import trees


def restore(
    given: Any, models: Sequence[ModelLike] = (), data: Data | None = None
) -> tuple[Problem, Posterior]:
    """Its model is built in, or among `models`. Without `data`, the recorded file is read."""
    tree = trees.load_tree(given)
    record = trees.record_in(tree)
    options, model = record["options"], _model_of(record, models)
    if data is None and "data" not in options:
        raise RlmapsError(
            "This posterior came from a table in memory, which is needed here. Sample with "
            "keep='loglik'."
        )
    bounds: Any = {
        name: tuple(map(float, pair)) for name, pair in options.get("bounds", {}).items()
    }
    problem = Problem.of(
        model.replace(**{name: x.fixed for name, x in declarations(model).items()}),
        read_as_before(model, options["data"] if data is None else data, record, {}, True),
        Constraints(fix=record["fixed"], free=record["free"], bounds=bounds),
    )
    problem = dataclasses.replace(problem, name=options["model"])
    if (
        problem.trials.digest() != record["data"]["sha256"]
        or list(problem.space.free) != record["free"]
    ):
        raise DataError(
            f"The posterior is of {options['model']} on other trials, or of another model. Sample "
            "these."
        )
    structure = Structure(options.get("formula"), options["pooling"], options["correlations"])
    population = population_of(problem, structure)
    vectors = tree.unconstrained_posterior["effects"].to_numpy()
    if sum(population.hierarchy.sizes) != vectors.shape[-1] or not all(
        np.allclose(x.values, tree.posterior[name][:1, :1], equal_nan=True)
        for name, x in population.quantities(population.hierarchy.split(vectors[:1, :1])).items()
    ):
        raise DataError(
            "The model's bounds, or the columns of the posterior's formula, have changed. Sample "
            "again."
        )
    return problem, Posterior(population, vectors)


def _model_of(record: Record, models: Sequence[ModelLike]) -> Model:
    if (name := built_in_in(record)) is not None:
        return find_model(name)
    recorded = record["options"]["model"]
    # Where only names can tell, one that is the same to the letter comes first.
    found = [find_model(x) for x in sorted(models, key=lambda model: model != recorded)]
    if not found:
        raise RlmapsError(
            f"A posterior is of your own model, and opening one runs no code. Say "
            f"{option('model', recorded)} if you trust that file, or sample with --keep loglik."
        )
    model = next((x for x in found if has_made(x, record)), found[0])
    refuse_other_model(model, record, "The posterior")
    return model
