"""Running lanes to their optima, and dropping those that cannot win.

Scouts take a few steps, followers and laggards are dropped, and so on until the finalists remain.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Float

from rlmaps.data.trials import Units
from rlmaps.execution import hardware
from rlmaps.fitting.descent import Descent, Rows
from rlmaps.fitting.starts import followers, following_distance, scouting_steps, surviving
from rlmaps.fitting.stepper import DONE, RUNNING

# In log-likelihood.
_ROUGH, _FINE = 1e-4, 1e-9


@dataclasses.dataclass(frozen=True)
class Track:
    """A chunk's columns on the device, with the code that moves lanes over them."""

    descent: Descent
    columns: dict[str, Array]
    finalists: int
    max_iterations: int

    def race(
        self,
        enter: Callable[[Units], Rows],
        members: Units,
        count: int,
        single: bool,
        apart: Callable[[int, int], float] = following_distance,
    ) -> Rows:
        """Each member's winner, of the `count` lanes that `enter` gives it; in float32 if `single`.

        Scouts run in small heats, which stay in the caches. The finalists of many heats then run
        together, so that the slowest few do not hold up blocks that are otherwise empty.
        """
        winners, width = [], self.descent.width
        for together in heats(members, min(count, self.finalists)):
            finalists = []
            for some in heats(together, count):
                field, taken = self._rounds(enter(some), count, 0, single, apart)
                finalists.append(field)
            rows = np.concatenate(finalists).reshape(-1, width)
            winners.append(self._rounds(rows, field.shape[1], taken, single, apart, True)[0][:, 0])
        return np.concatenate(winners)

    def _rounds(
        self,
        rows: Rows,
        count: int,
        taken: int,
        single: bool,
        apart: Callable[[int, int], float],
        final: bool = False,
    ) -> tuple[Float[np.ndarray, "unit lane field"], int]:
        """Each unit's finalists, best first, and the steps taken, when scouting or the `final`
        ends."""
        at, field = self.descent.at, np.arange(len(rows)).reshape(-1, count)
        dimensions = rows[0, at.point].size
        while taken < self.max_iterations:
            racing = (rows[field, at.status] == RUNNING).any(axis=1)
            if not (racing.any() if final else field.shape[1] > self.finalists):
                break
            steps = self._round(taken, 2 if final else scouting_steps(dimensions, taken))
            lanes, taken = field[racing], taken + steps
            active = lanes[rows[lanes, at.status] == RUNNING]
            self.descent.advance(rows, active, self.columns, steps, _ROUGH, single)
            field[racing] = self._culled(rows, lanes, apart(dimensions, taken))
            field = field[:, : max(self.finalists, int(count * surviving(dimensions, taken)))]
        return rows[field[:, : self.finalists]], taken

    def _culled(self, rows: Rows, lanes: np.ndarray, apart: float) -> np.ndarray:
        """Stop the lanes that cannot win. They come last in each unit, and the rest best first."""
        at = self.descent.at
        lanes = _sorted_by(rows[lanes, at.best.loss], lanes)
        loss = rows[lanes, at.best.loss]
        # A lane close behind a better one would only find the same optimum again.
        dropped = followers(rows[lanes, at.best.point], apart)
        dropped |= loss > loss[:, :1] + 3 + 4 * rows[lanes, at.best.remaining]
        rows[lanes[dropped], at.status] = DONE
        return _sorted_by(dropped, lanes)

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
    most = 1 << 13 if hardware.current().is_cpu else 1 << 20
    return np.array_split(members, min(-(-len(members) * lanes_each // most), len(members)))


def _sorted_by(keys: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    return np.take_along_axis(lanes, np.argsort(keys, axis=1, kind="stable"), axis=1)
