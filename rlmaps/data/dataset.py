"""A table with the options for understanding it, ready to be prepared for any model."""

import dataclasses
import re
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np
import pandas as pd

from rlmaps.core.checks import call, method_name
from rlmaps.core.keywords import public
from rlmaps.core.model import Model, as_role, outcomes_of, response_of
from rlmaps.core.steps import MOST_STEPS, MOST_UNITS
from rlmaps.data import doubts, layouts, ordering, roles
from rlmaps.data.carrying import ask_about_carrying
from rlmaps.data.codebook import Codebook
from rlmaps.data.covariates import refuse_unmatched, with_covariates
from rlmaps.data.deadlines import late_responses
from rlmaps.data.encoding import Encoder
from rlmaps.data.expressions import rows_where
from rlmaps.data.files import Source, load
from rlmaps.data.options import Reading, ReadOptions
from rlmaps.data.ordering import Order, take
from rlmaps.data.splitting import refuse_split_history
from rlmaps.data.summary import describe
from rlmaps.data.synonyms import names_for
from rlmaps.data.table import Rows, Table
from rlmaps.data.trials import Trials
from rlmaps.errors import DataError, ModelError, listing, option, quoted_name


@dataclasses.dataclass(frozen=True, repr=False)
class Dataset:
    """What `read` returns. Which columns matter depends on the model, so none is checked yet.

    `table` is the `source` in a model's layout, once there is a model.
    """

    source: Table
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


@public
def read(data: Data, **options: Unpack[ReadOptions]) -> Dataset:
    """Read a DataFrame, a dict of columns, a file or a folder of files, BIDS or not.

    Args:
        columns: the column that plays each role, or None for no column.
        derive: new columns, each from an expression, as in {"reward": "gain - cost"}.
        covariates: a table with a row for each subject, or subject and session, to join by label.
        by: columns whose values get separate parameters and separate learning within a subject.
        separate_learners: allow that even where those values alternate within one history.
        reset_at: columns at whose changes learning starts afresh, or "none".
        missing: for a column, its code or codes for a missing value, or None if it has none.
        recode: new labels for old ones, as in {"win": 1}, {"reward:-1": 0} or {"": "nogo"}.
        actions: all actions in order, when some were never chosen.
        offered: columns that name the items on offer. The choice is a position or an item.
        session_order: "rows", "labels", or the sessions' labels in order of time.
        where: conditions that every trial meets; other rows are left out.
        unscored: conditions for trials that teach but add no likelihood.
        no_feedback: conditions for trials that are scored but have no outcome to learn from.
        deadline: for models of reaction times, the seconds after which a response was missed, or
            "none" if misses have another cause.
        task: the task to read from a BIDS folder.
        sheet: the sheets, or MATLAB variables or fields, to read from a file that has several.
        file_names: what the names of files or sheets say, as in "{subject}_day{session}".
    """
    return dataset_of(data, options)


def dataset_of(data: Data, options: ReadOptions) -> Dataset:
    if isinstance(data, Dataset):
        return dataclasses.replace(data, options=merged(data.options, options))
    table = load(data, options.get("task"), options.get("sheet"), options.get("file_names"))
    return Dataset(table, table, options, Path(data) if isinstance(data, str | PathLike) else None)


def merged(options: ReadOptions, winning: ReadOptions) -> ReadOptions:
    both: Any = dict(options)
    for name, value in winning.items():
        both[name] = (
            {**both.get(name, {}), **value}
            if isinstance(value, dict) and name != "covariates"
            else value
        )
    return both


def with_options(table: Table, options: Any) -> Table:
    return dataclasses.replace(table, codebook=Codebook(Reading.of(options)))


def laid_out(model: Model, data: Dataset) -> Dataset:
    """The data with a row for each of the model's steps, and the columns that options derive."""
    table, response = with_options(data.source, data.options), as_role(model.response)
    table = with_options(table, merged(model._default_options(table), data.options))
    names = [x for role in (response.name, response.source) if role for x in names_for(role)]
    names += [*response.synonyms, *map(str, table.reading.columns.values())]
    for expression in (table.reading.derive.get(x) for x in (response.name, response.source or "")):
        names += re.findall(r"\w+", expression or "")
    table = with_covariates(
        layouts.with_row_per_trial(table, names), data.options.get("covariates")
    )
    table = layouts.with_derived(table)
    table = layouts.with_sessions(table) if table.reading.infers else table
    table = layouts.with_net_reward(table) if "reward" in outcomes_of(model) else table
    table = call(model, "tabulate", dataclasses.replace(table, follows_roles=True))
    return dataclasses.replace(data, table=dataclasses.replace(table, follows_roles=False))


def trials_for(model: Model, data: Dataset) -> Trials:
    """Check a table that is `laid_out`, and turn it into the steps that a model reads."""
    table, declared = select_rows(data.table), roles.roles_of(model)
    columns = roles.assign(table, declared)
    refuse_unmatched(table, columns.get("subject"))
    encoder = Encoder(table, columns)
    encoder.encode(declared)
    encoder.refuse_unused_options(any(role.name == "stimulus" for role in declared))
    if model.order:
        for name in model.order:
            table.refuse(
                encoder.absent[name],
                f"'{columns[name]}' is empty, so the row has no place in time.",
            )
        keys = {columns[name]: encoder.values[name] for name in model.order}
        order = ordering.arrange_by(keys, table, columns)
        columns.pop("trial", None)
    else:
        order = ordering.arrange(table, columns, model.learns_across_sessions)
    _refuse_long(order)
    marks = _marks(model, encoder)
    if table.reading.infers:
        _ask_about_doubts(encoder, order, marks["teaches"] & marks["responded"])
        refuse_split_history(encoder, order, marks["teaches"])
        ask_about_carrying(encoder, order, marks["responded"])
    trials = Trials(
        {name: take(column, order.rows) for name, column in encoder.values.items()},
        encoder.design,
        order.starts,
        order.labels,
        order.new_run,
        order.rows if table.kept is None else take(table.kept, order.rows),
        {},
        describe(encoder, order, marks, len(data.table)),
        data.table.locate,
        is_format_1=not table.reading.infers,
    )
    marks = {name: take(mark, order.rows) for name, mark in marks.items()}
    return _prepare(model, trials.with_columns(**marks, **_counters(order)))


def select_rows(table: Table) -> Table:
    for expression in table.reading.where:
        rows = rows_where(table, expression, "--where")
        notes = [f"{option('where', expression)} leaves out no row"] * bool(rows.all())
        table = table.only(rows).noting(*notes)
    if not len(table):
        raise DataError(
            "No row meets --where." if table.reading.where else "The table has no rows."
        )
    return table


def _ask_about_doubts(encoder: Encoder, order: Order, taught: Rows) -> None:
    table, reading, values = encoder.table, encoder.reading, encoder.values
    unused = [name for name in table.readable if name not in table.codebook.roles.values()]
    if "choice" in values and "available" not in values:
        column, actions = encoder.columns["choice"], encoder.design.actions
        if not reading.offered and "stimulus" not in values:
            doubts.items_on_offer(table, unused)
        is_settled = reading.actions or table.missing_in(column) is not None
        if "reward" in values and "step" not in values and not is_settled:
            doubts.action_that_never_pays(
                table, column, actions, values["choice"], values["reward"], taught
            )
    if order.by_row and not reading.reset_at and "trial" not in reading.columns:
        new_run = np.empty_like(order.new_run)
        new_run[slice(None) if order.rows is None else order.rows] = order.new_run
        doubts.restarting_count(table, unused, new_run)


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


def _marks(model: Model, encoder: Encoder) -> dict[str, Rows]:
    """Which rows are scored and which teach, having checked that they hold what that needs."""
    table, absent, values, reading = encoder.table, encoder.absent, encoder.values, encoder.reading

    def any_of(expressions: tuple[str, ...], flag: str) -> Rows:
        rows = np.zeros(len(table), bool)
        for expression in expressions:
            rows |= rows_where(table, expression, flag)
        return rows

    def require(declared: Any, rows: Rows, flag: str, condition: str, purpose: str) -> None:
        for name in (role.name for role in map(as_role, declared) if role.name in absent):
            if column := encoder.columns.get(name):
                remedy = option(flag, condition.format(quoted_name(column)))
                problem = f"'{column}' is empty on a trial that needs it. Fill it in, or say "
                table.refuse(rows & absent[name], f"{problem}{remedy} {purpose}.")

    response = as_role(model.response)
    responded = ~absent[response.name if response.name in absent else str(response.source)]
    counts = ~any_of(reading.unscored, "--unscored")
    if "forced" in values:
        counts &= ~values["forced"]
    scored = responded & counts
    if model.is_timed:
        withheld = _withheld(encoder, responded, scored)
        scored &= ~absent["rt"] | withheld
        scored |= late_responses(encoder, scored & ~withheld, counts & ~responded, withheld)
    teaches = ~any_of(reading.no_feedback, "--no-feedback")
    if not model.learns_without_response:
        teaches &= responded
    outcomes = [name for name in outcomes_of(model) if name in absent]
    for name in outcomes:
        if model.outcomes_may_lack or table.missing_in(encoder.columns[name]):
            teaches &= ~absent[name]
    is_used = teaches | responded | scored
    require(model.cues, is_used, "where", "not missing({})", "to leave such rows out")
    require(model.outcomes, teaches, "no-feedback", "missing({})", "if there was no outcome")
    for name in outcomes:
        doubts.filler_numbers(table, encoder.columns[name], values[name], teaches)
        # What is recorded where nothing is learned must not set the scale of the parameters.
        if not teaches.all():
            values[name] = values[name] * teaches
    return {"responded": responded, "scored": scored, "teaches": teaches}


def _withheld(encoder: Encoder, responded: Rows, scored: Rows) -> Rows:
    """An action that never has a time is the absence of a press. `untimed` marks such actions."""
    table, values, timed = encoder.table, encoder.values, responded & ~encoder.absent["rt"]
    if not table.reading.infers or "choice" not in values or not timed.any():
        return np.zeros_like(scored)
    doubts.filler_numbers(table, encoder.columns["rt"], values["rt"], timed & scored)
    doubts.constant_times(table, encoder.columns["rt"], values["rt"], values["choice"], timed)
    untimed = np.bincount(values["choice"][timed], minlength=encoder.design.n_actions) == 0
    withheld = scored & untimed[values["choice"]]
    if withheld.any():
        values["untimed"] = np.tile(untimed, (len(table), 1))
    return withheld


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
