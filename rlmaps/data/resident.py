"""Simulated trials that stay on an accelerator. The host knows little more than their lengths."""

import dataclasses
from collections.abc import Collection
from typing import Any, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rlmaps.core.steps import MARKS, Design
from rlmaps.data.trials import Trials, Units


@dataclasses.dataclass(frozen=True)
class Resident:
    """All that a search reads of `Trials`. Each unit has `stride` rows, padding included."""

    columns: dict[str, Array]
    design: Design
    stride: int
    lanes: Units
    lengths: Units
    left_open: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, padded: dict[str, Array], design: Design, count: int) -> Self:
        """From columns by lane and step, of which the first `count` lanes are wanted."""
        real = padded["real"]
        columns = {
            name: (x.astype(np.int32) if x.dtype.kind == "i" else x).reshape(-1, *x.shape[2:])
            for name, x in padded.items()
            if name != "real" and (name not in MARKS or (real & (x != MARKS[name])).any())
        }
        lengths = np.asarray(real.sum(axis=1))[:count]
        return cls(columns, design, real.shape[1], np.arange(count), lengths)

    @property
    def firsts(self) -> Units:
        return self.lanes * self.stride

    @property
    def usable(self) -> Units:
        return np.arange(len(self.lanes))

    @property
    def n_scored(self) -> Units:
        return (
            self._per_unit(self.columns["scored"], jnp.sum)
            if "scored" in self.columns
            else self.lengths
        )

    def largest(self, role: str) -> Float[np.ndarray, " unit"]:
        if role not in self.columns:
            return np.ones(len(self.lanes))
        largest = self._per_unit(jnp.abs(self.columns[role]), jnp.max)
        return np.where(largest > 0, largest, 1.0)

    def bare(self, units: Units) -> Self:
        return dataclasses.replace(self, lanes=self.lanes[units], lengths=self.lengths[units])

    def keeping(self, names: Collection[str]) -> Self:
        columns = {name: x for name, x in self.columns.items() if name in names}
        return dataclasses.replace(self, columns=columns)

    def _per_unit(self, column: Array, reduce: Any) -> np.ndarray:
        by_lane = column.reshape(-1, self.stride)
        lengths = np.zeros((len(by_lane), 1), int)
        lengths[self.lanes, 0] = self.lengths
        is_real = jnp.arange(self.stride)[None] < lengths
        return np.asarray(reduce(jnp.where(is_real, by_lane, 0), axis=1))[self.lanes]


Fittable: TypeAlias = Trials | Resident
