"""Opening what rlmaps saved. Nothing that a file names is run."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.keywords import public
from rlmaps.core.labels import as_number
from rlmaps.data import files
from rlmaps.data.table import Table
from rlmaps.errors import DataError
from rlmaps.results import trees
from rlmaps.results.output import read_record
from rlmaps.results.result import Result

_GIVE_FRAMES = ("simulate", "latents", "sweep")


@public
def load(path: str | os.PathLike[str]) -> Any:
    """A saved posterior, table or folder of tables, as the function that made it returned it.

    Fits come back as a `Result`, which `compare` and `parameters=` take. Figures stay in their own
    files.
    """
    path = Path(path)
    if trees.is_posterior(path):
        trees.record_in(tree := trees.load_tree(path))
        return trees.for_arviz(tree)
    candidates = sorted(path.glob("*.csv")) if path.is_dir() else [path]
    records = {file: record for file in candidates if (record := read_record(file))}
    if not records:
        raise DataError(
            f"{path} is no result of rlmaps, or lacks the .json file written beside it."
        )
    if len({str((x["command"], x["options"])) for x in records.values()}) > 1:
        raise DataError(f"{path} holds several results. Name one of its tables.")
    saved = {file: record.pop("saved", {}) for file, record in records.items()}
    tables = {
        saved[file].get("name", file.stem): _typed(files.load(file), saved[file].get("text"))
        for file in sorted(saved, key=lambda file: saved[file].get("place", 0))
    }
    record, about = next(iter(records.values())), next(iter(saved.values()))
    if record["command"] not in _GIVE_FRAMES:
        return Result(tables, record, about.get("summary", ""))
    table = next(iter(tables.values()))
    table.attrs["rlmaps"] = record
    return table


def _typed(table: Table, text: list[str] | None) -> pd.DataFrame:
    """Format 1 does not say which columns are `text`, so there a leading zero has to."""

    def typed(name: Any, cells: pd.Series) -> pd.Series:
        if not pd.api.types.is_string_dtype(cells) or name in (text or ()):
            return cells
        filled = set(cells.unique()) - {""}
        if filled and filled <= {"True", "False"}:
            truths = cells.map({"True": True, "False": False})
            return truths.astype(bool if truths.notna().all() else "boolean")
        numbers = (as_number(x) is not None or x.endswith("inf") for x in filled)
        if not all(numbers) or (text is None and cells.str.match(r"0\d").any()):
            return cells
        is_whole = cells.str.fullmatch(r"-?\d{1,18}").all()
        return cells.astype(np.int64) if is_whole else cells.replace("", "nan").astype(float)

    return pd.concat([typed(name, cells) for name, cells in table.frame.items()], axis=1)
