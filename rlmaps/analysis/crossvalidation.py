"""The log-likelihood of held-out sessions or subjects, at parameters fitted to the rest."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.data.table import Rows
from rlmaps.data.trials import Trials, Units
from rlmaps.engine.batches import step_logliks
from rlmaps.errors import DataError, unknown
from rlmaps.inference.estimates import Method
from rlmaps.inference.methods import estimate, refuse_pooling
from rlmaps.problem.definition import Problem
from rlmaps.runtime.chunks import at_least

KINDS = ("sessions", "subjects")
# Up to this many are left out one at a time; more are dealt into ten folds.
_ONE_AT_A_TIME = 40


def held_out_logliks(
    problem: Problem, units: Units, over: str, folds: int | None, fitting: Method
) -> Float[np.ndarray, " unit"]:
    """For each of these units; NaN where nothing remains to fit it to."""
    refuse_pooling(fitting, "Cross-validation of fits")
    space, trials = problem.space, problem.trials.take(units)
    held = list(held_out_folds(trials, over, folds))
    members = [trials.per_unit(1 * steps) > 0 for steps in held]
    if over == "subjects":
        # One set of parameters is fitted to all the other subjects.
        shared = estimate(
            space, pooled(trials, [np.flatnonzero(~x) for x in members]), fitting
        ).values
    total = np.zeros(len(units))
    for fold, (steps, wanted) in enumerate(zip(held, members, strict=True)):
        own = trials.take(np.flatnonzero(wanted))
        is_held = steps[trials.per_step(wanted)]
        if over == "subjects":
            values = np.tile(shared[fold], (wanted.sum(), 1))
        else:
            values = estimate(
                space, own.with_columns(scored=own.mark("scored") & ~is_held), fitting
            ).values
        total[wanted] += own.per_unit(
            is_held
            * step_logliks(space.model_map, own, space.coefficients(values), fitting.threads)
        )
    return np.where(np.any(members, axis=0), total, np.nan)


def held_out_folds(trials: Trials, over: str, folds: int | None) -> Iterator[Rows]:
    """The scored steps that each fold holds out. They still teach, if learning carries on."""
    if over not in KINDS:
        raise unknown("kind of cross-validation", over, KINDS)
    scored = trials.mark("scored")
    if over == "subjects":
        member = trials.per_step(trials.subjects[0])
        count = member.max() + 1
    else:
        has_scores, runs = np.bincount(trials.runs, scored) > 0, trials.runs
        counted = np.cumsum(has_scores)[runs]
        before = (counted - has_scores[runs])[trials.starts[:-1]]
        member = counted - trials.per_step(before)
        sessions = counted[trials.starts[1:] - 1] - before
        scored, count = scored & trials.per_step(sessions > 1), sessions.max()
    if count < 2:
        raise DataError(
            "Cross-validation needs two or more subjects or, over sessions, two or more for each "
            "set of parameters. Name them with --column session=NAME, and leave out any --by "
            "that gives each its own."
        )
    if folds is None:
        folds = count if count <= _ONE_AT_A_TIME else 10
    folds = min(at_least(2, folds, "folds"), count)
    return (scored & (member % folds == fold) for fold in range(folds))


def pooled(trials: Trials, groups: list[Units]) -> Trials:
    """One unit for each group, in which its members follow one another and each starts afresh."""
    joined = trials.take(np.concatenate(groups))
    return dataclasses.replace(
        joined.with_columns(reset=joined.afresh),
        starts=joined.starts[np.cumsum([0, *map(len, groups)])],
        labels=pd.DataFrame({"group": range(len(groups))}),
        left_open={},
    )
