"""The trials that are held out when the user names none."""

import numpy as np

from rlmaps.data.table import Rows
from rlmaps.data.trials import Trials


def usual_split(trials: Trials) -> Rows:
    """A quarter of each unit's scored steps: every fourth session or block, or else the last."""
    scored, unit = trials.mark("scored"), trials.per_step(np.arange(len(trials.labels)))
    stretch = np.cumsum(trials.afresh | trials.new_run)
    begins = np.zeros_like(scored)
    begins[np.flatnonzero(scored)[np.unique(stretch[scored], return_index=True)[1]]] = True

    def counted(marks: Rows) -> tuple[np.ndarray, np.ndarray]:
        totals = trials.per_unit(1 * marks)
        return np.cumsum(marks) - (totals.cumsum() - totals)[unit], totals[unit]

    (place, places), (step, steps) = counted(begins), counted(scored)
    return scored & np.where(places >= 4, (place + unit) % 4 == 0, step > np.ceil(0.75 * steps))
