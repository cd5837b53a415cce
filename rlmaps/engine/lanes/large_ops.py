"""Reading and writing each lane's own slice of an array that is too large for masks.

Every operand has the lanes on its last axis. XLA moves a slice that would stick out back inside,
in a gather as in a single slice.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from rlmaps.engine.lanes.loops import store
from rlmaps.runtime import hardware


def _corners(starts: Sequence[Array]) -> Int[Array, "lane axis"]:
    return jnp.stack([x.astype(np.int32) for x in (*starts, jnp.arange(len(starts[0])))], -1)


def _read(x: Array, *starts: Array, slice_sizes: Sequence[int], **_: Any) -> Array:
    axes = tuple(range(x.ndim))
    numbers = lax.GatherDimensionNumbers(axes[1:], axes[-1:], axes)
    slices = lax.gather(x, _corners(starts), numbers, (*slice_sizes, 1), mode="promise_in_bounds")
    # Stored lane by lane, a slice needs its place worked out once and not for each entry.
    return jnp.moveaxis(store(slices), 0, -1)


def _write(x: Array, update: Array, *starts: Array, **_: Any) -> Array:
    if not hardware.current().is_cpu:
        axes = tuple(range(x.ndim))
        numbers = lax.ScatterDimensionNumbers(axes[:-1], axes[-1:], axes)
        return lax.scatter(x, _corners(starts), update, numbers, unique_indices=True, mode="clip")

    # A scatter cannot be part of a fused loop, but a loop over the lanes can.
    def write_one(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        lane, x = carry
        new, *corner = (
            lax.dynamic_index_in_dim(each, lane, -1, allow_negative_indices=False)
            for each in (update, *starts)
        )
        corner = [*(index[0].astype(np.int32) for index in corner), lane]
        return lane + 1, lax.dynamic_update_slice(x, new, corner, allow_negative_indices=False)

    return lax.while_loop(lambda carry: carry[0] < x.shape[-1], write_one, (jnp.int32(0), x))[1]


INDEXING: dict[str, Any] = {"dynamic_slice": _read, "dynamic_update_slice": _write}
