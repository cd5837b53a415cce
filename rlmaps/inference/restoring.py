"""The way back from a saved result to its model and trials. It runs no code that it names."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlmaps.core.model import OF_FORMULA, Model
from rlmaps.core.parameters import without_values
from rlmaps.data.dataset import Data
from rlmaps.errors import DataError, RlmapsError, option
from rlmaps.inference.format_1 import values_in_format_1
from rlmaps.inference.identity import (
    Record,
    built_in_in,
    has_made,
    refuse_other_model,
    settings_in,
    with_defaults,
)
from rlmaps.inference.nuts.posterior import Posterior
from rlmaps.inference.reuse import read_as_before
from rlmaps.parameters.derived import base_of, derive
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
    problem = problem_behind(record, models, data)
    space, trials = problem.space, problem.trials.take(problem.trials.usable)
    if space.model_map.settings.modulations and record["format"] == 1:
        return problem, Posterior(space, trials, values_in_format_1(tree, problem, trials))
    values = np.stack([tree.posterior[name].to_numpy() for name in space.free], axis=-1)
    return problem, Posterior(space, trials, values)


def problem_behind(record: Record, models: Sequence[ModelLike], data: Data | None) -> Problem:
    """That of a posterior or a fit. Only a posterior lists what was fixed and free."""
    options, model = record["options"], _model_of(record, models)
    if data is None and "data" not in options:
        raise RlmapsError(
            "This posterior came from a table in memory, which is needed here. Sample with "
            "keep='loglik'."
        )
    bounds: Any = {name: tuple(map(float, x)) for name, x in options.get("bounds", {}).items()}
    model = with_defaults(without_values(base_of(model)), record)
    dataset = read_as_before(model, options["data"] if data is None else data, record, {}, True)
    fix, free = record.get("fixed", options.get("fix")), record.get("free", options.get("free"))
    constraints = Constraints(fix=fix, free=free, bounds=bounds)
    if record["format"] == 1:
        constraints["formula"] = options.get("formula")
    problem = Problem.of(derive(model, settings_in(record)), dataset, constraints)
    trials, found = problem.trials, list(problem.space.free)
    if record["format"] == 1:
        plain = {name: x for name, x in trials.columns.items() if name[0] != OF_FORMULA}
        trials, found = dataclasses.replace(trials, columns=plain), list(problem.space.parameters)
    if trials.digest() != record["data"]["sha256"] or found != record.get("free", found):
        raise DataError(
            f"The posterior is of {options['model']} on other trials, or of another model. Sample "
            "these."
        )
    return dataclasses.replace(problem, name=options["model"])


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
