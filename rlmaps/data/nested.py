"""Finding tables among nested lists and dicts, as MATLAB, JSON, R and Python hold them.

Vectors of one length are a table, as is a record for each trial. Single values beside or above
them hold for all their rows. A list of tables has one for each subject, or session.
"""

import collections
import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rlmaps.core.labels import simplify
from rlmaps.data.synonyms import names_for
from rlmaps.data.table import Table
from rlmaps.data.workbooks import Parts
from rlmaps.errors import DataError, listing

Fields = dict[str, Any]

# Within a list's entries, shorter vectors are rather a trial's options than a subject's trials.
_FEWEST_TRIALS = 8
_LEVELS = ("subject", "session", "run")
_OF_TRIALS = ("trial", "choice", "reward", "stimulus", "rt")


class _Found(NamedTuple):
    """`entries` number the rows' places in each list that they lie in, the outermost first."""

    frame: pd.DataFrame
    left_out: tuple[str, ...] = ()
    entries: tuple[np.ndarray, ...] = ()


def tables_in(node: Any, source: Any, splits_text: bool = False) -> Parts:
    """By their paths. If it `splits_text`, a text as long as the vectors has a letter per row."""
    finder = _Finder(source, splits_text)
    if not (found := finder.find(node, "")):
        raise DataError(
            f"{source} must hold a vector for each column, all of one length, or a record for "
            f"each trial, but it has {listing(finder.seen) or 'none'}. A matrix needs a vector of "
            "its columns' names, or of its subjects. Save a MATLAB table with writetable."
        )
    return {
        path: functools.partial(_table, each, f"{source}, {path}" if len(found) > 1 else source)
        for path, each in found.items()
    }


def _table(found: _Found, place: Any) -> Table:
    table = dataclasses.replace(
        Table.of_frame(found.frame), locate=lambda i: f"{place}, row {i + 1}"
    )
    for entry in found.entries:
        known = {role: _named(table.frame, role) for role in _LEVELS}
        labels = [table.frame[x[0]].astype(str).to_numpy() for x in known.values() if x]
        lacking = [role for role in _LEVELS if not known[role]]
        if lacking and not (labels and pd.Series(entry).groupby(labels).nunique().max() == 1):
            table = table.assign({lacking[0]: entry}).noting(f"each entry is a {lacking[0]}")
    notes = [f"left out for their shape: {listing(found.left_out)}"] if found.left_out else []
    return table.noting(*notes)


class _Finder:
    def __init__(self, source: Any, splits_text: bool) -> None:
        self.source, self.splits_text, self.seen = source, splits_text, list[str]()

    def find(self, node: Any, path: str) -> dict[str, _Found]:
        if isinstance(node, pd.DataFrame):
            return {path: _Found(node.reset_index(drop=True).rename(columns=str))}
        if isinstance(node, Mapping):
            return self._in_fields({str(name): _unindexed(x) for name, x in node.items()}, path)
        if _shape(node) is None:
            return self._in_entries([x for x in node if _shape(x) is None], path)
        return {}

    def _in_fields(self, fields: Fields, path: str) -> dict[str, _Found]:
        shapes = {name: _shape(x) for name, x in fields.items()}
        arrays = {name: shape for name, shape in shapes.items() if shape and all(shape)}
        self.seen += [f"{name} {shape}" for name, shape in arrays.items()]
        own = _named_matrix(fields, arrays)
        if own is None and (entries := _as_entries(fields, shapes)):
            return self._in_entries(entries, path)
        found: dict[str, _Found] = {}
        for name in (name for name, shape in shapes.items() if shape is None):
            found |= self.find(fields[name], f"{path}.{name}".lstrip("."))
        if own := own or self._of_vectors(fields, arrays):
            found[path or "variables"] = own
        singles = {name: fields[name] for name, shape in shapes.items() if shape == ()}
        # A few settings beside the trials are no second table.
        of_trials = {x: each for x, each in found.items() if _named(each.frame, *_OF_TRIALS)}
        return {
            where: each._replace(
                frame=each.frame.assign(**{k: x for k, x in singles.items() if k not in each.frame})
            )
            for where, each in (of_trials or found).items()
        }

    def _of_vectors(self, fields: Fields, shapes: dict[str, tuple[int, ...]]) -> _Found | None:
        sizes = collections.Counter(shape[0] for shape in shapes.values() if len(shape) == 1)
        if not sizes:
            return None
        length = max(sizes, key=lambda size: sizes[size] * size)
        for name, text in fields.items() if self.splits_text else ():
            is_text = isinstance(text, str) and not _named([name], "subject")
            if is_text and (len(text) == length or (_named([name], "choice") and len(text) > 1)):
                shapes = shapes | {name: (len(text),)}
        others = [name for name in shapes if shapes[name] != (length,)]
        if len(shapes) - len(others) < 2 and not _named(shapes.keys() - others, *_OF_TRIALS):
            return None
        if _named(others, "session", *_OF_TRIALS):
            raise DataError(
                f"The columns in {self.source} must have one length, but it has "
                f"{listing(f'{name} {shape}' for name, shape in shapes.items())}."
            )
        columns = {name: _cells(fields[name]) for name in shapes if name not in others}
        return _Found(pd.DataFrame(columns), tuple(others))

    def _in_entries(self, entries: list[Any], path: str) -> dict[str, _Found]:
        """Entries are trials, unless they hold tables."""
        each = [] if any(map(_is_trial, entries)) else [self.find(x, path) for x in entries]
        frames = (found.frame for one in each for found in one.values())
        if not any(len(x) >= _FEWEST_TRIALS or _named(x, "choice") for x in frames):
            return {path: _Found(pd.json_normalize(entries).map(_cell))}
        shared = [where for where in each[0] if all(where in one for one in each)]
        if not shared:
            raise DataError(
                f"Entry {min(range(len(each)), key=lambda i: len(each[i])) + 1} of "
                f"{path or 'the list'} in {self.source} does not hold trials as the others do."
            )
        return {where: _stacked([one[where] for one in each]) for where in shared}


def _stacked(parts: list[_Found]) -> _Found:
    outer = np.repeat(np.arange(len(parts)) + 1, [len(part.frame) for part in parts])
    # MATLAB does not tell a list of one entry from the entry.
    inner = [
        np.concatenate([(*x.entries[i:], np.ones(len(x.frame), int))[0] for x in parts])
        for i in range(max(len(part.entries) for part in parts))
    ]
    return _Found(
        pd.concat([part.frame for part in parts], ignore_index=True),
        tuple(dict.fromkeys(name for part in parts for name in part.left_out)),
        (outer, *inner),
    )


def _as_entries(fields: Fields, shapes: dict[str, Any]) -> list[Fields]:
    """Cells side by side, as a struct array's fields come, or matrices with a row per subject."""
    several = {name: x for name, x in fields.items() if shapes[name] != ()}
    if len(several) < 2 or all(len(shapes[name] or "..") == 1 for name in several):
        return []
    if all(isinstance(x, list) for x in several.values()):
        count = len(next(iter(several.values())))
    elif (subject := _named(several, "subject")) and pd.Index(fields[subject[0]]).is_unique:
        count = len(fields[subject[0]])
        several |= {
            x: fields[x].T for x in several if (shapes[x] or ())[1:] == (count,) != shapes[x][:1]
        }
    else:
        return []
    if any(isinstance(x, Mapping) or len(x) != count for x in several.values()):
        return []
    return [fields | {name: x[i] for name, x in several.items()} for i in range(count)]


def _named_matrix(fields: Fields, shapes: dict[str, tuple[int, ...]]) -> _Found | None:
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    names = [
        [x.strip() for x in fields[name]]
        for name, shape in shapes.items()
        if len(matrices) == 1
        and shape == shapes[matrices[0]][1:]
        and all(isinstance(x, str) for x in fields[name])
    ]
    if len(names) != 1 or _named(shapes.keys() - matrices, "choice", "reward"):
        return None
    return _Found(pd.DataFrame(fields[matrices[0]], columns=names[0]))


def _named(names: Iterable[Any], *roles: str) -> list[Any]:
    return [name for name in names if simplify(name) in _names_of(roles)]


@functools.cache
def _names_of(roles: tuple[str, ...]) -> set[str]:
    return {simplify(name) for role in roles for name in names_for(role)}


def _is_trial(entry: Any) -> bool:
    names = _named(entry, "trial", "reward") if isinstance(entry, Mapping) else []
    return any(_shape(entry[name]) == () for name in names)


def _unindexed(node: Any) -> Any:
    """pandas writes a column to JSON as a dict by row number."""
    is_column = isinstance(node, Mapping) and all(
        str(key).isdigit() and _shape(x) == () for key, x in node.items()
    )
    return list(node.values()) if is_column else node


def _shape(node: Any) -> tuple[int, ...] | None:
    """None for what holds fields. Of rows that differ in length, it has the longest."""
    if isinstance(node, Mapping | pd.DataFrame):
        return None
    if not pd.api.types.is_list_like(node):
        return ()
    if _is_typed(node):
        return tuple(node.shape)
    inner = {_shape(x) for x in node if not isinstance(x, str | int | float)} - {(), (0,)}
    return None if None in inner else (len(node), *max(filter(None, inner), default=()))


def _is_typed(array: Any) -> bool:
    return hasattr(array, "dtype") and array.dtype != np.dtype(object)


def _cells(vector: Any) -> Any:
    if _is_typed(vector):
        return getattr(vector, "array", vector)
    return [_cell(x) for x in vector]


def _cell(value: Any) -> Any:
    """An empty list is an empty cell, and a longer one stays as its text."""
    if not pd.api.types.is_list_like(value):
        return value
    return json.dumps(np.asarray(value, object).tolist(), default=str) if len(value) else None
