"""Regressors in the formats that imaging programs read."""

import contextlib
import io
import json
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.errors import DataError, needs_extra
from rlmaps.results.writing import write_csv

_ENTITIES = {"subject": "sub", "session": "ses", "run": "run"}


def export(table: pd.DataFrame, names: Sequence[str], record: dict[str, Any]) -> dict[str, bytes]:
    """Files by their paths: BIDS events with a sidecar, FSL's columns, and design matrices."""
    options, keys = record["options"], [key for key in _ENTITIES if key in table]
    task = _label(options.get("task", "learning"))
    plain = {name: re.sub(r"\W", "_", name, flags=re.ASCII) for name in names}
    files, seen = {f"bids/task-{task}_events.json": _sidecar(plain, record)}, dict[str, Any]()
    table = table.rename(columns=plain)
    kinds = _long(table, list(plain.values()))["trial_type"].unique()
    for labels, rows in table.assign(**_bids_labels(table, keys)).groupby(
        [f"_{key}" for key in keys], sort=False
    ):
        parts = [f"{_ENTITIES[key]}-{label}" for key, label in zip(keys, labels, strict=True)]
        place = [part for part in parts if not part.startswith("run-")]
        stem = "_".join([*place, f"task-{task}", *parts[len(place) :]])
        if stem.casefold() in seen or len(rows[keys].drop_duplicates()) > 1:
            raise DataError(
                f"Two runs would both be saved as {stem}: BIDS labels have only letters and "
                "digits. Rename one."
            )
        seen[stem.casefold()] = [stem, *rows[keys].iloc[0]]
        events = _long(rows, list(plain.values()))
        files[f"bids/{'/'.join(place)}/func/{stem}_events.tsv"] = events.to_csv(
            sep="\t", index=False
        ).encode()
        for kind in kinds:
            own = events.loc[events["trial_type"] == kind, ["onset", "duration", "modulation"]]
            # FSL needs every file in every run, and takes this row for no events.
            text = own.to_csv(sep="\t", index=False, header=False) or "0\t0\t0\n"
            files[f"fsl/{stem}_{kind}.txt"] = text.encode()
        if "tr" in options:
            files[f"design/{stem}_design.tsv"] = (
                _design(events, options["tr"], options["scans"], stem)
                .to_csv(sep="\t", index_label="time")
                .encode()
            )
    with io.BytesIO() as index:
        write_csv(pd.DataFrame(seen.values(), columns=["name", *keys]), index)
        return files | {"runs.csv": index.getvalue()}


def _bids_labels(table: pd.DataFrame, keys: list[str]) -> dict[str, pd.Series]:
    """A run must be a number, so those named by words are counted in the order that they came."""
    labels = {
        f"_{key}": table[key].map({x: _label(x, _ENTITIES[key]) for x in table[key].unique()})
        for key in keys
    }
    if "run" in keys and not labels["_run"].str.isdigit().all():
        runs = table.groupby(keys[:-1], sort=False)["run"]
        labels["_run"] = runs.transform(lambda own: pd.factorize(own)[0] + 1).astype(str)
    return labels


def _label(label: Any, entity: str = "task") -> str:
    """Letters and digits, by which 1.0 is 1 and 1.5 is 1p5, and neither 10 or 15."""
    text = re.sub(r"^([0-9]+)\.0$", r"\1", str(label).removeprefix(f"{entity}-"))
    text = unicodedata.normalize("NFKD", re.sub(r"(?<=[0-9])\.(?=[0-9])", "p", text))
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
    # nilearn prints that it found the modulations, where a result may be going.
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        # Impulses have no duration, on purpose.
        warnings.filterwarnings("ignore", ".*null duration")
        return make_first_level_design_matrix(tr * np.arange(scans), events)
