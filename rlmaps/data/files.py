"""Reading delimited text and BIDS folders. Every cell stays text until its role is known."""

import collections
import csv
import dataclasses
import io
import itertools
import os
import re
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlmaps.data.table import Table, natural_key
from rlmaps.errors import DataError, listing

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_DELIMITERS = "\t;,| "
_SAMPLE_LINES = 60
_ENTITIES = {"sub": "subject", "ses": "session", "run": "run"}


def load(source: Source, task: str | None = None) -> Table:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise DataError(f"Data must be a path or a DataFrame, not {type(source).__name__}.")
    if not isinstance(source, pd.DataFrame) and Path(source).is_dir():
        return _read_bids(Path(source), task)
    if task is not None:
        raise DataError("--task picks a task from a BIDS folder, but the data are a single table.")
    return Table.of_frame(source) if isinstance(source, pd.DataFrame) else _read_text(Path(source))


def _read_text(path: Path) -> Table:
    cells, lines, delimiter = _read_cells(path)
    return Table(
        cells.to_pandas(), lambda row: f"{path}, line {lines[row]}", None, delimiter != ","
    )


def _read_cells(path: Path) -> tuple[pa.Table, np.ndarray, str]:
    """The rows under the header that are not empty, their line numbers, and the delimiter."""
    try:
        content = path.read_bytes()
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
        delimiter, skipped, header = _find_header(list(itertools.islice(text, _SAMPLE_LINES)), path)
        cells, blank_lines = _parse(content, delimiter, skipped + 1, len(header), path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeDecodeError, csv.Error, pa.ArrowInvalid) as error:
        raise DataError(
            f"{path} is not delimited UTF-8 text ({error}). Save it as 'CSV UTF-8'."
        ) from error
    lines = np.arange(skipped + 2, skipped + 2 + len(cells) + len(blank_lines), dtype=np.int32)
    lines = np.delete(lines, np.array(blank_lines, int) - skipped - 2)
    filled = np.zeros(len(cells), bool)
    for column in cells.columns:
        if not filled.all():
            filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
    if not filled.all():
        cells, lines = cells.filter(filled), lines[filled]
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

    names = [str(i) for i in range(width)]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            # Only a single thread knows the numbers of the lines.
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=skipped, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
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


@dataclasses.dataclass(frozen=True)
class _Events:
    path: Path
    entities: dict[str, str]


def _read_bids(folder: Path, task: str | None) -> Table:
    files = _events_of_task(folder, task)
    used = [entity for entity in _ENTITIES if any(entity in file.entities for file in files)]
    seen: dict[tuple[str, ...], Path] = {}
    pieces, lines = [], []
    for file in files:
        labels = tuple(file.entities.get(entity, "1") for entity in used)
        if seen.setdefault(labels, file.path) != file.path:
            raise DataError(
                f"{seen[labels]} and {file.path} are the same run of the same subject. "
                "Keep one, or give them different run numbers."
            )
        cells, numbers, _ = _read_cells(file.path)
        for i, (entity, label) in enumerate(zip(used, labels, strict=True)):
            name = _ENTITIES[entity]
            cells = cells.rename_columns(
                [f"{c}_in_file" if c == name else c for c in cells.column_names]
            )
            label = f"sub-{label}" if entity == "sub" else label
            cells = cells.add_column(
                i, name, pa.repeat(pa.scalar(label, pa.large_string()), len(cells))
            )
        pieces.append(cells)
        lines.append(numbers)
    frame = pa.concat_tables(pieces, promote_options="default").to_pandas()
    line, source = np.concatenate(lines), np.repeat(range(len(files)), [len(x) for x in lines])
    return Table(frame, lambda row: f"{files[source[row]].path}, line {line[row]}", None, True)


def _events_of_task(folder: Path, task: str | None) -> list[_Events]:
    paths = sorted(folder.glob("sub-*/**/sub-*_events.tsv"), key=lambda p: natural_key(p.name))
    files = [_Events(p, dict(re.findall(r"([a-z]+)-([^_]+)_", p.name))) for p in paths]
    tasks = sorted({file.entities.get("task", "") for file in files})
    if not files:
        raise DataError(
            f"{folder} is not a BIDS folder: it has no sub-*/.../*_events.tsv. Give one table."
        )
    if task is None and len(tasks) == 1:
        return files
    if task not in tasks:
        raise DataError(
            f"Say which task of {folder} to read with --task. It has: {listing(tasks)}."
        )
    return [file for file in files if file.entities.get("task") == task]
