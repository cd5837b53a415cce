"""Reading one file, by its suffix. Any that is not known is delimited text."""

import dataclasses
import io
import json
import os
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.data.delimited import read_text
from rlmaps.data.nested import tables_in
from rlmaps.data.table import Table
from rlmaps.data.workbooks import Parts, sheets_of
from rlmaps.errors import DataError, RlmapsError, needs_extra
from rlmaps.results.suffixes import COMPRESSORS, WORKBOOKS, format_of


def tables_of(path: Path) -> Parts:
    """The file's tables by name: sheets, variables or fields, or else the one it has."""
    kind = format_of(path)
    try:
        if kind == ".nwb":
            return _lone(path, _nwb(path))
        content = _content(path)
        if kind in WORKBOOKS:
            return sheets_of(path, content)
        if kind in _NESTED:
            return tables_in(_NESTED[kind](path, content), path, splits_text=kind == ".mat")
        if kind in _FLAT:
            return _lone(path, _FLAT[kind](io.BytesIO(content)))
    except RlmapsError:
        raise
    except Exception as error:
        # Each library has its own errors for a damaged file.
        if number := getattr(error, "errno", None):
            raise DataError(f"Cannot read {path}: {os.strerror(number)}.") from error
        raise DataError(
            f"Cannot read {path} as a {path.suffix} file ({error}). Save it again, or as CSV."
        ) from error
    return {"": lambda: read_text(path, content)}


def _content(path: Path) -> bytes:
    content, suffix = path.read_bytes(), path.suffix.lower()
    if suffix != ".zip":
        return COMPRESSORS[suffix].decompress(content) if suffix in COMPRESSORS else content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [x for x in archive.namelist() if not (x.endswith("/") or "__MACOSX" in x)]
        if len(names) != 1:
            raise DataError(f"{path} holds {len(names)} files. Unpack it, and name the folder.")
        return archive.read(names[0])


def _lone(path: Path, frame: pd.DataFrame) -> Parts:
    table = dataclasses.replace(Table.of_frame(frame), locate=lambda row: f"{path}, row {row + 1}")
    return {"": lambda: table}


def _nwb(path: Path) -> pd.DataFrame:
    """The trials of Neurodata Without Borders. The recordings beside them are not read."""
    import h5py

    with h5py.File(path) as file:
        if "intervals/trials" not in file:
            raise DataError(f"{path} has no trials: its intervals/trials is missing.")
        trials = file["intervals/trials"]
        wanted = {name: x for name, x in trials.items() if f"{name}_index" not in trials}
        wanted |= {
            name: file[place]
            for name, place in _NWB_LABELS.items()
            if place in file and name not in trials
        }
        columns = {
            name: x.asstr()[()] if h5py.check_string_dtype(x.dtype) else x[()]
            for name, x in wanted.items()
            if x.shape in ((), trials["id"].shape) and not x.dtype.names
        }
    frame = pd.DataFrame(columns).sort_values("start_time", kind="stable")
    return frame if "trial" in frame else frame.assign(trial=np.arange(len(frame)) + 1)


_NWB_LABELS = {"subject": "general/subject/subject_id", "session": "session_start_time"}


def _matlab(path: Path, content: bytes) -> Any:
    from pymatreader import read_mat

    with warnings.catch_warnings():
        # What it cannot read is no vector, and is then named as left out.
        warnings.simplefilter("ignore")
        return {name: x for name, x in read_mat(path).items() if not name.startswith("__")}


def _json(path: Path, content: bytes) -> Any:
    if format_of(path) == ".jsonl":
        return [json.loads(line) for line in content.splitlines() if line.strip()]
    return json.loads(content)


def _r(path: Path, content: bytes) -> Any:
    with needs_extra("formats"):
        import rdata

    with warnings.catch_warnings():
        # It reads a tibble as the data frame that it also is, and says so.
        warnings.filterwarnings("ignore", "Missing constructor")
        return rdata.read_rds(io.BytesIO(content))


def _spss(file: io.BytesIO) -> pd.DataFrame:
    with needs_extra("formats"):
        import pyreadstat

    return pyreadstat.read_sav(file)[0]


def _stata(file: io.BytesIO) -> pd.DataFrame:
    # Value labels would turn a reward of 1 into the word that describes it.
    return pd.read_stata(file, convert_categoricals=False)


_NESTED = {".mat": _matlab, ".json": _json, ".jsonl": _json, ".rds": _r}
_FLAT = {".parquet": pd.read_parquet, ".sav": _spss, ".dta": _stata}
