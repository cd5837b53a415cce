"""Running lanes to their optima, and dropping those that cannot win.

Candidates take a few steps, followers and laggards are dropped, and so on down to the finalists.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array, Float

from rlmaps.data.trials import Units
from rlmaps.inference.optimise import device_racing
from rlmaps.inference.optimise.descent import Descent, Packed
from rlmaps.inference.optimise.rounds import (
    FINE,
    ROUGH,
    Round,
    ranking,
    schedule,
    steps_after,
    within,
)
from rlmaps.inference.optimise.starts import Candidates
from rlmaps.inference.optimise.stepper import DONE, RUNNING
from rlmaps.runtime import hardware

Field = Float[np.ndarray, "unit lane field"]


@dataclasses.dataclass(frozen=True)
class Runner:
    """A chunk's columns on the device, with the code that moves lanes over them."""

    descent: Descent
    columns: dict[str, Array]
    finalists: int
    max_iterations: int

    def race(
        self,
        objectives: Packed,
        starts: Callable[[Units], Candidates],
        count: int,
        single: bool,
        apart: float | None = None,
    ) -> Packed:
        """Each objective's winner, of `count` lanes from its `starts`; in float32 if `single`."""
        dimensions = objectives[0, self.descent.at.point].size
        rounds = schedule(count, self.finalists, dimensions, self.max_iterations, apart)
        members = np.arange(len(objectives))
        if device_racing.pays(len(objectives)):
            size = device_racing.units_at_once(self.descent, len(objectives), count)
            pieces = np.split(members, range(size, len(objectives), size))
            found = [
                self._on_device(objectives[x], starts(x), size, rounds, single) for x in pieces
            ]
            return np.concatenate(found)
        # Candidates run in small batches, which stay in the caches. The finalists of many then run
        # together, so that the slowest few do not hold up blocks that are otherwise empty.
        screening, found = [each for each in rounds if each.lanes > self.finalists], []
        for together in batches_of(members, min(count, self.finalists)):
            fields = (self._started(objectives[x], starts(x)) for x in batches_of(together, count))
            finalists = np.concatenate([self._run(x, screening, single) for x in fields])
            found.append(self._run(finalists, rounds[len(screening) :], single)[:, 0])
        return np.concatenate(found)

    def _on_device(
        self, objectives: Packed, starts: Candidates, size: int, rounds: list[Round], single: bool
    ) -> Packed:
        winners, unfinished, finalists, done = device_racing.race(
            self.descent, self.columns, objectives, starts, size, rounds, self.finalists, single
        )
        for count in np.unique(done):
            some = done == count
            winners[unfinished[some]] = self._run(finalists[some], rounds[count:], single)[:, 0]
        return winners

    def _started(self, objectives: Packed, starts: Candidates) -> Field:
        field = np.repeat(objectives[:, None], starts.shape[1], axis=1)
        field[..., self.descent.at.point] = within(self.descent.at, objectives, starts, np)
        return field

    def _run(self, field: Field, rounds: Sequence[Round], single: bool) -> Field:
        """Each unit's finalists after these rounds, best first."""
        at, rows = self.descent.at, field.reshape(-1, field.shape[2])
        ranked = np.arange(len(rows)).reshape(field.shape[:2])
        racing = np.arange(len(field))
        for count, steps, apart in rounds:
            lanes = ranked[racing, :count]
            is_running = rows[lanes, at.status] == RUNNING
            if not is_running.any():
                break
            self.descent.advance(rows, lanes[is_running], self.columns, steps, ROUGH, single)
            racing, lanes = (x[is_running.any(axis=1)] for x in (racing, lanes))
            lanes, dropped = ranking(at, lambda *where: rows[where], lanes, apart, np)
            rows[lanes[dropped], at.status] = DONE
            ranked[racing, :count] = lanes
        return rows[ranked[:, : self.finalists]]

    def polish(self, rows: Packed, roughly: bool = False) -> Packed:
        """Run every lane to its optimum in float64, in place."""
        active, taken, tolerance = np.arange(len(rows)), 0, ROUGH if roughly else FINE
        while len(active) and taken < self.max_iterations:
            steps = steps_after(taken, 2, self.max_iterations)
            self.descent.advance(rows, active, self.columns, steps, tolerance, False)
            active, taken = active[rows[active, self.descent.at.status] == RUNNING], taken + steps
        return rows

    def evaluate(self, rows: Packed) -> Packed:
        """Fill in `best` for the lanes' own points, in place."""
        self.descent.advance(rows, np.arange(len(rows)), self.columns, 1, FINE, False)
        return rows

    def better(self, rows: Packed, others: Packed) -> Packed:
        loss = self.descent.at.best.loss
        return np.where((others[:, loss] < rows[:, loss])[:, None], others, rows)


def batches_of(members: Units, lanes_each: int) -> list[Units]:
    """Groups of units whose lanes are held in memory together."""
    most = 1 << 13 if hardware.current().is_cpu else 1 << 20
    return np.array_split(members, min(-(-len(members) * lanes_each // most), len(members)))
