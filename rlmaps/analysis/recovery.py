"""Whether known parameters, and the model that made the data, come back from a fit."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd

from rlmaps.analysis import candidates
from rlmaps.analysis.candidates import Models
from rlmaps.analysis.latents import coefficients_for
from rlmaps.analysis.refitting import Rival, refits, space_for_refits
from rlmaps.analysis.studies import repeated
from rlmaps.core.model import Model, as_role, responses_of
from rlmaps.data.dataset import Data, Dataset, laid_out
from rlmaps.data.options import ReadOptions
from rlmaps.data.synonyms import names_for
from rlmaps.data.trials import Units
from rlmaps.engine.batches import Coefficients
from rlmaps.errors import RlmapsError
from rlmaps.inference.estimates import Estimates, Method
from rlmaps.inference.fit import FitOptions, split_options
from rlmaps.inference.methods import can_pool
from rlmaps.inference.reuse import (
    Parameters,
    model_for,
    origin_of,
    read_as_before,
    record_behind,
    table_in,
)
from rlmaps.parameters.space import Constraints, Space
from rlmaps.parameters.tables import TRUE, read_parameters
from rlmaps.problem.binding import with_options
from rlmaps.problem.catalogue import TaskLike, find_model, is_task
from rlmaps.problem.definition import Problem
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, tell
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.experiments import Experiment, InTask, experiment_for, model_map_on
from rlmaps.simulation.population import draw
from rlmaps.simulation.setup import bound_to, experiment_in, refuse_cut_short

MOST_DATASETS = 10_000_000


@dataclasses.dataclass(frozen=True)
class Generator:
    """A model to simulate and to fit, with the true coefficients and the unit of each data set.

    Each so many `sessions` in turn are one subject's.
    """

    name: str
    model: Model
    space: Space
    fitting: Method
    truth: Coefficients
    units: Units
    sessions: int = 1


@placed
def recover(
    models: Models,
    source: TaskLike | Data,
    *,
    datasets: int = 1000,
    subjects: int = 20,
    trials: int | None = None,
    sessions: int = 1,
    reliability: float = 0.7,
    settings: Mapping[str, Any] | None = None,
    parameters: Parameters | None = None,
    simulate_in: TaskLike | None = None,
    **options: Unpack[FitOptions],
) -> Result:
    """Simulate data sets from each model, fit every model to them, and see what comes back.

    `table` has each parameter's correlation, bias and interval coverage. `tables` adds `estimates`,
    `tradeoffs` and, for several models, `confusion` and `inverse_confusion`.

    Args:
        source: a task, for parameters from their typical ranges; or data, for the subjects' own
            trials, and parameters from the population that is fitted to them.
        datasets: how many to simulate from each model.
        subjects: for `method="nuts"`, how many data sets make up a study with one hierarchy.
        trials, settings: of the task.
        sessions: in a task, how many of the data sets each subject has. `table` then adds `retest`,
            the correlation of a subject's estimates between sessions.
        reliability: how well the true values agree between those sessions.
        parameters: fits or a table of values to simulate from instead, for a single model.
        simulate_in: for data that do not say what the other actions would have paid: a task, or
            "estimated" to draw outcomes from nearby trials.

    Other keywords are those of `fit`.
    """
    named = candidates.named(models)
    constraints, fitting, reading = split_options(options)
    if not 2 <= at_least(2, datasets, "datasets") <= MOST_DATASETS:
        raise RlmapsError(f"datasets must be at most {MOST_DATASETS:,}.")
    if not named or (parameters is not None and len(named) > 1):
        raise RlmapsError("Name one model or more; with --parameters, the one that they belong to.")
    at_least(0, fitting.seed, "seed")
    if datasets % at_least(1, sessions, "sessions") or not 0 <= reliability <= 1:
        raise RlmapsError(
            "datasets must be a multiple of sessions, and the reliability between 0 and 1."
        )
    fitting = dataclasses.replace(fitting, cohort=at_least(2, subjects, "subjects") * sessions)
    dataset = _as_data(
        source, find_model(next(iter(named.values()))), reading, parameters, fitting.quiet
    )
    if dataset is None:
        if simulate_in is not None:
            raise RlmapsError("--simulate-in goes with a table of trials, not with a task.")
        found = {name: model_for(model, parameters) for name, model in named.items()}
        shares = candidates.share_out(found, constraints)
        found = {
            name: with_options(x, cast(Constraints, s))
            for (name, x), s in zip(found.items(), shares, strict=True)
        }
        task = experiment_in(cast(TaskLike, source), trials, settings, reading, found.values())
        refuse_cut_short(task)
        experiment: Experiment = task
        generators = _in_task(found, task, constraints, parameters, datasets // sessions, fitting)
        generators = [_in_sessions(x, sessions, reliability) for x in generators]
        origin = {"task": task.name, "trials": task.trials, **options}
        origin |= {"sessions": sessions, "reliability": reliability} if sessions > 1 else {}
    else:
        if trials is not None or sessions > 1:
            raise RlmapsError("--trials and --sessions go with a task. Data keep their own.")
        problems = candidates.problems_for(
            {name: model_for(x, parameters) for name, x in named.items()},
            dataset,
            constraints,
            {},
            fitting.quiet,
        )
        experiment = experiment_for(problems, simulate_in, settings)
        methods = candidates.methods_for(problems, fitting)
        fitted = [
            coefficients_for(p, parameters, dataclasses.replace(own, cohort=None))[0]
            for p, own in zip(problems, methods, strict=True)
        ]
        is_pooled = parameters is None and all(can_pool(x.space) for x in problems)
        pairs = list(zip(problems, methods, strict=True))
        populations = candidates.populations_of(pairs) if is_pooled else ()
        generators = from_fits(problems, fitted, experiment, datasets, fitting, populations)
        origin = {"data": dataset.path, "simulate_in": simulate_in, **options}
    origin |= {"settings": settings, "parameters": origin_of(parameters)}
    result = run_recovery(generators, experiment, origin)
    tell(result.text.splitlines(), fitting.quiet)
    return result


def _as_data(
    source: Any, model: Model, reading: ReadOptions, parameters: Parameters | None, quiet: bool
) -> Dataset | None:
    """A table is data if it has the model's response, and otherwise a schedule."""
    if is_task(source):
        return None
    dataset = read_as_before(model, source, record_behind(parameters), reading, quiet)
    response = as_role(model.response)
    roles = [name for name in (response.name, response.source) if name]
    names = [name for role in roles for name in names_for(role, response.synonyms)]
    columns = dataset.options.get("columns", {})
    stated = any(dataset.source.matching([str(columns[role])]) for role in roles if role in columns)
    stated = stated or any(role in reading.get("columns", {}) for role in roles)
    is_schedule = not isinstance(source, Dataset) and not (dataset.path or Path("-")).is_dir()
    return (
        None
        if is_schedule and not stated and not laid_out(model, dataset).table.matching(names)
        else dataset
    )


def _in_task(
    found: Mapping[str, Model],
    experiment: InTask,
    constraints: Constraints,
    parameters: Parameters | None,
    count: int,
    fitting: Method,
) -> list[Generator]:
    candidates.refuse_other_responses(
        {name: " and ".join(responses_of(model)) for name, model in found.items()}
    )
    if len({(m.learns_without_response, m.learns_across_sessions) for m in found.values()}) > 1:
        raise RlmapsError(
            "These models differ in which trials teach them. Recover them one by one."
        )
    shares = candidates.share_out(found, {**constraints, "priors": fitting.priors})
    generators: list[Generator] = []
    units = np.arange(count)
    for (name, model), share in zip(found.items(), shares, strict=True):
        own = dataclasses.replace(fitting, priors=share.pop("priors"))
        model, model_map = bound_to(experiment, model, name, cast(Constraints, share))
        drawn = Space(model_map, cast(Constraints, share), keep_given=True)
        if parameters is None:
            truth = draw(drawn, experiment.summary(units), count, [fitting.seed, len(generators)])
        else:
            table = read_parameters(table_in(parameters, model), drawn)
            truth = table.coefficients[_in_turn(np.flatnonzero(table.complete), count)]
        generators.append(
            Generator(
                name,
                model,
                space_for_refits(
                    model_map, cast(Constraints, share), experiment.summary(units[:1])
                ),
                own,
                truth,
                units,
            )
        )
    return generators


def _in_sessions(each: Generator, sessions: int, reliability: float) -> Generator:
    random = np.random.default_rng([each.fitting.seed, 1])
    truth = np.concatenate(repeated(each.truth, sessions, reliability, random))
    return dataclasses.replace(each, truth=truth, units=np.arange(len(truth)), sessions=sessions)


def _in_turn(rows: Units, count: int) -> Units:
    """An even spread over the rows, each used about equally often."""
    if not len(rows):
        raise RlmapsError("No subject has a value for every parameter.")
    return rows[np.arange(count) * len(rows) // count]


def from_fits(
    problems: Sequence[Problem],
    fitted: Sequence[Coefficients],
    experiment: Experiment,
    count: int,
    fitting: Method,
    populations: candidates.Populations,
) -> list[Generator]:
    """Estimates spread more widely than true values, which would flatter their recovery. So those
    are drawn from the `populations`, if any are given."""
    units, generators = _in_turn(candidates.shared_units(problems, fitted), count), []
    methods = candidates.methods_for(problems, fitting)
    for problem, truth, own, rounds in itertools.zip_longest(
        problems, fitted, methods, populations
    ):
        space = Space(model_map_on(experiment, problem), problem.constraints, keep_given=True)
        true = truth[units]
        if rounds:
            from rlmaps.inference.empirical.estimates import drawn_from

            places = np.searchsorted(problem.trials.usable, units)
            drawn = drawn_from(rounds, places, np.random.default_rng(own.seed))
            true = problem.space.coefficients(drawn)
        generators.append(Generator(problem.name, problem.model, space, own, true, units))
    return generators


def run_recovery(
    generators: Sequence[Generator], experiment: Experiment, origin: dict[str, Any]
) -> Result:
    count, names = len(generators[0].units), [each.name for each in generators]
    estimates, winners = [], []
    works = [functools.partial(_refit, generators, i, experiment) for i in range(len(names))]
    steps = count * experiment.length()
    for own, bic in candidates.for_each_model(works, steps, generators[0].fitting):
        estimates.append(own)
        winners.append(
            np.bincount(bic.argmin(axis=1)[np.isfinite(bic).any(axis=1)], minlength=len(names))
        )
    pairs = list(zip(generators, estimates, strict=True))
    tables = {
        "recovery": pd.DataFrame(
            [row for pair in pairs for row in _accuracy(*pair)], columns=_COLUMNS
        ),
        "estimates": pd.concat([_estimates(*pair) for pair in pairs], ignore_index=True),
        "tradeoffs": pd.DataFrame(
            [row for pair in pairs for row in _tradeoffs(*pair)],
            columns=["model", "parameter", "other", "correlation"],
        ),
    }
    if generators[0].sessions > 1:
        tables["recovery"]["retest"] = [x for pair in pairs for x in _retest(*pair)]
    if len(names) > 1:
        counts = pd.DataFrame(winners, names, names)
        for title, index_name, matrix in (
            ("confusion", "simulated", counts),
            ("inverse_confusion", "best_fit", counts.T),
        ):
            tables[title] = (
                matrix.div(matrix.sum(axis=1), axis=0).rename_axis(index_name).reset_index()
            )
    text = f"Simulated {count:,} data sets from {' and from '.join(names)}, {experiment.about}."

    def figures() -> dict[str, Any]:
        from rlmaps.plots.recovery import recovery_figures

        return recovery_figures(tables)

    return Result(
        tables, record_of("recover", origin | {"model": names, "datasets": count}), text, figures
    )


def _refit(
    generators: Sequence[Generator], index: int, experiment: Experiment
) -> tuple[Estimates, np.ndarray]:
    """One model's estimates from its own data, and every model's BIC on them."""
    maker = generators[index]
    own = Estimates.blank(len(maker.units), len(maker.space.free))
    bic = np.empty((len(maker.units), len(generators)))
    rivals = [Rival(x.model, x.space, x.fitting) for x in generators]
    seeds = (maker.fitting.seed, index)
    doing = f"Recovering {maker.name}"
    for batch, found in refits(
        experiment,
        maker.space.model_map,
        maker.truth,
        maker.units,
        rivals,
        seeds,
        doing,
        maker.sessions,
    ):
        own.put(batch, found[index].estimates)
        for j, (rival, (estimates, n)) in enumerate(zip(rivals, found, strict=True)):
            penalty = len(rival.space.free) * np.log(np.maximum(n, 1))
            bic[batch, j] = np.nan_to_num(penalty - 2 * estimates.loglik, nan=np.inf)
    return own, bic


def _true_and_fitted(generator: Generator, found: Estimates) -> tuple[np.ndarray, np.ndarray]:
    space, fitted = generator.space, ~np.isnan(found.loglik)
    truth = generator.truth[:, [space.model_map.names.index(name) for name in space.free]]
    return truth[fitted], found.values[fitted]


_COLUMNS = [
    *("model", "parameter", "correlation", "rank_correlation", "bias", "median_bias", "rmse"),
    *("coverage", "flagged"),
]


def _accuracy(generator: Generator, found: Estimates) -> list[list[Any]]:
    (truth, values), fitted = _true_and_fitted(generator, found), ~np.isnan(found.loglik)
    ranks = _ranked([*truth.T, *values.T])
    rows = []
    for i, name in enumerate(generator.space.free):
        true, se = truth[:, i], found.errors[fitted, i]
        errors, known = pd.Series(values[:, i] - true), ~np.isnan(se)
        correlations = _correlation(true, values[:, i]), _correlation(*ranks[i :: truth.shape[1]])
        spread = [errors.mean(), errors.median(), np.sqrt((errors**2).mean())]
        covered = pd.Series(true).between(*found.ends[fitted, i].T).mean()
        flagged = 1 - known.sum() / len(found.loglik)
        rows.append([generator.name, name, *correlations, *spread, covered, flagged])
    return rows


def _retest(generator: Generator, found: Estimates) -> list[float]:
    """For each parameter, the mean correlation between two sessions' estimates."""
    sessions = generator.sessions
    each = (pd.DataFrame(x.reshape(-1, sessions)).corr().to_numpy() for x in found.values.T)
    return [x[np.triu_indices(sessions, 1)].mean() for x in each]


def _tradeoffs(generator: Generator, found: Estimates) -> list[list[Any]]:
    """Rank correlations of the errors, which a few estimates at a far bound cannot dominate."""
    truth, values = _true_and_fitted(generator, found)
    ranks = zip(generator.space.free, _ranked(list((values - truth).T)), strict=True)
    pairs = itertools.combinations(ranks, 2)
    return [[generator.name, a, b, _correlation(x, y)] for (a, x), (b, y) in pairs]


def _ranked(columns: list[np.ndarray]) -> list[np.ndarray]:
    """Ties share their mean rank. Importing scipy.stats would take longer than a small recovery."""
    each = (np.unique(x, return_inverse=True, return_counts=True) for x in columns)
    return [(np.cumsum(counts) - (counts - 1) / 2)[places] for _, places, counts in each]


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.corrcoef(x, y)[0, 1]) if len(x) > 1 and np.ptp(x) and np.ptp(y) else np.nan


def _estimates(generator: Generator, found: Estimates) -> pd.DataFrame:
    space = generator.space
    columns: dict[str, Any] = {
        "model": generator.name,
        "dataset": np.arange(1, len(found.loglik) + 1),
    }
    for i, name in enumerate(space.free):
        columns[TRUE + name] = generator.truth[:, space.model_map.names.index(name)]
        columns |= {name: found.values[:, i], f"{name}_se": found.errors[:, i]}
        columns |= {f"{name}_low": found.ends[:, i, 0], f"{name}_high": found.ends[:, i, 1]}
    return pd.DataFrame(columns | {"loglik": found.loglik, "flags": found.flags})
