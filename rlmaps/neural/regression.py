"""Regressing a neural signal on latents, trial by trial."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, Int

from rlmaps.core.keywords import public
from rlmaps.data.dataset import Data, read
from rlmaps.data.options import as_tuple
from rlmaps.data.ordering import identities
from rlmaps.data.table import Table
from rlmaps.errors import DataError, listing
from rlmaps.neural.drift import steadied
from rlmaps.neural.mixed import mixed_model, rank
from rlmaps.neural.permutations import too_few
from rlmaps.neural.shares import Shares, cluster_tests, pooled_shares, t_tests
from rlmaps.neural.terms import design_of
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least

PerRow = Int[np.ndarray, " row"]


@public
def regress(
    signal: str | ArrayLike,
    trials: Data,
    on: str | Sequence[str],
    *,
    subject: str | None = "subject",
    by: str | None = None,
    random_slopes: bool = True,
    drift: bool = True,
    times: Sequence[float] | None = None,
    permutations: int = 10_000,
    seed: int = 0,
) -> Result:
    """Regress a signal on columns of a table, such as `latents` gives.

    One value per row gets a mixed model with an intercept for each subject. A time course per row
    gets each subject's slopes at each time, with `tables["clusters"]` from a cluster permutation
    test. A single subject is tested across its own trials. Rows with a missing value are left out.
    `tables["slopes"]` has each subject's own.

    Args:
        signal: a column, or an array with the table's rows and perhaps a second axis of times.
        on: columns of numbers or of labels. `C(x)` takes numbers as labels, `x:y` is an
            interaction, and `x*y` is one with both main effects.
        subject: the column of subjects, or None if all rows are one subject's.
        by: a column, such as the run, within which `slopes` are taken for a single value per row.
        random_slopes: let the slopes vary between subjects too. Without that, p is too small
            whenever they really do.
        drift: allow for slow drift in the signal. Without that, p is too small whenever there is
            some.
    """
    table, names = read(trials).table, list(as_tuple(on))
    values = _signal(signal, table, times)
    is_course, values = values.ndim == 2, values.reshape(len(values), -1)
    design = design_of(table, names)
    terms = list(design)
    design.insert(0, "intercept", 1.0, allow_duplicates=True)
    keys = _keys(table, subject, None if is_course else by)
    complete = design.notna().all(axis=1).to_numpy() & np.isfinite(values).all(axis=1)
    rows, session, position = _in_time(table, keys) if drift else [np.arange(len(table))] * 3
    rows, session, position = (x[complete[rows]] for x in (rows, session, position))
    values, design, keys = values[rows], design.iloc[rows], keys.iloc[rows]
    subjects = pd.factorize(keys.iloc[:, 0])[0]
    notes = [f"{complete.sum():,} rows; {(~complete).sum():,} others have a missing value."]
    _require_independent(design, "")
    if drift:
        values, design, left = steadied(
            values, design, subjects, pd.factorize(session)[0], position
        )
        _require_independent(design, ", apart from slow drift")
        notes += _lost_to_drift(left)
    if not subjects.any():
        notes.append("There is one subject, so the tests say nothing about others.")

    members = list(keys.groupby(list(keys), sort=False).indices.values())
    slopes = np.stack([_own_slopes(design.to_numpy()[own], values[own]) for own in members])
    each = keys.iloc[[own[0] for own in members]].reset_index(drop=True)
    if is_course:
        at = np.arange(values.shape[1]) if times is None else np.asarray(times)
        shares = _shares(values, design, subjects, slopes)
        clusters = cluster_tests(shares, at, at_least(1, permutations, "permutations"), seed)
        tables = {"regression": _courses(shares, terms, at), "clusters": clusters}
        parts = "subjects" if subjects.any() else "sessions or trials"
        notes += dict.fromkeys(too_few(len(x.parts), parts) for x in shares.values())
        each = each.loc[each.index.repeat(len(at))].assign(time=np.tile(at, len(each)))
    else:
        tables = {"regression": _weights(values, design, subjects, terms, random_slopes)}
    own = dict(zip(design.columns[1:], slopes.swapaxes(0, 1)[1:], strict=True))
    tables["slopes"] = each.reset_index(drop=True).assign(
        **{name: own[name].ravel() if name in own else np.nan for name in terms}
    )

    def figures() -> dict[str, Any]:
        from rlmaps.plots.neural import time_course_figure

        return {"time_course": time_course_figure(tables["regression"], tables["clusters"])}

    options = {"on": names, "by": by, "random_slopes": random_slopes, "drift": drift}
    record = record_of("regress", options | {"permutations": permutations, "seed": seed})
    return Result(tables, record, " ".join(filter(None, notes)), figures if is_course else dict)


def _weights(
    values: np.ndarray,
    design: pd.DataFrame,
    subjects: PerRow,
    terms: list[str],
    random_slopes: bool,
) -> pd.DataFrame:
    """A term that the design has lost keeps an empty row."""
    fitted = (
        mixed_model(values[:, 0], design, pd.Series(subjects), random_slopes)
        if subjects.any()
        else t_tests(pooled_shares(values, design, None))
    )
    return pd.DataFrame({"term": ["intercept", *terms]}).merge(fitted, "left")


def _courses(shares: dict[str, Shares], terms: list[str], times: np.ndarray) -> pd.DataFrame:
    unknown = dict.fromkeys(("weight", "se", "t"), np.nan)
    found = {name: shares[name].estimate() if name in shares else unknown for name in terms}
    courses = [pd.DataFrame({"term": name, "time": times, **x}) for name, x in found.items()]
    return pd.concat(courses, ignore_index=True)


def _signal(signal: str | ArrayLike, table: Table, times: Sequence[float] | None) -> np.ndarray:
    values = (
        table.numbers(table.find(signal, "The signal"))
        if isinstance(signal, str)
        else np.asarray(signal, float)
    )
    if (
        values.ndim not in (1, 2)
        or len(values) != len(table)
        or not values.size
        or (times is not None and values.shape[1:] != (len(times),))
    ):
        raise DataError(
            f"The signal has shape {values.shape}, but needs the table's {len(table):,} rows, and "
            "a column for each time."
        )
    return values


def _keys(table: Table, subject: str | None, by: str | None) -> pd.DataFrame:
    if subject and not table.matching([subject]):
        raise DataError(
            f"The table has no column '{subject}'. Name the subjects' column with subject=, or say "
            "subject=None if all rows are one subject's. "
            f"Its columns are: {listing(table.frame.columns, 30)}."
        )
    keys = pd.DataFrame({subject or "subject": np.ones(len(table), int)})
    for name in filter(None, (subject, by)):
        keys[name] = identities(table, table.find(name, "The regression"))
    return keys


def _in_time(table: Table, keys: pd.DataFrame) -> tuple[PerRow, PerRow, PerRow]:
    """The rows in order of time, with each one's session or run, and its position in that."""
    labels = [keys[name].to_numpy() for name in keys]
    labels += [
        table.labels(x)[0] for x in map(table.column_for, ("session", "run")) if x is not None
    ]
    session = keys.groupby(labels, sort=False).ngroup().to_numpy()
    time = np.arange(len(table), dtype=float)
    if (column := table.column_for("trial")) is not None:
        with contextlib.suppress(DataError):
            trial = table.numbers(column)
            # Numbers that repeat or are missing say less than the order of the rows.
            if not (
                np.isnan(trial).any() or pd.MultiIndex.from_arrays([session, trial]).has_duplicates
            ):
                time = trial
    rows = np.lexsort((time, session))
    return rows, session[rows], np.arange(len(rows)) - np.searchsorted(session[rows], session[rows])


def _require_independent(design: pd.DataFrame, how: str) -> None:
    if len(design) <= design.shape[1] or rank(design.to_numpy()) < design.shape[1]:
        raise DataError(
            f"The regression needs more complete rows than terms, and "
            f"{listing(design.columns[1:])} must vary independently{how}."
        )


def _lost_to_drift(left: pd.Series) -> list[str]:
    notes = [
        f"{name} changes so slowly, and so alike in all sessions, that drift could mimic "
        + (
            f"{1 - share:.0%} of it; its weight rests on the rest."
            if share
            else "it; it has no weight."
        )
        for name, share in left[left < 0.5].items()
    ]
    return notes + ["If the signal cannot drift, say drift=False."] * bool(notes)


def _own_slopes(design: np.ndarray, values: np.ndarray) -> Float[np.ndarray, "term time"]:
    weights = np.linalg.lstsq(design, values)[0]
    return weights if rank(design) == design.shape[1] else np.nan * weights


def _shares(
    values: np.ndarray,
    design: pd.DataFrame,
    subjects: PerRow,
    slopes: Float[np.ndarray, "subject term time"],
) -> dict[str, Shares]:
    """The subjects' own slopes where most have them, which none do for a term such as a group."""
    known = slopes[~np.isnan(slopes).any(axis=(1, 2))]
    if len(known) >= max(len(slopes) / 2, 2):
        shares = dict(zip(design, map(Shares.of_slopes, known.swapaxes(0, 1)), strict=True))
    else:
        shares = pooled_shares(values, design, subjects if subjects.any() else None)
    return {name: shares[name] for name in design.columns[1:]}
