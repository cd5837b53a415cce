"""Putting rows in the order in which they happened, and finding where learning starts afresh."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.data.options import is_none
from rlmaps.data.sessions import refuse_unused_order, session_keys
from rlmaps.data.table import Codes, Rows, Table, changes, relabel, returns
from rlmaps.errors import DataError, listing, option, quoted_name


@dataclasses.dataclass(frozen=True)
class Order:
    """The table's rows by unit and time. Arrays but `rows` are in that order.

    A unit is what gets one set of parameters: a subject, or a subject's share under `--by`.
    """

    rows: Codes | None
    labels: pd.DataFrame
    starts: Codes
    new_run: Rows
    reset: Rows
    new_trial: Rows | None
    resets_at: list[Any]
    by_row: bool = False


def arrange(table: Table, columns: dict[str, Any], carries: bool) -> Order:
    """Order a table for a model whose learning `carries` across sessions or does not."""
    reading = table.reading
    by = [table.find(name, "--by") for name in reading.by]
    subject, unit, labels = _units(table, columns.get("subject"), by)
    sessions = [columns[role] for role in ("session", "run") if role in columns]
    stated = [
        columns.get(name) or table.find(name, "--reset-at")
        for name in reading.reset_at
        if not is_none(name)
    ]
    resets_at = stated if reading.reset_at or carries else sessions
    timeline = _Timeline(table, unit, sessions, resets_at, settled=bool(reading.reset_at))
    if "trial" in columns:
        rows, new_trial = timeline.by_trial(columns["trial"], columns.get("step"))
    else:
        rows, new_trial = timeline.by_row(subject), None
        if "step" in columns:
            steps = take(timeline.times(columns["step"]), rows)
            new_trial = np.append(True, np.diff(steps) <= 0) | changes(take(unit, rows))

    def boundaries(names: Sequence[Any]) -> Rows:
        changed = new_unit.copy()
        for name in names:
            changed |= changes(take(timeline.rank(name), rows))
        return changed

    new_unit = changes(take(unit, rows))
    starts = np.append(np.flatnonzero(new_unit), len(table))
    new_run = boundaries([*sessions, *resets_at])
    reset = boundaries(resets_at) & ~new_unit
    refuse_unused_order(table, [*sessions, *resets_at, *timeline.blocks])
    return Order(rows, labels, starts, new_run, reset, new_trial, resets_at, "trial" not in columns)


def arrange_by(keys: dict[Any, np.ndarray], table: Table, columns: dict[str, Any]) -> Order:
    """Order a table by a model's own columns. Learning resets only where the user says so."""
    reading = table.reading
    _, unit, labels = _units(
        table, columns.get("subject"), [table.find(x, "--by") for x in reading.by]
    )
    rows, tied = _sort(unit, *keys.values())
    if tied.any():
        first, second = take(np.arange(len(unit)), rows)[tied.argmax() - 1 :][:2]
        cells = listing(f"'{column}' {table.cells(column).iloc[second]}" for column in keys)
        raise DataError(
            f"At {table.place(second)}: {cells} of this subject is listed twice; it is also at "
            f"{table.place(first)}. Remove the repeat, or number the rows through the whole "
            "experiment."
        )
    new_unit = changes(take(unit, rows))

    def boundaries(names: Sequence[Any]) -> Rows:
        return np.logical_or.reduce(
            [new_unit, *(changes(take(table.labels(x)[0], rows)) for x in names)]
        )

    resets_at = [table.find(name, "--reset-at") for name in reading.reset_at if not is_none(name)]
    new_run = boundaries(
        [*resets_at, *(columns[role] for role in ("session", "run") if role in columns)]
    )
    starts = np.append(np.flatnonzero(new_unit), len(table))
    return Order(rows, labels, starts, new_run, boundaries(resets_at) & ~new_unit, None, resets_at)


def take(values: np.ndarray, rows: Codes | None) -> np.ndarray:
    return values if rows is None else values[rows]


def fill_or_leave_out(column: Any) -> str:
    condition = f"not missing({quoted_name(column)})"
    return f"Fill it in, or say {option('where', condition)} to leave such rows out."


def _settle(column: Any) -> str:
    return (
        f"Say {option('reset-at', column)} if learning starts afresh there, or --reset-at none if "
        "it carries on."
    )


def identify(table: Table, column: Any) -> tuple[Codes, pd.Series]:
    """Labels that say whose a row is. They stay as written, and none may be empty."""
    codes, labels = table.labels(column, empty={""})
    table.refuse(codes < 0, f"'{column}' is empty. {fill_or_leave_out(column)}")
    table.refuse_failed(column, codes, labels)
    if all(isinstance(x, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", x) for x in labels):
        labels = [int(label) for label in labels]
    return codes.astype(int, copy=False), pd.Series(labels)


def identities(table: Table, column: Any) -> np.ndarray:
    """The same, as each row's own label."""
    codes, labels = identify(table, column)
    return labels.to_numpy()[codes]


def _units(table: Table, subject: Any, by: list[Any]) -> tuple[Codes, Codes, pd.DataFrame]:
    if subject is None:
        subjects, labels = np.zeros(len(table), int), pd.DataFrame({"subject": [1]})
    else:
        subjects, names = identify(table, subject)
        labels = names.to_frame(subject)
    unit = subjects
    for column in by:
        codes, names = identify(table, column)
        unit, pairs = pd.factorize(unit * len(names) + codes)
        labels = labels.iloc[pairs // len(names)].reset_index(drop=True)
        labels[column] = names.iloc[pairs % len(names)].reset_index(drop=True)
    return subjects, unit, labels


def _sort(group: Codes, *times: np.ndarray) -> tuple[Codes | None, Rows]:
    """The stable order by group and then times (None if they are in it), and the rows that tie."""

    def compare(keys: Sequence[np.ndarray]) -> tuple[bool, Rows]:
        tied, falls = np.ones(len(group) - 1, bool), False
        for key in keys:
            falls = falls or bool((tied & (key[1:] < key[:-1])).any())
            tied &= key[1:] == key[:-1]
        return falls, np.append(False, tied)

    falls, tied = compare((group, *times))
    if not falls:
        return None, tied
    rows = np.lexsort((*times[::-1], group))
    return rows, compare([key[rows] for key in (group, *times)])[1]


class _Timeline:
    def __init__(
        self, table: Table, unit: Codes, sessions: list[Any], resets_at: list[Any], settled: bool
    ) -> None:
        self.table, self.unit, self.sessions = table, unit, sessions
        self.resets_at, self.settled = resets_at, settled
        self.blocks = [c for c in resets_at if c not in sessions] or [
            c
            for c in table.matching(["block", "block_number", "block_id"])[:1]
            if c not in sessions
        ]
        self._ranks: dict[Any, Codes] = {}

    def by_row(self, subject: Codes) -> Codes | None:
        """Without a trial column, the rows' own order is time."""
        group = self.group(self.sessions)
        comes_back = returns(group)
        if not self.settled:
            advice = "Or use --column trial=NAME to name the column of trials."
            self.table.refuse(
                comes_back & returns(self.group(self.sessions, subject)),
                "this subject's rows continue here after other rows, and no column "
                f"gives the order of trials. {_settle('COLUMN')} {advice}",
            )
            files = [] if self.sessions else self.table.matching(["source_file"])
            for block in (*self.blocks, *files):
                if (changes(self.table.labels(block)[0]) & ~changes(group)).any():
                    raise DataError(
                        f"The table has a '{block}' column and no trial numbers, so it does not "
                        "show whether learning carries across blocks. "
                        f"{_settle(block)} {advice}"
                    )
        rows = _sort(self.unit)[0]
        return rows if returns(take(group, rows)).any() else _sort(group)[0]

    def by_trial(self, trial: Any, step: Any) -> tuple[Codes | None, Rows | None]:
        times = [self.times(column) for column in (trial, step) if column is not None]
        group = self.group(self.sessions)
        rows, tied = _sort(group, *times)
        if self.blocks and (tied.any() or self.clock_restarts(trial, times[0], rows)):
            if self.settled:
                group = self.group(self.nested())
                rows, tied = _sort(group, *times)
            elif not tied.any():
                block = self.blocks[0]
                raise DataError(f"'{trial}' starts again in each '{block}'. {_settle(block)}")
        if tied.any():
            raise self.duplicate(trial, take(np.arange(len(group)), rows), tied)
        if step is None:
            return rows, None
        return rows, changes(take(group, rows)) | changes(take(times[0], rows))

    def clock_restarts(self, trial: Any, times: np.ndarray, rows: Codes | None) -> bool:
        """Onsets that restart in each block need not tie, but sorting them shuffles the blocks."""
        if rows is None or (trial not in self.table.matching(["onset"]) and (times % 1 == 0).all()):
            return False
        group = self.group([*self.sessions, *self.blocks])
        return bool(returns(group[rows]).sum() > len(group) / 10)

    def nested(self) -> list[Any]:
        """Blocks lie within sessions, unless the rows' order shows the reverse."""
        names = [*self.sessions, *self.blocks]
        if returns(self.group(names)).any():
            return names
        return sorted(names, key=lambda name: changes(self.group([name])).sum())

    def duplicate(self, trial: Any, rows: Codes, tied: Rows) -> DataError:
        at = np.flatnonzero(tied)
        first, second = rows[at[0] - 1], rows[at[0]]
        problem = (
            f"At {self.table.place(second)}: '{trial}' {self.table.cells(trial).iloc[second]} of "
            f"this subject is listed twice; it is also at {self.table.place(first)}."
        )
        for step in self.table.matching(["step"])[:1]:
            if self.table.cells(step).iloc[[first, second]].nunique() == 2:
                return DataError(
                    f"{problem} They differ in '{step}', but this model has one step in a trial. "
                    "Use one such as sarsa, or say --column trial=none to make each row a trial."
                )
        telling = []
        for column in self.table.readable:
            cells = self.table.cells(column)
            one, other = (
                cells.iloc[rows[at[:200] - back]].astype(str).to_numpy() for back in (1, 0)
            )
            if (one != other).all() and not changes(cells.iloc[:200].astype(str).to_numpy()).all():
                telling.append(column)
        if len(at) == 1 or not telling:
            return DataError(
                f"{problem} Remove the repeat. If trial numbers restart, add a session column; "
                "say --column trial=none if they do not give the order."
            )
        return DataError(
            f"{problem} The repeats differ in {listing(telling)}. If trial numbers restart there, "
            f"say {option('reset-at', telling[0])} for learning that starts afresh, "
            f"{option('by', telling[0])} for separate parameters, or "
            f"{option('column', f'session={telling[0]}')} --reset-at none for learning that "
            "carries on."
        )

    def times(self, column: Any) -> np.ndarray:
        cells = self.table.cells(column)
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu":
            return cells.to_numpy()
        times = self.table.numbers(column)
        self.table.refuse(
            np.isnan(times),
            f"'{column}' is empty, so the row has no place in time. {fill_or_leave_out(column)}",
        )
        return times

    def group(self, names: Sequence[Any], within: Codes | None = None) -> Codes:
        """Codes that sort as the unit and then these columns do."""
        group = self.unit if within is None else within
        for name in names:
            rank = self.rank(name)
            if int(group.max()) * int(rank.max()) > 2**60:
                group = pd.factorize(group, sort=True)[0]
            group = group * (rank.max() + 1) + rank
        return group

    def rank(self, column: Any) -> Codes:
        """Codes that sort a column of sessions or blocks in time."""
        if column not in self._ranks:
            codes, names = identify(self.table, column)
            matters = column not in self.resets_at
            times = session_keys(self.table, column, self.unit, codes, names.tolist(), matters)
            if times is not None:
                self._ranks[column] = relabel(codes, times, sorted(set(times)))[0]
            else:
                self._ranks[column] = pd.factorize(self.unit * len(names) + codes)[0]
        return self._ranks[column]
