"""Writing a table in the format that its file's name asks for."""

import collections
import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rlmaps.errors import RlmapsError
from rlmaps.results.suffixes import COMPRESSORS, OTHERS, TEXT, USUAL, format_of

Writer = Callable[[pd.DataFrame, IO[bytes]], None]

# How text starts that a spreadsheet would compute, or that looks as if it were guarded already.
FORMULA = "'*[=+@-]."
_NEEDS_QUOTES = '[",\t\r\n]'
_ROWS_IN_A_SHEET = 2**20 - 1
_ROWS_AT_ONCE = 1 << 16
_QUOTE, _NEWLINE, _EMPTY = (pa.scalar(x, pa.large_string()) for x in ('"', "\n", ""))


def writer_for(path: Path) -> Writer:
    """A name that says nothing gets CSV. One that promises what cannot be written is refused."""
    kind, suffix = format_of(path), path.suffix.lower()
    text = functools.partial(write_csv, delimiter="\t" if kind == ".tsv" else ",")
    writers: dict[str, Writer] = {".xlsx": _write_workbook, ".parquet": _write_parquet}
    if suffix in writers:
        return writers[suffix]
    if suffix == ".zip" or (kind in (*USUAL, *OTHERS) and kind not in TEXT):
        raise RlmapsError(f"Cannot write {path}: save a table as .csv, .tsv, .xlsx or .parquet.")
    if suffix not in COMPRESSORS:
        return text

    def compressed(table: pd.DataFrame, file: IO[bytes]) -> None:
        with COMPRESSORS[suffix].open(file, "wb") as inner:
            text(table, inner)

    return compressed


def _write_parquet(table: pd.DataFrame, file: IO[bytes]) -> None:
    import pyarrow.parquet

    columns = (x.astype("string") if x.dtype == np.dtype(object) else x for _, x in table.items())
    arrays = [pa.array(cells, from_pandas=True) for cells in columns]
    pyarrow.parquet.write_table(pa.table(arrays, list(table.columns.map(str))), file)


def _write_workbook(table: pd.DataFrame, file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(table) > _ROWS_IN_A_SHEET:
        raise RlmapsError(f"A workbook cannot hold {len(table):,} rows. Save them as .csv.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if isinstance(value, int | float) and abs(value) < np.inf:
            return value
        if pd.isna(value):
            return None
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        # Text stays text, even where it looks like a formula.
        text.data_type = "s"
        return text

    for row in (table.columns, *table.astype(object).itertuples(index=False, name=None)):
        sheet.append([cell(value) for value in row])
    book.save(file)


def write_csv(table: pd.DataFrame, file: IO[bytes], delimiter: str = ",") -> None:
    """With quotes only where needed. pandas is ten times slower, and Arrow quotes all text."""
    names = _fields(pd.Series(table.columns.map(str))).to_pylist()
    file.write((delimiter.join(names) + "\n").encode())
    between = pa.scalar(delimiter, pa.large_string())
    waiting: collections.deque[Future[pa.Buffer]] = collections.deque()
    with ThreadPoolExecutor(threads := min(pa.cpu_count(), 8)) as pool:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            waiting.append(pool.submit(_lines, table.iloc[start : start + _ROWS_AT_ONCE], between))
            if len(waiting) > 2 * threads:
                file.write(waiting.popleft().result())
        for piece in waiting:
            file.write(piece.result())


def _lines(rows: pd.DataFrame, between: pa.Scalar) -> pa.Buffer:
    *others, last = (_fields(cells) for _, cells in rows.items())
    last = pc.binary_join_element_wise(last, _NEWLINE, _EMPTY, null_handling="replace")
    lines = pc.binary_join_element_wise(*others, last, between, null_handling="replace")
    # A new array of text holds its entries end to end.
    _, ends, text = lines.buffers()
    return text[: np.frombuffer(ends, np.int64)[len(lines)]]


def _fields(cells: pd.Series) -> pa.Array:
    if pd.api.types.is_bool_dtype(cells) or not pd.api.types.is_numeric_dtype(cells):
        return _guarded(_whole(pa.array(cells.astype("string"), pa.large_string())))
    numbers = _whole(pa.array(cells, from_pandas=True))
    # Spelling a float takes long, and rewards and subjects' parameters repeat.
    if pa.types.is_float64(numbers.type) and len(numbers[:512].unique()) < 64:
        coded = numbers.dictionary_encode()
        return coded.dictionary.cast(pa.large_string()).take(coded.indices)
    return numbers.cast(pa.large_string())


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _guarded(text: pa.Array) -> pa.Array:
    """Text that a spreadsheet neither computes nor splits."""
    if not pc.any(pc.match_substring_regex(text.unique(), f"^{FORMULA}|{_NEEDS_QUOTES}")).as_py():
        return text
    # Reading takes the apostrophe off again.
    is_formula = pc.and_not(
        pc.match_substring_regex(text, f"^{FORMULA}"),
        pc.match_substring_regex(text, r"^[+-][\d.,]+([eE][+-]?\d+)?$"),
    )
    text = pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    doubled = pc.replace_substring(text, '"', '""')
    quoted = pc.binary_join_element_wise(_QUOTE, doubled, _QUOTE, _EMPTY)
    return pc.if_else(pc.match_substring_regex(text, _NEEDS_QUOTES), quoted, text)
