"""Choices among items that change from trial to trial, with a column for each position."""

from typing import Any

import numpy as np
from jaxtyping import Int

from rlmaps.core.labels import natural_key, simplify
from rlmaps.data.table import Codes, Table, relabel
from rlmaps.errors import DataError, listing, option

Shown = Int[np.ndarray, "row position"]


def items_shown(table: Table, columns: list[Any], stated: list[Any]) -> tuple[Shown, list[Any]]:
    """The item in each position, or -1 for none, and all the items."""
    coded = [table.coded(column, "item") for column in columns]
    found = {item for _, labels in coded for item in labels}
    if stated and found - set(stated):
        raise DataError(f"--actions leaves out the items {listing(found - set(stated))}.")
    items = stated or sorted(found, key=natural_key)
    return np.column_stack([relabel(*pair, items)[0] for pair in coded]), items


def items_chosen(
    table: Table, column: Any, columns: list[Any], shown: Shown, items: list[Any]
) -> Codes:
    """The item that each choice stands for, whether it names that or its position; or -1."""
    codes, labels = table.coded(column, "choice")
    responded, as_items = codes >= 0, relabel(codes, labels, items)[0]
    is_offered = (shown == as_items[:, None]).any(axis=1) & (as_items >= 0)
    places = _positions(labels, columns)
    by_place = None
    if places is not None:
        place = np.array([*places, 0])[codes]
        by_place = np.where(responded, shown[np.arange(len(shown)), place], -1)
    if is_offered[responded].all():
        if by_place is None or table.reading.actions or (by_place == as_items).all():
            return as_items
        raise DataError(
            f"'{column}' could name the item or its position. Say "
            f"{option('actions', ','.join(map(str, items)))} for items, or "
            f"{_as_positions(column, labels, columns)} for positions."
        )
    if by_place is not None:
        table.refuse(responded & (by_place < 0), f"'{column}' names a position that is empty.")
        return by_place
    strays = [label for label in labels if not is_offered[codes == labels.index(label)].any()]
    by_count = [labels[i] for i in np.argsort(np.bincount(codes[responded]), kind="stable")]
    is_position = is_offered[responded].mean() < 0.7 or len(labels) <= len(columns) + 1
    miss = by_count[0] if is_position and len(labels) > len(columns) else next(iter(strays), None)
    remedy = (
        f"Say which is which, as in {_as_positions(column, labels, columns)} for that order."
        if len(labels) <= len(columns)
        else "Correct it."
        if miss is None
        else f"Say {option('missing', f'{column}={miss}')} if that is a miss."
    )
    raise DataError(
        f"At {table.place(int((responded & ~is_offered).argmax()))}: '{column}' names no item in "
        f"{listing(columns)}, and its values ({listing(sorted(labels, key=natural_key))}) are not "
        f"their {len(columns)} positions. {remedy}"
    )


def _positions(labels: list[Any], columns: list[Any]) -> list[int] | None:
    """Positions are numbered from 0 or from 1, or named by a word of their columns."""
    counts = [
        [label - first for label in labels]
        for first in (0, 1)
        if set(labels) <= set(range(first, first + len(columns)))
    ]
    if len(counts) == 1:
        return counts[0]
    names = [simplify(column) for column in columns]
    for matches in (str.__eq__, str.startswith, str.__contains__):
        found = [[i for i, x in enumerate(names) if matches(x, simplify(y))] for y in labels]
        if all(len(places) == 1 for places in found):
            return [places[0] for places in found]
    return None


def _as_positions(column: Any, labels: list[Any], columns: list[Any]) -> str:
    pairs = zip(sorted(labels, key=natural_key), columns, strict=False)
    return " ".join(option("recode", f"{column}:{label}={name}") for label, name in pairs)
