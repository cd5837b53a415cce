"""Statistics of behaviour, computed alike for real and for simulated trials.

Each takes a frame of trials in time order and returns a value for each of its levels: the mean
over subjects of each subject's own mean.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Statistic = Callable[[pd.DataFrame], Any]

_LONGEST = 8
_AROUND_REVERSAL = range(-5, 16)


class Curve(NamedTuple):
    compute: Statistic
    x: str = ""
    y: str = ""


def usual_curves(real: pd.DataFrame, response: str, cues: list[str]) -> dict[str, Curve]:
    """The statistics that suit these trials. Bins and thresholds come from the real ones."""
    width = max(int(real.groupby(real["run"].to_numpy())["trial"].max().median()) // 20, 1)
    over_time = functools.partial(_over_time, width=width, last=20 * width + width // 2)
    if response != "choice":
        curves = {"learning": Curve(functools.partial(over_time, of=response), "trial", response)}
        return curves | {
            f"by_{cue}": Curve(functools.partial(_by_cue, cue=cue, of=response), cue, response)
            for cue in cues
        }
    if "state" in cues and "step" in real:
        return {
            "stay": Curve(
                functools.partial(_two_step, win=real["reward"].mean()),
                "last trial",
                "P(same first choice)",
            )
        }
    curves = {}
    if "rt" in real:
        curves["rt"] = Curve(functools.partial(over_time, of="rt"), "trial", "reaction time")
    if "best" in real:
        curves["learning"] = Curve(
            functools.partial(over_time, of="correct"), "trial", "P(better action)"
        )
        if (_earlier(real) >= 0).any() and _reversals(real).any():
            curves["reversals"] = Curve(
                _around_reversals, "trials from a reversal", "P(newly better action)"
            )
    elif "reward" in real:
        curves["learning"] = Curve(
            functools.partial(over_time, of="reward"), "trial", "mean reward"
        )
    if "reward" in real:
        win = real["reward"].mean()
        curves["stay"] = Curve(functools.partial(_stay, win=win), "last outcome", "P(stay)")
        curves["history"] = Curve(
            functools.partial(_history, win=win), "trials back", "P(same | win) − P(same | loss)"
        )
    curves["streak"] = Curve(_streak, "times chosen in a row", "P(stay)")
    for cue in cues:
        curves[f"by_{cue}"] = Curve(
            functools.partial(_by_cue, cue=cue, of="first"), cue, "P(first action)"
        )
    return curves


def mean_by(trials: pd.DataFrame, level: np.ndarray, value: np.ndarray, labels: Any) -> pd.Series:
    """The mean of subjects' means at each level. Negative levels and NaN values are skipped."""
    return pd.Series(_means(_codes(trials, "subject"), level, value, len(labels)), labels)


def _means(subject: np.ndarray, level: np.ndarray, value: np.ndarray, count: int) -> np.ndarray:
    used = (level >= 0) & ~np.isnan(value)
    cells, size = subject[used] * count + level[used], (subject.max(initial=0) + 1) * count
    sums, sizes = (np.bincount(cells, x, size).reshape(-1, count) for x in (value[used], None))
    with np.errstate(invalid="ignore"):
        return np.nansum(sums / sizes, axis=0) / (sizes > 0).sum(axis=0)


def _codes(trials: pd.DataFrame, name: str) -> np.ndarray:
    return trials[name].array.codes.astype(int)


def _values(trials: pd.DataFrame, of: str) -> np.ndarray:
    if of not in ("correct", "first"):
        return trials[of].to_numpy(float)
    choice = _own_choices(trials)
    target = _codes(trials, "best") if of == "correct" else np.zeros_like(choice)
    return np.where((choice < 0) | (target < 0), np.nan, choice == target)


def _own_choices(trials: pd.DataFrame) -> np.ndarray:
    choice = _codes(trials, "choice")
    return np.where(trials["forced"], -1, choice) if "forced" in trials else choice


def _earlier(trials: pd.DataFrame) -> np.ndarray:
    """The last trial with the same stimulus since learning began, or -1."""
    group, rows = trials["run"].to_numpy(), np.arange(len(trials))
    if "stimulus" in trials:
        group = group * len(trials["stimulus"].cat.categories) + _codes(trials, "stimulus")
        rows = np.argsort(group, kind="stable")
    earlier = np.full(len(trials), -1)
    earlier[rows[1:]] = np.where(group[rows[1:]] == group[rows[:-1]], rows[:-1], -1)
    return earlier


def _repeats(trials: pd.DataFrame, then: np.ndarray) -> np.ndarray:
    """Whether each choice is that of the trial `then`, which may have a first axis of lags."""
    now, before = _own_choices(trials), _codes(trials, "choice")[then]
    return np.where((then < 0) | (now < 0) | (before < 0), np.nan, now == before)


def _after(trials: pd.DataFrame, lagged: np.ndarray, win: float) -> np.ndarray:
    """For each lag, the share of repeats after a win and after a loss."""
    reward, subject = trials["reward"].to_numpy(), _codes(trials, "subject")
    outcome = np.where(np.isnan(reward), -1, reward <= win)
    pairs = zip(lagged, _repeats(trials, lagged), strict=True)
    return np.array([_means(subject, outcome[then], repeats, 2) for then, repeats in pairs])


def _over_time(trials: pd.DataFrame, of: str, width: int, last: int) -> pd.Series:
    trial = trials["trial"].to_numpy() - 1
    centres = np.arange(-(-last // width)) * width + (width + 1) / 2
    return mean_by(trials, np.where(trial < last, trial // width, -1), _values(trials, of), centres)


def _by_cue(trials: pd.DataFrame, cue: str, of: str) -> pd.Series:
    labels = trials[cue].cat.categories.astype(str)
    return mean_by(trials, _codes(trials, cue), _values(trials, of), labels)


def _stay(trials: pd.DataFrame, win: float) -> pd.Series:
    return pd.Series(_after(trials, _earlier(trials)[None], win)[0], ["win", "loss"])


def _two_step(trials: pd.DataFrame, win: float) -> pd.Series:
    """Repeats of the first choice, by the last trial's outcome and transition."""
    choice = _codes(trials, "choice")
    state = _codes(trials, "state")
    reward = trials["reward"].to_numpy()
    then = np.arange(len(trials)) - 2
    follows = (
        (state == 0)
        & (state[then] == 0)
        & (trials["run"].to_numpy()[then] == trials["run"])
        & (then >= 0)
    )
    level = 2 * (reward[then + 1] <= win) + (state[then + 1] != choice[then] + 1)
    level = np.where(follows & ~np.isnan(reward[then + 1]), level, -1)
    return mean_by(
        trials,
        level,
        _repeats(trials, then),
        ["win, common", "win, rare", "loss, common", "loss, rare"],
    )


def _history(trials: pd.DataFrame, win: float) -> pd.Series:
    lagged = [_earlier(trials)]
    while len(lagged) < _LONGEST:
        lagged.append(np.where(lagged[-1] < 0, -1, lagged[0][lagged[-1]]))
    wins, losses = _after(trials, np.array(lagged), win).T
    return pd.Series(wins - losses, range(1, _LONGEST + 1))


def _streak(trials: pd.DataFrame) -> pd.Series:
    """The last level also holds all longer streaks."""
    earlier = _earlier(trials)
    repeats, length = _repeats(trials, earlier), np.zeros(len(trials), np.int8)
    for _ in range(_LONGEST - 1):
        length = (repeats == 1) * (length[earlier] + 1)
    return mean_by(trials, length[earlier], repeats, range(1, _LONGEST + 1))


def _reversals(trials: pd.DataFrame) -> np.ndarray:
    best, earlier = _codes(trials, "best"), _earlier(trials)
    return (earlier >= 0) & (best >= 0) & (best[earlier] >= 0) & (best != best[earlier])


def _around_reversals(trials: pd.DataFrame) -> pd.Series:
    earlier, changed = _earlier(trials), _reversals(trials)
    # A curve ends at the next reversal, and does not reach back past the last.
    later = np.full(len(trials) + 1, -1)
    later[earlier[(earlier >= 0) & ~changed]] = np.flatnonzero((earlier >= 0) & ~changed)
    start = np.flatnonzero(changed)
    back = np.append(np.where(changed, -1, earlier), -1)
    rows = {0: start, -1: earlier[start]}
    for offset in range(1, _AROUND_REVERSAL.stop):
        rows[offset] = later[rows[offset - 1]]
    for offset in range(-2, _AROUND_REVERSAL.start - 1, -1):
        rows[offset] = back[rows[offset + 1]]
    at = np.stack([rows[offset] for offset in _AROUND_REVERSAL])
    choice = _own_choices(trials)[at]
    took = np.where((at < 0) | (choice < 0), np.nan, choice == _codes(trials, "best")[start])
    level = np.repeat(np.arange(len(at)), len(start))
    subject = _codes(trials, "subject")[at.ravel()]
    return pd.Series(_means(subject, level, took.ravel(), len(at)), _AROUND_REVERSAL)
