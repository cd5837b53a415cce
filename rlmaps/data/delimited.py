"""Reading delimited text. Every cell stays text until its role is known."""

import codecs
import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlmaps.data.table import Table
from rlmaps.errors import DataError
from rlmaps.results.writing import FORMULA

_DELIMITERS = "\t;,| "
_SAMPLE_LINES = 60
# Among all code pages, a few accented names are too little to tell the right one by.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
# Gorilla ends its files with these words, and DOS with this character.
_END = re.compile(rb'(?<=[\r\n])(?:"?END OF FILE"?[,;\t"]*|\x1a)\s*\Z')


class _Layout(NamedTuple):
    """`skipped` lines stand above the header. Aligned columns have any number of spaces between."""

    delimiter: str
    is_aligned: bool
    skipped: int
    header: list[str]


def read_text(source: Any, content: bytes) -> Table:
    encoding, content = _as_utf8(source, content)
    table = _table_of(source, content.removeprefix(codecs.BOM_UTF8), "line")
    return table if "utf" in encoding else table.noting(f"the text is {encoding}")


def _as_utf8(source: Any, content: bytes) -> tuple[str, bytes]:
    from charset_normalizer import from_bytes

    text = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if text is None:
        raise DataError(f"{source} is not text in a usual encoding. Save it as 'CSV UTF-8'.")
    return text.encoding, content if text.encoding == "utf_8" else str(text).encode()


def read_cells(source: Any, rows: Iterable[Sequence[Any]]) -> Table:
    """A sheet goes the way of text, which knows about titles and empty rows."""
    return _table_of(source, _with_tabs(rows), "row")


def _with_tabs(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(rows)
    return text.getvalue().encode()


def _table_of(source: Any, content: bytes, unit: str) -> Table:
    end = _END.search(content, max(len(content) - 5000, 0))
    content = content[: end.start()] if end else content
    top = list(itertools.islice(_lines(content), _SAMPLE_LINES))
    try:
        layout = _find_layout(top, source)
        if layout.is_aligned:
            content = _with_tabs(_split(line, " ", True) for line in _lines(content))
            layout = layout._replace(delimiter="\t")
        cells, lines = _rows(source, content, layout, unit == "line")
    except (csv.Error, pa.ArrowInvalid) as error:
        raise DataError(f"{source} is not delimited text ({error}). Save it as CSV.") from error
    if b"'" in content:
        # An apostrophe that keeps a spreadsheet from computing a label is not part of it.
        cells = pa.table(
            [pc.replace_substring_regex(x, f"^'({FORMULA})", r"\1") for x in cells.columns],
            cells.column_names,
        )
    title = top[0].strip("\t;, \r\n")[:40]
    above = f"the header is {unit} {layout.skipped + 1}" + f", below '{title}'" * bool(title)
    return Table(
        cells.rename_columns([name.strip() for name in layout.header]).to_pandas(),
        lambda i: f"{source}, {unit} {lines[i]}",
        decimal_comma=layout.delimiter != ",",
        notes=(above,) * bool(layout.skipped) + ("the last line marks the end",) * bool(end),
    )


def _lines(content: bytes) -> Iterable[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _split(line: str, delimiter: str, is_aligned: bool) -> list[str]:
    line = line.strip() if is_aligned else line
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=is_aligned), [])


def _find_layout(lines: list[str], source: Any) -> _Layout:
    """The header is the first line that is about as wide and as full as the table."""
    layouts = []
    for delimiter, is_aligned in (*((x, False) for x in _DELIMITERS), (" ", True)):
        rows = [_split(line, delimiter, is_aligned) for line in lines]
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            continue
        width = widths.most_common(1)[0][0]
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        fullest = max(filled[i] for i, row in enumerate(rows) if len(row) == width)
        tops = (i for i in range(len(rows)) if filled[i] > max(fullest // 2, 1))
        if (top := next((i for i in tops if lines[i][0] != "#"), None)) is None:
            continue
        header = _completed(rows[top], [row for row in rows[top + 1 :] if row])
        agreeing = sum(len(row) == len(header) for row in rows[top + 1 :])
        # Under a header that is padded with spaces, two in a row do not enclose an empty cell.
        is_padded = delimiter == " " and not is_aligned and "" in rows[top][1:-1]
        merit = delimiter != " ", not is_padded, agreeing, widths[width]
        layouts.append((merit, _Layout(delimiter, is_aligned, top, header)))
    if not layouts:
        raise DataError(
            f"{source} holds no table. It needs a header line and rows, with commas, tabs or "
            "semicolons between the columns."
        )
    return max(layouts, key=lambda layout: layout[0])[1]


def _completed(header: list[str], rows: list[list[str]]) -> list[str]:
    """R gives its row names no header, and some programs end every row with a delimiter."""
    if len(rows) < 2 or any(len(row) != len(header) + 1 for row in rows):
        return header
    if not any(row[-1].strip() for row in rows):
        return [*header, ""]
    return ["", *header] if len({row[0] for row in rows}) == len(rows) else header


def _rows(
    source: Any, content: bytes, layout: _Layout, by_line: bool
) -> tuple[pa.Table, np.ndarray]:
    """The rows under the header that are not empty, and their line numbers."""
    spans = _spans(source, content, layout) if by_line and _has_open_quote(content) else {}
    cells, blank = _parse(source, content, layout, spans)
    first = layout.skipped + 2
    lines = np.arange(first, first + len(cells) + len(blank), dtype=np.int32)
    if blank:
        lines = np.delete(lines, np.array(blank, int) - first)
    filled = np.zeros(len(cells), bool)
    for column in cells.columns:
        if not filled.all():
            filled |= ~pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
    if not filled.all():
        cells, lines = cells.filter(filled), lines[filled]
    return cells, _shifted(lines, spans)


def _has_open_quote(content: bytes) -> bool:
    """Whether some line has an odd number of quotation marks."""
    if b'"' not in content:
        return False
    characters = np.frombuffer(content, np.uint8)
    quotes = np.flatnonzero(characters == ord('"'))
    ends = np.flatnonzero((characters == ord("\n")) | (characters == ord("\r")))
    return bool((np.searchsorted(quotes, ends) % 2).any())


def _spans(source: Any, content: bytes, layout: _Layout) -> dict[int, int]:
    """The further lines of each row that has several, unless those are rows of their own."""
    lines, spans, start = list(_lines(content)), {}, layout.skipped
    reader = csv.reader(lines[start:], delimiter=layout.delimiter)
    for number in itertools.count(start + 1):
        try:
            if next(reader, None) is None:
                break
            end = layout.skipped + reader.line_num
        except csv.Error:
            end = len(lines)
        first, *further = (
            line.count(layout.delimiter) + 1 >= len(layout.header) for line in lines[start:end]
        )
        if first and any(further):
            raise DataError(
                f"At {source}, line {start + 1}: a quotation mark opens a cell that takes in the "
                f"next {end - start - 1:,} lines, which look like rows. Remove or close it."
            )
        if end - start > 1:
            spans[number] = end - start - 1
        start = end
    return spans


def _shifted(numbers: Any, spans: dict[int, int]) -> Any:
    """The lines on which rows begin."""
    if not spans:
        return numbers
    return numbers + np.cumsum([0, *spans.values()])[np.searchsorted(list(spans), numbers)]


def _parse(
    source: Any, content: bytes, layout: _Layout, spans: dict[int, int]
) -> tuple[pa.Table, list[int]]:
    blank, ragged, width = [], [], len(layout.header)

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(layout.delimiter + " \t"):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    def read(handler: Any) -> pa.Table:
        names = [str(i) for i in range(width)]
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=not handler, skip_rows=layout.skipped + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                ignore_empty_lines=False,
                newlines_in_values=b'"' in content,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )

    with contextlib.suppress(pa.ArrowInvalid):
        return read(None), []
    try:
        # Only a single thread knows the numbers of the lines that are amiss.
        return read(on_ragged), blank
    except pa.ArrowInvalid as error:
        if ragged:
            raise DataError(
                f"At {source}, line {_shifted(ragged[0].number, spans)}: there are "
                f"{ragged[0].actual_columns} fields where the header has {width}. Mend or remove "
                f"the line: {ragged[0].text[:80]!r}"
            ) from error
        if len(content.splitlines()) <= layout.skipped + 1:
            raise DataError(f"{source} has a header but no rows.") from error
        raise
