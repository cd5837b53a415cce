"""Asking whether learning carries on, where trial numbers run on through runs or sessions."""

from typing import Any

import numpy as np

from rlmaps.data.encoding import Encoder
from rlmaps.data.ordering import Order, take
from rlmaps.data.table import Codes, Rows, changes
from rlmaps.errors import DataError, option

# The odds of carrying on, from the choices, above which to ask. Runs are usually breaks in one
# task, so they must show a fresh start. Sessions usually are one, so they must show the opposite.
_ODDS = {"run": 1 / 200, "session": 50}
_LAGS, _SAMPLE = 15, 20_000


def ask_about_carrying(encoder: Encoder, order: Order, responded: Rows) -> None:
    table, columns = encoder.table, encoder.columns
    is_simulated = any(str(name).startswith("true_") for name in table.frame.columns)
    trial = columns.get("trial")
    if table.reading.reset_at or is_simulated or trial in (None, *table.matching(["onset"])):
        return
    if not order.reset.any():
        return
    numbers, left = take(table.numbers(trial), order.rows), order.reset
    runs_on = np.diff(numbers, prepend=np.inf) > 0
    roles = [role for role in ("session", "run") if role in columns]
    for role in roles:
        breaks = left & changes(take(table.labels(columns[role])[0], order.rows))
        left = left & ~breaks
        if not breaks.any() or runs_on[breaks].mean() < 0.9 or (numbers[breaks] % 1).any():
            continue
        if _evidence(encoder, order, responded, breaks) > np.log(_ODDS[role]):
            raise _question(trial, columns[role], [columns[x] for x in roles])


def _evidence(encoder: Encoder, order: Order, responded: Rows, breaks: Rows) -> float:
    """The log odds that choices after a break follow the past as others do, and not chance."""
    values, rows = encoder.values, take(np.arange(len(breaks)), order.rows)
    cue = np.broadcast_to(values.get("stimulus", values.get("state", 0)), len(rows))[rows]
    unit = np.repeat(np.arange(len(order.labels)), np.diff(order.starts))
    steps = np.flatnonzero(responded[rows])
    steps = steps[np.lexsort((cue[steps], unit[steps]))]
    is_new = changes(cue[steps]) | changes(unit[steps])
    across = np.flatnonzero(~is_new & changes(np.cumsum(breaks)[steps]))
    within = np.flatnonzero(~is_new & ~changes(np.cumsum(order.reset)[steps]))
    if not len(across):
        # No stimulus comes back, so there is nothing to carry.
        return -np.inf
    if "choice" not in values:
        return 0.0
    choice = values["choice"][rows[steps]]
    reward = np.broadcast_to(values.get("reward", 0), len(rows))[rows[steps]]
    follows, usually = (
        _follows(choice, reward > reward.mean(), is_new, x[:: len(x) // _SAMPLE + 1])
        for x in (across, within)
    )
    usual = (usually.sum() + 1) / (len(usually) + 2)
    offered = values["available"].sum(axis=1).mean() if "available" in values else None
    chance = 1 / max(offered or encoder.design.n_actions, 2)
    return float(np.log(np.where(follows, usual / chance, (1 - usual) / (1 - chance))).sum())


def _follows(choice: Codes, won: Rows, is_new: Rows, steps: Codes) -> Rows:
    """Whether these steps choose the action that was lately chosen most, and above all won most."""
    history, each = np.cumsum(is_new), np.arange(len(steps))
    credit = np.zeros((len(steps), choice.max() + 1))
    for lag in range(1, _LAGS + 1):
        past = np.maximum(steps - lag, 0)
        is_own = (steps >= lag) & (history[past] == history[steps])
        credit[each, choice[past]] += is_own * (0.2 + won[past]) * 0.85**lag
    return credit.argmax(axis=1) == choice[steps]


def _question(trial: Any, column: Any, sessions: list[Any]) -> DataError:
    afresh = " ".join(option("reset-at", x) for x in sessions)
    carries = option("reset-at", "none" if column == sessions[0] else sessions[0])
    return DataError(
        f"'{trial}' runs on from one '{column}' to the next, so learning may too. Say {carries} if "
        f"it carries on, or {afresh} if it starts afresh there."
    )
