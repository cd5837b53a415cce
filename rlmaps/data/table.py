"""A user's table, read cell by cell as labels or numbers, with the place of every row."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from rlmaps.errors import DataError, listing

Rows = Bool[np.ndarray, " row"]
Codes = Int[np.ndarray, " row"]

EMPTY = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "None", "null", "NULL", "."}
)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}


def simplify(name: object) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name)).casefold()


def as_number(label: Any, decimal_comma: bool = False) -> float | None:
    """The number that a label spells, if it spells one."""
    if isinstance(label, str):
        text = label.strip().replace("\N{MINUS SIGN}", "-")
        text = text.replace(",", ".") if decimal_comma else text
        return float(text) if _NUMBER.fullmatch(text) else None
    return float(label) if isinstance(label, int | float | np.number | np.bool_) else None


@dataclasses.dataclass(frozen=True)
class Table:
    """A frame whose rows know where they came from. Cells from files are still text.

    Args:
        locate: the place, for messages, of a row of the whole frame.
        kept: the rows of the whole frame that this table consists of, or None for all.
        decimal_comma: commas do not separate the fields, so they may be decimal marks.
        lacking: for a column that some of a folder's files lack, one of those files.
    """

    frame: pd.DataFrame
    locate: Callable[[int], str]
    kept: Codes | None = None
    decimal_comma: bool = False
    lacking: dict[Any, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "Table":
        named = [name for name in frame.index.names if name and name not in frame.columns]
        if named:
            frame = frame.assign(**{str(n): frame.index.get_level_values(n) for n in named})
        return cls(frame, lambda row: f"row {frame.index[row]}")

    def __len__(self) -> int:
        return len(self.frame if self.kept is None else self.kept)

    def only(self, rows: Rows) -> "Table":
        kept = np.flatnonzero(rows) if self.kept is None else self.kept[rows]
        return dataclasses.replace(self, kept=kept)

    def assign(self, columns: dict[Any, Any]) -> "Table":
        """A copy with columns added or replaced. It must have all its rows."""
        return dataclasses.replace(self, frame=self.frame.assign(**columns))

    def repeat(self, times: int) -> "Table":
        """A copy that has each row so many times in turn."""
        frame = self.frame.iloc[np.arange(len(self.frame)).repeat(times)]
        return dataclasses.replace(self, frame=frame, locate=lambda row: self.locate(row // times))

    def place(self, row: int) -> str:
        return self.locate(int(row if self.kept is None else self.kept[row]))

    def refuse(self, rows: Rows, problem: str | Callable[[int], str]) -> None:
        """Raise an error about the first of these rows, if there is any."""
        if rows.any():
            row, count = int(rows.argmax()), int(rows.sum())
            others = f" (and {count - 1:,} more rows)" if count > 1 else ""
            text = problem if isinstance(problem, str) else problem(row)
            raise DataError(f"At {self.place(row)}{others}: {text}")

    def matching(self, names: Collection[str]) -> list[Any]:
        """The columns with any of these names, whatever their case and punctuation."""
        wanted = {simplify(name) for name in names}
        return [column for column in self.frame.columns if simplify(column) in wanted]

    def find(self, name: Any, purpose: str) -> Any:
        found = [name] if name in self.frame.columns else self.matching([name])
        if len(found) != 1:
            raise DataError(
                f"{purpose} names the column '{name}', which the table does not have. "
                f"Its columns are: {listing(self.frame.columns, 30)}."
            )
        return found[0]

    def cells(self, column: Any) -> pd.Series:
        if column in self.lacking:
            raise DataError(
                f"{self.lacking[column]} has no column '{column}', as other files do. Add it, or "
                "move the file away."
            )
        cells = self.frame[column]
        if isinstance(cells, pd.DataFrame):
            raise DataError(f"The table has two columns named '{column}'. Rename one of them.")
        return cells if self.kept is None else cells.iloc[self.kept]

    def labels(self, column: Any, empty: Collection[str] = EMPTY) -> tuple[Codes, list[Any]]:
        """Each row's position among the column's distinct values, or -1 where it is empty."""
        try:
            codes, distinct = _factorize(self.cells(column))
        except TypeError as error:
            raise DataError(f"The column '{column}' must hold one value in each row.") from error
        labels = distinct.tolist()
        if pd.api.types.is_numeric_dtype(distinct):
            return codes, labels
        stripped = [label.strip() if isinstance(label, str) else label for label in labels]
        return relabel(codes, [None if x in empty else x for x in _spelt_alike(stripped)])

    def numbers(self, column: Any, missing: Collection[str] = ()) -> Float[np.ndarray, " row"]:
        """The column as numbers, with NaN where it is empty or holds one of the `missing` codes."""
        cells = self.cells(column)
        if pd.api.types.is_numeric_dtype(cells):
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            values = self._parse(column, EMPTY | set(missing))
        for code in missing:
            if (number := as_number(code)) is not None:
                values = np.where(values == number, np.nan, values)
        self.refuse(np.isinf(values), f"'{column}' is infinite. Correct or empty it.")
        return values

    def _parse(self, column: Any, empty: Collection[str]) -> Float[np.ndarray, " row"]:
        try:
            text = pa.array(self.cells(column), pa.large_string(), from_pandas=True)
            text = pc.if_else(pc.is_in(text, pa.array(empty, pa.large_string())), None, text)
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowException:
            codes, labels = self.labels(column, empty)
        numbers = [_TRUTHS.get(str(x).casefold(), as_number(x, True)) for x in labels]
        self.refuse(
            np.array([number is None for number in numbers] + [False])[codes],
            lambda row: (
                f"'{column}' is '{labels[codes[row]]}', where a number is expected. "
                "If that stands for no value, say so with --missing "
                f"'{column}={labels[codes[row]]}'."
            ),
        )
        self._refuse_thousands(column, codes, labels)
        return np.array([*numbers, np.nan], float)[codes]

    def _refuse_thousands(self, column: Any, codes: Codes, labels: list[Any]) -> None:
        """Commas are decimal marks only if some cell shows that they cannot be grouping digits."""
        commas = np.array(["," in str(label) for label in labels] + [False])
        grouped = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
        points = any("." in str(label) for label in labels)
        if points or all(grouped.fullmatch(str(x)) for x in labels if "," in str(x)):
            self.refuse(
                commas[codes],
                lambda row: (
                    f"the comma in '{column}' = '{labels[codes[row]]}' could mark decimals "
                    "or thousands. Save the column without thousands separators, or with decimal "
                    "points."
                ),
            )


def _factorize(cells: pd.Series) -> tuple[Codes, pd.Index]:
    """Subjects and sessions come in long stretches, of which only the first rows need hashing."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu" and len(cells) > 10_000:
        values = cells.to_numpy()
        if np.count_nonzero(np.diff(values[:1000])) < 100:
            heads = np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
            codes, distinct = pd.factorize(cells.iloc[heads])
            return np.repeat(codes, np.diff(heads, append=len(values))), distinct
        if 0 <= values.min() <= values.max() < 8:
            # Choices are a few small numbers, which a table turns into codes faster than hashing.
            distinct = pd.unique(values[:1000])
            table = np.full(8, -1)
            table[distinct] = range(len(distinct))
            if (codes := table.take(values)).min() >= 0:
                return codes, pd.Index(distinct)
    return pd.factorize(cells)


def _spelt_alike(labels: list[Any]) -> list[Any]:
    """macOS may save é as two characters. Such a label takes the spelling that came first."""
    firsts: dict[str, str] = {}
    return [
        firsts.setdefault(unicodedata.normalize("NFC", x), x)
        if isinstance(x, str) and not x.isascii()
        else x
        for x in labels
    ]


def relabel(
    codes: Codes, labels: list[Any], order: list[Any] | None = None
) -> tuple[Codes, list[Any]]:
    """Merge equal labels and drop those that are None. They keep their order unless given one."""
    if order is None:
        order = [label for label in dict.fromkeys(labels) if label is not None]
    if order == labels:
        return codes, order
    position = {label: i for i, label in enumerate(order)}
    return np.array([position.get(label, -1) for label in labels] + [-1])[codes], order


def natural_key(label: Any) -> tuple[Any, ...]:
    """Sorts numbers by value, and `s9` before `s10`."""
    if not isinstance(label, str) and as_number(label) is not None:
        return (0, label)
    pieces = re.split(r"([0-9]+)", str(label))
    return (1, *(int(piece) if i % 2 else piece.casefold() for i, piece in enumerate(pieces)))
