"""Statistics of behaviour, computed alike for real trials, simulated ones and predictions.

Each takes a frame of trials in time order, and says which trials count toward each of its levels.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

Statistic = Callable[[pd.DataFrame], Any]
PerTrial = Int[np.ndarray, "*lag trial"]

_LONGEST = 8
_LAGS = range(1, _LONGEST + 1)
_BEFORE_REVERSAL, _AFTER_REVERSAL = 5, 15
_MATCHING_TRIALS, _MATCHING_BINS = 30, 6


class Tally(NamedTuple):
    """Each of the `rows` adds a value to one of the `cells`.

    The value is in the column that `of` names, or else is whether the choice is the action `of`.
    A level is one cell, or if `is_paired` the difference between two.
    """

    levels: Any
    rows: Int[np.ndarray, " entry"]
    cells: Int[np.ndarray, " entry"]
    of: str | Int[np.ndarray, " entry"]
    is_paired: bool = False

    @property
    def size(self) -> int:
        return len(self.levels) * (1 + self.is_paired)

    def values(self, trials: pd.DataFrame) -> Float[np.ndarray, " entry"]:
        if isinstance(self.of, str):
            return trials[self.of].to_numpy(float)[self.rows]
        return 1.0 * (_codes(trials, "choice")[self.rows] == self.of)

    def by_level(self, cells: Float[np.ndarray, "cell ..."]) -> Float[np.ndarray, "level ..."]:
        return cells[::2] - cells[1::2] if self.is_paired else cells


@dataclasses.dataclass(frozen=True)
class Curve:
    tally: Callable[[pd.DataFrame], Tally]
    x: str
    y: str

    def __call__(self, trials: pd.DataFrame) -> pd.Series:
        """The mean over subjects of each subject's own mean, at each level."""
        tally, subject = self.tally(trials), _codes(trials, "subject")
        shape = subject.max() + 1, tally.size
        places = subject[tally.rows] * tally.size + tally.cells
        sums, sizes = (
            np.bincount(places, x, shape[0] * shape[1]).reshape(shape)
            for x in (tally.values(trials), None)
        )
        with np.errstate(invalid="ignore"):
            means = np.nansum(sums / sizes, axis=0) / (sizes > 0).sum(axis=0)
        return pd.Series(tally.by_level(means), tally.levels)


def usual_curves(
    real: pd.DataFrame, response: str, cues: list[str], given_history: bool = False
) -> dict[str, Curve]:
    """The statistics that suit these trials. Bins and thresholds come from the real ones.

    With `given_history` they are of responses alone, and nothing that follows a response decides
    where it counts. So the trials before a reversal are left out: good choices may have caused it.
    """
    width = max(int(real.groupby(real["run"].to_numpy())["trial"].max().median()) // 20, 1)

    def over_time(of: str, y: str) -> Curve:
        return Curve(functools.partial(_over_time, of=of, width=width), "trial", y)

    def by_cues(of: str, y: str) -> dict[str, Curve]:
        return {f"by_{x}": Curve(functools.partial(_by_cue, cue=x, of=of), x, y) for x in cues}

    if response != "choice":
        return {"learning": over_time(response, response)} | by_cues(response, response)
    win = real["reward"].mean() if "reward" in real else None
    curves = {"rt": over_time("rt", "reaction time")} if "rt" in real else {}
    if "state" in cues and "step" in real and win is not None:
        tally = functools.partial(_two_step, win=win)
        return curves | {"stay": Curve(tally, "last trial", "P(same first choice)")}
    if "best" in real:
        curves["learning"] = over_time("best", "P(better action)")
        if _reversals(real).any():
            tally = functools.partial(
                _around_reversals, before=_BEFORE_REVERSAL * (not given_history)
            )
            curves["reversals"] = Curve(tally, "trials from a reversal", "P(newly better action)")
    elif win is not None and not given_history:
        curves["learning"] = over_time("reward", "mean reward")
    if "second_state" in real and win is not None:
        tally = functools.partial(_one_choice, win=win)
        return curves | {"stay": Curve(tally, "last trial", "P(stay)")}
    if win is not None:
        curves["stay"] = Curve(functools.partial(_stay, win=win), "last outcome", "P(stay)")
        curves["history"] = Curve(
            functools.partial(_history, win=win), "trials back", "P(same | win) − P(same | loss)"
        )
    if win is not None and not given_history and _suits_matching(real):
        curves["matching"] = Curve(_matching, "first action's share of rewards", "P(first action)")
    curves["streak"] = Curve(_streak, "times chosen in a row", "P(stay)")
    if given_history:
        curves["repeats"] = Curve(_repeats, "trials back", "P(same)")
        curves["settling"] = over_time("last", "P(stay)")
        curves["choices"] = Curve(_choices, "action", "P(action)")
    return curves | by_cues("first", "P(first action)")


def _tally(
    trials: pd.DataFrame,
    levels: Any,
    cells: PerTrial,
    of: str | PerTrial,
    rows: PerTrial | None = None,
) -> Tally:
    """Without the entries whose row, cell or action is negative, or that have no free response."""
    rows = np.broadcast_to(np.arange(len(trials)), cells.shape) if rows is None else rows
    counts = (rows >= 0) & (cells >= 0)
    if isinstance(of, str):
        counts &= trials[of].notna().to_numpy()[rows]
        return Tally(levels, rows[counts], cells[counts], of)
    counts &= (of >= 0) & (_own_choices(trials)[rows] >= 0)
    return Tally(levels, rows[counts], cells[counts], np.broadcast_to(of, cells.shape)[counts])


def _codes(trials: pd.DataFrame, name: str) -> PerTrial:
    return trials[name].array.codes.astype(int)


def _target(trials: pd.DataFrame, of: str) -> str | PerTrial:
    """The best, first or last-chosen action; or else the column of that name."""
    if of == "last":
        return _choice_on(trials, _earlier(trials))
    if of == "first":
        return np.zeros(len(trials), int)
    return _codes(trials, of) if of == "best" else of


def _own_choices(trials: pd.DataFrame) -> PerTrial:
    choice = _codes(trials, "choice")
    return np.where(trials["forced"], -1, choice) if "forced" in trials else choice


def _choice_on(trials: pd.DataFrame, then: PerTrial) -> PerTrial:
    return np.where(then < 0, -1, _codes(trials, "choice")[then])


def _earlier(trials: pd.DataFrame) -> PerTrial:
    """The last trial with the same stimulus since learning began, or -1."""
    group, rows = trials["run"].to_numpy(), np.arange(len(trials))
    if "stimulus" in trials:
        group = group * len(trials["stimulus"].cat.categories) + _codes(trials, "stimulus")
        rows = np.argsort(group, kind="stable")
    earlier = np.full(len(trials), -1)
    earlier[rows[1:]] = np.where(group[rows[1:]] == group[rows[:-1]], rows[:-1], -1)
    return earlier


def _lagged(trials: pd.DataFrame) -> PerTrial:
    lagged = [_earlier(trials)]
    while len(lagged) < _LONGEST:
        lagged.append(np.where(lagged[-1] < 0, -1, lagged[0][lagged[-1]]))
    return np.array(lagged)


def _losses(trials: pd.DataFrame, win: float) -> PerTrial:
    """0 for a win, 1 for a loss and -1 for no outcome."""
    reward = trials["reward"].to_numpy()
    return np.where(np.isnan(reward), -1, reward <= win)


def _over_time(trials: pd.DataFrame, of: str, width: int) -> Tally:
    trial, last = trials["trial"].to_numpy() - 1, 20 * width + width // 2
    centres = np.arange(-(-last // width)) * width + (width + 1) / 2
    return _tally(trials, centres, np.where(trial < last, trial // width, -1), _target(trials, of))


def _by_cue(trials: pd.DataFrame, cue: str, of: str) -> Tally:
    labels = trials[cue].cat.categories.astype(str)
    return _tally(trials, labels, _codes(trials, cue), _target(trials, of))


def _choices(trials: pd.DataFrame) -> Tally:
    labels = trials["choice"].cat.categories.astype(str)
    actions = np.indices((len(labels), len(trials)))[0]
    return _tally(trials, labels, actions, actions)


def _stay(trials: pd.DataFrame, win: float) -> Tally:
    then = _earlier(trials)
    return _tally(trials, ["win", "loss"], _losses(trials, win)[then], _choice_on(trials, then))


def _two_step(trials: pd.DataFrame, win: float) -> Tally:
    """Repeats of the first choice, by the last trial's outcome and transition."""
    choice, state, run = _codes(trials, "choice"), _codes(trials, "state"), trials["run"].to_numpy()
    then = np.arange(len(trials)) - 2
    loss = _losses(trials, win)[then + 1]
    is_rare = state[then + 1] != choice[then] + 1
    if "crossed" in trials:
        is_rare ^= trials["crossed"].to_numpy() != 0
    follows = (state == 0) & (state[then] == 0) & (run[then] == run) & (loss >= 0)
    cells = np.where(follows, 2 * loss + is_rare, -1)
    return _tally(trials, _after("common", "rare"), cells, _choice_on(trials, then))


def _one_choice(trials: pd.DataFrame, win: float) -> Tally:
    """Heading for the same second state again, by the last outcome and transition or start."""
    then, crossed = _earlier(trials), np.zeros(len(trials), bool)
    if "crossed" in trials:
        crossed = trials["crossed"].to_numpy() != 0
    aim, loss = _codes(trials, "choice") ^ crossed, _losses(trials, win)[then]
    if "start_state" in trials:
        start = _codes(trials, "start_state")
        levels, is_unusual = _after("same start", "other start"), start != start[then]
    else:
        levels, is_unusual = _after("common", "rare"), (aim != _codes(trials, "second_state"))[then]
    cells = np.where((then >= 0) & (loss >= 0), 2 * loss + is_unusual, -1)
    return _tally(trials, levels, cells, aim[then] ^ crossed)


def _after(*kinds: str) -> list[str]:
    return [f"{outcome}, {kind}" for outcome in ("win", "loss") for kind in kinds]


def _repeats(trials: pd.DataFrame) -> Tally:
    then = _lagged(trials)
    return _tally(trials, _LAGS, np.indices(then.shape)[0], _choice_on(trials, then))


def _history(trials: pd.DataFrame, win: float) -> Tally:
    then = _lagged(trials)
    loss = _losses(trials, win)[then]
    cells = np.where(loss < 0, -1, 2 * np.arange(_LONGEST)[:, None] + loss)
    return _tally(trials, _LAGS, cells, _choice_on(trials, then))._replace(is_paired=True)


def _streak(trials: pd.DataFrame) -> Tally:
    """The last level also holds all longer streaks."""
    earlier = _earlier(trials)
    last, length = _choice_on(trials, earlier), np.zeros(len(trials), np.int8)
    repeats = (last >= 0) & (last == _own_choices(trials))
    for _ in range(_LONGEST - 1):
        length = repeats * (length[earlier] + 1)
    return _tally(trials, _LAGS, length[earlier], last)


def _suits_matching(trials: pd.DataFrame) -> bool:
    is_plain = len(trials["choice"].cat.categories) == 2 and "stimulus" not in trials
    return is_plain and trials["reward"].min() == 0


def _matching(trials: pd.DataFrame) -> Tally:
    """Choices of the first action, by its share of the rewards in the same stretch of trials."""
    stretch = np.cumsum((trials["trial"].to_numpy() - 1) % _MATCHING_TRIALS == 0)
    income, is_first = np.nan_to_num(trials["reward"].to_numpy()), _codes(trials, "choice") == 0
    total, first = (np.bincount(stretch, x)[stretch] for x in (income, income * is_first))
    shares = first / np.where(total > 0, total, 1)
    cells = np.where(total > 0, np.rint(shares * (_MATCHING_BINS - 1)), -1).astype(int)
    levels = np.linspace(0, 1, _MATCHING_BINS).round(2)
    return _tally(trials, levels, cells, _target(trials, "first"))


def _reversals(trials: pd.DataFrame) -> np.ndarray:
    best, earlier = _codes(trials, "best"), _earlier(trials)
    return (earlier >= 0) & (best >= 0) & (best[earlier] >= 0) & (best != best[earlier])


def _around_reversals(trials: pd.DataFrame, before: int) -> Tally:
    earlier, changed = _earlier(trials), _reversals(trials)
    # A curve ends at the next reversal, and does not reach back past the last.
    later = np.full(len(trials) + 1, -1)
    later[earlier[(earlier >= 0) & ~changed]] = np.flatnonzero((earlier >= 0) & ~changed)
    start = np.flatnonzero(changed)
    back = np.append(np.where(changed, -1, earlier), -1)
    rows = {0: start, -1: earlier[start]}
    for offset in range(1, _AFTER_REVERSAL + 1):
        rows[offset] = later[rows[offset - 1]]
    for offset in range(-2, -before - 1, -1):
        rows[offset] = back[rows[offset + 1]]
    offsets = range(-before, _AFTER_REVERSAL + 1)
    at = np.stack([rows[offset] for offset in offsets])
    return _tally(trials, offsets, np.indices(at.shape)[0], _codes(trials, "best")[start], at)
