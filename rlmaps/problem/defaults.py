"""Giving the parameters that follow the rewards their values, from a table or from a task."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

from rlmaps.builtin.models.bandits import Chance
from rlmaps.core.model import Model
from rlmaps.core.parameters import FromRewards, both_ends, following_rewards, midway, with_values
from rlmaps.core.rollout import rollout
from rlmaps.core.steps import OF_PARAMETER
from rlmaps.core.task import Task
from rlmaps.data.options import as_tuple
from rlmaps.data.scales import usual_range, with_outcome
from rlmaps.data.trials import Trials
from rlmaps.errors import ModelError, listing
from rlmaps.parameters.space import Constraints

_RUNS, _STEPS = 32, 256


def suited_to_trials(
    model: Model, constraints: Constraints, trials: Trials
) -> tuple[Model, Trials]:
    """A value that differs between the table's frames is a column, and else the model's own."""
    rules = _rules(model, constraints)
    if not rules or trials.is_format_1 or "reward" not in trials.columns:
        return model, trials
    said = []
    for name, rule in rules.items():
        values = trials.by_frame(rule)
        if np.ndim(values):
            trials = trials.with_columns(**{OF_PARAMETER + name: values})
        else:
            model = with_values(model, {name: float(values)})
        if np.any(values):
            said.append(f"{name} = {' or '.join(f'{x:.4g}' for x in np.unique(values)[:8])}")
    line = f"Defaults: {listing(said)}, to suit the rewards"
    lines = (line,) * (bool(said) and line not in trials.understood)
    return model, dataclasses.replace(trials, understood=trials.understood + lines)


def suited_to_task(model: Model, constraints: Constraints, task: Task) -> Model:
    if not (rules := _rules(model, constraints)):
        return model
    ends = task.reward_range() or _range_at_random(task)
    return with_values(model, {name: rule(*ends) for name, rule in rules.items()})


def _rules(model: Model, constraints: Constraints) -> dict[str, FromRewards]:
    stated = {*(constraints.get("fix") or {}), *as_tuple(constraints.get("free"))}
    rules = {name: x for name, x in following_rewards(model).items() if name not in stated}
    if both_ends not in rules.values():
        return rules
    # Values that learn opposite outcomes start between them, so 0 and 1 fit just as -1 and 1 do.
    return {name: _between_opposites if x is midway else x for name, x in rules.items()}


def _between_opposites(low: float, high: float) -> float:
    return both_ends(low, high) / 2


def as_stored(model: Model, stored: Mapping[str, float | None]) -> Model:
    """A result's own values. It has None where they differed between frames, and omits 0."""
    values = {name: stored.get(name, 0.0) for name in following_rewards(model)}
    return with_values(model, {name: x for name, x in values.items() if x is not None})


@jax.enable_x64(True)
def _range_at_random(task: Task) -> tuple[float, float]:
    """Of the rewards that random choices earn."""
    steps = min(int(task.default_trials() * task.steps_per_trial()), _STEPS)
    play = jax.vmap(lambda key: rollout(Chance(), task, key, steps).columns)
    try:
        columns = jax.jit(play)(jax.random.split(jax.random.key(0), _RUNS))
    except ModelError:
        # The task needs more than choices, or has a mistake that the simulation will report.
        return 0.0, 0.0
    return usual_range(np.asarray(columns["reward"])[columns["scored"] & with_outcome(columns)])
