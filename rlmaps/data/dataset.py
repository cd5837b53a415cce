"""A table with the options for understanding it, ready to be prepared for any model."""

import dataclasses
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np
import pandas as pd

from rlmaps.core.checks import call, method_name
from rlmaps.core.model import Model, as_role, outcomes_of, response_of
from rlmaps.core.steps import MOST_STEPS, MOST_UNITS
from rlmaps.data import ordering, roles
from rlmaps.data.encoding import Encoder
from rlmaps.data.expressions import rows_where
from rlmaps.data.files import Source, load
from rlmaps.data.options import Reading, ReadOptions
from rlmaps.data.ordering import Order, take
from rlmaps.data.table import Rows, Table
from rlmaps.data.trials import Trials
from rlmaps.errors import DataError, ModelError, listing


@dataclasses.dataclass(frozen=True, repr=False)
class Dataset:
    """What `read` returns. Which columns matter depends on the model, so none is checked yet."""

    table: Table
    options: ReadOptions
    path: Path | None

    @property
    def frame(self) -> pd.DataFrame:
        """Every row as it was read."""
        return self.table.frame

    def __repr__(self) -> str:
        return f"Dataset({len(self.frame):,} rows; columns {listing(self.frame.columns)})"


Data: TypeAlias = Source | Dataset


def read(data: Data, **options: Unpack[ReadOptions]) -> Dataset:
    """Read a DataFrame, a text, Excel, Parquet or MATLAB file, or a folder of them, BIDS or not.

    Args:
        columns: the column that plays each role, or None for no column.
        by: columns whose values get separate parameters within a subject.
        reset_at: columns at whose changes learning starts afresh, or "none".
        missing: for a column, its code or codes for a missing value, or None if it has none.
        recode: new labels for choices and stimuli.
        actions: all actions in order, when some were never chosen.
        where: conditions that every trial meets; other rows are left out.
        unscored: conditions for trials that teach but add no likelihood.
        no_feedback: conditions for trials that are scored but have no outcome to learn from.
        task: the task to read from a BIDS folder.
        sheet: the sheet to read from a workbook that has several.
        file_names: what the names of a folder's files say, as in "{subject}_day{session}".
    """
    Reading.of(options)
    if isinstance(data, Dataset):
        merged: Any = dict(data.options)
        for name, value in options.items():
            merged[name] = {**merged.get(name, {}), **value} if isinstance(value, dict) else value
        return dataclasses.replace(data, options=merged)
    table = load(data, options.get("task"), options.get("sheet"), options.get("file_names"))
    return Dataset(table, options, None if isinstance(data, pd.DataFrame) else Path(data))


def laid_out(model: Model, data: Dataset) -> Dataset:
    """The data in the model's own layout, with a reward where it has only gains and losses."""
    table = data.table
    gain, loss = (table.matching([name]) for name in ("gain", "loss"))
    has_reward = "reward" in data.options.get("columns", {}) or table.matching(
        ["reward", *roles.SYNONYMS["reward"]]
    )
    if gain and loss and not has_reward and "reward" in outcomes_of(model):
        codes = Reading.of(data.options).missing
        table = table.assign(
            {
                "reward": table.numbers(gain[0], codes.get(gain[0], ()))
                - np.abs(table.numbers(loss[0], codes.get(loss[0], ())))
            }
        )
    return dataclasses.replace(data, table=call(model, "tabulate", table))


def trials_for(model: Model, data: Dataset) -> Trials:
    """Check the table and turn it into the steps that a model reads."""
    reading = Reading.of(data.options)
    table = select_rows(data.table, reading)
    declared = roles.roles_of(model)
    columns = roles.assign(table, reading, declared)
    encoder = Encoder(table, columns, reading)
    encoder.encode(declared)
    if model.order:
        for name in model.order:
            table.refuse(
                encoder.absent[name],
                f"'{columns[name]}' is empty, so the row has no place in time.",
            )
        keys = {columns[name]: encoder.values[name] for name in model.order}
        order = ordering.arrange_by(keys, table, columns, reading)
        columns.pop("trial", None)
    else:
        order = ordering.arrange(table, columns, reading, model.learns_across_sessions)
    _refuse_long(order)
    marks = _marks(model, encoder, reading)
    trials = Trials(
        {name: take(column, order.rows) for name, column in encoder.values.items()},
        encoder.design,
        order.starts,
        order.labels,
        order.new_run,
        order.rows if table.kept is None else take(table.kept, order.rows),
        {},
        _describe(encoder, order, marks, len(data.table)),
        data.table.locate,
    )
    marks = {name: take(mark, order.rows) for name, mark in marks.items()}
    return _prepare(model, trials.with_columns(**marks, **_counters(order)))


def select_rows(table: Table, reading: Reading) -> Table:
    for expression in reading.where:
        table = table.only(rows_where(table, expression, "--where"))
    if not len(table):
        raise DataError("No row meets --where." if reading.where else "The table has no rows.")
    return table


def _prepare(model: Model, trials: Trials) -> Trials:
    trials = call(model, "prepare", trials)
    if not isinstance(trials, Trials) or response_of(model) not in trials.columns:
        raise ModelError(
            f"{method_name(model, 'prepare')} must return the trials, with '{response_of(model)}'."
        )
    silent = dict.fromkeys(np.flatnonzero(trials.n_scored == 0).tolist(), "no responses to score")
    return dataclasses.replace(trials, refusals=silent | trials.refusals)


def _refuse_long(order: Order) -> None:
    lengths = np.diff(order.starts)
    if len(lengths) > MOST_UNITS:
        raise DataError(
            f"That makes {len(lengths):,} sets of parameters, and the limit is {MOST_UNITS:,}. "
            "Check --column subject=NAME and --by."
        )
    if lengths.max() > MOST_STEPS:
        raise DataError(
            f"Subject {order.labels.iloc[lengths.argmax(), 0]} has {lengths.max():,} trials, and "
            f"the limit is {MOST_STEPS:,}. Check --column subject=NAME, or fit --by session."
        )


def _marks(model: Model, encoder: Encoder, reading: Reading) -> dict[str, Rows]:
    """Which rows are scored and which teach, having checked that they hold what that needs."""
    table, absent = encoder.table, encoder.absent

    def any_of(expressions: tuple[str, ...], option: str) -> Rows:
        rows = np.zeros(len(table), bool)
        for expression in expressions:
            rows |= rows_where(table, expression, option)
        return rows

    def require(declared: Any, rows: Rows, remedy: str) -> None:
        for name in (role.name for role in map(as_role, declared) if role.name in absent):
            column = encoder.columns[name]
            problem = f"'{column}' is empty on a trial that needs it. Fill it in, or "
            table.refuse(rows & absent[name], problem + remedy.format(column) + ".")

    response = as_role(model.response)
    responded = ~absent[response.name if response.name in absent else str(response.source)]
    scored = responded & ~any_of(reading.unscored, "--unscored")
    if model.is_timed:
        scored &= ~absent["rt"]
    if "forced" in encoder.values:
        scored &= ~encoder.values["forced"]
    teaches = ~any_of(reading.no_feedback, "--no-feedback")
    if not model.learns_without_response:
        teaches &= responded
    for name in outcomes_of(model) if model.outcomes_may_lack else ():
        teaches &= ~absent[name]
    require(model.cues, teaches | responded, 'leave such rows out with --where "not missing({0})"')
    require(model.outcomes, teaches, 'say --no-feedback "missing({0})" if there was no outcome')
    for name in (role.name for role in map(as_role, model.outcomes) if role.name in absent):
        encoder.refuse_filler_numbers(name, teaches)
        # What is recorded where nothing is learned must not set the scale of the parameters.
        if not teaches.all():
            encoder.values[name] = encoder.values[name] * teaches
    return {"responded": responded, "scored": scored, "teaches": teaches}


def _counters(order: Order) -> dict[str, np.ndarray]:
    """Where learning resets, each step's trial since then, and its place in that trial."""
    afresh = order.reset.copy()
    afresh[order.starts[:-1]] = True
    heads, n = np.flatnonzero(afresh), len(afresh)
    if order.new_trial is None:
        count, marks = np.arange(n, dtype=np.int32), {}
    else:
        count = np.cumsum(order.new_trial, dtype=np.int32)
        marks = {"first": order.new_trial, "terminal": np.roll(order.new_trial, -1)}
    count -= np.repeat(count[heads], np.diff(heads, append=n))
    return {"reset": order.reset, "trial": count, **marks}


def _describe(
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
    lines = {
        "Columns": listing(columns, 30) + ("; row order is time" if order.by_row else ""),
        "Subjects": subjects,
        "Trials": ", ".join(trials),
        "Actions": listing(encoder.design.actions),
        "Stimuli": listing(encoder.design.stimuli),
        "Learning": f"resets at each {resets}" if resets else "never resets within a subject",
    }
    return tuple(f"{name + ':':<10}{line}" for name, line in lines.items() if line)
