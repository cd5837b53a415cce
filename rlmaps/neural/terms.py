"""The columns of a regression, from numbers, categories and their interactions."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from rlmaps.core.labels import as_number, natural_key
from rlmaps.data.table import Table
from rlmaps.errors import DataError

_MOST_COLUMNS = 60


def design_of(table: Table, on: Sequence[str]) -> pd.DataFrame:
    """Without an intercept, and NaN where a value is missing.

    Interactions multiply centred columns, so that a main effect is one at the others' means.
    """
    columns: dict[str, np.ndarray] = {}
    for term in (term for text in on for term in _terms(table, text)):
        factors = [_columns(table, name) for name in term]
        if len(columns) + math.prod(map(len, factors)) > _MOST_COLUMNS:
            raise _too_many(":".join(term))
        if len(factors) == 1:
            columns |= factors[0]
            continue
        for parts in itertools.product(*(factor.items() for factor in factors)):
            names, values = zip(*parts, strict=True)
            columns[":".join(names)] = np.prod([x - pd.Series(x).mean() for x in values], axis=0)
    if not columns:
        raise DataError("Name at least one column to regress on.")
    return pd.DataFrame(columns)


def _terms(table: Table, text: str) -> Iterator[list[str]]:
    if text in table.frame.columns:
        yield [text]
        return
    for product in str(text).split("+"):
        factors = product.split("*")
        for size in range(1, len(factors) + 1):
            for some in itertools.combinations(factors, size):
                yield [name.strip() for name in ":".join(some).split(":")]


def _columns(table: Table, name: str) -> dict[str, np.ndarray]:
    """Numbers as they are, or each level of a category against the first in natural order."""
    stated = None if name in table.frame.columns else re.fullmatch(r"C\((.+)\)", name)
    name = stated[1].strip() if stated else name
    column = table.find(name, "The regression")
    if not stated:
        try:
            return {name: table.numbers(column)}
        except DataError:
            # A word among numbers is a mistake.
            if any(as_number(label) is not None for label in table.coded(column)[1]):
                raise
    codes, labels = table.coded(column)
    if len(labels) > _MOST_COLUMNS:
        raise _too_many(name)
    if len(labels) < 2:
        raise DataError(f"'{name}' does not vary, so it has no effect to estimate. Leave it out.")
    first, *others = sorted(range(len(labels)), key=lambda i: natural_key(labels[i]))
    return {
        f"{name}[{labels[i]} - {labels[first]}]": np.where(codes < 0, np.nan, codes == i)
        for i in others
    }


def _too_many(term: str) -> DataError:
    return DataError(
        f"With '{term}' the regression has more than {_MOST_COLUMNS} columns. Merge some levels, "
        "or leave it out."
    )
