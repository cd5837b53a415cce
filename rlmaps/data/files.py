"""Loading a DataFrame, a file or a folder as a table."""

import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from rlmaps.data import folders
from rlmaps.data.formats import read_file
from rlmaps.data.table import Table
from rlmaps.errors import DataError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def load(
    source: Source, task: str | None = None, sheet: str | None = None, file_names: str | None = None
) -> Table:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise DataError(f"Data must be a path or a DataFrame, not {type(source).__name__}.")
    if not isinstance(source, pd.DataFrame) and Path(source).is_dir():
        return folders.read_folder(Path(source), task, sheet, file_names)
    if task is not None or file_names is not None:
        raise DataError(
            "--task and --file-names are for a folder, but the data are a single table."
        )
    return (
        Table.of_frame(source)
        if isinstance(source, pd.DataFrame)
        else read_file(Path(source), sheet)
    )
