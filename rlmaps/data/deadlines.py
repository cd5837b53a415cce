"""Responses that were missed for being too slow, without which the rest would look too fast."""

import numpy as np

from rlmaps.core.labels import as_number
from rlmaps.core.steps import DEADLINE
from rlmaps.data.encoding import Encoder
from rlmaps.data.table import Rows
from rlmaps.errors import DataError, option

_LONGEST = 60
# A clock may record a press a little after the deadline that accepted it.
_LEEWAY = 1.05


def late_responses(encoder: Encoder, timed: Rows, missed: Rows, withheld: Rows) -> Rows:
    """The `missed` rows that are scored as slower than the deadline, which becomes a column."""
    table, values, stated = encoder.table, encoder.values, encoder.reading.deadline
    if stated is None and table.reading.infers:
        _ask(encoder, values["rt"][timed], int(missed.sum()), int(withheld.sum()))
    if stated in (None, "none"):
        return np.zeros_like(missed)
    deadline = as_number(str(stated))
    if deadline is None or not 0 < deadline <= _LONGEST:
        raise DataError(f"--deadline takes seconds, up to {_LONGEST}, or none, not {stated}.")
    table.refuse(
        timed & (values["rt"] > _LEEWAY * deadline),
        lambda row: (
            f"'{encoder.columns['rt']}' is {values['rt'][row]:g}, but the deadline is "
            f"{deadline:g}. Both must be in seconds. Leave slower responses out with --unscored, "
            "or correct --deadline."
        ),
    )
    values[DEADLINE] = np.full(len(table), float(deadline))
    values["rt"] = np.where(missed, deadline, values["rt"])
    return missed


def _ask(encoder: Encoder, times: np.ndarray, missed: int, withheld: int) -> None:
    """A tail that dies away has its slowest times far apart. One that was cut off does not."""
    count = int(np.clip((missed + withheld / 20) // 2, 10, min(max(len(times) // 20, 10), 100)))
    if missed + withheld < 10 or len(times) < 10 * count or np.median(times) > 30:
        return
    slowest, slow, before = -np.partition(-times, [0, count, 2 * count])[[0, count, 2 * count]]
    if slowest - slow < 2 * (slow - before):
        raise DataError(
            f"The times in '{encoder.columns['rt']}' stop short at {slowest:.3g}, and "
            f"{missed + withheld:,} trials have no press. If there was a deadline, give it, as in "
            f"{option('deadline', f'{slowest:.3g}')}: without those slow trials, the fit would be "
            "biased. If there was none, say --deadline none."
        )
