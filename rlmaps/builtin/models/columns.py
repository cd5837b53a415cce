"""Columns of a user's table that a model asks for."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from rlmaps.core.labels import natural_key
from rlmaps.core.steps import MARKS, Design
from rlmaps.errors import DataError, RlmapsError, listing, option

if TYPE_CHECKING:
    from rlmaps.data.table import Table

Places = Float[np.ndarray, " row"]

# Not known before the choice, or not read as numbers.
_NO_PREDICTORS = (
    *("choice", "reward", "rt", "stimulus", "available", "forced", "subject", "session", "run"),
    *("trial", *MARKS),
)


def named_in(predictors: str, taken: Collection[str] = ()) -> list[str]:
    """The columns of a setting such as predictors=contrast+laser."""
    names = list(dict.fromkeys(x.strip(" `") for x in predictors.split("+") if x.strip()))
    for name in (x for x in names if x in _NO_PREDICTORS or x in taken):
        raise RlmapsError(
            f"'{name}' has a meaning of its own, so it cannot be a predictor. If it is a number "
            f"that was known before the choice, copy it: {option('derive', f'x={name}')}."
        )
    return names


def require_two_actions(design: Design) -> None:
    if design.n_actions != 2:
        raise DataError(f"This model needs two actions, not {listing(design.actions)}.")


def places(table: "Table", column: Any, count: int, first: int = 1) -> Places:
    """Each row's place among the column's `count` labels, from 0; or NaN."""
    codes, labels = table.coded(column)
    numberings = ([start + i for i in range(count)] for start in (first, 1, 0))
    order = next((x for x in numberings if set(labels) <= set(x)), sorted(labels, key=natural_key))
    if len(order) > count or (count > 2 and order[-1] not in (count - 1, count)):
        rarest = labels[np.bincount(codes[codes >= 0]).argmin()]
        raise DataError(
            f"'{column}' must be 1 to {count}, but has {listing(order)}. Use --recode, or say "
            f"{option('missing', f'{column}={rarest}')} if that one is a miss."
        )
    return np.array([*map(order.index, labels), np.nan])[codes]
