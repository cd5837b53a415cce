"""Reading the tables of two-step tasks, and each subject's mapping of actions to states."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Int

from rlmaps.builtin.models.columns import Places, places
from rlmaps.errors import listing

if TYPE_CHECKING:
    from rlmaps.data.table import Table
    from rlmaps.data.trials import Trials

_NAMES = {
    "level1_choice": ("choice1", "first_choice", "stage1_choice", "action1"),
    "level2_choice": ("choice2", "second_choice", "stage2_choice", "action2"),
    "second_state": ("state2", "level2_state", "stage2_state", "sides2", "state"),
    "first_key": ("key1", "stage1_key"),
}
# With common transitions on 70% of trials, chance gives this lead in under 1 of 1,000 subjects.
_CLEAR_LEAD = 9


def column_of(table: "Table", role: str) -> Any:
    """A result of 0.2.1 knew only the two choices, and those under one name."""
    if table.reading.infers:
        return table.column_for(role, _NAMES[role])
    return next(iter(table.matching([role])), None) if role.endswith("choice") else None


def has_row_per_step(table: "Table") -> bool:
    return all(table.matching([name]) for name in ("step", "state"))


def places_within(table: "Table", column: Any, states: Places) -> Places:
    """Among the two labels that the column has in each of two states."""
    found = np.full(len(table), np.nan)
    for rows in (states == 0, states == 1):
        found[rows] = places(table.only(rows), column, 2)
    return found


def with_swaps(table: "Table", choices: Places) -> "Table":
    """The options have changed sides where the first key is not that of the first choice."""
    if (key := column_of(table, "first_key")) is None:
        return table
    return table.assign({"swapped": np.abs(places(table, key, 2) - choices)})


def is_crossed(trials: "Trials", votes: Int[np.ndarray, " step"]) -> Bool[np.ndarray, " step"]:
    """A subject's commoner mapping, but for a run that clearly has the other. The first breaks a
    tie, so that the labels never do. A vote is 1 for a crossing, -1 against, or 0."""
    runs, subject = trials.runs, trials.per_step(trials.subjects[0])
    voting = np.flatnonzero(votes)
    totals = np.bincount(subject, 2 * votes).astype(int)
    voters, firsts = np.unique(subject[voting], return_index=True)
    totals[voters] += votes[voting[firsts]]
    own = np.bincount(runs, votes)[runs]
    return np.where(np.abs(own) >= _CLEAR_LEAD, own, totals[subject]) > 0


def with_mapping(trials: "Trials", crossed: Bool[np.ndarray, " step"], state: str) -> "Trials":
    """`state` names the one to which the first action leads where it is crossed."""
    columns = {name: x for name, x in trials.columns.items() if name != "crossed"}
    if not crossed.any():
        return dataclasses.replace(trials, columns=columns)
    labels = trials.labels.iloc[trials.per_unit(1 * crossed) > 0, 0].unique()
    told = f"Mapping:  the first action commonly leads to {state} for {listing(labels, 5)}"
    return dataclasses.replace(
        trials, columns=columns | {"crossed": crossed}, understood=(*trials.understood, told)
    )
