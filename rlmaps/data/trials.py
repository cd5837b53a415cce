"""A table as one model reads it: every subject's steps, end to end and in time order."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from rlmaps.core.parameters import REWARD_FROM_START, FromRewards, midway
from rlmaps.core.steps import MARKS, Design, Steps
from rlmaps.data import scales
from rlmaps.data.table import Codes, Rows
from rlmaps.errors import DataError, ModelError

Units = Int[np.ndarray, " unit"]


@dataclasses.dataclass(frozen=True)
class Trials:
    """What `Model.prepare` gets and returns.

    A unit gets one set of parameters: it is a subject, or a subject's share under `--by`.

    Args:
        columns: one array per role or mark, with harmless fillers where values are missing.
        starts: the first step of each unit, and then the number of steps.
        labels: each unit's subject and `--by` values.
        new_run: True on the first step of each session or run.
        rows: each step's row in the user's table, or None if they are the same.
        refusals: the units that cannot be fitted, with the reasons.
        understood: lines that tell the user how the table was read.
        locate: the place, for messages, of a row of the user's table.
        left_open: for a parameter, the units whose design cannot identify it.
        is_format_1: scales and defaults are those of 0.2.1, for a result of that release.
    """

    columns: dict[str, np.ndarray]
    design: Design
    starts: Codes
    labels: pd.DataFrame
    new_run: Rows
    rows: Codes | None
    refusals: dict[int, str]
    understood: tuple[str, ...]
    locate: Callable[[int], str] = "simulated step {}".format
    left_open: dict[str, Rows] = dataclasses.field(default_factory=dict)
    is_format_1: bool = False

    @functools.cached_property
    def lengths(self) -> Units:
        return np.diff(self.starts)

    @property
    def firsts(self) -> Codes:
        return self.starts[:-1]

    @property
    def afresh(self) -> Rows:
        """True where learning starts: at a reset, and on each unit's first step."""
        marks = self.mark("reset").copy()
        marks[self.firsts] = True
        return marks

    @property
    def usable(self) -> Units:
        return np.setdiff1d(np.arange(len(self.labels)), list(self.refusals), assume_unique=True)

    @property
    def subjects(self) -> tuple[Units, pd.Index]:
        """The subject of each unit, counted from 0, and the subjects' labels."""
        return pd.factorize(self.labels.iloc[:, 0])

    @property
    def runs(self) -> Codes:
        """The run of each step, counted from 0 over all units."""
        return np.cumsum(self.new_run) - 1

    @property
    def n_scored(self) -> Units:
        if "scored" not in self.columns:
            return self.lengths
        return np.add.reduceat(self.columns["scored"], self.starts[:-1], dtype=int)

    @property
    def timed(self) -> Rows:
        """The steps whose reaction time is scored."""
        pressed = self.mark("scored") & self.mark("responded")
        if "untimed" not in self.columns:
            return pressed
        return pressed & ~self.columns["untimed"][0][self.columns["choice"]]

    def mark(self, name: str) -> Rows:
        return self.columns.get(name, np.broadcast_to(MARKS[name], self.starts[-1]))

    def with_columns(self, **changed: np.ndarray) -> Self:
        """A copy with columns added or replaced."""
        for name, column in changed.items():
            if len(column) != self.starts[-1]:
                raise ModelError(f"`prepare` must give '{name}' one value for each step.")
        columns = {
            name: column
            for name, column in (self.columns | changed).items()
            if name not in MARKS or (column != MARKS[name]).any()
        }
        return dataclasses.replace(self, columns=columns)

    def refusing(self, steps: Rows, reason: str) -> Self:
        """A copy in which the units that have any of these steps are not fitted."""
        units = np.flatnonzero(np.logical_or.reduceat(steps, self.starts[:-1]))
        return dataclasses.replace(
            self, refusals=dict.fromkeys(units.tolist(), reason) | self.refusals
        )

    def require(self, holds: Rows, rule: str) -> None:
        """Refuse the table, naming the first row at which a rule does not hold."""
        if not holds.all():
            broken = self.table_rows[~holds]
            others = f" (and {len(broken) - 1:,} more rows)" * (len(broken) > 1)
            raise DataError(f"At {self.locate(int(broken.min()))}{others}: {rule}")

    def leaving_open(self, units: Rows, *parameters: str) -> Self:
        """A copy in which these parameters are flagged as not identified where `units` is true."""
        return dataclasses.replace(
            self, left_open=self.left_open | dict.fromkeys(parameters, units)
        )

    def largest(self, role: str) -> Float[np.ndarray, " unit"]:
        """A unit that has only zeros gets the others' scale."""
        if role not in self._scales:
            largest = self._largest(role)
            self._scales[role] = np.where(largest > 0, largest, self._shared(largest))
        return self._scales[role]

    def largest_of_all(self, role: str) -> float:
        return self._shared(self.largest(role))

    def _shared(self, largest: Float[np.ndarray, " unit"]) -> float:
        return (float(largest.max()) or 1.0) if self.is_format_1 else scales.shared(largest)

    def _largest(self, role: str) -> Float[np.ndarray, " unit"]:
        if (values := self.columns.get("reward" if role == REWARD_FROM_START else role)) is None:
            return np.ones(len(self.labels))
        if self.is_format_1:
            return self._reduce(np.abs(values), "max")
        if role == REWARD_FROM_START:
            if not np.any(start := self.by_frame(midway)):
                return self.largest("reward")
            values = (values - start) * scales.with_outcome(self.columns)
        return scales.usual_largest(np.abs(values), self._reduce, self.per_step)

    def _reduce(self, values: np.ndarray, how: str) -> np.ndarray:
        if how == "max":
            return np.maximum.reduceat(values, self.firsts)
        return np.add.reduceat(values, self.firsts, dtype=np.int32)

    @functools.cached_property
    def _scales(self) -> dict[str, np.ndarray]:
        return {}

    def by_frame(self, rule: FromRewards) -> Any:
        """A rule's value for the usual rewards: one number or, if they differ, one a step."""
        ranges, frame, firsts = self._frames
        values = np.array([rule(*ends) for ends in ranges], float)
        if not np.ptp(values):
            return values[0]
        return np.repeat(values[frame], np.diff(firsts, append=self.starts[-1]))

    @functools.cached_property
    def _frames(self) -> tuple[list[tuple[float, float]], Codes, Codes]:
        firsts = np.flatnonzero(self.afresh)
        sizes = self.largest("reward")[np.searchsorted(self.starts, firsts, "right") - 1]
        is_real = scales.with_outcome(self.columns)
        return *scales.frames(self.columns["reward"], is_real, firsts, sizes), firsts

    def steps_of(self, units: Units) -> Codes | slice:
        """The positions of these units' steps, end to end."""
        if (np.diff(units) == 1).all():
            return slice(self.starts[units[0]], self.starts[units[-1] + 1])
        lengths = self.starts[units + 1] - self.starts[units]
        shift = self.starts[units] - (np.cumsum(lengths) - lengths)
        return np.repeat(shift, lengths) + np.arange(lengths.sum())

    def take(self, units: Units) -> "Trials":
        """These units alone, in this order. They may repeat."""
        steps = self.steps_of(units)
        refused = np.flatnonzero(np.isin(units, list(self.refusals)))
        return dataclasses.replace(
            self._cut(units, steps),
            labels=self.labels.iloc[units].reset_index(drop=True),
            rows=self.table_rows[steps],
            refusals={int(i): self.refusals[units[i]] for i in refused},
            understood=self.understood,
            locate=self.locate,
        )

    def bare(self, units: Units) -> "Trials":
        """These units' steps, without the labels and the table that they came from."""
        return self._cut(units, self.steps_of(units))

    def _cut(self, units: Units, steps: Codes | slice) -> "Trials":
        return Trials(
            {name: column[steps] for name, column in self.columns.items()},
            self.design,
            np.append(0, np.cumsum(self.lengths[units])),
            pd.DataFrame(index=range(len(units))),
            self.new_run[steps],
            None,
            {},
            (),
            left_open={name: marks[units] for name, marks in self.left_open.items()},
            is_format_1=self.is_format_1,
        )

    @property
    def table_rows(self) -> Codes:
        return np.arange(self.starts[-1]) if self.rows is None else self.rows

    def per_unit(self, values: np.ndarray) -> np.ndarray:
        """The sum over each unit's steps."""
        return np.add.reduceat(values, self.starts[:-1])

    def per_step(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.lengths, axis=0)

    def padded(self, units: Units, length: int) -> Steps:
        """These units side by side. Padding repeats the last step, unscored and untaught."""
        wanted = self.starts[units, None] + np.arange(length)
        last = self.starts[units + 1, None] - 1
        positions = np.minimum(wanted, last)
        columns: dict[str, Any] = {name: column[positions] for name, column in self.columns.items()}
        for name in ("scored", "teaches", "responded"):
            columns[name] = columns.get(name, True) & (wanted <= last)
        return Steps(columns, self.design)

    def digest(self) -> str:
        """A SHA-256 hash of everything that a fit depends on."""
        digest = hashlib.sha256(repr((self.design, self.labels.to_csv())).encode())
        for name, column in sorted({"": self.starts, **self.columns}.items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()

    def fingerprints(self, response: str) -> dict[str, str]:
        """For each subject, a hash of the scored responses in the table's own order."""
        subjects, labels = self.subjects
        scored = self.mark("scored")
        subject = self.per_step(subjects)[scored]
        values = self.columns[response][scored]
        if self.rows is not None or (np.diff(subjects) < 0).any():
            values = values[np.lexsort((self.table_rows[scored], subject))]
        # Single precision hides the last digits, which may differ between machines.
        pieces = np.split(
            values.astype("<f4"), np.cumsum(np.bincount(subject, minlength=len(labels)))
        )
        return {
            str(label): f"{zlib.crc32(piece.data):08x}"
            for label, piece in zip(labels, pieces, strict=False)
        }
