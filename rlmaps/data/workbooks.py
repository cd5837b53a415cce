"""The sheets of a workbook. A formula that failed, or was never computed, is no empty cell."""

import functools
import io
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlmaps.core.labels import UNCOMPUTED
from rlmaps.data.delimited import read_cells
from rlmaps.data.table import Table

# The tables of one file by name, each read when it is called.
Parts = dict[str, Callable[[], Table]]


def sheets_of(path: Path, content: bytes) -> Parts:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = {x: book.get_sheet_by_name(x, load_merged_cells=False) for x in book.sheet_names}
    filled = [name for name, sheet in sheets.items() if sheet.height]

    def read(name: str) -> Table:
        rows: list[list[Any]] = sheets[name].to_python(skip_empty_area=False, preserve_errors=True)
        for row, column in _uncomputed(content, name):
            if row < len(rows) and column < len(rows[row]):
                rows[row][column] = UNCOMPUTED
        return read_cells(
            f"{path}, sheet {name}" if len(filled) > 1 else path,
            ([int(x) if isinstance(x, float) and x.is_integer() else x for x in r] for r in rows),
        )

    return {name: functools.partial(read, name) for name in filled}


def _uncomputed(content: bytes, name: str) -> list[tuple[int, int]]:
    """Programs other than Excel may save a formula without its value. Calamine cannot tell."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return []
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = (archive.read(x) for x in archive.namelist() if x.startswith("xl/worksheets/"))
        if not any(re.search(rb"</f>(<v ?/>|<v></v>|</c>)", part) for part in parts):
            return []
    from openpyxl import load_workbook

    formulas, values = (
        load_workbook(io.BytesIO(content), read_only=True, data_only=x)[name].rows
        for x in (False, True)
    )
    return [
        (cell.row - 1, cell.column - 1)
        for rows in zip(formulas, values, strict=True)
        for cell, stored in zip(*rows, strict=True)
        if cell.data_type == "f" and stored.value is None and stored.data_type == "n"
    ]
