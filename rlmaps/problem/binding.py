"""Applying a model's settings to an experiment: which columns change a parameter within a unit."""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import numpy as np
import pandas as pd

from rlmaps.core import transition
from rlmaps.core.dependencies import dependencies
from rlmaps.core.labels import simplify
from rlmaps.core.model import Model
from rlmaps.core.parameters import Summary
from rlmaps.core.steps import Design
from rlmaps.core.task import Task
from rlmaps.data.options import as_tuple
from rlmaps.data.table import Table
from rlmaps.data.trials import Trials
from rlmaps.errors import DataError, RlmapsError
from rlmaps.parameters.derived import Derived, condition_in, derive, settings_of
from rlmaps.parameters.formulas import Formula, margins
from rlmaps.parameters.modulation import Modulation
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.regression import MOST_COLUMNS, columns_of, varies
from rlmaps.parameters.settings import Settings, from_options
from rlmaps.parameters.space import Constraints, Pooled, Space
from rlmaps.parameters.variables import Variable


def with_options(model: Model, constraints: Constraints) -> Model:
    """The model with `--tie` and `--formula`, where its own settings say nothing else."""
    stated = from_options(constraints.get("tie"), as_tuple(constraints.get("formula")))
    return derive(model, settings_of(model).over(stated)) if stated.targets else model


def on_trials(
    model: Model, constraints: Constraints, trials: Trials, table: Table
) -> tuple[Model, Trials]:
    """The model, and the trials with the columns that it reads for its formulas."""
    if not isinstance(model, Derived):
        return model, trials
    steps = dataclasses.replace(table, kept=trials.table_rows)
    formulas = _resolved(model, trials.design, lambda x: str(steps.find(x, "The formula")))
    for formula in formulas:
        if formula.terms and formula.parameter in (constraints.get("fix") or {}):
            raise RlmapsError(f"'{formula.parameter}' is fixed, so it can follow no formula.")
        for group in formula.grouped_by:
            if simplify(group) not in ("subject", simplify(trials.labels.columns[0])):
                raise RlmapsError(f"Effects can vary by subject, but not by '{group}'.")
    columns = columns_of(formulas, model.variables, steps)
    within = {name: x.variable for name, x in columns.items() if varies(x.coded, trials)}
    bound = _bound(model, formulas, within, constraints, trials.design, Pooled(trials))
    coded = {
        x.key: columns[name].coded if name in columns else x.coded(steps)
        for name, x in bound.variables.items()
    }
    return bound, trials.with_columns(**coded)


def in_task(model: Model, constraints: Constraints, task: Task, summary: Summary) -> Model:
    if not isinstance(model, Derived):
        return model
    formulas = _resolved(model, task.design(), lambda x: condition_in(task, x)[0])
    labelled = {name: base for formula in formulas for name, base in formula.labelled}
    within = {}
    for name in (name for formula in formulas for name in formula.columns):
        levels = Table.of_frame(pd.DataFrame({name: condition_in(task, name)[1]}))
        within[name] = model.variables.get(name) or Variable.of(levels, name, labelled)
    return _bound(model, formulas, within, constraints, task.design(), summary)


def _plain_map(model: Derived, design: Design) -> ParameterMap:
    """With its ties and bounds, but before any formula."""
    own = model.settings
    anchors = tuple(f"{name}_" for name in own.changing)
    bounds = tuple(x for x in own.bounds if not x[0].startswith(anchors))
    return ParameterMap(derive(model, Settings(bounds=bounds, ties=own.ties), design), design)


def _resolved(model: Derived, design: Design, find: Callable[[str], str]) -> list[Formula]:
    """One for each entry of a vector, and with the experiment's own names for columns."""
    plain = _plain_map(model, design)
    space = Space(plain, {"free": plain.names})
    each = [
        dataclasses.replace(formula, parameter=name)
        for formula in model.settings.formulas
        for name in space.by_entry({formula.parameter: None})
    ]
    names = [formula.parameter for formula in each]
    for name in (name for name in names if names.count(name) > 1):
        raise RlmapsError(f"'{name}' has two formulas.")
    return [x.renamed(find) for x in each if str(x) not in model.settings.served]


def _bound(
    model: Derived,
    formulas: list[Formula],
    within: Mapping[str, Variable],
    constraints: Constraints,
    design: Design,
    summary: Summary,
) -> Derived:
    plain, names = _plain_map(model, design), [x.parameter for x in formulas if x.terms or x.added]
    bounds = {k: x for k, x in (constraints.get("bounds") or {}).items() if k in plain.members}
    space = Space(plain, {"bounds": bounds, "free": plain.names})
    links, scales = space.links(summary), space.ranges(summary, 1).scale[0]
    modulations = {x.parameter: x for x in model.modulations if x.parameter not in names}
    for formula in formulas:
        own = formula.renamed(lambda name: name if name in within else None)
        if terms := sorted({x for term in own.terms + own.added for x in margins(term)}):
            i, variables = space.free.index(own.parameter), tuple(within[x] for x in own.columns)
            sizes = [np.prod([len(within[x].levels) - 1.0 for x in term]) for term in terms]
            if sum(sizes) > MOST_COLUMNS:
                raise DataError(
                    f"The formula has more than {MOST_COLUMNS} effects. Is a column of numbers "
                    "read as labels?"
                )
            modulations[own.parameter] = Modulation(
                own.parameter,
                variables,
                tuple(terms),
                links[i].low,
                links[i].high,
                float(scales[i]),
            )
    settings = dataclasses.replace(
        model.settings, formulas=tuple(formulas), modulations=tuple(modulations.values())
    )
    bound = derive(model, settings, design)
    assert isinstance(bound, Derived)
    return dataclasses.replace(bound, starts_by_step=_reaches_start(bound, design))


def _reaches_start(model: Derived, design: Design) -> bool:
    if not model.modulations:
        return False
    model_map = ParameterMap(model, design)
    start = jax.make_jaxpr(lambda x: transition.initial_state(model_map(x), design))
    read = dependencies(start([1.0] * len(model_map.names)).jaxpr, [{x} for x in model_map.names])
    return any(x.names[0] in names for x in model.modulations for names in read)
