"""A user's table, read cell by cell as labels or numbers, with the place of every row."""

import contextlib
import dataclasses
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from rlmaps.core.labels import EMPTY, FAILED, UNCOMPUTED, as_number, canonical, simplify
from rlmaps.data.codebook import NUMBER, Codebook
from rlmaps.data.options import Reading, is_none
from rlmaps.data.synonyms import synonyms_of
from rlmaps.errors import DataError, listing, option

Rows = Bool[np.ndarray, " row"]
Codes = Int[np.ndarray, " row"]

_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}


@dataclasses.dataclass(frozen=True)
class Table:
    """A frame whose rows know where they came from. Cells from files are still text.

    Args:
        locate: the place, for messages, of a row of the whole frame.
        kept: the rows of the whole frame that this table consists of, or None for all.
        decimal_comma: commas do not separate the fields, so they may be decimal marks.
        lacking: for a column that some of a folder's files lack, one of those files.
        notes: what was left out or assumed on the way here, for the summary.
        file_starts: the first row of each file, where it was joined from several.
        is_in_time: those files are known to be in order of time.
        joined: columns from a table of covariates, which play a role only if they are named.
        codebook: the user's options, once a model is to read it.
        follows_roles: `find` and `matching` take a name for the role that `--column` gives it.
    """

    frame: pd.DataFrame
    locate: Callable[[int], str]
    kept: Codes | None = None
    decimal_comma: bool = False
    lacking: dict[Any, str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    file_starts: Sequence[int] = ()
    is_in_time: bool = False
    joined: tuple[Any, ...] = ()
    codebook: Codebook = dataclasses.field(default_factory=lambda: Codebook(Reading.of({})))
    follows_roles: bool = False

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "Table":
        named = [name for name in frame.index.names if name and name not in frame.columns]
        if named:
            frame = frame.assign(**{str(n): frame.index.get_level_values(n) for n in named})
        return cls(frame, lambda row: f"row {frame.index[row]}")

    def __len__(self) -> int:
        return len(self.frame if self.kept is None else self.kept)

    @property
    def reading(self) -> Reading:
        return self.codebook.reading

    @property
    def readable(self) -> list[Any]:
        """The columns whose `cells` can be had."""
        names = self.frame.columns
        return [name for name in names[~names.duplicated(keep=False)] if name not in self.lacking]

    def noting(self, *notes: str) -> "Table":
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def only(self, rows: Rows) -> "Table":
        kept = np.flatnonzero(rows) if self.kept is None else self.kept[rows]
        return dataclasses.replace(self, kept=kept)

    def assign(self, columns: dict[Any, Any]) -> "Table":
        """A copy with columns added or replaced. It must have all its rows."""
        frame = self.frame.copy(deep=False)
        for name, values in columns.items():
            frame[name] = values
            self.codebook.note_made(name)
        return dataclasses.replace(self, frame=frame)

    def repeat(self, times: int | Codes) -> "Table":
        """A copy that has each row so many times in turn."""
        rows = np.arange(len(self.frame)).repeat(times)
        return dataclasses.replace(
            self,
            frame=self.frame.iloc[rows],
            locate=lambda row: self.locate(int(rows[row])),
            file_starts=np.searchsorted(rows, self.file_starts).tolist(),
        )

    def file_of(self, rows: Codes) -> Codes:
        return np.searchsorted(
            self.file_starts, rows if self.kept is None else self.kept[rows], side="right"
        )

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
        if self.follows_roles:
            self.codebook.sought.update(names)
            if stated := [name for name in names if name in self.reading.columns]:
                return [x for x in map(self.stated, stated) if x is not None]
        wanted = {simplify(name) for name in names}
        return [x for x in self.frame.columns if simplify(x) in wanted and x not in self.joined]

    def stated(self, role: str) -> Any:
        """The column that `--column` gives a role, or None if it says none."""
        name, plain = self.reading.columns[role], dataclasses.replace(self, follows_roles=False)
        column = None if is_none(name) else plain.find(name, f"--column {role}={name}")
        self.codebook.roles[role] = column
        return column

    def column_for(self, role: str, synonyms: Sequence[str] = ()) -> Any:
        """The column that plays a role by `--column`, its name or a synonym; or None."""
        self.codebook.sought.add(role)
        if role in self.reading.columns:
            return self.stated(role)
        taken = {simplify(name) for name in self.reading.columns.values()}
        for names in ([role], *synonyms_of(role, synonyms)):
            for column in (x for x in self.matching(names) if simplify(x) not in taken):
                return self.codebook.roles.setdefault(role, column)
        return None

    def find(self, name: Any, purpose: str) -> Any:
        is_exact = name in self.frame.columns and not self.follows_roles
        found = [name] if is_exact else dataclasses.replace(self, joined=()).matching([name])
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

    def missing_in(self, column: Any) -> tuple[str, ...] | None:
        """The column's codes for no value, or None if `--missing` does not name it."""
        return self.codebook.missing(column)

    def coded(
        self, column: Any, kind: str = "choice", empty: Collection[str] = EMPTY
    ) -> tuple[Codes, list[Any]]:
        """The same after `--missing` and `--recode`, with labels in their canonical form."""
        stated, recodes = self.missing_in(column), self.codebook.recodes(column, kind)
        empty = {""} if stated == () and kind != NUMBER else set(empty) - recodes.keys()
        codes, labels = self.labels(column, empty | {""})
        dropped = {canonical(code, self.decimal_comma) for code in stated or ()}
        self.refuse_failed(column, codes, [None if x in dropped else x for x in labels])
        if "" in recodes and (codes < 0).any():
            codes, labels = np.where(codes < 0, len(labels), codes), [*labels, ""]

        def cleaned(label: Any) -> Any:
            plain = canonical(label, self.decimal_comma)
            if plain in dropped:
                return None
            if plain in recodes:
                return self.codebook.recode(recodes[plain], column, kind)
            return label if kind == NUMBER else plain

        return relabel(codes, [cleaned(label) for label in labels])

    def refuse_failed(self, column: Any, codes: Codes, labels: list[Any]) -> None:
        if FAILED.isdisjoint(labels):
            return
        self.refuse(
            np.array([label in FAILED for label in labels] + [False])[codes],
            lambda row: (
                f"'{column}' is a formula that has no stored value. Open the workbook and save it."
                if labels[codes[row]] == UNCOMPUTED
                else f"'{column}' is {labels[codes[row]]}, a formula that failed. Correct it, or "
                f"say {option('missing', f'{column}={labels[codes[row]]}')} if it has no value."
            ),
        )

    def numbers(self, column: Any) -> Float[np.ndarray, " row"]:
        """The column as numbers, after `--recode`. It is NaN where empty or a `--missing` code."""
        missing = self.missing_in(column) or ()
        values = None if self.codebook.recodes(column, NUMBER) else self._cast(column, missing)
        if values is None:
            values = self._parse(column)
        else:
            for number in (x for x in map(as_number, missing) if x is not None):
                values = np.where(values == number, np.nan, values)
        self.refuse(np.isinf(values), f"'{column}' is infinite. Correct or empty it.")
        return values

    def _cast(self, column: Any, missing: Collection[str]) -> np.ndarray | None:
        """The quick way, for cells that are all plain numbers or empty."""
        cells = self.cells(column)
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(float, na_value=np.nan)
        try:
            text = pa.array(cells, pa.large_string(), from_pandas=True)
        except pa.ArrowException:
            return None
        with contextlib.suppress(pa.ArrowException):
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_empty = pc.is_in(text, pa.array([*EMPTY, *missing], pa.large_string()))
        with contextlib.suppress(pa.ArrowException):
            return pc.if_else(is_empty, None, text).cast("f8").to_numpy(zero_copy_only=False)
        return None

    def _parse(self, column: Any) -> Float[np.ndarray, " row"]:
        codes, labels = self.coded(column, NUMBER)
        numbers = [_TRUTHS.get(str(x).casefold(), as_number(x, True)) for x in labels]

        def problem(row: int) -> str:
            label = labels[codes[row]]
            return (
                f"'{column}' is '{label}', where a number is expected. Say "
                f"{option('missing', f'{column}={label}')} if that stands for no value, or give "
                f"its number, as in {option('recode', f'{column}:{label}=1')} for 1."
            )

        self.refuse(np.array([number is None for number in numbers] + [False])[codes], problem)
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
    is_whole = isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu"
    if len(cells) <= 10_000 or not (is_whole or cells.dtype == "str"):
        return pd.factorize(cells)
    values = cells.to_numpy() if is_whole else cells.array
    if np.count_nonzero(values[1:1000] != values[:999]) < 100:
        heads = np.append(True, values[1:] != values[:-1])
        codes, distinct = pd.factorize(pd.Index(values[heads]))
        return np.repeat(codes, np.diff(np.flatnonzero(heads), append=len(values))), distinct
    if not is_whole:
        # pandas would copy the codes twice, the second time into 64 bits.
        coded = pa.table({"": cells})[0].dictionary_encode().combine_chunks()
        return coded.indices.fill_null(-1).to_numpy(), pd.Index(coded.dictionary, dtype="str")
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


def changes(codes: np.ndarray) -> Rows:
    """True on the first row and wherever the value differs from the row before."""
    changed = np.ones(len(codes), bool)
    np.not_equal(codes[1:], codes[:-1], out=changed[1:])
    return changed


def returns(codes: Codes) -> Rows:
    """The rows where a value comes back after others."""
    heads = np.flatnonzero(changes(codes))
    comes_back = np.zeros(len(codes), bool)
    comes_back[heads] = pd.Index(codes[heads]).duplicated()
    return comes_back
