"""Predictive checks: can the fitted models have made the data?"""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlmaps.analysis import candidates
from rlmaps.analysis.behaviour import Curve, Statistic, usual_curves
from rlmaps.analysis.candidates import Models
from rlmaps.analysis.forecasts import forecast, possibilities
from rlmaps.analysis.free_play import Framer, beside_simulations, simulated_frames
from rlmaps.analysis.latents import coefficients_for
from rlmaps.analysis.residuals import Residuals
from rlmaps.core.model import response_of
from rlmaps.data.dataset import Data
from rlmaps.data.options import as_tuple
from rlmaps.data.trials import Units
from rlmaps.engine.batches import Coefficients
from rlmaps.errors import RlmapsError
from rlmaps.inference.estimates import Method
from rlmaps.inference.fit import FitOptions, split_options
from rlmaps.inference.methods import ready
from rlmaps.inference.reuse import Parameters
from rlmaps.problem.catalogue import TaskLike, find_function
from rlmaps.problem.definition import Problem
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, progress, tell
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.cues import cues_in_view, cues_of
from rlmaps.simulation.experiments import (
    ESTIMATED,
    CannotReplay,
    Experiment,
    experiment_for,
    is_estimated,
    seed_of,
)

_LEVEL = 0.05
_SCORES_AT_ONCE = 1 << 21


@placed
def check(
    models: Models,
    data: Data,
    *,
    simulations: int = 50,
    statistics: Mapping[str, Statistic] | Sequence[Statistic | str] | Statistic | None = None,
    parameters: Parameters | None = None,
    simulate_in: TaskLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[FitOptions],
) -> Result:
    """Test whether each model can have made the data, and show where it departs from them.

    `tables["overall"]` has one `p` for each model. It compares the responses with the model's
    predictions given the real history, so it needs no task.

    `table` has each statistic's `data` value at each level, the model's in `simulated`, and the
    range from `low` to `high` in which 95% are expected. It is from subjects who are simulated
    freely where that is possible, with `tables["predictions"]` beside it; and else it is from
    those predictions.

    Args:
        simulations: how often the whole experiment is simulated.
        statistics: your own, in addition: functions from a frame of trials to a number or a Series.
            They are simulated, with estimated outcomes if need be, and do not count toward `p`.
        parameters: fits to use, for a single model. Without them, empirical Bayes fits the models.
        simulate_in: if the data do not say what the other actions would have paid: a task, with
            its `settings`, or "estimated" to draw outcomes from nearby trials.

    Other keywords are those of `fit`.
    """
    constraints, fitting, reading = split_options(options)
    at_least(2, simulations, "simulations")
    if not isinstance(statistics, Mapping):
        functions = [find_function(each) for each in as_tuple(statistics)]
        statistics = {function.__name__: function for function in functions}
    problems = candidates.problems_for(
        candidates.named(models), data, constraints, reading, fitting.quiet, parameters
    )
    if parameters is None:
        problems = [ready(x, fitting) for x in problems]
    elif len(problems) > 1:
        raise RlmapsError("--parameters belong to one model. Name that one alone.")
    try:
        where = ESTIMATED if statistics and simulate_in is None else simulate_in
        experiment = experiment_for(problems, where, settings)
    except CannotReplay:
        if statistics or simulate_in is not None:
            raise
        experiment = None
    fitting = candidates.pooled_by_default(problems, fitting, options)
    pairs = zip(problems, candidates.methods_for(problems, fitting), strict=True)
    fitted, origins = zip(
        *(coefficients_for(p, parameters, own, draws=True) for p, own in pairs), strict=True
    )
    origin = origins[0] | {"simulate_in": simulate_in, "settings": settings}
    result = run_checks(problems, fitted, experiment, simulations, statistics, fitting, origin)
    tell(result.text.splitlines(), fitting.quiet)
    return result


def run_checks(
    problems: Sequence[Problem],
    fitted: Sequence[Coefficients],
    experiment: Experiment | None,
    simulations: int,
    own: Mapping[str, Statistic],
    fitting: Method,
    origin: dict[str, Any],
) -> Result:
    """Without an `experiment`, nothing is simulated."""
    draws = [np.array(each, ndmin=3) for each in fitted]
    units = candidates.shared_units(problems, [each[0] for each in draws])
    framer = Framer.of(candidates.richest(problems), with_others=bool(own))
    real = framer.real(units)
    curves = _curves(framer.problem, real, given_history=True)
    tested = {
        problem.name: _predicted(problem, each.mean(axis=0), units, framer, curves, fitting)
        for problem, each in zip(problems, draws, strict=True)
    }
    table = predictions = _stacked({name: rows for name, (rows, _) in tested.items()})
    setting = "Each response is set beside each model's prediction, given the real history."
    if experiment is not None:
        curves = _curves(framer.problem, real, given_history=False)
        if "best" not in real and is_estimated(experiment):
            # Rewards that are copied from the data say nothing about the model.
            curves.pop("learning", None)
        pieces = {}
        with progress(simulations * len(problems), "Simulating", fitting.quiet) as bar:
            for problem, each in zip(problems, draws, strict=True):
                frames = simulated_frames(
                    experiment, problem, each, units, framer, simulations, fitting
                )
                pieces[problem.name] = beside_simulations({**curves, **own}, real, frames)
                bar.update(simulations)
        table = _stacked(pieces)
        setting = (
            f"Simulated the experiment {simulations} times from each model's fits, "
            f"{experiment.about}. Each p rests on predictions given the real history."
        )
    overall = pd.DataFrame(
        [(name, p.min(), ", ".join(p.index[p < _LEVEL])) for name, (_, p) in tested.items()],
        columns=["model", "p", "missed"],
    )
    lines = [_verdict(row, table[table["model"] == row.model]) for row in overall.itertuples()]
    labels = {name: (x.x, x.y) for name, x in curves.items()} | {name: ("", name) for name in own}

    def figures() -> dict[str, Any]:
        from rlmaps.plots.checks import check_figure

        return {"checks": check_figure(table, labels)}

    tables = {"checks": table, "overall": overall}
    tables |= {} if experiment is None else {"predictions": predictions}
    origin = origin | {"model": [p.name for p in problems], "simulations": simulations}
    return Result(tables, record_of("check", origin), "\n".join([setting, *lines]), figures)


def _curves(problem: Problem, real: pd.DataFrame, given_history: bool) -> dict[str, Curve]:
    response = response_of(problem.model)
    cues = [name for name in cues_of(problem.model) if name in real]
    cues = [name for name in cues if real[name].dtype == "category" and real[name].nunique() <= 30]
    if cues and given_history and response == "choice":
        cues = list(filter(cues_in_view(problem).__contains__, cues))
    return usual_curves(real, response, cues, given_history)


def _predicted(
    problem: Problem,
    coefficients: Coefficients,
    units: Units,
    framer: Framer,
    curves: Mapping[str, Curve],
    fitting: Method,
) -> tuple[pd.DataFrame, pd.Series]:
    """The table of predictions given the real history, and each statistic's p."""
    width = (possibilities(problem.model, problem.trials) + 1) * (len(problem.space.free) + 4)
    filled = np.cumsum(problem.trials.lengths[units]) * width // _SCORES_AT_ONCE
    sums = None
    for chunk in np.split(units, np.flatnonzero(np.diff(filled)) + 1):
        trials, frame = problem.trials.take(chunk), framer.real(chunk)
        seed = seed_of(fitting.seed, chunk[0])
        ahead = forecast(problem.space, trials, coefficients[chunk], fitting.threads, seed)
        if "rt" in ahead.responses:
            frame["rt"] = ahead.responses["rt"][:, -1]
        tallies = {name: curve.tally(frame) for name, curve in curves.items()}
        sums = sums or Residuals.of(tallies)
        sums.add(trials, tallies, ahead)
    assert sums is not None
    return sums.table(fitting.seed)


def _stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, names=["model"]).reset_index(0).reset_index(drop=True)
    return table.astype({"statistic": str})


def _verdict(overall: Any, rows: pd.DataFrame) -> str:
    p = "p < 0.001" if overall.p < 0.001 else f"p = {overall.p:.3f}"
    finding = f"misses {overall.missed}" if overall.missed else "is consistent with the data"
    outside = rows[rows["outside"]]
    text = f"{overall.model} {finding} ({p}). "
    text += f"Outside the 95% range: {len(outside)} of {len(rows)} rows"
    if not len(outside):
        return f"{text}."
    gaps = (outside["data"] - outside["simulated"]).abs() / (outside["high"] - outside["low"])
    worst = outside.loc[gaps.idxmax()]
    level = f"{worst['level']:g}" if isinstance(worst["level"], float) else worst["level"]
    place = f" at {level}" if level != "" else ""
    return (
        f"{text}, farthest {worst['statistic']}{place} ({worst['simulated']:.3f} against "
        f"{worst['data']:.3f} in the data)."
    )
