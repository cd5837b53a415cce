"""The lines that tell the user how a table was understood."""

import numpy as np
import pandas as pd

from rlmaps.data.encoding import Encoder
from rlmaps.data.ordering import Order
from rlmaps.data.table import Rows
from rlmaps.errors import listing


def describe(
    encoder: Encoder, order: Order, marks: dict[str, Rows], n_rows: int
) -> tuple[str, ...]:
    n, lengths, labels = len(encoder.table), np.diff(order.starts), order.labels
    columns = [
        role if role == name else f"{role} = {name}" for role, name in encoder.columns.items()
    ]
    subjects = f"{labels.iloc[:, 0].nunique():,}"
    if labels.shape[1] > 1:
        subjects += f", in {len(labels):,} separate fits by {listing(labels.columns[1:])}"
    span = f"{lengths.min():,} to {lengths.max():,}" if np.ptp(lengths) else f"{lengths[0]:,}"
    responded = marks["responded"]
    counts = {
        "without a response": n - np.count_nonzero(responded),
        "of them scored as too slow": np.count_nonzero(~responded & marks["scored"]),
        "unscored": np.count_nonzero(responded & ~marks["scored"]),
        "without feedback": np.count_nonzero(responded & ~marks["teaches"]),
        "other rows left out": n_rows - n,
    }
    trials = [f"{n:,} ({span} each)"] + [
        f"{count:,} {kind}"
        for kind, count in counts.items()
        if count or kind == "without a response"
    ]
    resets = listing(
        [*order.resets_at, *(c for c in labels.columns[1:] if c not in order.resets_at)]
    )
    columns += [f"offered = {' and '.join(map(str, encoder.offered))}"] * bool(encoder.offered)
    lines = {
        "Read": "; ".join(encoder.table.notes),
        "Columns": listing(columns, 30) + ("; row order is time" if order.by_row else ""),
        "Subjects": subjects,
        "Trials": ", ".join(trials),
        "Actions": listing(encoder.design.actions),
        "Stimuli": listing(encoder.design.stimuli),
        "Rewards": _rewards(encoder, marks["teaches"]),
        "Learning": f"resets at each {resets}" if resets else "never resets within a subject",
    }
    return tuple(f"{name + ':':<10}{line}" for name, line in lines.items() if line)


def _rewards(encoder: Encoder, teaches: Rows) -> str:
    if "reward" not in encoder.values:
        return ""
    values = encoder.values["reward"]
    values = values if teaches.all() else values[teaches]
    found = pd.unique(values[:1000])
    if len(found) <= 8:
        found = np.append(found, pd.unique(values[~np.isin(values, found)]))
    if len(found) > 8:
        return f"{values.min():g} to {values.max():g}"
    return listing(f"{value + 0:g}" for value in np.sort(found))
