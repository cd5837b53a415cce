"""Putting rows in the order in which they happened, and finding where learning starts afresh."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.data.options import Reading, is_none
from rlmaps.data.table import Codes, Rows, Table, as_number, natural_key, relabel
from rlmaps.errors import DataError, listing

_SETTLE = "--reset-at COLUMN if learning starts afresh there, or --reset-at none if it carries on"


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


def changes(codes: np.ndarray) -> Rows:
    """True on the first row and wherever the value differs from the row before."""
    changed = np.ones(len(codes), bool)
    np.not_equal(codes[1:], codes[:-1], out=changed[1:])
    return changed


def arrange(table: Table, columns: dict[str, Any], reading: Reading, carries: bool) -> Order:
    """Order a table for a model whose learning `carries` across sessions or does not."""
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
    return Order(rows, labels, starts, new_run, reset, new_trial, resets_at, "trial" not in columns)


def arrange_by(
    keys: dict[Any, np.ndarray], table: Table, columns: dict[str, Any], reading: Reading
) -> Order:
    """Order a table by a model's own columns. Learning resets only where the user says so."""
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


def identify(table: Table, column: Any) -> tuple[Codes, pd.Series]:
    """Labels that say whose a row is. They stay as written, and none may be empty."""
    codes, labels = table.labels(column, empty={""})
    table.refuse(
        codes < 0,
        f"'{column}' is empty. Fill it in, or leave such rows out with "
        f'--where "not missing({column})".',
    )
    if all(isinstance(x, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", x) for x in labels):
        labels = [int(label) for label in labels]
    return codes, pd.Series(labels)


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


def _returns(codes: Codes) -> Rows:
    """The rows where a value comes back after others."""
    heads = np.flatnonzero(changes(codes))
    returns = np.zeros(len(codes), bool)
    returns[heads] = pd.Index(codes[heads]).duplicated()
    return returns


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
        returns = _returns(group)
        if not self.settled:
            advice = f"Say {_SETTLE}, or name the trial column with --column trial=NAME."
            self.table.refuse(
                returns & _returns(self.group(self.sessions, subject)),
                "this subject's rows continue here after other rows, and no column "
                f"gives the order of trials. {advice}",
            )
            files = [] if self.sessions else self.table.matching(["source_file"])
            for block in (*self.blocks, *files):
                if (changes(self.table.labels(block)[0]) & ~changes(group)).any():
                    raise DataError(
                        f"The table has a '{block}' column and no trial numbers, so it does not "
                        "show whether learning carries across blocks. "
                        f"{advice.replace('COLUMN', block)}"
                    )
        rows = _sort(self.unit)[0]
        return rows if _returns(take(group, rows)).any() else _sort(group)[0]

    def by_trial(self, trial: Any, step: Any) -> tuple[Codes | None, Rows | None]:
        times = [self.times(column) for column in (trial, step) if column is not None]
        group = self.group(self.sessions)
        rows, tied = _sort(group, *times)
        if self.blocks and (tied.any() or self.clock_restarts(trial, times[0], rows)):
            if self.settled:
                group = self.group(self.nested())
                rows, tied = _sort(group, *times)
            elif not tied.any():
                advice = _SETTLE.replace("COLUMN", str(self.blocks[0]))
                raise DataError(f"'{trial}' starts again in each '{self.blocks[0]}'. Say {advice}.")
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
        return bool(_returns(group[rows]).sum() > len(group) / 10)

    def nested(self) -> list[Any]:
        """Blocks lie within sessions, unless the rows' order shows the reverse."""
        names = [*self.sessions, *self.blocks]
        if _returns(self.group(names)).any():
            return names
        return sorted(names, key=lambda name: changes(self.group([name])).sum())

    def duplicate(self, trial: Any, rows: Codes, tied: Rows) -> DataError:
        at = np.flatnonzero(tied)
        first, second = rows[at[0] - 1], rows[at[0]]
        problem = (
            f"At {self.table.place(second)}: '{trial}' {self.table.cells(trial).iloc[second]} of "
            f"this subject is listed twice; it is also at {self.table.place(first)}."
        )
        frame = self.table.frame
        for step in self.table.matching(["step"])[:1]:
            if self.table.cells(step).iloc[[first, second]].nunique() == 2:
                return DataError(
                    f"{problem} They differ in '{step}', but this model has one step in a trial. "
                    "Use one such as sarsa, or say --column trial=none to make each row a trial."
                )
        telling = []
        for column in frame.columns[~frame.columns.duplicated(keep=False)].drop(
            list(self.table.lacking), errors="ignore"
        ):
            cells = self.table.cells(column)
            one, other = (
                cells.iloc[rows[at[:200] - back]].astype(str).to_numpy() for back in (1, 0)
            )
            if (one != other).all() and not changes(cells.iloc[:200].astype(str).to_numpy()).all():
                telling.append(column)
        if len(at) == 1 or not telling:
            return DataError(
                f"{problem} Remove the repeat. If trial numbers restart, add a session column; "
                "if they do not give the order, say --column trial=none."
            )
        return DataError(
            f"{problem} The repeats differ in {listing(telling)}. If trial numbers restart there, "
            f"say --reset-at {telling[0]} for learning that starts afresh, --by {telling[0]} for "
            f"separate parameters, or --column session={telling[0]} --reset-at none for learning "
            "that carries on."
        )

    def times(self, column: Any) -> np.ndarray:
        cells = self.table.cells(column)
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu":
            return cells.to_numpy()
        times = self.table.numbers(column)
        self.table.refuse(
            np.isnan(times),
            f"'{column}' is empty, so the row has no place in time. Fill it in, or "
            f'leave such rows out with --where "not missing({column})".',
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
            times = _times_of(names.tolist(), column, matters=column not in self.resets_at)
            if times is not None:
                self._ranks[column] = relabel(codes, times, sorted(set(times)))[0]
            else:
                self._ranks[column] = pd.factorize(self.unit * len(names) + codes)[0]
        return self._ranks[column]


def _times_of(labels: list[Any], column: Any, matters: bool) -> list[Any] | None:
    """Sort keys for numbers, dates and labels such as `day10`; None if only the rows can tell."""
    numbers = [as_number(label) for label in labels]
    if None not in numbers:
        # As text, 1.1 and 1.10 may be different sessions.
        return numbers if len(set(numbers)) == len(numbers) else None
    texts = [str(label) for label in labels]
    if len({re.sub(r"[0-9]+", "0", text) for text in texts}) > 1:
        return None
    keys = [(natural_key(text), text) for text in texts]
    dates = [
        re.match(r"([0-9]{1,2})[./-]([0-9]{1,2})[./-]([0-9]{2,4})(.*)", text) for text in texts
    ]
    parts = [(int(d[3]), int(d[1]), int(d[2]), natural_key(d[4])) for d in dates if d]
    if len(parts) < len(texts) or not matters:
        return keys
    readings = [parts, [(year, b, a, rest) for year, a, b, rest in parts]]
    possible = [r for r in readings if all(date[1] <= 12 for date in r)]
    if len({tuple(sorted(range(len(r)), key=r.__getitem__)) for r in possible}) != 1:
        raise DataError(
            f"The dates in '{column}', such as {texts[0]}, sort differently if the day or the "
            "month comes first. Write them as year-month-day."
        )
    return possible[0]
