"""Simulated trials that stay on an accelerator. The host knows little more than their lengths."""

import dataclasses
from collections.abc import Collection
from typing import Any, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rlmaps.core.parameters import REWARD_FROM_START, midway
from rlmaps.core.steps import MARKS, Design
from rlmaps.data import scales
from rlmaps.data.trials import Trials, Units

# The subjects whose rewards come to the host. All have the same task, so these show its range.
_SAMPLE = 64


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
            self._per_unit(self.columns["scored"], "sum")
            if "scored" in self.columns
            else self.lengths
        )

    def largest(self, role: str) -> Float[np.ndarray, " unit"]:
        if (values := self.columns.get("reward" if role == REWARD_FROM_START else role)) is None:
            return np.ones(len(self.lanes))
        if role == REWARD_FROM_START:
            teaches = jnp.asarray(scales.with_outcome(self.columns))
            rewards, taught = (
                np.asarray(x.reshape(-1, self.stride)[self.lanes[:_SAMPLE]])
                for x in (values, teaches)
            )
            taught = taught & (np.arange(self.stride) < self.lengths[:_SAMPLE, None])
            values = (values - midway(*scales.range_met(rewards[taught], taught.sum(1)))) * teaches
        largest = scales.usual_largest(jnp.abs(values), self._per_unit, self._per_step)
        return np.where(largest > 0, largest, scales.shared(largest))

    def bare(self, units: Units) -> Self:
        return dataclasses.replace(self, lanes=self.lanes[units], lengths=self.lengths[units])

    def keeping(self, names: Collection[str]) -> Self:
        columns = {name: x for name, x in self.columns.items() if name in names}
        return dataclasses.replace(self, columns=columns)

    def _per_unit(self, column: Array, how: str) -> np.ndarray:
        is_real = jnp.arange(self.stride)[None] < self._per_lane(self.lengths)[:, None]
        by_lane = jnp.where(is_real, column.reshape(-1, self.stride), 0)
        return np.asarray(getattr(by_lane, how)(axis=1))[self.lanes]

    def _per_step(self, values: np.ndarray) -> Array:
        return jnp.repeat(self._per_lane(values), self.stride)

    def _per_lane(self, values: np.ndarray) -> np.ndarray:
        every = np.zeros(len(self.columns["trial"]) // self.stride, values.dtype)
        every[self.lanes] = values
        return every


Fittable: TypeAlias = Trials | Resident
