"""Reading a folder of tables: BIDS, or a file for each subject or session."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rlmaps.core.labels import natural_key
from rlmaps.data import bids, joining
from rlmaps.data.formats import tables_of
from rlmaps.data.table import Table
from rlmaps.errors import DataError, listing
from rlmaps.results.output import read_record
from rlmaps.results.suffixes import OTHERS, USUAL, format_of, uncompressed


def read_folder(
    folder: Path, task: str | None, sheets: Sequence[str], file_names: str | None
) -> Table:
    if events := bids.files_of(folder, task)[0]:
        acquired = bids.in_order_of_acquisition(folder, events)
        labels = bids.labels_of({path: path.name for path in acquired or events})
        table = joining.joined({path: _read(path, ()) for path in labels}, labels)
        return dataclasses.replace(table, is_in_time=acquired is not None)
    found = sorted((x for x in folder.rglob("*") if _is_data(x, folder)), key=natural_key)
    paths = [path for path in found if format_of(path) in USUAL] or found
    if not paths or task is not None:
        raise DataError(
            f"{folder} is not a BIDS folder: it has no sub-*/.../*_events.tsv or *_beh.tsv"
            + (", nor other tables." if not paths else ", so --task cannot apply.")
        )
    names = {x: uncompressed(x.relative_to(folder)).with_suffix("").as_posix() for x in paths}
    if len(set(names.values())) < len(names):
        twice = pd.Series(names)[pd.Series(names).duplicated(keep=False)].index
        raise DataError(f"{twice[0]} and {twice[1]} look like the same table. Keep one.")
    table = joining.combined(names, {path: _read(path, sheets) for path in paths}, file_names)
    others = [path.name for path in found if path not in names]
    return table.noting(f"other files left out: {listing(others, 3)}") if others else table


def _read(path: Path, sheets: Sequence[str]) -> Table:
    return joining.picked(path, tables_of(path), sheets)


def _is_data(path: Path, folder: Path) -> bool:
    """Not hidden files, notes, Excel's lock files, or results of ours and their records."""
    if format_of(path) not in (*USUAL, *OTHERS) or not path.is_file():
        return False
    is_aside = path.name.startswith("~$") or path.stem.lower() in ("readme", "notes", "license")
    return not (
        is_aside
        or any(part.startswith(".") for part in path.relative_to(folder).parts)
        or (path.suffix == ".json" and read_record(path.with_suffix("")))
        or (read_record(path) or {}).get("command", "simulate") != "simulate"
    )
