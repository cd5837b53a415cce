"""The regressors for pairs of trials, after Ballard, Wagner & McClure (2019)."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.core.model import Role
from rlmaps.core.steps import Design, features_of
from rlmaps.data import roles
from rlmaps.data.dataset import Data, read, with_options
from rlmaps.data.ordering import identify
from rlmaps.errors import DataError

USUAL_SIGNALS = ("updated_value", "prediction_error")
_KNOTS = 8


def read_trials(
    data: Data, columns: Mapping[str, Any] | None, signals: Sequence[str] | None, timed: bool = True
) -> tuple[pd.DataFrame, list[str]]:
    """The table's own rows, in its own order, with the names of the signals among its columns."""
    table = read(data).table
    wanted = [Role("stimulus"), Role("reward", optional=True), Role("onset", optional=not timed)]
    found = roles.assign(
        with_options(table, {"columns": {"trial": None, **(columns or {})}}), wanted
    )
    frame = pd.DataFrame(index=range(len(table)))
    for role in (role for role in ("subject", "session", "run", "stimulus") if role in found):
        codes, labels = identify(table, found[role])
        labels = (
            labels.map(lambda x: "+".join(features_of(str(x)))) if role == "stimulus" else labels
        )
        frame[role] = labels.to_numpy()[codes]
    frame = frame.assign(**{x: table.numbers(found[x]) for x in ("onset", "reward") if x in found})
    names = (
        [name for name in USUAL_SIGNALS if table.matching([name])]
        if signals is None
        else list(signals)
    )
    frame = frame.assign(**{name: table.numbers(table.find(name, "--signal")) for name in names})
    frame = frame.assign(**{role: 1 for role in ("subject", "run") if role not in frame})
    if "session" in frame:
        frame["run"] = frame["session"].astype(str) + (" " + frame["run"].astype(str)) * (
            "run" in found
        )
    if timed:
        table.refuse(frame["onset"].isna().to_numpy(), "every pattern needs an onset.")
        table.refuse(
            frame.duplicated(["subject", "run", "onset"]).to_numpy(),
            "the onset repeats within a run. Name the runs with --column run=NAME.",
        )
    return frame, names


@dataclasses.dataclass(frozen=True)
class Pairs:
    """The pairs of one subject's trials that share a run, with their standardised regressors."""

    first: np.ndarray
    second: np.ndarray
    run: np.ndarray
    tested: pd.DataFrame
    nuisance: Float[np.ndarray, "pair term"]

    @classmethod
    def of(
        cls, trials: pd.DataFrame, signals: Sequence[str], epoch: bool, flexible_time: bool
    ) -> "Pairs":
        complete = (
            trials[[*signals, *(["reward"] if "reward" in trials else [])]]
            .notna()
            .all(axis=1)
            .to_numpy()
        )
        run = pd.factorize(trials["run"])[0]
        a, b = np.nonzero(np.triu((run[:, None] == run) & complete[:, None] & complete, 1))
        if len(a) < 30:
            raise DataError(
                f"{trials['subject'].iloc[0]} has only {len(a)} pairs of complete trials within "
                "runs."
            )
        stimulus, labels = pd.factorize(trials["stimulus"])
        features = Design(stimuli=tuple(labels)).has_feature
        same, shares = stimulus[a] == stimulus[b], (features @ features.T)[stimulus[a], stimulus[b]]
        columns: dict[str, Any] = {
            "within_stimulus": 1.0 * same,
            "overlap": ~same * np.where(shares, 1.0, -1),
        }
        outcome = {}
        if "reward" in trials:
            target = 1.0 * (trials["reward"].to_numpy() > 0)
            outcome = {
                "response": np.where(target[a] == target[b], 1.0, -1),
                "target": target[a] + target[b] - 1,
            }
        known = np.column_stack([np.ones(len(a)), *outcome.values()])
        for name in signals:
            closeness = -np.abs(trials[name].to_numpy()[a] - trials[name].to_numpy()[b])
            columns[name] = closeness - known @ np.linalg.lstsq(known, closeness)[0]
        onset = trials["onset"].to_numpy()
        gap = np.abs(onset[a] - onset[b])
        time = (gap - gap.mean()) / gap.max()
        nuisance = [*np.eye(run.max() + 1)[run[a]].T, time, time**2, time * same]
        if flexible_time:
            nuisance += list(_spline(np.log(gap)).T)
        if epoch and signals:
            late = 1.0 * (trials.groupby("run")["onset"].rank(pct=True).to_numpy() > 0.5)
            nuisance.append(late[a] + late[b] - 1)
            columns[f"{signals[0]} × epoch"] = columns[signals[0]] * nuisance[-1]
        tested = pd.DataFrame(columns | outcome)
        spread = tested.std(ddof=0)
        return cls(
            a,
            b,
            trials["run"].to_numpy()[a],
            (tested - tested.mean()) / spread.where(spread > 1e-10, np.inf),
            np.transpose(nuisance),
        )

    def solver(self, rows: Any = slice(None)) -> Float[np.ndarray, "regressor pair"]:
        """Turns similarities into weights. NaN for a regressor that the others explain fully."""
        design = np.hstack([self.tested.to_numpy(), self.nuisance])[rows]
        inverse = np.linalg.pinv(design, 1e-10)[: self.tested.shape[1]]
        estimable = np.abs(np.diagonal(inverse @ design) - 1) < 1e-6
        return np.where(estimable[:, None], inverse, np.nan)


def _spline(x: np.ndarray) -> np.ndarray:
    """A cubic basis: noise makes near trials alike by a curve that no low power follows."""
    from scipy.interpolate import BSpline

    knots = np.linspace(x.min() - 1e-9, x.max() + 1e-9, _KNOTS)
    return BSpline.design_matrix(x, np.pad(knots, 3, "edge"), 3).toarray()
