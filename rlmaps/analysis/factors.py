"""Finding each fit's level of a factor, or its score, in the fits or in another table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.labels import as_number, canonical
from rlmaps.data.ordering import identify
from rlmaps.data.synonyms import names_for
from rlmaps.data.table import Table
from rlmaps.errors import DataError, listing, option, quoted_name

# More different numbers than this are a score, as are any that only one subject has.
_MOST_NUMBERED_LEVELS = 5


def text_of(table: Table, column: Any) -> np.ndarray:
    codes, labels = identify(table, column)
    return labels.astype(str).to_numpy()[codes]


def look_up(fits: Table, keys: list[Any], name: str, others: Sequence[Table]) -> np.ndarray:
    """As text. `keys` are the columns that label the fits, with the subject's first."""
    if name in keys[1:]:
        return text_of(fits, name)
    if not others:
        raise DataError(
            f"The fits have no column '{name}'. Name the trials, or a table of subjects that has "
            "it, with --data."
        )
    table = next((x for x in others if x.matching([name]) or name in x.joined), others[0])
    column = table.find(name, "The test")
    subject = table.matching([keys[0]]) or table.matching(names_for("subject"))
    if not subject:
        raise DataError(f"The table with '{name}' needs the column '{keys[0]}' too.")
    shared = {keys[0]: subject[0]} | {key: key for key in keys[1:] if key in table.frame.columns}
    table = table.only((table.labels(column)[0] >= 0) & (table.labels(subject[0], {""})[0] >= 0))
    known = pd.DataFrame({key: text_of(table, own) for key, own in shared.items()})
    known = known.assign(_level=text_of(table, column)).drop_duplicates()
    wanted = pd.DataFrame({key: text_of(fits, key) for key in shared})
    for key in shared:
        # A spreadsheet drops the zeros of 007, which is harmless unless 7 exists too.
        plain = [x[key].map(lambda label: str(canonical(label))) for x in (known, wanted)]
        if [x.nunique() for x in plain] == [known[key].nunique(), wanted[key].nunique()]:
            known[key], wanted[key] = plain
    if (twice := known.duplicated(list(shared))).any():
        formula = option("formula", f"PARAMETER ~ {quoted_name(name)}")
        raise DataError(
            f"'{name}' changes within the fit of {known[twice].iloc[0, 0]}. Fit with {formula} "
            "and --effects FILE."
        )
    levels = wanted.merge(known, how="left")["_level"]
    if levels.isna().any():
        lacking = pd.unique(text_of(fits, keys[0])[levels.isna()])
        raise DataError(f"No '{name}' is given for {listing(lacking)}.")
    return levels.to_numpy()


def as_numbers(levels: np.ndarray) -> np.ndarray | None:
    codes, labels = pd.factorize(levels)
    numbers = [as_number(label, True) for label in labels]
    return None if None in numbers else np.array(numbers)[codes]


def is_score(levels: np.ndarray, subjects: np.ndarray) -> bool:
    each = pd.DataFrame({"level": levels, "subject": subjects}).drop_duplicates()
    counts = each["level"].value_counts()
    is_many = len(counts) > _MOST_NUMBERED_LEVELS or (counts.min() < 2 < len(counts))
    is_between = not each["subject"].duplicated().any()
    return (
        as_numbers(counts.index.to_numpy()) is not None
        and is_many
        and (is_between or counts.min() < 2)
    )
