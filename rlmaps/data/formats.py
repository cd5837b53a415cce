"""Reading one file, by its suffix: a workbook, Parquet, MATLAB, or else delimited text."""

import csv
import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.data.delimited import read_text
from rlmaps.data.table import Table
from rlmaps.errors import DataError, listing

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def read_file(path: Path, sheet: str | None) -> Table:
    suffix = path.suffix.lower()
    if sheet is not None and suffix not in _WORKBOOKS:
        raise DataError(f"--sheet is for a workbook, which {path} is not.")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    if suffix not in (*_WORKBOOKS, ".parquet", ".mat"):
        return read_text(path, content)
    try:
        if suffix in _WORKBOOKS:
            return _workbook(path, content, sheet)
        frame = (
            pd.read_parquet(io.BytesIO(content)) if suffix == ".parquet" else _matlab(path, content)
        )
    except DataError:
        raise
    except Exception as error:
        # Each library has its own errors for a damaged file.
        raise DataError(
            f"Cannot read {path} as a {suffix} file ({error}). Save it again, or as CSV."
        ) from error
    return dataclasses.replace(Table.of_frame(frame), locate=lambda row: f"{path}, row {row + 1}")


def _workbook(path: Path, content: bytes, sheet: str | None) -> Table:
    """The cells go through the reader for text, which knows about titles and empty rows."""
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
    }
    filled = [name for name, each in sheets.items() if each.height]
    if sheet not in filled and (sheet is not None or len(filled) != 1):
        raise DataError(
            f"Say which sheet of {path} to read with --sheet. It has: "
            f"{listing(filled) or 'only empty ones'}."
        )
    text = io.StringIO()
    rows = sheets[sheet or filled[0]].to_python(skip_empty_area=False)
    csv.writer(text, delimiter="\t").writerows(
        [int(x) if isinstance(x, float) and x.is_integer() else x for x in row] for row in rows
    )
    return read_text(path, text.getvalue().encode(), "row")


def _matlab(path: Path, content: bytes) -> pd.DataFrame:
    """Vectors of one length, as variables or in one struct. Single values hold for every row."""
    from scipy.io import loadmat

    try:
        loaded = loadmat(io.BytesIO(content), simplify_cells=True)
    except NotImplementedError as error:
        raise DataError(
            f"{path} is a version 7.3 file. In MATLAB, save it with -v7, or use writetable."
        ) from error
    variables: Any = {name: x for name, x in loaded.items() if not name.startswith("__")}
    if len(variables) == 1 and isinstance(only := next(iter(variables.values())), dict | list):
        variables = (
            only if isinstance(only, dict) else {key: [x[key] for x in only] for key in only[0]}
        )
    cells: dict[str, Any] = {
        name: [x if np.size(x) else None for x in values]
        if isinstance(values, list) or getattr(values, "dtype", 0) == np.dtype(object)
        else values
        for name, values in variables.items()
    }
    shapes = {name: np.shape(x) for name, x in cells.items() if not isinstance(x, dict)}
    lengths = {shape for shape in shapes.values() if shape}
    if len(lengths) != 1 or len(lengths.pop()) != 1:
        raise DataError(
            f"{path} must hold one vector for each column, all of one length, but it has "
            f"{listing(f'{name} {shape}' for name, shape in shapes.items()) or 'none'}. Save a "
            "MATLAB table with writetable."
        )
    return pd.DataFrame({name: cells[name] for name in shapes})
