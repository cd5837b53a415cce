"""Columns of a user's table that must have a certain number of labels."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from rlmaps.core.labels import natural_key
from rlmaps.core.steps import Design
from rlmaps.errors import DataError, listing, option

if TYPE_CHECKING:
    from rlmaps.data.table import Table

Places = Float[np.ndarray, " row"]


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
