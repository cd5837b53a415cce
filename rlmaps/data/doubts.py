"""Signs that a table means something else than a model would take it for. Each gets a question."""

from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.labels import EMPTY, canonical, natural_key, simplify
from rlmaps.data.table import Codes, Rows, Table, changes
from rlmaps.errors import DataError, listing, option, quoted_name

_FILLER_NUMBERS = (-9999, -999, -99, -9, 99, 999, 9999)
_FILLER_WORDS = frozenset(
    ("", "none", "na", "nan", "miss", "missed", "missing", "timeout", "noresponse", "omission")
)
_SIDES = (("left", "right"), ("1", "2"), ("a", "b"))
_ITEM_WORDS = ("option", "opt", "stim", "stimulus", "item", "image", "symbol")
# Enough rows to see what a column holds, without reading all of every unused one.
_SAMPLE = 5000


def filler_choices(table: Table, column: Any, codes: Codes, labels: list[Any]) -> None:
    """Labels that look like codes for no response."""
    numbers = {label for label in labels if not isinstance(label, str)}

    def is_filler(label: Any) -> bool:
        others = numbers - {label}
        if isinstance(label, str):
            return (simplify(label) in _FILLER_WORDS and label not in "+<>") or (
                len(others) >= 2 and len(labels) == len(others) + 1
            )
        if label in _FILLER_NUMBERS or (label == 9 and len(others) > 1 and table.reading.infers):
            return all(abs(label - other) > 4 for other in others)
        among_words = not others and len(labels) > 2
        return among_words or (label == -1 and len(others) > 1 and min(others) >= 0)

    table.refuse(
        np.array([*map(is_filler, labels), False])[codes],
        lambda row: (
            _filler(column, labels[codes[row]], "a real action")
            + f" The choices are {listing(sorted(labels, key=natural_key))}."
        ),
    )


def blank_beside_one_action(table: Table, column: Any, codes: Codes, action: Any) -> None:
    if (codes < 0).mean() < 0.1:
        return
    spelt = [x for x in table.labels(column, {""})[1] if x == "."]
    remedy = option("actions", f"{action},.") if spelt else "--recode =nogo"
    raise DataError(
        f"'{column}' is always '{action}' or {repr(spelt[0]) if spelt else 'empty'}. Say {remedy} "
        f"if that is the other action, or {option('actions', f'{action},other')} if it is a miss."
    )


def action_that_never_pays(
    table: Table, column: Any, actions: tuple[Any, ...], choice: Codes, reward: Any, taught: Rows
) -> None:
    """Among three codes or more, a miss is the one that is never rewarded."""
    if len(actions) < 3 or any(str(name).startswith("true_") for name in table.frame.columns):
        return
    counts, paid = (
        np.bincount(choice[rows], minlength=len(actions)) for rows in (taught, reward > 0)
    )
    barren = np.flatnonzero((paid == 0) & (counts > 0))
    if len(barren) != 1 or counts.argmax() == barren[0]:
        return
    code = actions[barren[0]]
    # A poor arm that was tried a few times may never have paid, so its code must stand out too.
    is_in_line = isinstance(code, int) and code > 0 and bool({code - 1, code + 1} & set(actions))
    stands_out = not is_in_line or actions[2:] == (code,)
    if stands_out or counts[barren[0]] >= 20:
        table.refuse(
            taught & (choice == barren[0]),
            f"{_filler(column, code, 'a real action')} It is the only choice that never pays.",
        )


@np.errstate(over="ignore")
def filler_numbers(table: Table, column: Any, values: np.ndarray, used: Rows) -> None:
    """A value such as -9 or 999 that lies apart from all the others."""
    if -9 < values.min() <= values.max() < 99 or table.missing_in(column) is not None:
        return
    suspect = np.isin(values, _FILLER_NUMBERS) & used
    rest = pd.unique(values[used & ~suspect])
    low, high = rest.min(initial=0), rest.max(initial=0)
    is_apart = np.abs(values) / 5 > max(-low, high, 2)
    if len(rest) <= 10 and table.reading.infers:
        gap = np.maximum(low - values, values - high)
        is_apart |= ((gap > (high - low) / 2) | (values < 0) & (low == 0)) & ~np.isin(-values, rest)
    table.refuse(suspect & is_apart, lambda row: _filler(column, f"{values[row]:g}", "real"))


def constant_times(table: Table, column: Any, rt: np.ndarray, choice: Codes, timed: Rows) -> None:
    """An action that always takes the same time was withheld until a deadline."""
    if table.missing_in(column) is not None:
        return
    times = pd.Series(rt[timed]).groupby(choice[timed]).agg(["min", "max", "size"])
    for action, (low, high, count) in times.iterrows():
        if low == high and count >= 10 and (times["min"] < times["max"]).any():
            table.refuse(timed & (choice == action), _filler(column, f"{low:g}", "a real time"))


def _filler(column: Any, code: Any, otherwise: str) -> str:
    return (
        f"'{column}' is {code}, which looks like a code for a missing value. Say "
        f"{option('missing', f'{column}={code}')} if it is, or "
        f"{option('missing', f'{column}=none')} if it is {otherwise}."
    )


def items_on_offer(table: Table, unused: list[Any]) -> None:
    """Two columns of shared labels, never alike in a row, say what each side showed."""
    by_name = {simplify(column): column for column in unused}
    forms = [f"{word}{{}}" for word in _ITEM_WORDS] + [f"{{}}{word}" for word in _ITEM_WORDS]
    names = [_SIDES[0], *(tuple(map(form.format, sides)) for form in forms for sides in _SIDES)]
    for pair in ([by_name[x] for x in each] for each in names if by_name.keys() >= set(each)):
        left, right = (_sample(table, column).astype(str).map(canonical) for column in pair)
        shown = ~(left.isin(EMPTY) | right.isin(EMPTY) | left.isna() | right.isna())
        shared = set(left[shown]) & set(right[shown])
        is_labels = not any(isinstance(x, float) for x in shared) and shared != {0, 1}
        if len(shared) > 1 and is_labels and (left == right)[shown].mean() < 0.02:
            raise DataError(
                f"'{pair[0]}' and '{pair[1]}' look like the items on offer. Say "
                f"{option('offered', f'{pair[0]},{pair[1]}')} if values belong to those items, or "
                "--offered none if they belong to the choices as they stand."
            )


def restarting_count(table: Table, unused: list[Any], new_run: Rows) -> None:
    """With no trial column, a count that starts again within a run may mark fresh learning."""
    for column in unused:
        if (np.diff(_counts(_sample(table, column))) == 1).sum() < 0.7 * min(len(table), _SAMPLE):
            continue
        counts = _counts(table.cells(column))
        rises = np.diff(counts, prepend=np.nan, append=np.nan) == 1
        restarts = np.isin(counts, (0, 1)) & ~rises[:-1] & rises[1:] & np.roll(rises[:-1], 1)
        restarts &= np.roll(counts, 1) > 3
        if not (restarts & ~new_run).any():
            continue
        afresh = restarts | new_run
        blocks = [
            x
            for x in unused
            if (
                (changes(_sample(table, x).astype(str).to_numpy()) | new_run[:_SAMPLE])
                == afresh[:_SAMPLE]
            ).all()
        ]
        count = f"cumsum({quoted_name(column)} == {counts[restarts][0]:g})"
        remedy = (
            option("reset-at", blocks[0])
            if blocks and (restarts & ~new_run)[:_SAMPLE].any()
            else f"{option('derive', f'episode={count}')} --reset-at episode"
        )
        table.refuse(
            restarts & ~new_run,
            f"'{column}' looks like a count of trials that starts again. Say {remedy} if learning "
            "starts afresh there, or --reset-at none if it carries on.",
        )


def _sample(table: Table, column: Any) -> pd.Series:
    rows = slice(_SAMPLE) if table.kept is None else table.kept[:_SAMPLE]
    return table.frame[column].iloc[rows]


def _counts(cells: pd.Series) -> np.ndarray:
    text = cells.astype(str)
    return text.where(text.str.fullmatch(r" *[0-9]{1,9}(\.0*)? *")).astype(float).to_numpy()
