"""Loading a DataFrame, a dict of columns, a file or a folder as a table."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from rlmaps.data import folders, joining
from rlmaps.data.formats import tables_of
from rlmaps.data.nested import tables_in
from rlmaps.data.options import Names, as_tuple
from rlmaps.data.table import Table
from rlmaps.errors import DataError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]


def load(
    source: Source,
    task: str | None = None,
    sheet: Names | None = None,
    file_names: str | None = None,
) -> Table:
    is_path, sheets = isinstance(source, str | os.PathLike), as_tuple(sheet)
    if not is_path and not isinstance(source, pd.DataFrame | Mapping):
        raise DataError(
            f"Data must be a path, a DataFrame or a dict of columns, not {type(source).__name__}."
        )
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        return folders.read_folder(Path(source), task, sheets, file_names)
    if task is not None or (file_names is not None and not sheets):
        raise DataError(
            "--task and --file-names are for a folder, but the data are a single table."
        )
    if isinstance(source, pd.DataFrame):
        return Table.of_frame(source)
    if isinstance(source, Mapping):
        return joining.picked("the dict", tables_in(source, "the dict"), sheets, file_names)
    return joining.picked(source, tables_of(Path(source)), sheets, file_names)
