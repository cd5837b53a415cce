"""The columns that formulas name, as levels or numbers."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Num

from rlmaps.core.labels import as_number, canonical, natural_key
from rlmaps.core.model import OF_FORMULA
from rlmaps.data.table import Table
from rlmaps.errors import DataError, listing

Coded = Num[np.ndarray, " row"]


@dataclasses.dataclass(frozen=True)
class Variable:
    """A column, coded by the place of each cell among its `levels`.

    Numbers have two levels: their only two, or else about a standard deviation below and above
    their mean. Then the code `is_continuous`, and runs between and beyond 0 and 1.

    Args:
        baseline: the level that effects are differences from.
        first: the level that the table begins with. Unlike the baseline, no renaming moves it.
    """

    column: str
    levels: tuple[Any, ...]
    is_numeric: bool = False
    is_continuous: bool = False
    baseline: int = 0
    first: int = 0

    @classmethod
    def of(cls, table: Table, column: Any, labelled: dict[str, str | None]) -> "Variable":
        name, labels = str(column), _labels(table, column)[1]
        if len(labels) < 2:
            raise DataError(f"'{column}' has one value throughout, so it can have no effect.")
        numbers = sum(as_number(label, True) is not None for label in labels[:1000])
        if name not in labelled and numbers > max(len(labels[:1000]) / 2, 1):
            return cls._of_numbers(name, _numbers(table, column))
        levels = sorted(labels, key=lambda x: (natural_key(x), str(x)))
        variable = cls(name, tuple(map(_text, levels)), first=levels.index(labels[0]))
        baseline = labelled.get(name)
        return dataclasses.replace(
            variable, baseline=int(variable.places([baseline])[0]) if baseline else 0
        )

    @classmethod
    def _of_numbers(cls, name: str, values: np.ndarray) -> "Variable":
        low, high = float(values.min()), float(values.max())
        if low == high:
            raise DataError(f"'{name}' has one value throughout, so it can have no effect.")
        if ((values == low) | (values == high)).all():
            return cls(name, (low, high), True, first=int(values[0] == high))
        mean, sd = float(values.mean()), float(values.std())
        digits = 1 - math.floor(math.log10(sd))
        return cls(name, (round(mean - sd, digits), round(mean + sd, digits)), True, True)

    @property
    def key(self) -> str:
        """The name of its code among a step's columns."""
        return OF_FORMULA + self.column

    def coded(self, table: Table) -> Coded:
        column = table.find(self.column, "The formula")
        if self.is_continuous:
            return self.places(_numbers(table, column))
        if self.is_numeric:
            distinct, codes = np.unique(_numbers(table, column), return_inverse=True)
            return self.places(distinct)[codes]
        codes, labels = _labels(table, column)
        return self.places(labels)[codes]

    def places(self, labels: Sequence[Any] | np.ndarray) -> Coded:
        if self.is_continuous:
            return (np.asarray(labels, float) - self.levels[0]) / np.ptp(self.levels)
        known = {canonical(x): i for i, x in enumerate(self.levels)}
        known |= {_text(x): i for i, x in enumerate(self.levels)}
        found = np.array([known.get(_text(x), known.get(canonical(x), -1)) for x in labels])
        if (found < 0).any():
            raise DataError(
                f"'{self.column}' has the levels {listing(map(_text, self.levels))}, and not "
                f"'{_text(labels[int(found.argmin())])}'."
            )
        return found.astype(np.int32)

    def word(self, place: int | None = None) -> str:
        """The column, or one of its levels, as a part of a coefficient's name."""
        words = [_plain(_text(x)) for x in self.levels]
        if len(set(words)) < len(words):
            words = [f"{x}_{i + 1}" for i, x in enumerate(words)]
        return _plain(self.column) + ("" if place is None else f"_{words[place]}")

    def label(self, place: int) -> str:
        """Of the effect that goes to a level."""
        return self.column if self.is_numeric else f"{self.column}: {self.levels[place]}"

    def changes(self) -> list[tuple[int, int, float]]:
        """From which level to which an effect goes, and over how many units."""
        if self.is_numeric:
            return [(0, 1, self.levels[1] - self.levels[0])]
        return [(self.baseline, i, 1.0) for i in range(len(self.levels)) if i != self.baseline]


def _text(label: Any) -> str:
    return str(canonical(label) if isinstance(label, float) else label)


def _plain(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", text).strip("_")


def _labels(table: Table, column: Any) -> tuple[np.ndarray, list[Any]]:
    codes, labels = table.labels(column)
    _refuse_empty(table, column, codes < 0)
    return codes, labels


def _numbers(table: Table, column: Any) -> np.ndarray:
    values = table.numbers(column)
    _refuse_empty(table, column, np.isnan(values))
    return values


def _refuse_empty(table: Table, column: Any, rows: np.ndarray) -> None:
    table.refuse(
        rows,
        f"'{column}' is empty, but a formula needs it. Fill it in, or leave the rows out with "
        "--where.",
    )
