"""Bringing the usual layouts of a table into one row for each trial, with a reward."""

import collections
import dataclasses
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.labels import simplify
from rlmaps.data.expressions import derived
from rlmaps.data.synonyms import names_for
from rlmaps.data.table import Table
from rlmaps.errors import DataError, option

# Fewer numbered columns are rather a trial's several steps or actions.
_FEWEST_TRIALS = 5
_NUMBERED = re.compile(r"(?:(?:t|trial)[ _.]?(?=\d))?(\D*?)[ _.]?(\d{1,6})[ _.]?(\D*)", re.I)
_LOSS_WORDS = ("punishment", "penalty", "loss_amount", "lost")


def numbered_columns(table: Table) -> dict[str, dict[int, Any]]:
    """Families of columns such as choice_1, choice_2, ..., by their stem and number."""
    found: dict[str, dict[int, Any]] = collections.defaultdict(dict)
    for column in table.frame.columns:
        if match := _NUMBERED.fullmatch(str(column)):
            found[match[1] + match[3]][int(match[2])] = column
    return {stem: own for stem, own in found.items() if stem and len(own) >= _FEWEST_TRIALS}


def with_row_per_trial(table: Table, responses: Collection[str]) -> Table:
    """A table is wide if it has a response only as numbered columns."""
    families, wanted = numbered_columns(table), {simplify(name) for name in responses}
    if table.matching(responses) or not wanted & set(map(simplify, families)):
        return table
    numbers = sorted({number for own in families.values() for number in own})
    count, columns = len(numbers), {}
    for stem, own in families.items():
        if lacking := [number for number in numbers if number not in own]:
            if simplify(stem) not in wanted and len(own) < count / 2:
                continue
            raise DataError(
                f"The table has a column for each trial, but no '{stem}' for trial {lacking[0]}."
            )
        columns[stem] = table.frame[[own[x] for x in numbers]].to_numpy(object).ravel()
    wide = [column for stem in columns for column in families[stem].values()]
    narrow = dataclasses.replace(table, frame=table.frame.drop(columns=wide))
    if not narrow.matching(names_for("subject")):
        unnamed = narrow.frame.columns[:1].intersection(["", "id", "ID"])
        narrow = narrow.assign(
            {"subject": narrow.frame[unnamed[0]] if len(unnamed) else np.arange(len(table)) + 1}
        )
    long = narrow.repeat(count).assign({"trial": np.tile(numbers, len(table)), **columns})
    # Subjects with fewer trials have empty cells after their last.
    filled = np.logical_or.reduce([long.labels(stem)[0] >= 0 for stem in columns])
    is_trial = np.logical_or.accumulate(filled.reshape(-1, count)[:, ::-1], axis=1)[:, ::-1]
    rows = np.flatnonzero(is_trial)
    return dataclasses.replace(
        long,
        frame=long.frame.iloc[rows].reset_index(drop=True),
        locate=lambda row: f"{long.locate(rows[row])}, trial {numbers[rows[row] % count]}",
    ).noting(f"a column for each trial, {numbers[0]} to {numbers[-1]}")


def with_derived(table: Table) -> Table:
    for name, expression in table.reading.derive.items():
        replaced = next(iter(table.matching([name])), name)
        table = table.assign({replaced: derived(table, name, expression)})
    return table


def with_sessions(table: Table) -> Table:
    """A column that marks each session's first trial gives the sessions, if none does."""
    marks = table.matching(["new_sess", "new_session"])
    if not marks or "session" in table.reading.columns or table.matching(names_for("session")):
        return table
    is_first = np.nan_to_num(table.numbers(marks[0])) != 0
    return table.assign({"session": np.cumsum(is_first)}).noting(f"sessions begin at {marks[0]}")


def with_net_reward(table: Table) -> Table:
    """The reward less the loss, where a table keeps the two apart."""
    reward, gain, loss = (table.column_for(role) for role in ("reward", "gain", "loss"))
    is_stated = bool(table.reading.columns.keys() & {"gain", "loss"})
    if gain is not None and (reward is None or is_stated):
        paid = gain
    elif reward is not None and gain is None and (is_stated or _keeps_losses_apart(table, reward)):
        paid = reward
    else:
        return table
    if loss is None:
        return table.assign({"reward": table.numbers(paid)}) if is_stated else table
    lost = np.abs(table.numbers(loss))
    if table.reading.infers and not table.missing_in(loss):
        # Beside a gain, an empty cell is no loss.
        lost = np.nan_to_num(lost)
    net = table.numbers(paid) - lost
    name = "reward" if reward is None else reward
    return table.assign({name: net}).noting(f"the reward is {paid} less {loss}")


def _keeps_losses_apart(table: Table, reward: Any) -> bool:
    """Yes if the rewards are never negative, though some come with a loss. In doubt, it asks."""
    named = table.column_for("loss")
    column = next(iter(table.matching(_LOSS_WORDS)), None) if named is None else named
    if column is None or not table.reading.infers:
        return False
    lost = np.abs(pd.to_numeric(table.cells(column), errors="coerce").to_numpy(float))
    paid = table.numbers(reward)
    if not (lost > 0).any() or (paid < 0).any():
        return False
    if column == named and ((paid > 0) & (lost > 0)).any() and np.nanmax(lost) != 1:
        return True
    raise DataError(
        f"'{reward}' is never negative, and '{column}' looks like losses. Say "
        f"{option('column', f'loss={column}')} to take them off the reward, or --column loss=none "
        "to leave them out."
    )
