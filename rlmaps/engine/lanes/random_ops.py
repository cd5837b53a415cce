"""JAX's default random numbers as plain arithmetic, on keys that are 64-bit integers.

On a CPU, JAX runs the rounds of its Threefry cipher (Salmon et al. 2011) as a loop, which keeps
them from being fused with the rest of a step. These rules give the same bits.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def as_plain(kind: Any) -> jax.ShapeDtypeStruct:
    """The type that holds a value: its own, unless it is a key that these rules describe."""
    is_default = str(kind.dtype) == "key<fry>" and jax.config.values.get(
        "jax_threefry_partitionable", True
    )
    return jax.ShapeDtypeStruct(kind.shape, np.uint64 if is_default else kind.dtype)


def _joined(high: Array, low: Array) -> Array:
    return high.astype(np.uint64) << np.uint64(32) | low.astype(np.uint64)


def _halves(key: Array) -> tuple[Array, Array]:
    return (key >> np.uint64(32)).astype(np.uint32), key.astype(np.uint32)


def _encrypt(key: Array, counts: Array) -> tuple[Array, Array]:
    high, low = _halves(key)
    parts = high, low, high ^ low ^ np.uint32(0x1BD11BDA)
    a, b = jnp.broadcast_to(high, counts.shape), counts + low
    for i in range(5):
        for bits in _ROTATIONS[i % 2]:
            a = a + b
            b = a ^ (b << np.uint32(bits) | b >> np.uint32(32 - bits))
        a, b = a + parts[(i + 1) % 3], b + parts[(i + 2) % 3] + np.uint32(i + 1)
    return a, b


def _draw(key: Array, *, shape: Sequence[int], bit_width: int = 64, **_: Any) -> Array | None:
    if key.ndim or key.dtype != np.uint64:
        return None
    a, b = _encrypt(key, lax.iota(np.uint32, math.prod(shape)).reshape(shape))
    return _joined(a, b) if bit_width == 64 else (a ^ b).astype(f"uint{bit_width}")


def _fold_in(key: Array, data: Array, **_: Any) -> Array | None:
    is_single = not (key.ndim or data.ndim) and key.dtype == np.uint64
    return _joined(*_encrypt(key, data)) if is_single else None


def _wrap(data: Array, *, impl: Any, **_: Any) -> Array | None:
    wrapped = jax.eval_shape(lambda x: jax.random.wrap_key_data(x, impl=impl), data)
    return _joined(data[..., 0], data[..., 1]) if as_plain(wrapped).dtype == np.uint64 else None


def _seed(seed: Array, *, impl: Any, **_: Any) -> Array | None:
    is_plain = as_plain(jax.eval_shape(lambda: jax.random.key(0, impl=impl))).dtype == np.uint64
    return seed.astype(np.uint64) if is_plain and seed.dtype == np.int64 else None


def _unwrap(key: Array, **_: Any) -> Array | None:
    return jnp.stack(_halves(key), axis=-1) if key.dtype == np.uint64 else None


KEY_REWRITES: dict[str, Any] = {
    "random_bits": _draw,
    "random_split": _draw,
    "random_fold_in": _fold_in,
    "random_seed": _seed,
    "random_wrap": _wrap,
    "random_unwrap": _unwrap,
}
