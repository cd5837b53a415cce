"""Reading a folder of tables: BIDS events, or a file for each subject or session."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.data.formats import read_file
from rlmaps.data.roles import SYNONYMS
from rlmaps.data.table import Table, natural_key, simplify
from rlmaps.errors import DataError, listing
from rlmaps.output import TABLE_SUFFIXES, read_record

Labels = dict[str, str]

SOURCE = "source_file"
_ENTITIES = {"sub": "subject", "ses": "session", "run": "run"}


def read_folder(folder: Path, task: str | None, sheet: str | None, file_names: str | None) -> Table:
    if events := sorted(
        folder.glob("sub-*/**/sub-*_events.tsv"), key=lambda p: natural_key(p.name)
    ):
        labels = _of_bids(_of_task(events, folder, task))
        return _joined({path: read_file(path, None) for path in labels}, labels)
    paths = sorted(filter(_is_data, folder.rglob("*")), key=natural_key)
    paths = [
        path
        for path in paths
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not paths or task is not None:
        raise DataError(
            f"{folder} is not a BIDS folder: it has no sub-*/.../*_events.tsv"
            + (", nor other tables." if not paths else ", so --task cannot apply.")
        )
    names = {path: path.relative_to(folder).with_suffix("").as_posix() for path in paths}
    if len(set(names.values())) < len(names):
        twice = pd.Series(names)[pd.Series(names).duplicated(keep=False)].index
        raise DataError(f"{twice[0]} and {twice[1]} look like the same table. Keep one.")
    if file_names is not None:
        labels = _by_pattern(names, file_names)
        return _joined({path: read_file(path, sheet) for path in labels}, labels)
    tables = {path: read_file(path, sheet) for path in paths}
    return _joined(tables, _guessed(names, tables))


def _is_data(path: Path) -> bool:
    """Not notes, Excel's lock files, or results of ours."""
    is_table = path.suffix.lower() in TABLE_SUFFIXES and path.is_file()
    is_aside = path.name.startswith("~$") or path.stem.lower() in ("readme", "notes", "license")
    return (
        is_table
        and not is_aside
        and (read_record(path) or {}).get("command", "simulate") == "simulate"
    )


def _entities(name: str) -> Labels:
    return dict(re.findall(r"(?:^|[_/])([a-z]+)-([^_/.]+)", name))


def _of_task(paths: list[Path], folder: Path, task: str | None) -> dict[Path, str]:
    tasks = {path: _entities(path.name).get("task", "") for path in paths}
    if task not in tasks.values() and (task is not None or len(set(tasks.values())) > 1):
        raise DataError(
            f"Say which task of {folder} to read with --task. It has: "
            f"{listing(sorted(set(tasks.values())))}."
        )
    return {path: path.name for path in paths if task in (None, tasks[path])}


def _of_bids(names: dict[Path, str]) -> dict[Path, Labels]:
    found = {path: _entities(name) for path, name in names.items()}
    used = [entity for entity in _ENTITIES if any(entity in each for each in found.values())]
    seen: dict[tuple[str, ...], Path] = {}
    for path, each in found.items():
        if (
            first := seen.setdefault(tuple(each.get(entity, "1") for entity in used), path)
        ) != path:
            raise DataError(
                f"{first} and {path} are the same run of the same subject. Keep one, or give them "
                "different run numbers."
            )
    return {
        path: {
            _ENTITIES[x]: f"sub-{label}" if x == "sub" else label
            for x, label in zip(used, key, strict=True)
        }
        for key, path in seen.items()
    }


def _by_pattern(names: dict[Path, str], pattern: str) -> dict[Path, Labels]:
    pieces = re.split(
        r"\{(\w+)\}", re.sub(f"({'|'.join(map(re.escape, TABLE_SUFFIXES))})$", "", pattern)
    )
    expression = "".join(
        "([^/]+?)" if i % 2 else re.escape(x).replace(r"\*", ".*") for i, x in enumerate(pieces)
    )
    matches = {path: re.fullmatch(expression, name) for path, name in names.items()}
    if odd := [names[path] for path, match in matches.items() if not match]:
        raise DataError(
            f"--file-names {pattern} does not fit {listing(odd, 3)}. Move such files away, or use "
            "* for any text."
        )
    return {
        path: dict(zip(pieces[1::2], match.groups(), strict=True))
        for path, match in matches.items()
        if match
    }


def _guessed(names: dict[Path, str], tables: dict[Path, Table]) -> dict[Path, Labels]:
    """The names give the subject and the session only where the columns do not."""

    def column(table: Table, *roles: str) -> Any:
        return next(
            iter(table.matching([x for role in roles for x in (role, *SYNONYMS[role])])), None
        )

    labels = {path: {SOURCE: name} for path, name in names.items()}
    if any(column(table, "subject") is None for table in tables.values()):
        if any(column(table, "subject") is not None for table in tables.values()):
            return labels
        if all("sub" in _entities(name) for name in names.values()):
            return _of_bids(names)
        parts = [re.findall(r"[0-9]+|[^\W0-9_]+", name) for name in names.values()]
        varying = [
            set(each) for each in zip(*parts, strict=False) if 1 < len(set(each)) < len(parts)
        ]
        if len(varying) > 1:
            raise DataError(
                "The files have no subject column, and names such as "
                f"'{next(iter(names.values()))}' may hold a session too. Say what they hold, as "
                "in --file-names '{subject}_day{session}', or '{subject}' if each is one "
                "subject."
            )
        return {path: {"subject": name} for path, name in names.items()}
    if any(column(table, "session", "run") is not None for table in tables.values()):
        return labels
    keys = pd.concat(
        table.frame[
            [x for x in (column(table, "subject"), column(table, "trial")) if x is not None]
        ]
        .astype(str)
        .drop_duplicates()
        .pipe(lambda x: x.set_axis(range(x.shape[1]), axis=1))
        for table in tables.values()
    )
    # A subject whose trials start again in another file has a session in each.
    restarts = keys[(keys != "").all(axis=1)].duplicated().any()
    return {path: {"session": name} for path, name in names.items()} if restarts else labels


def _joined(tables: dict[Path, Table], labels: dict[Path, Labels]) -> Table:
    spelling: dict[str, Any] = {}
    frames = []
    for path, table in tables.items():
        own = {name: f"{name}_in_file" for name in table.matching(labels[path])}
        frame = table.frame.rename(columns=own).loc[:, lambda x: x.columns != ""]
        alike = pd.Index(map(simplify, frame.columns)).duplicated(keep=False)
        frame.columns = [
            x if clash else spelling.setdefault(simplify(x), x)
            for x, clash in zip(frame.columns, alike, strict=True)
        ]
        if frame.columns.has_duplicates:
            raise DataError(
                f"{path} has two columns named '{frame.columns[frame.columns.duplicated()][0]}'. "
                "Rename one of them."
            )
        frames.append(frame)
    whole = pd.concat(frames, ignore_index=True)
    lengths = [len(frame) for frame in frames]
    lacking = {
        name: str(path)
        for path, frame in zip(tables, frames, strict=True)
        for name in whole.columns.difference(frame.columns)
    }
    for i, (name, values) in enumerate(pd.DataFrame(labels.values()).items()):
        whole.insert(i, name, values.repeat(lengths).array)
    starts = np.cumsum([0, *lengths])
    pieces = [table.locate for table in tables.values()]

    def locate(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return pieces[index](row - int(starts[index]))

    return Table(
        whole, locate, None, any(table.decimal_comma for table in tables.values()), lacking
    )
