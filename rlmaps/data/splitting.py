"""Keeping `--by` from cutting one history of learning into several."""

import numpy as np
import pandas as pd

from rlmaps.data.encoding import Encoder
from rlmaps.data.ordering import Order, take
from rlmaps.data.table import Codes, Rows, changes, returns
from rlmaps.errors import DataError, option, quoted_name


def refuse_split_history(encoder: Encoder, order: Order, teaches: Rows) -> None:
    """Each level's learner would miss the trials in between, which the subject learned from.

    That is so wherever a level comes back to learn more about the same stimulus, with no reset.
    """
    table, by = encoder.table, list(order.labels.columns[1:])
    if table.reading.separate_learners or set(by) <= set(order.resets_at):
        return
    rows = take(np.arange(len(table)), order.rows)
    unit = np.repeat(np.arange(len(order.labels)), np.diff(order.starts))
    history = pd.factorize(order.labels.iloc[:, 0])[0][unit]
    for column in order.resets_at:
        history = _within(history, table.labels(column)[0][rows])
    times = _times(encoder, history, unit, rows)
    if times is None:
        return
    history = _within(history, np.broadcast_to(encoder.values.get("stimulus", 0), len(rows))[rows])
    in_time = np.lexsort((times, history))
    for column in by:
        level = _within(history, pd.factorize(order.labels[column])[0][unit])[in_time]
        stretch = np.cumsum(changes(level)) - 1
        if (returns(level) & (np.bincount(stretch, teaches[rows[in_time]]) > 0)[stretch]).any():
            formula = option("formula", f"PARAMETER ~ {quoted_name(column)}")
            raise DataError(
                f"The values of '{column}' alternate while learning goes on, so --by would give "
                f"each a learner that never sees the others' trials. Say {formula} to let a "
                "parameter depend on it. If each value does have a learner of its own, add "
                "--separate-learners."
            )


def _within(groups: Codes, codes: Codes) -> Codes:
    return pd.factorize(groups * (int(codes.max()) + 2) + codes + 1)[0]


def _times(encoder: Encoder, history: Codes, unit: Codes, rows: Codes) -> np.ndarray | None:
    """The order of all of a history's steps, or None if the table does not show one."""
    if "trial" not in encoder.columns:
        return rows
    sessions = history
    for role in (role for role in ("session", "run") if role in encoder.columns):
        sessions = _within(sessions, encoder.table.labels(encoder.columns[role])[0][rows])
    numbers = encoder.table.numbers(encoder.columns["trial"])[rows]
    trial = _within(sessions, pd.factorize(numbers)[0])
    if _within(trial, unit).max() == trial.max():
        begins = pd.Series(rows).groupby(sessions).transform("min").to_numpy()
        return np.argsort(np.lexsort((numbers, begins)))
    # Each level counts its own trials. Then rows are time, unless shuffled or sorted by that count.
    by_row = np.lexsort((rows, sessions))
    is_shuffled = ((np.diff(rows) < 0) & ~changes(_within(sessions, unit))[1:]).any()
    is_sorted = ((np.diff(numbers[by_row]) >= 0) | changes(sessions[by_row])[1:]).all()
    return None if is_shuffled or is_sorted else rows
