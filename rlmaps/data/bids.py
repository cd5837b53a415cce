"""A BIDS folder's events or behaviour, in order of acquisition where it says that."""

import re
from pathlib import Path

import pandas as pd

from rlmaps.core.labels import natural_key
from rlmaps.data.delimited import read_text
from rlmaps.data.table import Table
from rlmaps.errors import DataError, listing, option

Labels = dict[str, str]

_ENTITIES = {"sub": "subject", "ses": "session", "run": "run"}
# These tell runs apart where no number does.
_KINDS_OF_RUN = ("acq", "dir")


def entities(name: str) -> Labels:
    return dict(re.findall(r"(?:^|[_/])([a-z]+)-([^_/.]+)", name))


def files_of(folder: Path, task: str | None) -> tuple[list[Path], str]:
    """One task's tables and its name. A run that has events has no use for its `_beh` file."""
    found = {
        path.name.rpartition("_")[0]: path
        for kind in ("beh", "events")
        for path in folder.glob(f"sub-*/**/sub-*_{kind}.tsv")
    }
    tasks = {path: entities(name).get("task", "") for name, path in found.items()}
    with_events = {name for path, name in tasks.items() if path.name.endswith("_events.tsv")}
    task = with_events.pop() if task is None and len(with_events) == 1 else task
    names = sorted(set(tasks.values()))
    if found and task not in names and (task is not None or len(names) > 1):
        raise DataError(
            f"Say which task of {folder} to read, as in {option('task', names[0])} for the first. "
            f"It has: {listing(names)}."
        )
    paths = [path for path in tasks if task in (None, tasks[path])]
    return sorted(paths, key=lambda path: natural_key(path.name)), task or "".join(names)


def labels_of(names: dict[Path, str]) -> dict[Path, Labels]:
    found = {path: entities(name) for path, name in names.items()}
    keys = [tuple(map(each.get, _ENTITIES)) for each in found.values()]
    if len(set(keys)) < len(keys):
        for each in found.values():
            each["run"] = "".join(each.get(entity, "") for entity in (*_KINDS_OF_RUN, "run")) or "1"
    used = [entity for entity in _ENTITIES if any(entity in each for each in found.values())]
    seen: dict[tuple[str, ...], Path] = {}
    for path, each in found.items():
        first = seen.setdefault(tuple(each.get(entity, "1") for entity in used), path)
        if first != path:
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


def in_order_of_acquisition(folder: Path, paths: list[Path]) -> list[Path] | None:
    """By the `acq_time` in `_scans.tsv` and `_sessions.tsv`; None unless it is known for all."""
    times: list[tuple[Labels, pd.Timestamp]] = []
    for kind, key in (("scans", "filename"), ("sessions", "session_id")):
        for index in folder.glob(f"sub-*/**/sub-*_{kind}.tsv"):
            times += _times_in(read_text(index, index.read_bytes()), key, entities(index.name))
    by_subject: dict[str, list[tuple[Labels, pd.Timestamp]]] = {}
    for labels, time in times:
        by_subject.setdefault(labels["sub"], []).append((labels, time))
    keys = {}
    for path in paths:
        own = entities(path.name)
        matching = (
            time
            for labels, time in by_subject.get(own["sub"], [])
            if all(own.get(x) == labels[x] for x in labels.keys() & _IDENTIFYING)
        )
        if (time := next(matching, None)) is None:
            return None
        keys[path] = natural_key(own["sub"]), time, natural_key(own.get("run", "0"))
    return sorted(paths, key=keys.__getitem__) if len(set(keys.values())) == len(keys) else None


_IDENTIFYING = {"task", *_ENTITIES, *_KINDS_OF_RUN}


def _times_in(table: Table, key: str, labels: Labels) -> list[tuple[Labels, pd.Timestamp]]:
    if not {key, "acq_time"} <= set(table.frame.columns):
        return []
    times = pd.to_datetime(table.frame["acq_time"], format="ISO8601", utc=True, errors="coerce")
    pairs = zip(table.frame[key], times, strict=True)
    return [(labels | entities(name), time) for name, time in pairs if pd.notna(time)]
