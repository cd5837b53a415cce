"""Running lanes to their optima, and dropping those that cannot win.

Scouts take a few steps, the worse half is dropped, and so on until the finalists remain.
"""

import dataclasses

import numpy as np
from jaxtyping import Array

from rlmaps.data.trials import Units
from rlmaps.execution import hardware
from rlmaps.fitting.descent import Descent, Rows
from rlmaps.fitting.starts import followers, scouting_steps
from rlmaps.fitting.stepper import DONE, RUNNING

# In log-likelihood.
_ROUGH, _FINE = 1e-4, 1e-9
# In search coordinates.
_FOLLOWING = 0.4


@dataclasses.dataclass(frozen=True)
class Track:
    """A chunk's columns on the device, with the code that moves lanes over them."""

    descent: Descent
    columns: dict[str, Array]
    finalists: int
    max_iterations: int

    def race(self, rows: Rows, count: int, single: bool, apart: float = _FOLLOWING) -> Rows:
        """The winner of each `count` consecutive lanes; in float32 if `single`."""
        at = self.descent.at
        field = np.arange(len(rows)).reshape(-1, count)
        winners, racing = field[:, 0].copy(), np.arange(len(field))
        taken, dimensions = 0, rows[0, at.point].size
        while len(racing) and taken < self.max_iterations:
            scouting = field.shape[1] > self.finalists
            steps = self._round(taken, scouting_steps(dimensions, taken) if scouting else 2)
            active = field[rows[field, at.status] == RUNNING]
            self.descent.advance(rows, active, self.columns, steps, _ROUGH, single)
            taken += steps
            field = _sorted_by(rows[field, at.best.loss], field)
            winners[racing] = field[:, 0]
            # A lane close behind a better one would only find the same optimum again.
            dropped = followers(rows[field, at.best.point], apart)
            loss = rows[field, at.best.loss]
            dropped |= loss > loss[:, :1] + 3 + 10 * rows[field, at.best.remaining]
            rows[field[dropped], at.status] = DONE
            field = _sorted_by(dropped, field)[:, : max(self.finalists, field.shape[1] // 2)]
            unfinished = (rows[field, at.status] == RUNNING).any(axis=1)
            field, racing = field[unfinished], racing[unfinished]
        return rows[winners]

    def polish(self, rows: Rows, roughly: bool = False) -> Rows:
        """Run every lane to its optimum in float64, in place."""
        active, taken = np.arange(len(rows)), 0
        while len(active) and taken < self.max_iterations:
            steps, tolerance = self._round(taken, 2), _ROUGH if roughly else _FINE
            self.descent.advance(rows, active, self.columns, steps, tolerance, False)
            active, taken = active[rows[active, self.descent.at.status] == RUNNING], taken + steps
        return rows

    def evaluate(self, rows: Rows) -> Rows:
        """Fill in `best` for the lanes' own points, in place."""
        self.descent.advance(rows, np.arange(len(rows)), self.columns, 1, _FINE, False)
        return rows

    def better(self, rows: Rows, others: Rows) -> Rows:
        loss = self.descent.at.best.loss
        return np.where((others[:, loss] < rows[:, loss])[:, None], others, rows)

    def _round(self, taken: int, least: int) -> int:
        """Rounds lengthen as a search drags on, which saves trips to the host."""
        return min(max(least, taken // 4, 1), self.max_iterations - taken)


def heats(members: Units, lanes_each: int) -> list[Units]:
    """Groups of units whose lanes are held in memory together."""
    most = 1 << 15 if hardware.current().is_cpu else 1 << 20
    return np.array_split(members, min(-(-len(members) * lanes_each // most), len(members)))


def _sorted_by(keys: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    return np.take_along_axis(lanes, np.argsort(keys, axis=1, kind="stable"), axis=1)
