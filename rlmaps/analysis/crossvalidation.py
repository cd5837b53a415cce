"""The log-likelihood of held-out trials, sessions or subjects, given the rest."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.builtin.models.network import Network
from rlmaps.data.expressions import rows_where
from rlmaps.data.options import Names, as_tuple
from rlmaps.data.quarters import usual_split
from rlmaps.data.table import Rows
from rlmaps.data.trials import Trials, Units
from rlmaps.engine.batches import step_logliks
from rlmaps.errors import DataError, unknown
from rlmaps.inference.estimates import Method
from rlmaps.inference.methods import can_pool, estimate
from rlmaps.inference.nuts.posterior import Posterior
from rlmaps.inference.table import HELD_OUT
from rlmaps.parameters.space import PerUnit
from rlmaps.problem.definition import Problem
from rlmaps.runtime.chunks import at_least

if TYPE_CHECKING:
    from rlmaps.inference.empirical.rounds import Rounds

KINDS = ("sessions", "subjects")
# Separate fits leave up to this many out one at a time.
_ONE_AT_A_TIME, _FOLDS = 40, 10
_DRAWS_FOR_NEW = 256
# In place of a condition: the trials that are held out when the user names none.
USUAL = "a quarter of each subject's trials"


def steps_held_out(problem: Problem, expressions: Names) -> Rows:
    """The scored steps that meet any of the conditions."""
    table, trials = problem.dataset.table, problem.trials
    if expressions == USUAL:
        return usual_split(trials)
    steps = dataclasses.replace(table, kept=trials.table_rows)
    met = np.any([rows_where(steps, x, "--hold-out") for x in as_tuple(expressions)], axis=0)
    scored = trials.mark("scored")
    if not 0 < (met & scored).sum() < scored.sum():
        raise DataError(
            f"--hold-out names {'every' if (met & scored).any() else 'no'} scored trial."
        )
    return met & scored


def without(trials: Trials, held: Rows) -> Trials:
    """These steps still teach, but are not scored."""
    rest = trials.with_columns(scored=trials.mark("scored") & ~held)
    empty = dict.fromkeys(np.flatnonzero(rest.n_scored == 0).tolist(), HELD_OUT)
    return dataclasses.replace(rest, refusals=empty | trials.refusals)


def held_out_scores(
    problem: Problem,
    held: Rows,
    fitting: Method,
    values: PerUnit | None = None,
    rounds: "Rounds | None" = None,
) -> Float[np.ndarray, " unit"]:
    """Each unit's log-likelihood of the held-out steps, given the rest.

    The rest's fitted `values` and its population's `rounds` are given if they are known.
    """
    space, trials, rest = problem.space, problem.trials, without(problem.trials, held)
    if isinstance(network := problem.model, Network):
        from rlmaps.inference.network.training import trained

        network = network if values is not None else trained(network, rest, fitting)[0]
        chances = network_chances(network, trials, held, fitting)
        own = chances[np.arange(len(held)), trials.columns["choice"]]
        return trials.per_unit(np.log(np.where(held, own, 1)))
    is_wanted, scores = trials.per_unit(1 * held) > 0, np.zeros(len(trials.labels))
    is_new = is_wanted & (rest.n_scored == 0) & bool(space.free)
    is_pooled = fitting.method == "em" and bool(space.free)
    if not is_pooled:
        if values is None:
            units, values = (
                np.flatnonzero(is_wanted),
                np.full((len(scores), len(space.free)), np.nan),
            )
            values[units] = estimate(space, rest.take(units), fitting).values
        steps = step_logliks(space.model_map, trials, space.coefficients(values), fitting.threads)
        scores = trials.per_unit(np.where(held, steps, 0))
    if is_pooled or is_new.any():
        from rlmaps.inference.empirical import estimates, prediction

        table, usable = problem.dataset.table, trials.usable
        if rounds is None or len(rest.usable) < len(usable):
            scored = rest.mark("scored")
            rounds = estimates.fitted_population(space, trials, fitting.pooled(), table, scored)
        for score, marked in (
            (prediction.of_new_units, is_new),
            (prediction.of_new_steps, is_wanted & ~is_new & is_pooled),
        ):
            if marked[usable].any():
                found = score(rounds, held[trials.steps_of(usable)], fitting.threads)
                scores[usable] = np.where(marked[usable], found, scores[usable])
    scores[list(trials.refusals)] = np.nan
    return scores


def held_out_chances(
    problem: Problem, held: Rows, fitting: Method, rounds: "Rounds | None" = None
) -> tuple[Float[np.ndarray, "step action"], float]:
    """At every step, from a fit to the rest, which is pooled if it can be; and its log evidence."""
    from rlmaps.inference.empirical import estimates, prediction

    space, trials, rest = problem.space, problem.trials, without(problem.trials, held)
    usable, scored = trials.usable, rest.mark("scored")
    if space.free and can_pool(space):
        is_whole = len(rest.usable) == len(usable)
        if rounds is None or not is_whole:
            table = problem.dataset.table
            rounds = estimates.fitted_population(space, trials, fitting.pooled(), table, scored)
        posterior = prediction.posterior_of(rounds, *() if is_whole else [_DRAWS_FOR_NEW])
        evidence = np.nansum(rounds.solved.log_evidence() + rounds.corrections)
        size = rounds.population.size
    else:
        found = estimate(space, rest, dataclasses.replace(fitting, method="map"))
        posterior = Posterior(space, trials.take(usable), found.values[None, None, usable])
        evidence, size = np.nansum(found.loglik), len(space.free) * len(usable)
    chances = _chances(posterior, trials, held, fitting)
    return chances, float(evidence - size * np.log(scored.sum()) / 2)


def network_chances(
    network: Network, trials: Trials, held: Rows, fitting: Method
) -> Float[np.ndarray, "step action"]:
    """The same for a network, which was trained on the rest."""
    from rlmaps.inference.network import training

    rest = without(trials, held)
    posterior = training.posterior_of(network, rest.take(trials.usable), fitting)
    posterior = dataclasses.replace(posterior, trials=trials.take(trials.usable))
    return _chances(posterior, trials, held, fitting)


def _chances(
    posterior: Posterior, trials: Trials, held: Rows, fitting: Method
) -> Float[np.ndarray, "step action"]:
    """A unit that has no other trials is learned about as its held-out ones go by."""
    from rlmaps.inference.empirical.prediction import chances_of

    is_new = trials.per_step(without(trials, held).n_scored == 0)
    chances, steps = (
        np.full((len(held), trials.design.n_actions), np.nan),
        trials.steps_of(trials.usable),
    )
    marks = (trials.mark("scored") & ~held)[steps], (held & is_new)[steps]
    chances[steps] = chances_of(posterior, *marks, fitting.threads)
    return chances


def cross_validated(
    problem: Problem, units: Units, over: str, folds: int | None, fitting: Method
) -> Float[np.ndarray, " unit"]:
    """For each of these units; NaN where nothing remains to fit it to."""
    problem = dataclasses.replace(problem, trials=problem.trials.take(units))
    space, trials = problem.space, problem.trials
    is_pooled = fitting.method == "em" or isinstance(problem.model, Network)
    held = list(held_out_folds(trials, over, folds, is_pooled))
    members = [trials.per_unit(1 * steps) > 0 for steps in held]
    if over == "subjects" and not is_pooled:
        # One set of parameters is fitted to all the other subjects.
        others = pooled(trials, [np.flatnonzero(~x) for x in members])
        total = np.zeros(len(units))
        for values, own in zip(estimate(space, others, fitting).values, members, strict=True):
            some = trials.take(np.flatnonzero(own))
            coefficients = space.coefficients(np.tile(values, (own.sum(), 1)))
            total[own] = some.per_unit(
                step_logliks(space.model_map, some, coefficients, fitting.threads)
            )
    else:
        total = np.sum([held_out_scores(problem, steps, fitting) for steps in held], axis=0)
    return np.where(np.any(members, axis=0), total, np.nan)


def held_out_folds(
    trials: Trials, over: str, folds: int | None, is_pooled: bool = True
) -> Iterator[Rows]:
    """The scored steps that each fold holds out. They still teach, if learning carries on.

    Only a population can predict a unit that has no other session.
    """
    if over not in KINDS:
        raise unknown("kind of cross-validation", over, KINDS)
    scored, owner = trials.mark("scored"), trials.per_step(trials.subjects[0])
    member, count = owner, owner.max() + 1
    if over == "sessions":
        owner = owner if is_pooled else trials.per_step(np.arange(len(trials.labels)))
        has_scores = pd.Series(np.bincount(trials.runs, scored) > 0).groupby(owner[trials.new_run])
        member = has_scores.cumsum().to_numpy()[trials.runs]
        sessions = has_scores.transform("sum").to_numpy()[trials.runs]
        scored, count = scored & (sessions > 1), sessions.max()
    if count < 2:
        raise DataError(
            "Cross-validation needs two or more subjects or, over sessions, two or more for each "
            "set of parameters. Name them with --column session=NAME, and leave out any --by "
            "that gives each its own."
        )
    if folds is None:
        folds = count if count <= _ONE_AT_A_TIME and not is_pooled else _FOLDS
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
