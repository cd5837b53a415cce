"""The operations that only move entries, for arrays that may have a further, last axis of lanes.

Each rule takes NumPy or `jax.numpy`, an array, the shape of the result, and the parameters.
"""

from collections.abc import Callable
from typing import Any

Shape = tuple[int, ...]


def _broadcast(xp: Any, x: Any, shape: Shape, parameters: dict[str, Any]) -> Any:
    axes = parameters["broadcast_dimensions"]
    sizes = dict(zip((*axes, len(shape) - 1), x.shape, strict=False))
    return xp.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(xp: Any, x: Any, shape: Shape, parameters: dict[str, Any]) -> Any:
    start, limit = parameters["start_indices"], parameters["limit_indices"]
    return x[tuple(map(slice, start, limit, parameters["strides"] or [1] * len(start)))]


def _reordered(x: Any, order: Shape | None) -> Any:
    return x.transpose(*order, *range(len(order), x.ndim)) if order else x


RESHAPES: dict[Any, Callable[[Any, Any, Shape, dict[str, Any]], Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": lambda xp, x, shape, given: _reordered(x, given["dimensions"]).reshape(shape),
    "squeeze": lambda xp, x, shape, given: x.reshape(shape),
    "slice": _slice,
    "transpose": lambda xp, x, shape, given: _reordered(x, given["permutation"]),
    "rev": lambda xp, x, shape, given: xp.flip(x, given["dimensions"]),
}
