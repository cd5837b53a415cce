"""Predictive checks: do subjects simulated from the fits behave like the real ones?"""

import dataclasses
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlmaps.analysis import candidates
from rlmaps.analysis.behaviour import Curve, Statistic, usual_curves
from rlmaps.analysis.candidates import Models
from rlmaps.analysis.latents import coefficients_for
from rlmaps.core.model import Model, as_role, response_of
from rlmaps.data.dataset import Data
from rlmaps.data.frames import decoded
from rlmaps.data.options import as_tuple
from rlmaps.data.roles import assign, roles_of
from rlmaps.data.trials import Trials, Units
from rlmaps.engine.batches import Coefficients
from rlmaps.errors import ModelError, RlmapsError, listing
from rlmaps.inference.estimates import Method
from rlmaps.inference.fit import FitOptions, split_options
from rlmaps.inference.reuse import Parameters
from rlmaps.problem.catalogue import TaskLike, find_function
from rlmaps.problem.definition import Problem
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, progress, tell, thread_count
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.experiments import (
    Experiment,
    OwnTrials,
    batches,
    experiment_for,
    model_map_on,
    seed_of,
)
from rlmaps.simulation.payoffs import Estimated, best_actions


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
    """Simulate all subjects freely from their fits, and set statistics of the data beside them.

    `table` has each statistic's `data` value at each level, its mean over the simulations, and
    the range from `low` to `high` in which 95% of them are expected.

    Args:
        simulations: how often the whole experiment is simulated.
        statistics: your own, in addition: functions from a frame of trials to a number or a Series.
        parameters: fits to use, for a single model. Without them the models are fitted first.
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
    if parameters is not None and len(problems) > 1:
        raise RlmapsError("--parameters belong to one model. Name that one alone.")
    experiment = experiment_for(problems, simulate_in, settings)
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
    experiment: Experiment,
    simulations: int,
    own: Mapping[str, Statistic],
    fitting: Method,
    origin: dict[str, Any],
) -> Result:
    fitted = [np.array(each, ndmin=3) for each in fitted]
    units = candidates.shared_units(problems, [each[0] for each in fitted])
    richest = candidates.richest(problems)
    framer = _Framer.of(richest, units, with_others=bool(own))
    real = framer.frame(richest.trials.take(units), is_own=True)
    cues = [role.name for role in map(as_role, richest.model.cues) if role.name in real]
    labelled = [cue for cue in cues if real[cue].dtype == "category" and real[cue].nunique() <= 30]
    curves = usual_curves(real, response_of(richest.model), labelled)
    if "best" not in real and isinstance(getattr(experiment, "payoffs", None), Estimated):
        # Rewards that are copied from the data say nothing about the model.
        curves.pop("learning", None)
    curves |= {name: Curve(function, y=name) for name, function in own.items()}
    observed = _measure(curves, real)
    pieces = []
    with progress(simulations * len(problems), "Simulating", fitting.quiet) as bar:
        for index, (problem, coefficients) in enumerate(zip(problems, fitted, strict=True)):
            draws = []
            for batch in batches(experiment, simulations * len(units), len(units)):
                repeated = units[batch % len(units)]
                seed = seed_of(fitting.seed, index, batch[0])
                # Each simulation from a posterior has a draw of its own.
                draw = batch // len(units) * len(coefficients) // simulations
                simulated = experiment.simulate(
                    model_map_on(experiment, problem),
                    coefficients[draw, repeated],
                    repeated,
                    fitting,
                    seed,
                )
                if isinstance(experiment, OwnTrials):
                    simulated = experiment.as_read_by(richest.model, simulated, repeated)
                draws += _measure_each(
                    curves, framer, simulated, isinstance(experiment, OwnTrials), fitting
                )
                bar.update(len(batch) // len(units))
            pieces += [
                _summary(problem.name, name, observed[name], [d[name] for d in draws])
                for name in curves
            ]
    table = pd.concat(pieces, ignore_index=True)
    lines = [
        f"Simulated the experiment {simulations} times from each model's fits, {experiment.about}."
    ]
    lines += [_misses(name, rows) for name, rows in table.groupby("model", sort=False)]

    def figures() -> dict[str, Any]:
        from rlmaps.plots.checks import check_figure

        return {"checks": check_figure(table, {name: (c.x, c.y) for name, c in curves.items()})}

    origin = origin | {"model": [p.name for p in problems], "simulations": simulations}
    return Result({"checks": table}, record_of("check", origin), "\n".join(lines), figures)


@dataclasses.dataclass(frozen=True)
class _Framer:
    """Turns prepared trials of these units into the frame that statistics take."""

    model: Model
    labels: pd.DataFrame
    known: dict[str, Any]

    @classmethod
    def of(cls, problem: Problem, units: Units, with_others: bool) -> "_Framer":
        trials, table = problem.trials, problem.dataset.table
        steps, known = trials.steps_of(units), {}
        if with_others:
            used = assign(table, roles_of(problem.model))
            others = table.frame.drop(columns=[used[r] for r in used if r != "session"])
            known = {
                name: cells.array.take(trials.table_rows[steps]) for name, cells in others.items()
            }
            known.pop("best", None)
        if response_of(problem.model) == "choice" and (best := best_actions(problem)) is not None:
            known["best"] = pd.Categorical.from_codes(best[steps], pd.Index(trials.design.actions))
        return cls(problem.model, trials.labels.iloc[units], known)

    def frame(self, trials: Trials, is_own: bool) -> pd.DataFrame:
        columns: dict[Any, Any] = dict(self.known) if is_own else {}
        for i, (name, cells) in enumerate(self.labels.items()):
            codes, distinct = pd.factorize(cells)
            columns[name if i else "subject"] = pd.Categorical.from_codes(
                trials.per_step(codes), distinct
            )
        columns |= decoded(self.model, trials)
        return pd.DataFrame(columns | {"run": np.cumsum(trials.afresh)}, copy=False)


def _measure(
    curves: Mapping[str, Curve], frame: pd.DataFrame, lenient: bool = False
) -> dict[str, pd.Series]:
    measured = {}
    for name, curve in curves.items():
        try:
            value = curve.compute(frame if curve.x else frame.copy())
            measured[name] = pd.Series({"": value} if np.isscalar(value) else value, dtype=float)
        except Exception as error:
            # A task may lack a column that the real table has, such as `best`.
            if lenient and curve.x and isinstance(error, KeyError):
                measured[name] = pd.Series(dtype=float)
                continue
            raise ModelError(
                f"The statistic '{name}' must return a number or a Series, but failed with "
                f"{type(error).__name__}: {error}. The trials have: {listing(frame.columns, 30)}."
            ) from error
    return measured


def _measure_each(
    curves: Mapping[str, Curve], framer: _Framer, simulated: Trials, is_own: bool, fitting: Method
) -> list[dict[str, pd.Series]]:
    def one(units: Units) -> dict[str, pd.Series]:
        return _measure(curves, framer.frame(simulated.take(units), is_own), lenient=True)

    experiments = np.arange(len(simulated.labels)).reshape(-1, len(framer.labels))
    # On small frames, threads only wait for each other's turn in Python.
    is_large = simulated.starts[-1] > 30_000 * len(experiments)
    with ThreadPoolExecutor(thread_count(fitting.threads) if is_large else 1) as pool:
        return list(pool.map(one, experiments))


def _summary(model: str, name: str, observed: pd.Series, draws: list[pd.Series]) -> pd.DataFrame:
    from scipy.special import stdtrit

    observed = observed.dropna()
    values = pd.DataFrame([draw.reindex(observed.index).to_numpy() for draw in draws])
    mean, count = values.mean().to_numpy(), len(values)
    # A prediction interval needs far fewer simulations than the quantiles would.
    half = stdtrit(count - 1, 0.975) * np.sqrt(1 + 1 / count) * values.std().to_numpy()
    levels = [" ".join(map(str, x)) if isinstance(x, tuple) else x for x in observed.index]
    table = pd.DataFrame(
        {"model": model, "statistic": name, "level": pd.Series(levels, dtype=object)}
    )
    table = table.assign(
        data=observed.to_numpy(), simulated=mean, low=mean - half, high=mean + half
    )
    table["outside"] = (table["data"] - mean).abs() > half + 1e-12
    return table.dropna(subset="simulated")


def _misses(model: Any, rows: pd.DataFrame) -> str:
    """The statistics that lie outside their range more often than chance explains."""
    from scipy.special import bdtrc

    missed = []
    for name, own in rows.groupby("statistic", sort=False):
        if bdtrc(own["outside"].sum() - 1, len(own), 0.05) <= 0.1:
            worst = own.loc[(own["data"] - own["simulated"]).abs().where(own["outside"]).idxmax()]
            level = f"{worst['level']:g}" if isinstance(worst["level"], float) else worst["level"]
            place = f" at {level}" if level != "" else ""
            missed.append(
                f"{name}{place} ({worst['simulated']:.2f} against {worst['data']:.2f} in the data)"
            )
    return f"{model} misses {'; '.join(missed)}." if missed else f"{model} matches every statistic."
