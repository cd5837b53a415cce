"""What a file's name says about its format."""

import bz2
import gzip
import lzma
from pathlib import Path
from typing import Any

TEXT = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
USUAL = (*TEXT, *WORKBOOKS, ".parquet", ".mat")
# Beside usual tables, these are rather settings, questionnaires or the recordings themselves.
OTHERS = (".json", ".jsonl", ".nwb", ".sav", ".dta", ".rds")
COMPRESSORS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


def uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in (*COMPRESSORS, ".zip") else path


def format_of(path: Path) -> str:
    return uncompressed(path).suffix.lower()
