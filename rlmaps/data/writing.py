"""CSV with quotes only where needed. pandas is ten times slower, and Arrow quotes all text."""

import collections
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# How text starts that a spreadsheet would compute, or that looks as if it were guarded already.
FORMULA = "'*[=+@-]."
_NEEDS_QUOTES = '[",\r\n]'
_ROWS_AT_ONCE = 1 << 16
_COMMA, _QUOTE, _NEWLINE, _EMPTY = (pa.scalar(x, pa.large_string()) for x in (",", '"', "\n", ""))


def write_csv(table: pd.DataFrame, file: IO[bytes]) -> None:
    file.write((",".join(_fields(pd.Series(table.columns.map(str))).to_pylist()) + "\n").encode())
    waiting: collections.deque[Future[pa.Buffer]] = collections.deque()
    with ThreadPoolExecutor(threads := min(pa.cpu_count(), 8)) as pool:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            waiting.append(pool.submit(_lines, table.iloc[start : start + _ROWS_AT_ONCE]))
            if len(waiting) > 2 * threads:
                file.write(waiting.popleft().result())
        for piece in waiting:
            file.write(piece.result())


def _lines(rows: pd.DataFrame) -> pa.Buffer:
    *others, last = (_fields(cells) for _, cells in rows.items())
    last = pc.binary_join_element_wise(last, _NEWLINE, _EMPTY, null_handling="replace")
    lines = pc.binary_join_element_wise(*others, last, _COMMA, null_handling="replace")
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
