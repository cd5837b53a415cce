"""Which cues follow from the subject's choices, and so cannot be replayed to a new subject."""

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import special

from rlmaps.core import transition
from rlmaps.core.dependencies import dependencies
from rlmaps.core.model import Model, as_role
from rlmaps.core.steps import Step
from rlmaps.problem.definition import Problem

PerStep = Int[np.ndarray, " step"]

_MOST_LEVELS = 30
# With fewer steps in a row or column, a table's statistic is far from a chi-square.
_FEWEST = 5
# The excess chi-square for each step, which is 0.08 in the usual two-step task.
_LEAST_SHARE = 0.005
_SIGNIFICANCE = 1e-4


def cues_of(model: Model) -> list[str]:
    """Without the columns of formulas, which are conditions that the experimenter set."""
    return [role.name for role in map(as_role, model.cues) if not role.name.startswith("~")]


def cues_in_view(problem: Problem) -> set[str]:
    """The cues that `predict` reads. A model may use others as outcomes."""
    model_map, columns = problem.space.model_map, problem.trials.columns

    def predicted(coefficients: list[jax.Array], row: dict[str, jax.Array]) -> list[jax.Array]:
        step = Step(row, model_map.design)
        model = model_map(coefficients)
        state = transition.initial_state(model, step.design)
        return jax.tree.leaves(transition.predict(model, state, step))

    with jax.enable_x64(True):
        row = {name: column[0] for name, column in columns.items()}
        traced = jax.make_jaxpr(predicted)([1.0] * len(model_map.names), row)
    tags = [set[str]()] * len(model_map.names) + [{name} for name in sorted(row)]
    return set().union(*dependencies(traced.jaxpr, tags))


def dependent_cues(problem: Problem) -> list[str]:
    """Cues that the last choice or its outcome foretells, or that go with the present choice
    though the model does not see them before it."""
    trials = problem.trials
    names = [name for name in (*cues_of(problem.model), "available") if name in trials.columns]
    if not names:
        return []
    choice, reward = trials.columns["choice"], trials.columns.get("reward")
    won = 0 * choice if reward is None else 1 * (reward > reward.mean())
    unit, in_view = trials.per_step(np.arange(len(trials.labels))), cues_in_view(problem)
    responded, found = trials.mark("responded"), []
    follows = np.roll(responded, 1) & ~trials.new_run & responded
    for name in dict.fromkeys(names):
        cue = _levels(trials.columns[name])
        context = _joint(unit, cue)
        # Choices late in a block differ from early ones, and so foretell its end by themselves.
        age = pd.Series(cue).groupby(np.cumsum(context != np.roll(context, 1))).cumcount()
        stratum = np.roll(_joint(context, age.to_numpy()), 1)
        tests = [(np.roll(choice, 1), stratum), (np.roll(won, 1), stratum)]
        tests += [(choice, np.roll(context, 1))] * (name not in in_view)
        if any(_go_together(x[follows], cue[follows], within[follows]) for x, within in tests):
            found.append(name)
    return found


def _levels(column: np.ndarray) -> PerStep:
    if column.ndim > 1:
        return _joint(*column.T.astype(int))
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    if len(distinct) <= _MOST_LEVELS or column.dtype.kind != "f":
        return codes
    return np.searchsorted(np.nanquantile(column, [0.25, 0.5, 0.75]), column)


def _joint(first: PerStep, *others: PerStep) -> PerStep:
    for other in others:
        first = pd.factorize(first.astype(int) * (other.max(initial=0) + 1) + other)[0]
    return first


def _sizes(*codes: PerStep) -> PerStep:
    """How many steps share each step's codes."""
    joint = _joint(*codes)
    return np.bincount(joint)[joint]


def _go_together(cause: PerStep, cue: PerStep, stratum: PerStep) -> bool:
    """By Pearson's chi-square, summed over the strata."""
    steps, kept = len(cue), (_sizes(stratum, cue) >= _FEWEST) & (_sizes(stratum, cause) >= _FEWEST)
    cause, cue, stratum = cause[kept], cue[kept], pd.factorize(stratum[kept])[0]
    by_cause, by_cue = _sizes(stratum, cause), _sizes(stratum, cue)
    causes, cues = (np.bincount(stratum, 1 / x).round() for x in (by_cause, by_cue))
    degrees = (causes - 1) @ (cues - 1)
    shares = np.bincount(stratum, _sizes(stratum, cause, cue) / (by_cause * by_cue))
    # With one less than each count, its mean under independence is exactly the degrees.
    statistic = (np.bincount(stratum) - 1) @ (shares - 1)
    return bool(
        statistic - degrees > _LEAST_SHARE * steps
        and special.chdtrc(degrees, statistic) < _SIGNIFICANCE
    )
