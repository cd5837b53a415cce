"""The order in time of sessions, runs and blocks: from their labels, held against the rows."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rlmaps.core.labels import as_number, canonical, natural_key, simplify
from rlmaps.data.table import Codes, Table, changes, returns
from rlmaps.errors import DataError, listing, option

Keys = list[Any]

_PHASES = ("baseline", "pre", "before", "mid", "during", "post", "after", "followup")
_COUNTED = re.compile(
    r"\d{1,3}|(.*[^a-z])?(d|day|s|ses|sess|session|r|run|b|block|w|week|v|visit|t)[ _-]?\d{1,3}"
    r"|.*(?<!\d)(19|20)\d\d[./-]?[01]\d[./-]?[0-3]\d(?!\d).*",
    re.IGNORECASE,
)
# Each form of date, with the places of year, month and day in each way to read it.
_DATES = {
    r"(\d\d?)[./-](\d\d?)[./-](\d{4})": ((2, 1, 0), (2, 0, 1)),
    r"(?<![\d./-])(\d\d?)[./-](\d\d?)[./-](\d\d)": ((0, 1, 2), (2, 1, 0), (2, 0, 1)),
    r"(\d\d?)(\d\d)(19\d\d|20\d\d)": ((2, 1, 0), (2, 0, 1)),
    r"(\d\d?)(\d\d)(\d\d)": ((0, 1, 2), (2, 1, 0), (2, 0, 1)),
    r"^(\d\d?)[./-](\d\d)()$": ((2, 1, 0), (2, 0, 1)),
}
_LONGEST_STUDY = 5


class _Succession(NamedTuple):
    """Which label follows which within a subject. Shuffled rows show nothing."""

    before: Codes
    after: Codes
    crosses_files: bool

    def agrees(self, keys: Keys) -> bool:
        return all(keys[a] < keys[b] for a, b in zip(self.before, self.after, strict=True))


def session_keys(
    table: Table, column: Any, unit: Codes, codes: Codes, labels: list[Any], matters: bool
) -> Keys | None:
    """A sort key for each label, or None to follow the rows. If it `matters`, doubt is refused."""
    stated = table.reading.session_order
    if not table.reading.infers:
        return _as_in_format_1(labels, table.is_in_time)
    if stated == ("rows",) or (table.is_in_time and not stated):
        return None
    if listed := _as_listed(column, labels, stated):
        return listed
    readings, is_certain = _readings(labels)
    if not matters or stated == ("labels",):
        return readings[0] if _are_alike(labels, unit, codes) else None
    rows = _succession(table, unit, codes)
    if not _are_alike(labels, unit, codes):
        if rows is None or not rows.crosses_files:
            return None
        if all(simplify(label) in _PHASES for label in labels):
            return [_PHASES.index(simplify(label)) for label in labels]
        raise _in_doubt(column, labels, "come from separate files, and their names give no order")
    is_telling = rows is not None and not rows.crosses_files
    if len(readings) > 1:
        # Rows that were sorted as text agree with one reading by accident.
        if rows is not None and is_telling and not rows.agrees([str(x) for x in labels]):
            for keys in filter(rows.agrees, readings):
                return keys
        raise _in_doubt(
            column, labels, "sort differently if the day or the month comes first", "year-month-day"
        )
    if rows is None or not is_telling or is_certain or rows.agrees(readings[0]):
        return readings[0]
    raise _in_doubt(column, labels, "sort in another order than the rows have")


def refuse_unused_order(table: Table, columns: list[Any]) -> None:
    stated = table.reading.session_order
    if stated not in ((), ("rows",), ("labels",)) and not any(
        _as_listed(column, table.labels(column)[1], stated) for column in columns
    ):
        raise DataError(
            f"--session-order takes rows, labels, or the labels of sessions, not {listing(stated)}."
        )


def _as_in_format_1(labels: list[Any], by_name: bool) -> Keys | None:
    numbers: Keys = [as_number(label) for label in labels]
    if None not in numbers:
        return numbers if len(set(numbers)) == len(numbers) else None
    texts = [str(label) for label in labels]
    if len({re.sub(r"[0-9]+", "0", text) for text in texts}) > 1 and not by_name:
        return None
    found = [x for text in texts if (x := re.match(r"(\d\d?)[./-](\d\d?)[./-](\d{2,4})", text))]
    dates = _as_dates(found, ((2, 0, 1), (2, 1, 0))) if len(found) == len(texts) else []
    return dates[0] if dates else [(natural_key(text), text) for text in texts]


def _in_doubt(column: Any, labels: list[Any], problem: str, form: str = "numbers") -> DataError:
    shown = option("session-order", ",".join(map(str, labels[:12])))
    return DataError(
        f"Learning carries across '{column}', but its labels ({listing(labels, 4)}) {problem}. Say "
        "--session-order rows if the rows are in order of time, or --session-order labels if the "
        f"labels are. Or list them in that order, as in {shown} or write them as {form}."
    )


def _as_listed(column: Any, labels: list[Any], stated: tuple[Any, ...]) -> Keys | None:
    places = {canonical(label): i for i, label in enumerate(stated)}
    unlisted = [label for label in labels if canonical(label) not in places]
    if 0 < len(unlisted) < len(labels):
        raise DataError(f"--session-order leaves out {listing(unlisted)} of '{column}'.")
    return None if unlisted else [places[canonical(label)] for label in labels]


def _are_alike(labels: list[Any], unit: Codes, codes: Codes) -> bool:
    """Whether each subject's labels differ only in their digits, so that they can be sorted."""
    numbers = [as_number(label) for label in labels]
    if None not in numbers:
        # As text, 1.1 and 1.10 may be different sessions.
        return len(set(numbers)) == len(numbers)
    forms, distinct = pd.factorize(pd.Series([re.sub(r"\d+", "0", _text(x)) for x in labels]))
    if len(distinct) == 1:
        return True
    heads = changes(codes) | changes(unit)
    return bool(pd.Series(forms[codes[heads]]).groupby(unit[heads]).nunique().max() == 1)


def _succession(table: Table, unit: Codes, codes: Codes) -> _Succession | None:
    heads = np.flatnonzero(changes(codes) | changes(unit))
    heads = heads[np.argsort(unit[heads], kind="stable")]
    heads = heads[changes(codes[heads]) | changes(unit[heads])]
    if returns(unit[heads] * (codes.max() + 1) + codes[heads]).any():
        return None
    follows = np.flatnonzero(~changes(unit[heads]))
    before, after = heads[follows - 1], heads[follows]
    first, second = np.unique([codes[before], codes[after]], axis=1)
    return _Succession(first, second, bool((table.file_of(before) != table.file_of(after)).any()))


def _text(label: Any) -> str:
    """With times of day on the 24-hour clock."""
    return re.sub(
        r"(\d\d?)((?::\d\d){0,2}) ?([ap])\.?m\b\.?",
        lambda time: f"{int(time[1]) % 12 + 12 * (time[3] in 'pP')}{time[2]}",
        f"{label:.2f}" if isinstance(label, float) and round(label, 2) == label else str(label),
        flags=re.IGNORECASE,
    )


def _readings(labels: list[Any]) -> tuple[list[Keys], bool]:
    """Sort keys for each order that the labels could mean, and whether they surely mean time."""
    texts = [_text(label).removesuffix(".00") for label in labels]
    numbers: Keys = [as_number(label) for label in labels]
    plain = numbers if None not in numbers else [(natural_key(text), text) for text in texts]
    if all(_COUNTED.fullmatch(text) for text in texts):
        return [plain], True
    for form, ways in _DATES.items():
        found = [match for text in texts if (match := re.search(rf"(?<!\d){form}(?!\d)", text))]
        if len(found) == len(texts) and (dates := _as_dates(found, ways)):
            has_century = all(len(match[3]) == 4 for match in found)
            is_short = [x for x in dates if max(x)[0] - min(x)[0] <= _LONGEST_STUDY]
            possible = is_short or (dates if has_century else [plain])
            orders = {tuple(sorted(range(len(x)), key=x.__getitem__)): x for x in possible}
            return list(orders.values()), has_century
    return [plain], False


def _as_dates(found: list[re.Match[str]], ways: tuple[tuple[int, ...], ...]) -> list[Keys]:
    readings: list[Keys] = [
        [(*(int(match[i + 1] or 0) for i in way), natural_key(match.string)) for match in found]
        for way in ways
    ]
    return [x for x in readings if all(1 <= date[1] <= 12 and 1 <= date[2] <= 31 for date in x)]
