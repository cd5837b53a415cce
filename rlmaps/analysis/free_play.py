"""Statistics of the data beside those of subjects who are simulated freely from the fits."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.analysis.behaviour import Curve, Statistic
from rlmaps.core.model import response_of
from rlmaps.data.frames import decoded
from rlmaps.data.roles import assign, roles_of
from rlmaps.data.trials import Trials, Units
from rlmaps.errors import ModelError, listing
from rlmaps.inference.estimates import Method
from rlmaps.problem.definition import Problem
from rlmaps.simulation.experiments import Experiment, OwnTrials, batches, model_map_on, seed_of
from rlmaps.simulation.payoffs import best_actions

# Small experiments are simulated several at a time, up to this many steps.
_STEPS_AT_ONCE = 1 << 17


@dataclasses.dataclass(frozen=True)
class Framer:
    """Turns prepared trials into the frame that statistics take.

    `known` has the columns that only the user's table holds, for all of the problem's steps.
    """

    problem: Problem
    known: dict[str, Any]

    @classmethod
    def of(cls, problem: Problem, with_others: bool) -> "Framer":
        trials, table, known = problem.trials, problem.dataset.table, {}
        if with_others:
            used = assign(table, roles_of(problem.model))
            others = table.frame.drop(columns=[used[r] for r in used if r != "session"])
            known = {name: cells.array.take(trials.table_rows) for name, cells in others.items()}
            known.pop("best", None)
        if response_of(problem.model) == "choice" and (best := best_actions(problem)) is not None:
            known["best"] = pd.Categorical.from_codes(best, pd.Index(trials.design.actions))
        return cls(problem, known)

    def real(self, units: Units) -> pd.DataFrame:
        return self.frame(self.problem.trials.take(units), units, is_own=True)

    def frame(self, trials: Trials, units: Units, is_own: bool) -> pd.DataFrame:
        steps = self.problem.trials.steps_of(units)
        columns: dict[Any, Any] = {name: x[steps] for name, x in self.known.items() if is_own}
        for i, (name, cells) in enumerate(self.problem.trials.labels.iloc[units].items()):
            codes, distinct = pd.factorize(cells)
            columns[name if i else "subject"] = pd.Categorical.from_codes(
                trials.per_step(codes), distinct
            )
        columns |= decoded(self.problem.model, trials)
        return pd.DataFrame(columns | {"run": np.cumsum(trials.afresh)}, copy=False)


def simulated_frames(
    experiment: Experiment,
    problem: Problem,
    draws: Float[np.ndarray, "draw unit coefficient"],
    units: Units,
    framer: Framer,
    simulations: int,
    fitting: Method,
) -> Iterator[pd.DataFrame]:
    """One for each simulation of the whole experiment."""
    is_own, model_map = isinstance(experiment, OwnTrials), model_map_on(experiment, problem)
    for batch in batches(experiment, simulations * len(units), len(units), _STEPS_AT_ONCE):
        repeated, seed = units[batch % len(units)], seed_of(fitting.seed, batch[0])
        # Each simulation from a posterior has a draw of its own.
        draw = batch // len(units) * len(draws) // simulations
        simulated = experiment.simulate(model_map, draws[draw, repeated], repeated, fitting, seed)
        if is_own:
            simulated = experiment.as_read_by(framer.problem.model, simulated, repeated)
        for own in np.arange(len(batch)).reshape(-1, len(units)):
            yield framer.frame(simulated.take(own), units, is_own)


def beside_simulations(
    statistics: Mapping[str, Statistic], real: pd.DataFrame, frames: Iterable[pd.DataFrame]
) -> pd.DataFrame:
    from scipy.special import stdtrit

    observed = {name: x.dropna() for name, x in _measure(statistics, real).items()}
    data = np.concatenate([x.to_numpy() for x in observed.values()])
    # Welford's running mean and sum of squares, so that no simulation is kept.
    count, mean, squares = np.zeros((3, len(data)))
    for frame in frames:
        found = _measure(statistics, frame, lenient=True)
        values = np.concatenate([found[name].reindex(x.index) for name, x in observed.items()])
        count += ~np.isnan(values)
        change = np.nan_to_num(values - mean)
        mean += change / np.maximum(count, 1)
        squares += change * np.nan_to_num(values - mean)
    # A prediction interval needs far fewer simulations than the quantiles would.
    with np.errstate(invalid="ignore", divide="ignore"):
        half = stdtrit(count - 1, 0.975) * np.sqrt((1 + 1 / count) * squares / (count - 1))
    rows = [
        (name, " ".join(map(str, level)) if isinstance(level, tuple) else level)
        for name, x in observed.items()
        for level in x.index
    ]
    table = pd.DataFrame(rows, columns=["statistic", "level"], dtype=object)
    table = table.assign(data=data, simulated=mean, low=mean - half, high=mean + half)
    return table.assign(outside=np.abs(data - mean) > half + 1e-12)[count > 0]


def _measure(
    statistics: Mapping[str, Statistic], frame: pd.DataFrame, lenient: bool = False
) -> dict[str, pd.Series]:
    measured = {}
    for name, statistic in statistics.items():
        is_usual = isinstance(statistic, Curve)
        try:
            value = statistic(frame if is_usual else frame.copy())
            measured[name] = pd.Series({"": value} if np.isscalar(value) else value, dtype=float)
        except Exception as error:
            # A task may lack a column that the real table has, such as `best`.
            if lenient and is_usual and isinstance(error, KeyError):
                measured[name] = pd.Series(dtype=float)
                continue
            raise ModelError(
                f"The statistic '{name}' must return a number or a Series, but failed with "
                f"{type(error).__name__}: {error}. The trials have: {listing(frame.columns, 30)}."
            ) from error
    return measured
