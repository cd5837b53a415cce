"""Joining a folder's files, or a file's sheets, with what their names say about their rows."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.labels import simplify
from rlmaps.data import bids
from rlmaps.data.bids import Labels
from rlmaps.data.layouts import numbered_columns
from rlmaps.data.synonyms import names_for
from rlmaps.data.table import Table
from rlmaps.data.workbooks import Parts
from rlmaps.errors import DataError, listing, option
from rlmaps.results.suffixes import OTHERS, USUAL

SOURCE = "source_file"


def picked(source: Any, parts: Parts, wanted: Sequence[str], pattern: str | None = None) -> Table:
    """The `wanted` tables of one file. Unasked, several join only if each has its own subjects."""
    if wanted and list(parts) == [""]:
        raise DataError(f"--sheet is for a file with sheets or variables, which {source} is not.")
    if not parts or not set(wanted) <= parts.keys():
        raise _which(source, parts)
    if len(names := list(dict.fromkeys(wanted or parts))) == 1:
        return parts[names[0]]()
    try:
        tables = {name: parts[name]() for name in names}
    except DataError as error:
        raise (error if wanted else _which(source, parts)) from None
    if not wanted and not _are_of_other_subjects(list(tables.values())):
        raise _which(source, parts)
    return combined(dict(zip(names, names, strict=True)), tables, pattern)


def _which(source: Any, parts: Parts) -> DataError:
    if not parts:
        return DataError(f"{source} has only empty sheets.")
    return DataError(
        f"Say which table of {source} to read, as in {option('sheet', next(iter(parts)))} for the "
        f"first, and repeat that to join several. It has: {listing(parts, 30)}."
    )


def _are_of_other_subjects(tables: list[Table]) -> bool:
    if len({frozenset(map(simplify, table.frame.columns)) for table in tables}) > 1:
        return False
    if _column(tables[0], "subject") is None:
        return False
    labels = [x for table in tables for x in table.labels(_column(table, "subject"))[1]]
    return len(set(labels)) == len(labels)


def combined(names: dict[Any, str], tables: dict[Any, Table], pattern: str | None) -> Table:
    if pattern is not None:
        return joined(tables, by_pattern(names, pattern))
    stems = [stem for table in tables.values() for stem in numbered_columns(table)]
    if len(tables) > 1 and len(stems) == len(tables) == len(set(stems)):
        return _side_by_side(tables)
    return joined(tables, guessed(names, tables))


def _side_by_side(tables: dict[Any, Table]) -> Table:
    """Wide tables of the same subjects, with one for the choices, one for the gains, and so on."""
    (name, first), *others = tables.items()
    frame = first.frame
    for other, table in others:
        shared = frame.columns.intersection(table.frame.columns)
        if len(table) != len(frame) or not table.frame[shared].equals(frame[shared]):
            raise DataError(f"{name} and {other} must list the same subjects, in the same order.")
        frame = pd.concat([frame, table.frame.drop(columns=shared)], axis=1)
    return dataclasses.replace(first, frame=frame)


def _column(table: Table, *roles: str) -> Any:
    return next(iter(table.matching([name for role in roles for name in names_for(role)])), None)


def by_pattern(names: dict[Any, str], pattern: str) -> dict[Any, Labels]:
    pieces = re.split(
        r"\{(\w+)\}", re.sub(f"({'|'.join(map(re.escape, (*USUAL, *OTHERS)))})$", "", pattern)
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


def guessed(names: dict[Any, str], tables: dict[Any, Table]) -> dict[Any, Labels]:
    """The names give the subject and the session only where the columns do not."""
    labels = {path: {SOURCE: name} for path, name in names.items()}
    if any(_column(table, "subject") is None for table in tables.values()):
        if any(_column(table, "subject") is not None for table in tables.values()):
            return labels
        if all("sub" in bids.entities(name) for name in names.values()):
            return bids.labels_of(names)
        parts = [re.findall(r"[0-9]+|[^\W0-9_]+", name) for name in names.values()]
        varying = [
            set(each) for each in zip(*parts, strict=False) if 1 < len(set(each)) < len(parts)
        ]
        if len(varying) > 1:
            raise DataError(
                "The files have no subject column, and names such as "
                f"'{next(iter(names.values()))}' may hold a session too. Say what they hold, as "
                'in --file-names "{subject}_day{session}" for both, or --file-names "{subject}" if '
                "each is one subject."
            )
        return {path: {"subject": name} for path, name in names.items()}
    if any(_column(table, "session", "run") is not None for table in tables.values()):
        return labels
    keys = pd.concat(
        table.frame[
            [x for x in (_column(table, "subject"), _column(table, "trial")) if x is not None]
        ]
        .astype(str)
        .drop_duplicates()
        .pipe(lambda x: x.set_axis(range(x.shape[1]), axis=1))
        for table in tables.values()
    )
    # A subject whose trials start again in another file has a session in each.
    restarts = keys[(keys != "").all(axis=1)].duplicated().any()
    return {path: {"session": name} for path, name in names.items()} if restarts else labels


def joined(tables: dict[Any, Table], labels: dict[Any, Labels]) -> Table:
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

    notes = dict.fromkeys(note for table in tables.values() for note in table.notes)
    has_commas = any(table.decimal_comma for table in tables.values())
    return Table(whole, locate, None, has_commas, lacking, tuple(notes), starts[:-1].tolist())
