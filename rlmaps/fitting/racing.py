"""Running lanes to their optima, and dropping those that cannot win.

Scouts take a few steps, followers and laggards are dropped, and so on until the finalists remain.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array, Float

from rlmaps.data.trials import Units
from rlmaps.execution import hardware
from rlmaps.fitting import device_racing
from rlmaps.fitting.descent import Descent, Rows
from rlmaps.fitting.rounds import FINE, ROUGH, Round, ranking, schedule, steps_after, within
from rlmaps.fitting.starts import Scouts
from rlmaps.fitting.stepper import DONE, RUNNING

Field = Float[np.ndarray, "unit lane field"]


@dataclasses.dataclass(frozen=True)
class Track:
    """A chunk's columns on the device, with the code that moves lanes over them."""

    descent: Descent
    columns: dict[str, Array]
    finalists: int
    max_iterations: int

    def race(
        self,
        goals: Rows,
        starts: Callable[[Units], Scouts],
        count: int,
        single: bool,
        apart: float | None = None,
    ) -> Rows:
        """Each goal's winner, of `count` lanes from its `starts`; in float32 if `single`."""
        dimensions = goals[0, self.descent.at.point].size
        rounds = schedule(count, self.finalists, dimensions, self.max_iterations, apart)
        members = np.arange(len(goals))
        if device_racing.pays(len(goals)):
            size = device_racing.units_at_once(self.descent, len(goals), count)
            pieces = np.split(members, range(size, len(goals), size))
            found = [self._on_device(goals[x], starts(x), size, rounds, single) for x in pieces]
            return np.concatenate(found)
        # Scouts run in small heats, which stay in the caches. The finalists of many heats then run
        # together, so that the slowest few do not hold up blocks that are otherwise empty.
        scouting, found = [each for each in rounds if each.lanes > self.finalists], []
        for together in heats(members, min(count, self.finalists)):
            fields = (self._started(goals[x], starts(x)) for x in heats(together, count))
            finalists = np.concatenate([self._run(x, scouting, single) for x in fields])
            found.append(self._run(finalists, rounds[len(scouting) :], single)[:, 0])
        return np.concatenate(found)

    def _on_device(
        self, goals: Rows, starts: Scouts, size: int, rounds: list[Round], single: bool
    ) -> Rows:
        winners, unfinished, finalists, done = device_racing.race(
            self.descent, self.columns, goals, starts, size, rounds, self.finalists, single
        )
        for count in np.unique(done):
            some = done == count
            winners[unfinished[some]] = self._run(finalists[some], rounds[count:], single)[:, 0]
        return winners

    def _started(self, goals: Rows, starts: Scouts) -> Field:
        field = np.repeat(goals[:, None], starts.shape[1], axis=1)
        field[..., self.descent.at.point] = within(self.descent.at, goals, starts, np)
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

    def polish(self, rows: Rows, roughly: bool = False) -> Rows:
        """Run every lane to its optimum in float64, in place."""
        active, taken, tolerance = np.arange(len(rows)), 0, ROUGH if roughly else FINE
        while len(active) and taken < self.max_iterations:
            steps = steps_after(taken, 2, self.max_iterations)
            self.descent.advance(rows, active, self.columns, steps, tolerance, False)
            active, taken = active[rows[active, self.descent.at.status] == RUNNING], taken + steps
        return rows

    def evaluate(self, rows: Rows) -> Rows:
        """Fill in `best` for the lanes' own points, in place."""
        self.descent.advance(rows, np.arange(len(rows)), self.columns, 1, FINE, False)
        return rows

    def better(self, rows: Rows, others: Rows) -> Rows:
        loss = self.descent.at.best.loss
        return np.where((others[:, loss] < rows[:, loss])[:, None], others, rows)


def heats(members: Units, lanes_each: int) -> list[Units]:
    """Groups of units whose lanes are held in memory together."""
    most = 1 << 13 if hardware.current().is_cpu else 1 << 20
    return np.array_split(members, min(-(-len(members) * lanes_each // most), len(members)))
