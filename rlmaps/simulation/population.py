"""Who is simulated: labels, parameters, and places among a task's schedules."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from rlmaps.core.parameters import REWARD_FROM_START, Summary, midway
from rlmaps.core.task import Task
from rlmaps.data.files import Source
from rlmaps.engine.batches import Coefficients
from rlmaps.errors import RlmapsError
from rlmaps.parameters.space import Space
from rlmaps.parameters.tables import read_parameters
from rlmaps.runtime.chunks import at_least, tell

Subjects = Int[np.ndarray, " subject"]

MOST_ROWS = 200_000_000


@dataclasses.dataclass(frozen=True)
class Expected:
    """A task's stand-in for a summary of the data."""

    task: Task

    def largest(self, role: str) -> Any:
        if role == REWARD_FROM_START and (ends := self.task.reward_range()) and midway(*ends):
            return max(self.task.reward_scale() - abs(midway(*ends)), (ends[1] - ends[0]) / 2)
        return self.task.reward_scale() if role in ("reward", REWARD_FROM_START) else 1.0


def population(
    space: Space, task: Task, source: Source | None, count: int | None, trials: int, seed: int
) -> tuple[pd.DataFrame, Coefficients, Subjects]:
    """Each simulated subject's labels, coefficients and place among the task's schedules."""
    labels = pd.DataFrame({"subject": task.subjects()})
    schedules, given = np.arange(len(labels)), None
    if source is not None:
        table = read_parameters(source, space)
        own = table.coefficients if table.draws is None else table.draws
        given = np.array(table.for_units(labels, draws=True) if len(labels) else own, ndmin=3)
        complete = ~np.isnan(given[0]).any(axis=1)
        if not complete.any():
            raise RlmapsError("No row of the parameters has a value for every parameter.")
        tell(
            [f"Leaving out {(~complete).sum():,} subjects without parameters."],
            bool(complete.all()),
        )
        labels = (labels if len(labels) else table.labels)[complete]
        schedules, given = np.flatnonzero(complete), given[:, complete]
    count = at_least(1, (len(labels) or 20) if count is None else count, "subjects")
    if trials > task.most_trials() or count * trials > MOST_ROWS:
        raise RlmapsError(
            f"{count:,} subjects of {trials:,} trials is too many: this task has at most "
            f"{task.most_trials():,} trials, and a table at most {MOST_ROWS:,} rows."
        )
    turn = np.arange(count) % max(len(labels), 1)
    numbered = pd.DataFrame({"subject": np.arange(1, count + 1)})
    keeps_labels = labels.shape[1] and count <= len(labels) and not labels.duplicated().any()
    return (
        labels.iloc[:count].reset_index(drop=True) if keeps_labels else numbered,
        draw(space, Expected(task), count, seed)
        if given is None
        else given[np.random.default_rng(seed).integers(len(given), size=count), turn],
        schedules[turn] if len(schedules) else turn,
    )


def draw(space: Space, summary: Summary, count: int, seed: Any) -> Coefficients:
    """Uniform draws from the typical ranges, or from bounds that the user states."""
    low, high = drawn_ranges(space, summary, count)
    shares = np.random.default_rng(seed).random((count, len(space.free)))
    return space.coefficients(low + (high - low) * shares)


def drawn_ranges(space: Space, summary: Summary, count: int) -> np.ndarray:
    ranges = space.ranges(summary, count)
    stated = np.isin(space.free, list(space.bounds)) & np.isfinite(ranges.high - ranges.low)
    typical = ranges.typical_low, ranges.typical_high
    return np.where(stated, (ranges.low, ranges.high), typical) * ranges.scale
