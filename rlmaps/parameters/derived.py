"""A model with its settings: some of its parameters follow from others, or from the step."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rlmaps.core.checks import call
from rlmaps.core.labels import simplify
from rlmaps.core.model import Model, Role, Roles, State
from rlmaps.core.parameters import declarations, entries_of, values_of, with_values
from rlmaps.core.reparametrised import Reparametrised
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Task
from rlmaps.core.ties import Tie, in_order, new_parameters
from rlmaps.data.trials import Trials
from rlmaps.errors import ModelError, RlmapsError
from rlmaps.parameters.modulation import Modulation
from rlmaps.parameters.settings import Settings
from rlmaps.parameters.variables import Variable


class Derived(Reparametrised):
    """Its parameters are the coefficients that the settings leave.

    Formulas, and ties of a vector's entries, wait until `problem.binding` knows the experiment.

    Args:
        vectors: the vector parameters that were split, with their entries.
        starts_by_step: a formula changes a parameter that `init` reads.
    """

    settings: Settings = eqx.field(static=True)
    ties: tuple[Tie, ...] = eqx.field(static=True)
    vectors: tuple[tuple[str, tuple[str, ...]], ...] = eqx.field(static=True)
    is_waiting: bool = eqx.field(static=True)
    starts_by_step: bool = eqx.field(static=True, default=False)

    @property
    def modulations(self) -> tuple[Modulation, ...]:
        return self.settings.modulations

    @property
    def variables(self) -> dict[str, Variable]:
        return {x.column: x for each in self.modulations for x in each.variables}

    @property
    def cues(self) -> Roles:  # type: ignore[override]
        return (*self.base.cues, *(Role(x.key, optional=True) for x in self.variables.values()))

    def at(self, step: Step | None) -> Model:
        """The plain model that takes a step; or, for None, the one at the first anchors."""
        if self.is_waiting:
            raise ModelError("This model's settings need a table or a task. Use it in rl.fit.")
        known = values_of(self)
        for x in self.modulations:
            known[x.parameter] = (
                known[x.names[0]] if step is None else x.value(known, step.columns, jnp)
            )
        for tie in self.ties:
            known[tie.parameter] = tie.value(known, jnp)
        known |= {name: jnp.stack([known[x] for x in entries]) for name, entries in self.vectors}
        return with_values(self.base, known)

    def latents(self, state: State, step: Step) -> Mapping[str, Array]:
        known = values_of(self)
        own = {x.parameter: x.value(known, step.columns, jnp) for x in self.modulations}
        return {**super().latents(state, step), **own}

    def summaries(self, known: Mapping[str, Any], trials: Trials) -> dict[str, Any]:
        """What follows from the units' coefficients: average values, effects and tied values."""
        found: dict[str, Any] = {}
        for modulation in self.modulations:
            found |= modulation.summaries(known, trials)
        for tie in self.ties:
            found[tie.parameter] = tie.value({**known, **found}, np)
        return found

    def _starting_at(self, step: Step) -> Model | None:
        return self.at(step) if self.starts_by_step else None

    def _read_conditions(self, task: Task, cues: Mapping[str, Array]) -> dict[str, Array]:
        columns = {}
        for variable in self.variables.values():
            name, levels = condition_in(task, variable.column)
            places = variable.places(levels)
            is_same = np.array_equal(places, range(len(levels)))
            coded = cues[name] if is_same else jnp.asarray(places)[cues[name]]
            columns[variable.key] = coded.astype(places.dtype)
        return columns


def condition_in(task: Task, column: str) -> tuple[str, Sequence[Any]]:
    """The name that a task has for a formula's column, and its levels."""
    for name, levels in {"stimulus": task.design().stimuli, **call(task, "conditions")}.items():
        if len(levels) and simplify(name) == simplify(column):
            return name, levels
    raise RlmapsError(
        f"A formula names '{column}', which is no condition of the task. Add it with --set "
        f"condition={column} --set condition_levels=A,B, or in your task's `conditions` method."
    )


def base_of(model: Model) -> Model:
    return model.base if isinstance(model, Derived) else model


def settings_of(model: Model) -> Settings:
    return model.settings if isinstance(model, Derived) else Settings()


def has_parameter(model: Model, name: str) -> bool:
    """Whether it may be a parameter, or a coefficient of one, once the experiment is known."""
    known = declarations(base_of(model)) | declarations(model)
    split = [key for key, x in known.items() if x.entries]
    split += settings_of(model).changing
    return name in known or any(name.startswith(f"{key}_") for key in split)


def derive(model: Model, settings: Settings, design: Design | None = None) -> Model:
    """The model under these settings, in place of any that it has. It keeps its values."""
    base, modulations = base_of(model), () if design is None else settings.modulations
    if settings == Settings() and model is base:
        return model
    declared, values = declarations(base), values_of(base) | values_of(model) | dict(settings.held)
    named = {x.parameter for x in modulations}
    named |= {name for tie in settings.ties for name in (tie.parameter, *tie.sources)}
    vectors, waiting = {}, set[str]()
    for name, each in [(name, x) for name, x in declared.items() if x.entries]:
        if design is None:
            waiting |= {x for x in named - declared.keys() if x.startswith(f"{name}_")}
        elif named & {name, *(entries := entries_of(name, each, design))}:
            vectors[name] = tuple(entries)
            given = np.broadcast_to(np.asarray(values[name]), len(entries)).tolist()
            values = dict(zip(entries, given, strict=True)) | values | {name: given[0]}
            declared = _replaced(declared, name, entries, dataclasses.replace(each, entries=None))
    ties = [
        dataclasses.replace(tie, parameter=entry)
        for tie in settings.ties
        if waiting.isdisjoint([tie.parameter, *tie.sources])
        for entry in vectors.get(tie.parameter, [tie.parameter])
    ]
    declared |= new_parameters(ties, declared, dict(settings.bounds))
    ties = [tie.within(declared) for tie in in_order(ties)]
    # A formula frees a parameter that the model would fix.
    for name in settings.changing & declared.keys():
        if declared[name].fixed is not None:
            declared[name], values[name] = dataclasses.replace(declared[name], fixed=None), None
    for x in modulations:
        values = dict.fromkeys(x.names, values.get(x.parameter)) | values
        declared = _replaced(declared, x.parameter, x.names, x.declared(declared[x.parameter]))
    for tie in ties:
        del declared[tie.parameter]
    return Derived(
        base=with_values(base, dict.fromkeys(declarations(base))),
        declared=tuple(declared.items()),
        values=tuple(values.get(name) for name in declared),
        settings=settings,
        ties=tuple(ties),
        vectors=tuple(vectors.items()),
        is_waiting=design is None and bool(waiting or settings.changing),
    )


def _replaced(declared: dict[str, Any], name: str, by: Sequence[str], new: Any) -> dict[str, Any]:
    for clash in declared.keys() & set(by) - {name}:
        raise RlmapsError(f"Two parameters would be named '{clash}'. Rename the column.")
    pairs = (
        [(x, new) for x in by] if key == name else [(key, old)] for key, old in declared.items()
    )
    return {key: value for each in pairs for key, value in each}
