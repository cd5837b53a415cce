"""A lab's own design as a task: a table of events that no response can change."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rlmaps.core.model import Model, as_role, outcomes_of, response_of
from rlmaps.core.steps import MARKS, Step
from rlmaps.core.task import Columns
from rlmaps.data.dataset import laid_out, read, trials_for
from rlmaps.data.files import Source
from rlmaps.data.options import TableOptions
from rlmaps.data.ordering import identify
from rlmaps.problem.schedule import RowByRow, names_of

# The simulated table keeps these, for the analyses that follow.
_LABELS = ("group", "session", "run")


class DesignTable(RowByRow):
    """The table that a model is fitted to, with or without its responses.

    Where a subject has responses, an empty one stays empty.
    """

    outcomes: dict[str, Array]
    limits: Float[Array, "row 2"]
    response: str = eqx.field(static=True)

    def fewest_trials(self) -> int:
        return self.default_trials()

    def default_trials(self) -> int:
        ends = np.broadcast_to(self.outcomes.get("terminal", True), len(self.limits))
        return int(np.add.reduceat(ends, np.asarray(self.starts)[:-1], dtype=int).max())

    def init(self, key: PRNGKeyArray) -> Int[Array, ""]:
        return self.first_row()

    def offer(self, row: Int[Array, ""], trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        return self.cues_at(row)

    def answer(self, row: Int[Array, ""], step: Step, key: PRNGKeyArray) -> tuple[Array, Columns]:
        outcomes = {name: jnp.asarray(column)[row] for name, column in self.outcomes.items()}
        recorded = jnp.clip(step.columns[self.response], *jnp.asarray(self.limits)[row])
        done = self.is_last(row)
        return row + ~done, outcomes | {self.response: recorded, "done": done}


def needs_design_table(model: Model) -> bool:
    """Whether it makes no choices, and reads more than a schedule of rewards has."""
    needed = {x.name for x in map(as_role, (*model.cues, *model.outcomes)) if not x.optional}
    return response_of(model) != "choice" and not needed <= {"stimulus", "reward"}


def read_design(
    source: Source, options: TableOptions, model: Model, conditions: Sequence[str]
) -> DesignTable:
    data, response = read(source, **options), as_role(model.response)
    table = laid_out(model, data).table
    has_subjects = table.column_for("subject") is not None
    if not has_subjects:
        data = read(data, columns={"subject": None})
    if table.column_for(response.name, response.synonyms) is None:
        data = read(data, derive={response.name: "0"})
    data = laid_out(model, data)
    trials = trials_for(model, data)
    columns = {name: x for name, x in trials.columns.items() if name not in (*MARKS, "trial")}
    columns |= {name: _whole(columns[name]) for name in model.order}
    del columns[response.name]
    outcomes = {name: columns.pop(name) for name in outcomes_of(model) if name in columns}
    outcomes |= {
        name: trials.columns[name] for name in ("teaches", "terminal") if name in trials.columns
    }
    responded = trials.mark("responded")
    responded = responded | trials.per_step(trials.per_unit(1 * responded) == 0)
    outcomes |= {} if responded.all() else {"responded": responded}
    steps, levels = dataclasses.replace(data.table, kept=trials.table_rows), {}
    for name in (x for x in dict.fromkeys([*_LABELS, *conditions]) if x not in columns):
        for column in steps.matching([name])[:1]:
            if name in conditions or (steps.labels(column)[0] >= 0).all():
                columns[name], labels = identify(steps, column)
                levels[name] = tuple(labels)
    limits = np.stack(np.broadcast_arrays(*model._response_limits(columns), responded)[:2], axis=1)
    arrays: dict[str, Any] = {"cues": columns, "outcomes": outcomes, "limits": limits.astype(float)}
    arrays |= {"starts": trials.starts, "subject": np.zeros((), int)}
    return DesignTable(
        layout=trials.design,
        names=names_of(trials.labels) if has_subjects else (),
        levels=tuple(levels.items()),
        response=response.name,
        **arrays,
    )


def _whole(numbers: np.ndarray) -> np.ndarray:
    return numbers if (numbers % 1).any() else numbers.astype(int)
