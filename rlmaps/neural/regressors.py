"""A model's latents as regressors for imaging, photometry or spikes."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlmaps.analysis import candidates
from rlmaps.analysis.candidates import Models
from rlmaps.analysis.latents import coefficients_for
from rlmaps.core.scans import step_latents
from rlmaps.data import bids, roles
from rlmaps.data.dataset import Data
from rlmaps.data.frames import one_column_each
from rlmaps.data.options import as_tuple
from rlmaps.data.ordering import identities
from rlmaps.engine.batches import Coefficients, idle_parameters, over_steps
from rlmaps.errors import DataError, RlmapsError, unknown
from rlmaps.inference.estimates import Method
from rlmaps.inference.fit import FitOptions, split_options
from rlmaps.inference.methods import ready
from rlmaps.inference.reuse import Parameters, origin_of
from rlmaps.neural.exports import export
from rlmaps.parameters.space import Space
from rlmaps.problem.definition import Problem
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.results.trees import is_posterior
from rlmaps.runtime.chunks import tell
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.payoffs import steps_table
from rlmaps.simulation.population import draw

_PLAUSIBLE_DRAWS = 20


@placed
def regressors(
    models: Models,
    data: Data,
    *,
    latents: str | Sequence[str] = "prediction_error",
    parameters: Parameters | None = None,
    at: str = "subject",
    onset: str = "onset",
    duration: float | None = None,
    centre: bool = True,
    tr: float | None = None,
    scans: int | None = None,
    **options: Unpack[FitOptions],
) -> Result:
    """The first model's latents at each trial's onset, and each further model's difference from it.

    `table` has a row for each trial. `tables` adds `correlations`, and `quality` with each
    regressor's variance inflation and its correlation with versions at other plausible parameters.
    Saved to a folder, it also gives BIDS events, FSL's three-column files and design matrices.

    Args:
        parameters: fits or a posterior of the first model. Without them, whatever the latents
            depend on is fitted by empirical Bayes, unless `fix` gives it.
        at: "subject" for each one's own parameters, or "group" for the median of them.
        onset: the column of times in seconds.
        duration: of each event; by default the `duration` column, or 0.
        centre: take each run's mean out.
        tr, scans: the repetition time and volumes per run, for nilearn's design matrices.
    """
    constraints, fitting, reading = split_options(options)
    if at not in ("subject", "group"):
        raise unknown("place for parameters", at, ("subject", "group"))
    if (tr is None) != (scans is None) or (tr is not None and not (tr > 0 and (scans or 0) > 1)):
        raise RlmapsError("A design matrix needs both --tr and --scans, above 0.")
    names = tuple(dict.fromkeys(as_tuple(latents)))
    problems = candidates.problems_for(
        candidates.named(models), data, constraints, reading, fitting.quiet, parameters
    )
    problems = [x if parameters is not None else ready(x, fitting) for x in problems]
    events = _events(problems[0], onset, duration)
    run = events.groupby(list(events.columns[:-2]), sort=False).ngroup().to_numpy()
    methods = candidates.methods_for(
        problems, candidates.pooled_by_default(problems, fitting, options)
    )
    sources = [_Source(problem, names, own) for problem, own in zip(problems, methods, strict=True)]

    def combined(each: Sequence[pd.DataFrame]) -> pd.DataFrame:
        gaps = (
            (x - each[0]).add_suffix(f"_{p.name}_minus_{problems[0].name}")
            for p, x in zip(problems[1:], each[1:], strict=True)
        )
        values = pd.concat([each[0], *gaps], axis=1)
        return values - values.groupby(run).transform("mean") if centre else values

    values = combined([x.chosen(None if i else parameters, at) for i, x in enumerate(sources)])
    known = values.notna().any(axis=1).groupby(run).transform("any")
    if not known.any():
        raise DataError("No subject has values for these regressors.")
    tell(
        [
            f"No regressors for {x}: there are no parameters."
            for x in events["subject"][~known].unique()
        ]
    )
    stability = pd.DataFrame(
        [values.corrwith(combined(x)) for x in zip(*(s.plausible() for s in sources), strict=True)]
    )
    correlations = values.corr()
    quality = pd.DataFrame(
        {
            "variance_inflation": _inflation(correlations),
            "median_plausible_r": stability.median(),
            "lowest_plausible_r": stability.min(),
        }
    )
    table = pd.concat([events, values], axis=1)[known].reset_index(drop=True)
    tables = {"regressors": table} | {
        name: x.rename_axis("regressor").reset_index()
        for name, x in (("correlations", correlations), ("quality", quality))
    }
    text = tables["quality"].round(3).to_string(index=False)
    tell([text], fitting.quiet)
    origin = problems[0].options | {
        "model": [p.name for p in problems],
        "latents": names,
        "at": at,
        "centre": centre,
    }
    origin["parameters"] = origin_of(parameters)
    if (path := problems[0].dataset.path) and not origin.get("task"):
        origin["task"] = bids.files_of(path, None)[1] or bids.entities(path.name).get("task")
    record = record_of("regressors", origin | {"tr": tr, "scans": scans}, problems[0].trials)
    return Result(tables, record, text, files=export(table, list(values), record))


def _events(problem: Problem, onset: str, duration: float | None) -> pd.DataFrame:
    """Each step's subject, session and run, and its timing."""
    table = steps_table(problem)
    columns = roles.assign(table, [])
    events: dict[str, Any] = {
        "subject": problem.trials.per_step(problem.trials.labels.iloc[:, 0].to_numpy())
    }
    for role in (role for role in ("session", "run") if role in columns):
        events[role] = identities(table, columns[role])
    keys, stated = list(events), table.matching(["duration"])
    events["onset"] = table.numbers(table.find(onset, "--onset"))
    events["duration"] = (
        table.numbers(stated[0]) if stated and duration is None else float(duration or 0)
    )
    frame = pd.DataFrame(events)
    table.refuse(
        ~((frame["onset"].notna()) & (frame["duration"] >= 0)).to_numpy(),
        "an event needs an onset, and a duration of 0 or more.",
    )
    table.refuse(
        frame.duplicated([*keys, "onset"]).to_numpy(),
        f"'{onset}' repeats within a run. Name the runs with --column run=NAME.",
    )
    return frame


def _inflation(correlations: pd.DataFrame) -> pd.Series:
    matrix = correlations.fillna(0).to_numpy() + 1e-12 * np.eye(len(correlations))
    return pd.Series(np.diag(np.linalg.inv(matrix)), correlations.index).where(
        correlations.notna().any()
    )


@dataclasses.dataclass(frozen=True)
class _Source:
    """One model's latents, for each step."""

    problem: Problem
    names: tuple[str, ...]
    fitting: Method

    def chosen(self, parameters: Parameters | None, at: str) -> pd.DataFrame:
        problem, space = self.problem, self.problem.space
        if is_posterior(parameters) and at == "subject":
            from rlmaps.analysis.latents import latents

            found = latents(problem.model, problem.dataset, parameters=parameters, quiet=True)
            own = found.iloc[problem.trials.table_rows, problem.dataset.frame.shape[1] :]
            return self._picked(
                {name.removeprefix("model_"): x.to_numpy() for name, x in own.items()}
            )
        idle = idle_parameters(functools.partial(_relevant, self.names), space, problem.trials)
        if parameters is None and set(idle) == set(space.free):
            # Then even subjects who cannot be fitted have regressors.
            return self._at(draw(space, problem.trials, len(problem.trials.labels), 0))
        coefficients, _ = coefficients_for(problem, parameters, self.fitting)
        if at == "group":
            subjects = pd.DataFrame(coefficients).groupby(problem.trials.subjects[0]).median()
            coefficients = np.tile(subjects.median().to_numpy(), (len(coefficients), 1))
        return self._at(coefficients)

    def plausible(self) -> list[pd.DataFrame]:
        """At parameters from all over their typical ranges, those that the user fixes included."""
        space, trials = Space(self.problem.space.model_map, {}), self.problem.trials
        ranges = space.ranges(trials, len(trials.labels))
        # Draws go by name, so that a difference of two models is taken at one learning rate.
        order = {
            name: np.random.default_rng([self.fitting.seed, *name.encode()]).random(
                _PLAUSIBLE_DRAWS
            )
            for name in space.free
        }
        shares = pd.DataFrame(order, index=range(_PLAUSIBLE_DRAWS)).to_numpy()
        width = ranges.typical_high - ranges.typical_low
        return [
            self._at(space.coefficients((ranges.typical_low + x * width) * ranges.scale))
            for x in shares
        ]

    def _at(self, coefficients: Coefficients) -> pd.DataFrame:
        trials = dataclasses.replace(self.problem.trials, refusals={})
        found = over_steps(
            step_latents,
            self.problem.space.model_map,
            trials,
            coefficients,
            self.fitting.threads,
            True,
        )
        return self._picked(one_column_each(found, trials.design))

    def _picked(self, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        for name in itertools.filterfalse(columns.__contains__, self.names):
            raise unknown(f"latent of {self.problem.name}:", name, columns)
        return pd.DataFrame({name: columns[name] for name in self.names})


def _relevant(names: tuple[str, ...], model: Any, steps: Any) -> dict[str, Any]:
    found = step_latents(model, steps)
    return {
        key: x
        for key, x in found.items()
        if any(name == key or name.startswith(f"{key}_") for name in names)
    }
