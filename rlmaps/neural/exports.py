"""Regressors in the formats that imaging programs read."""

import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.errors import DataError, needs_extra

_ENTITIES = {"subject": "sub", "session": "ses", "run": "run"}


def export(table: pd.DataFrame, names: Sequence[str], record: dict[str, Any]) -> dict[str, bytes]:
    """Files by their paths: BIDS events with a sidecar, FSL's columns, and design matrices."""
    options, keys = record["options"], [key for key in _ENTITIES if key in table]
    task = _label(options.get("task", "learning"))
    plain = {name: re.sub(r"\W", "_", name, flags=re.ASCII) for name in names}
    files, seen = {f"bids/task-{task}_events.json": _sidecar(plain, record)}, set()
    for labels, rows in table.groupby(keys, sort=False):
        parts = [
            f"{_ENTITIES[key]}-{_label(str(x).removeprefix(_ENTITIES[key] + '-'))}"
            for key, x in zip(keys, labels, strict=True)
        ]
        place = [part for part in parts if not part.startswith("run-")]
        stem = "_".join([*place, f"task-{task}", *parts[len(place) :]])
        if stem.casefold() in seen:
            raise DataError(
                f"Two runs would both be saved as {stem}: BIDS labels have only letters and "
                "digits. Rename one."
            )
        seen.add(stem.casefold())
        events = _long(rows.rename(columns=plain), list(plain.values()))
        files[f"bids/{'/'.join(place)}/func/{stem}_events.tsv"] = events.to_csv(
            sep="\t", index=False
        ).encode()
        for kind, own in events.groupby("trial_type"):
            files[f"fsl/{stem}_{kind}.txt"] = (
                own[["onset", "duration", "modulation"]]
                .to_csv(sep="\t", index=False, header=False)
                .encode()
            )
        if "tr" in options:
            files[f"design/{stem}_design.tsv"] = (
                _design(events, options["tr"], options["scans"], stem)
                .to_csv(sep="\t", index_label="time")
                .encode()
            )
    return files


def _label(text: str) -> str:
    return re.sub(r"[^0-9A-Za-z]", "", text) or "x"


def _long(rows: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A row for each trial and regressor. A trial that lacks a value has its own kind of event."""
    marks = {"trial": 1.0, "missed": np.where(rows[names].isna().any(axis=1), 1, np.nan)}
    wide = rows[["onset", "duration", *names]].assign(**marks)
    events = wide.melt(
        ["onset", "duration"], var_name="trial_type", value_name="modulation"
    ).dropna()
    return events.sort_values("onset", kind="stable")


def _sidecar(plain: dict[str, str], record: dict[str, Any]) -> bytes:
    centred = ", centred within the run" * record["options"]["centre"]
    levels = {"trial": "every trial", "missed": "a trial on which a latent has no value"}
    levels |= {kind: f"the latent {name}{centred}" for name, kind in plain.items()}
    models = ", ".join(record["options"]["model"])
    version = record["versions"]["rlmaps"]
    fields = {
        "trial_type": {"Description": "The regressor that the row belongs to.", "Levels": levels},
        "modulation": {
            "Description": f"The height of the event, from {models} in rlmaps {version}."
        },
    }
    return json.dumps(fields, indent=2).encode()


def _design(events: pd.DataFrame, tr: float, scans: int, stem: str) -> pd.DataFrame:
    with needs_extra("imaging"):
        from nilearn.glm.first_level import make_first_level_design_matrix

    if events["onset"].max() > tr * scans:
        raise DataError(
            f"{stem} has an onset at {events['onset'].max():g} s, after its last scan. Are the "
            "onsets in seconds?"
        )
    with warnings.catch_warnings():
        # Impulses have no duration, on purpose.
        warnings.filterwarnings("ignore", ".*null duration")
        return make_first_level_design_matrix(tr * np.arange(scans), events)
