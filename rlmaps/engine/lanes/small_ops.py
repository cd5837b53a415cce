"""Indexing, reducing and joining small arrays, rewritten as masks and elementwise arithmetic.

Across lanes, XLA runs these operations one number at a time; the rewritten ones become vector
instructions. So a model can say `values[choice]` and lose nothing. Each rule takes a primitive's
operands and parameters, and returns None for a case that it leaves alone.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

# Masks touch every entry, so beyond this many along an axis true indexing is cheaper.
SMALL = 32
# The same for all entries of an array that is sliced, which `large_ops` does at little cost.
_SLICED = 64
_SORTED = 12


def _fold(combine: Callable[[Array, Array], Array]) -> Callable[..., Array | None]:
    def reduce(x: Array, *, axes: Sequence[int], **_: Any) -> Array | None:
        if not all(0 < x.shape[axis] <= SMALL for axis in axes):
            return None
        for axis in sorted(axes, reverse=True):
            entries = (lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis]))
            x = functools.reduce(combine, entries)
        return x

    return reduce


def _position(shape: Sequence[int], axis: int) -> Array:
    return lax.broadcasted_iota(np.int32, tuple(shape), axis)


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: Sequence[int], **_: Any) -> Array | None:
    if x.size > _SLICED or any(
        full - size >= SMALL for full, size in zip(x.shape, slice_sizes, strict=True)
    ):
        return None
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        picked = lax.slice_in_dim(x, 0, size, axis=axis)
        for i in range(1, x.shape[axis] - size + 1):
            picked = jnp.where(start >= i, lax.slice_in_dim(x, i, i + size, axis=axis), picked)
        x = picked
    return x


def _dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array | None:
    partial = [axis for axis in range(x.ndim) if update.shape[axis] < x.shape[axis]]
    if x.size > _SLICED or any(update.shape[axis] != 1 for axis in partial):
        return None
    hits = (_position(x.shape, k) == jnp.clip(starts[k], 0, x.shape[k] - 1) for k in partial)
    return jnp.where(functools.reduce(jnp.logical_and, hits, jnp.asarray(True)), update, x)


def _scatter(combine: Callable[[Array, Array], Array]) -> Callable[..., Array | None]:
    def scatter(
        x: Array, index: Array, update: Array, *, dimension_numbers: Any, mode: Any, **_: Any
    ) -> Array | None:
        axes = dimension_numbers.scatter_dims_to_operand_dims
        others = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        if index.ndim == 2 and update.shape == (len(index), *others) and len(index) <= SMALL:
            if dimension_numbers.update_window_dims != tuple(range(1, update.ndim)):
                return None
            found: Any = x
            for place, new in zip(index, update, strict=True):
                if found is not None:
                    found = scatter(
                        found, place, new, dimension_numbers=dimension_numbers, mode=mode
                    )
            return found
        if index.ndim != 1 or update.shape != others or dimension_numbers.operand_batching_dims:
            return None
        if x.size > _SLICED and any(x.shape[axis] > SMALL for axis in axes):
            return _in_place(combine, x, index, jnp.expand_dims(update, sorted(axes)), axes, mode)
        hits = []
        for k, axis in enumerate(axes):
            clips = mode == lax.GatherScatterMode.CLIP
            place = jnp.clip(index[k], 0, x.shape[axis] - 1) if clips else index[k]
            hits.append(_position(x.shape, axis) == place)
        hit = functools.reduce(jnp.logical_and, hits, jnp.asarray(True))
        return jnp.where(hit, combine(x, jnp.expand_dims(update, sorted(axes))), x)

    return scatter


def _in_place(
    combine: Any, x: Array, index: Array, update: Array, axes: Sequence[int], mode: Any
) -> Array:
    """One slice of a large array, read and written back, which costs nothing for the rest."""
    starts, is_inside = [jnp.int32(0)] * x.ndim, jnp.asarray(True)
    for k, axis in enumerate(axes):
        starts[axis] = index[k].astype(np.int32)
        is_inside &= (index[k] >= 0) & (index[k] < x.shape[axis])
    old = lax.dynamic_slice(x, starts, update.shape, allow_negative_indices=False)
    new = jnp.where(is_inside | (mode == lax.GatherScatterMode.CLIP), combine(old, update), old)
    return lax.dynamic_update_slice(x, new, starts, allow_negative_indices=False)


def _gather(
    x: Array,
    index: Array,
    *,
    dimension_numbers: Any,
    slice_sizes: Sequence[int],
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Array | None:
    """Each entry of the result picks, among all of x, the one at its place."""
    dims = dimension_numbers
    shape = jax.eval_shape(lambda: lax.gather(x, index, dims, tuple(slice_sizes))).shape
    if not 0 < x.size <= _SLICED or x.size * math.prod(shape) > SMALL**2:
        return None
    dropped = (*dims.collapsed_slice_dims, *dims.operand_batching_dims)
    windows = dict(
        zip((a for a in range(x.ndim) if a not in dropped), dims.offset_dims, strict=True)
    )
    batch = [axis for axis in range(len(shape)) if axis not in dims.offset_dims]
    pairs = zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True)
    windows |= {axis: batch[of_index] for axis, of_index in pairs}
    place, is_inside = jnp.zeros(shape, np.int32), jnp.ones(shape, bool)
    for axis, size in enumerate(x.shape):
        place = place * size + (_position(shape, windows[axis]) if axis in windows else 0)
        if axis in dims.start_index_map:
            start = lax.index_in_dim(index, dims.start_index_map.index(axis), -1, keepdims=False)
            start = lax.broadcast_in_dim(start.astype(np.int32), shape, batch)
            clipped = jnp.clip(start, 0, size - slice_sizes[axis])
            place, is_inside = place + clipped, is_inside & (start == clipped)
    picked, *entries = _unstack(x.ravel(), axis=0)
    picked = jnp.broadcast_to(picked, shape)
    for i, entry in enumerate(entries, 1):
        picked = jnp.where(place == i, entry, picked)
    fills = mode == lax.GatherScatterMode.FILL_OR_DROP
    return jnp.where(is_inside, picked, jnp.asarray(fill_value, x.dtype)) if fills else picked


def _running(combine: Callable[[Array, Array], Array]) -> Callable[..., Array | None]:
    def running(x: Array, *, axis: int, reverse: bool) -> Array | None:
        if not 0 < x.shape[axis] <= SMALL:
            return None
        order = slice(None, None, -1 if reverse else 1)
        totals = list(itertools.accumulate(_unstack(x, axis=axis)[order], combine))
        return _stack(*totals[order], axis=axis)

    return running


def _sort(*arrays: Array, dimension: int, num_keys: int, **_: Any) -> list[Array] | None:
    """Neighbours swap until all are in order, which keeps ties as they were, and NaN last."""
    size = arrays[0].shape[dimension]
    if num_keys != 1 or not 0 < size <= _SORTED:
        return None
    rows = list(zip(*(_unstack(x, axis=dimension) for x in arrays), strict=True))
    for i in (i for turn in range(size) for i in range(turn % 2, size - 1, 2)):
        a, b = rows[i : i + 2]
        swaps = (a[0] > b[0]) | ((a[0] != a[0]) & (b[0] == b[0]))
        rows[i : i + 2] = (
            tuple(jnp.where(swaps, y, x) for x, y in zip(*pair, strict=True))
            for pair in ((a, b), (b, a))
        )
    return [jnp.stack(entries, dimension) for entries in zip(*rows, strict=True)]


def _pad(x: Array, value: Array, *, padding_config: Any) -> Array | None:
    for axis, (low, high, between) in enumerate(padding_config):
        if min(low, high) < 0 or not 0 < x.shape[axis] * (1 + between) + low + high <= SMALL:
            return None
        filler = jnp.full_like(lax.index_in_dim(x, 0, axis, keepdims=False), value)
        spaced = [y for entry in _unstack(x, axis=axis) for y in (*[filler] * between, entry)]
        x = jnp.stack([*[filler] * low, *spaced[between:], *[filler] * high], axis)
    return x


def _concatenate(*pieces: Array, dimension: int) -> Array | None:
    shape = list(pieces[0].shape)
    shape[dimension] = sum(piece.shape[dimension] for piece in pieces)
    if not 0 < shape[dimension] <= SMALL:
        return None
    entries = [
        lax.index_in_dim(piece, i, dimension)
        for piece in pieces
        for i in range(piece.shape[dimension])
    ]
    joined = jnp.broadcast_to(entries[0], shape)
    for i, entry in enumerate(entries[1:], 1):
        joined = jnp.where(_position(shape, dimension) == i, entry, joined)
    return joined


def _argmax(x: Array, *, axes: Sequence[int], index_dtype: Any) -> Array | None:
    if not 0 < x.shape[axes[0]] <= SMALL:
        return None
    is_top = (x == x.max(axes[0], keepdims=True)) | (x != x)
    return jnp.where(is_top, _position(x.shape, axes[0]), SMALL).min(axes[0]).astype(index_dtype)


def _unstack(x: Array, *, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]


def _split(x: Array, *, sizes: Sequence[int], axis: int) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [lax.slice_in_dim(x, *pair, axis=axis) for pair in edges]


def _stack(*pieces: Array, axis: int) -> Array | None:
    return _concatenate(*(jnp.expand_dims(piece, axis) for piece in pieces), dimension=axis)


def _dot(
    a: Array, b: Array, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> Array | None:
    (of_a, of_b), (batch, _unused) = dimension_numbers
    sizes = [a.shape[axis] for axis in of_a]
    if batch or not 0 < math.prod(sizes) <= SMALL:
        return None
    dtype = preferred_element_type or a.dtype
    a = jnp.moveaxis(a.astype(dtype), of_a, range(len(sizes)))
    b = jnp.moveaxis(b.astype(dtype), of_b, range(len(sizes)))
    widen = (..., *[None] * (b.ndim - len(sizes)))
    terms = (
        a[at][widen] * lax.expand_dims(b[at], range(a.ndim - len(sizes)))
        for at in itertools.product(*map(range, sizes))
    )
    return functools.reduce(jnp.add, terms)


SMALL_REWRITES: dict[str, Any] = {
    "reduce_sum": _fold(lax.add),
    "reduce_prod": _fold(lax.mul),
    "reduce_max": _fold(lax.max),
    "reduce_min": _fold(lax.min),
    "reduce_or": _fold(lax.bitwise_or),
    "reduce_and": _fold(lax.bitwise_and),
    "dynamic_slice": _dynamic_slice,
    "scatter": _scatter(lambda old, new: new),
    "scatter-add": _scatter(jnp.add),
    "scatter-sub": _scatter(jnp.subtract),
    "scatter-mul": _scatter(jnp.multiply),
    "concatenate": _concatenate,
    "stack": _stack,
    "unstack": _unstack,
    "split": _split,
    "dynamic_update_slice": _dynamic_update_slice,
    "argmax": _argmax,
    "argmin": lambda x, **given: _argmax(-x if x.dtype.kind == "f" else ~x, **given),
    "gather": _gather,
    "cumsum": _running(lax.add),
    "cumprod": _running(lax.mul),
    "cummax": _running(lax.max),
    "cummin": _running(lax.min),
    "sort": _sort,
    "pad": _pad,
    "copy": lambda x: x,
    "dot_general": _dot,
}
