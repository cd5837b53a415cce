"""Joining a table of subjects, or of their sessions, to the trials."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.labels import canonical
from rlmaps.data.files import Source, load
from rlmaps.data.synonyms import names_for
from rlmaps.data.table import Codes, Table
from rlmaps.errors import DataError, listing, option, quoted_name

# Marks the trials that have a row, until `--where` has had its say.
_MATCHED = "has_covariates"


def with_covariates(table: Table, source: Source | None) -> Table:
    if source is None:
        return table
    others = load(source)
    keys = _keys(table, others)
    others = others.only(np.any([others.labels(x)[0] >= 0 for x in others.readable], axis=0))
    own, theirs = np.zeros(len(table), int), np.zeros(len(others), int)
    for mine, other in keys.items():
        a, b = _matched(table, mine, others, other)
        count = max(a.max(), b.max(initial=0)) + 1
        own, theirs = own * count + a, theirs * count + b
    others.refuse(
        pd.Index(theirs).duplicated(),
        lambda row: (
            f"the covariates have a second row for {_label(others, keys.values(), [row])[0]}."
        ),
    )
    rows = pd.Index(theirs).get_indexer(own)
    added = {_MATCHED: 1 * (rows >= 0)}
    for column in (x for x in others.frame.columns if x not in keys.values() and str(x).strip()):
        cells = others.cells(column).array.take(rows, allow_fill=True)
        if same := table.matching([column]):
            _refuse_disagreement(
                table, same[0], Table.of_frame(pd.DataFrame({column: cells})), rows
            )
        else:
            added[column] = cells
    unused = _label(others, keys.values(), np.flatnonzero(~np.isin(theirs, own)))
    joined = dataclasses.replace(table.assign(added), joined=tuple(added))
    joined = joined.noting(f"covariates {listing(list(added)[1:])} by {listing(keys)}")
    return joined.noting(*[f"no trials for the covariates of {listing(unused, 50)}"] * bool(unused))


def refuse_unmatched(table: Table, subject: Any) -> None:
    if _MATCHED in table.joined and (lacking := table.numbers(_MATCHED) == 0).any():
        keys = [x for x in (subject, table.column_for("session")) if x is not None]
        is_whole = not np.isin(
            table.labels(subject)[0][~lacking], table.labels(subject)[0][lacking]
        ).any()
        names = _label(table, keys[: 1 if is_whole else 2], np.flatnonzero(lacking))
        unused = "".join(f" There are {x}." for x in table.notes if x.startswith("no trials for"))
        raise DataError(
            f"The covariates have no row for {listing(names, 50)}.{unused} Add or relabel the "
            f"rows, or say {option('where', quoted_name(_MATCHED))} to leave those trials out."
        )


def _keys(table: Table, others: Table) -> dict[Any, Any]:
    """The trials' columns of subjects and sessions, with those of the covariates."""
    keys = {}
    for role in ("subject", "session"):
        column = table.column_for(role)
        names = [] if column is None else [[column], names_for(role), ["id"] * (role == "subject")]
        if found := next(filter(None, map(others.matching, names)), None):
            keys[column] = found[0]
        elif role == "subject":
            raise DataError(
                f"The trials and the covariates both need a column of subjects. The covariates "
                f"have: {listing(others.frame.columns, 30)}."
            )
    return keys


def _matched(table: Table, mine: Any, others: Table, theirs: Any) -> tuple[Codes, Codes]:
    """Shared codes. A spreadsheet drops the zeros of 007, which is harmless unless 7 exists too."""
    sides = [table.labels(mine, {""}), others.labels(theirs, {""})]
    others.refuse(sides[1][0] < 0, f"'{theirs}' is empty in the covariates.")
    is_safe = all(len(set(map(canonical, labels))) == len(labels) for _, labels in sides)
    texts = [[str(canonical(x) if is_safe else x) for x in labels] for _, labels in sides]
    places = {text: i for i, text in enumerate(dict.fromkeys(texts[0] + texts[1]), 1)}
    a, b = (
        np.array([*map(places.get, own), 0])[codes]
        for own, (codes, _) in zip(texts, sides, strict=True)
    )
    return a, b


def _label(table: Table, columns: Any, rows: Any) -> list[str]:
    cells = pd.DataFrame({x: table.cells(x).iloc[rows] for x in columns}).drop_duplicates()
    return [" ".join(map(str, row)) for row in cells.itertuples(index=False)]


def _refuse_disagreement(table: Table, column: Any, joined: Table, rows: Codes) -> None:
    def values(own: Table, name: Any) -> np.ndarray:
        codes, labels = own.labels(name)
        return np.array([*(str(canonical(x)) for x in labels), ""], object)[codes]

    table.refuse(
        (values(table, column) != values(joined, joined.frame.columns[0])) & (rows >= 0),
        f"the covariates have another '{column}' than the trials. Remove or rename one of them.",
    )
