"""The logarithm of a float64 as plain arithmetic. On a CPU, XLA takes one number at a time."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float64


@jax.custom_jvp
def log(x: Float64[Array, "..."]) -> Float64[Array, "..."]:
    """With x = m 2ᵉ and m near 1, log x = e log 2 + 2 atanh((m - 1) / (m + 1))."""
    moved = lax.bitcast_convert_type(x, np.uint64) + (_bits(1) - _bits(math.sqrt(0.5)))
    mantissa = _number((moved & np.uint64(2**52 - 1)) + _bits(math.sqrt(0.5)))
    # A whole number can be read off the last bits of a float whose spacing is 1.
    exponent = _number(moved >> np.uint64(52) | _bits(2.0**52)) - (2.0**52 + 1023)
    ratio = (mantissa - 1) / (mantissa + 1)
    # The ratio is below 0.172, so each term of the series is good for five more bits.
    square, series = ratio * ratio, jnp.zeros_like(x)
    for odd in range(19, 0, -2):
        series = series * square + 2 / odd
    found = exponent * math.log(2) + ratio * series
    return jnp.where(x > 0, jnp.where(x < np.inf, found, x), jnp.where(x == 0, -np.inf, np.nan))


log.defjvps(lambda change, _, x: change / x)


def _bits(number: float) -> np.uint64:
    return np.float64(number).view(np.uint64)


def _number(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, np.float64)
