"""Reading delimited text. Every cell stays text until its role is known."""

import collections
import contextlib
import csv
import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlmaps.data.table import Table
from rlmaps.data.writing import FORMULA
from rlmaps.errors import DataError

_DELIMITERS = "\t;,| "
_SAMPLE_LINES = 60


def read_text(path: Path, content: bytes, row: str = "line") -> Table:
    cells, lines, delimiter = _read_cells(path, content)
    return Table(cells.to_pandas(), lambda i: f"{path}, {row} {lines[i]}", None, delimiter != ",")


def _read_cells(path: Path, content: bytes) -> tuple[pa.Table, np.ndarray, str]:
    """The rows under the header that are not empty, their line numbers, and the delimiter."""
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
        delimiter, skipped, header = _find_header(list(itertools.islice(text, _SAMPLE_LINES)), path)
        cells, blank_lines = _parse(content, delimiter, skipped + 1, len(header), path)
    except (UnicodeDecodeError, csv.Error, pa.ArrowInvalid) as error:
        raise DataError(
            f"{path} is not delimited UTF-8 text ({error}). Save it as 'CSV UTF-8'."
        ) from error
    lines = np.arange(skipped + 2, skipped + 2 + len(cells) + len(blank_lines), dtype=np.int32)
    if blank_lines:
        lines = np.delete(lines, np.array(blank_lines, int) - skipped - 2)
    filled = np.zeros(len(cells), bool)
    for column in cells.columns:
        if not filled.all():
            filled |= ~pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
    if not filled.all():
        cells, lines = cells.filter(filled), lines[filled]
    if b"'" in content:
        # An apostrophe that keeps a spreadsheet from taking a label for a formula is not part of
        # it.
        cells = pa.table(
            [pc.replace_substring_regex(x, f"^'({FORMULA})", r"\1") for x in cells.columns],
            cells.column_names,
        )
    return cells.rename_columns([name.strip() for name in header]), lines, delimiter


def _find_header(lines: list[str], path: Path) -> tuple[str, int, list[str]]:
    """The delimiter, and the first line that is about as wide and as full as the table."""
    layouts = []
    for delimiter in _DELIMITERS:
        rows = [next(csv.reader([line], delimiter=delimiter), []) for line in lines]
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            continue
        width = widths.most_common(1)[0][0]
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        enough = max(filled[i] for i, row in enumerate(rows) if len(row) == width) // 2 + 1
        enough = max(enough, 2)
        top = next(
            (i for i, row in enumerate(rows) if filled[i] >= enough and lines[i][0] != "#"), None
        )
        if top is not None:
            agreeing = sum(len(row) == len(rows[top]) for row in rows[top:])
            layouts.append(((delimiter != " ", agreeing, widths[width]), delimiter, top, rows[top]))
    if not layouts:
        raise DataError(
            f"{path} holds no table. It needs a header line and rows, with commas, tabs or "
            "semicolons between the columns."
        )
    return max(layouts, key=lambda layout: layout[0])[1:]


def _parse(
    content: bytes, delimiter: str, skipped: int, width: int, path: Path
) -> tuple[pa.Table, list[int]]:
    blank_lines, ragged = [], []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(delimiter + " \t"):
            ragged.append(row)
            return "error"
        blank_lines.append(row.number)
        return "skip"

    def read(handler: Any) -> pa.Table:
        names = [str(i) for i in range(width)]
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=not handler, skip_rows=skipped, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )

    with contextlib.suppress(pa.ArrowInvalid):
        return read(None), []
    try:
        # Only a single thread knows the numbers of the lines that are amiss.
        cells = read(on_ragged)
    except pa.ArrowInvalid as error:
        if ragged:
            raise DataError(
                f"At {path}, line {ragged[0].number}: there are {ragged[0].actual_columns} fields "
                f"where the header has {width}. Mend or remove the line: {ragged[0].text[:80]!r}"
            ) from error
        if len(content.splitlines()) <= skipped:
            raise DataError(f"{path} has a header but no rows.") from error
        raise
    return cells, blank_lines
