"""The log-likelihood of held-out sessions or subjects, at parameters fitted to the rest."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.data.trials import Trials, Units
from rlmaps.errors import DataError, unknown
from rlmaps.execution.batches import step_logliks
from rlmaps.execution.chunks import at_least
from rlmaps.fitting.driver import Method
from rlmaps.fitting.fit import Problem
from rlmaps.fitting.methods import estimate

KINDS = ("sessions", "subjects")
# Up to this many are left out one at a time; more are dealt into ten folds.
_ONE_AT_A_TIME = 40


def held_out_logliks(
    problem: Problem, units: Units, over: str, folds: int | None, how: Method
) -> Float[np.ndarray, " unit"]:
    """For each of these units; NaN where nothing remains to fit it to."""
    if over not in KINDS:
        raise unknown("kind of cross-validation", over, KINDS)
    trials = problem.trials.take(units)
    if over == "subjects":
        return _over_subjects(problem, trials, folds, how)
    return _over_sessions(problem, trials, folds, how)


def _fold_count(members: int, folds: int | None) -> int:
    if folds is None:
        return members if members <= _ONE_AT_A_TIME else 10
    return min(at_least(2, folds, "folds"), members)


def _over_sessions(problem: Problem, trials: Trials, folds: int | None, how: Method) -> np.ndarray:
    """Held-out sessions still teach, if learning carries across them, but add no likelihood."""
    space, scored, runs = problem.space, trials.mark("scored"), trials.runs
    counted = np.cumsum(np.bincount(runs, scored) > 0)[runs]
    before = (counted - (np.bincount(runs, scored) > 0)[runs])[trials.starts[:-1]]
    session, sessions = counted - trials.per_step(before), counted[trials.starts[1:] - 1] - before
    if sessions.max() < 2:
        raise DataError(
            "Cross-validation over sessions needs two or more for each set of parameters. Name "
            "them with --column session=NAME, and leave out any --by that gives each its own."
        )
    count, total = _fold_count(int(sessions.max()), folds), np.zeros(len(sessions))
    for fold in range(count):
        held = scored & (session % count == fold)
        wanted = np.flatnonzero((sessions > 1) & (trials.per_unit(held.astype(int)) > 0))
        if len(wanted):
            values = np.full((len(sessions), len(space.free)), np.nan)
            rest = trials.with_columns(scored=scored & ~held).take(wanted)
            values[wanted] = estimate(space, rest, how).values
            logliks = step_logliks(space.build, trials, space.coefficients(values), how.threads)
            total += trials.per_unit(np.where(held, logliks, 0))
    return np.where(sessions > 1, total, np.nan)


def _over_subjects(problem: Problem, trials: Trials, folds: int | None, how: Method) -> np.ndarray:
    """One set of parameters is fitted to all the other subjects."""
    space, (subjects, labels) = problem.space, trials.subjects
    if len(labels) < 2:
        raise DataError("Cross-validation over subjects needs two or more.")
    count = _fold_count(len(labels), folds)
    others = [np.flatnonzero(subjects % count != fold) for fold in range(count)]
    values = estimate(space, pooled(trials, others), how).values[subjects % count]
    return trials.per_unit(
        step_logliks(space.build, trials, space.coefficients(values), how.threads)
    )


def pooled(trials: Trials, groups: list[Units]) -> Trials:
    """One unit for each group, in which its members follow one another and each starts afresh."""
    joined = trials.take(np.concatenate(groups))
    reset = joined.mark("reset").copy()
    reset[joined.starts[:-1]] = True
    return dataclasses.replace(
        joined.with_columns(reset=reset),
        starts=joined.starts[np.cumsum([0, *map(len, groups)])],
        labels=pd.DataFrame({"group": range(len(groups))}),
        left_open={},
    )
