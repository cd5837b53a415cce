"""A loop over steps that XLA runs in one piece.

On a CPU, XLA launches a kernel for each array of each step and hands some to other threads, which
takes up to ten times as long as the arithmetic. It spares only the tiniest loops, by marking them
with the attribute that is set here. Results are the same without it.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from rlmaps.engine.protocol import Carry
from rlmaps.engine.reference import plain_loop
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import tell

_MARKS = {"xla_cpu_small_call": "true", "inlineable": "false"}
CPU_OPTIONS: Any = {
    # Otherwise XLA hands the small kernels of a step to other threads, at several times the cost.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
    # The code runs as fast as at higher levels, and compiles in three quarters of the time.
    "xla_backend_optimization_level": 1,
}


def is_in_use() -> bool:
    """Whether the fast engine is allowed, and this JAX takes what it asks of XLA."""
    here = hardware.current()
    return here.engine == "auto" and (not here.is_cpu or _is_supported())


@functools.cache
def _is_supported() -> bool:
    def powers(count: Array, start: Array, factor: Array) -> Array:
        return fused_loop(count, lambda _, x, by: x * by, start, factor)

    given = np.int32(3), np.ones(8, np.float32), np.full(8, 2, np.float32)
    try:
        found = jax.jit(powers).lower(*given).compile(CPU_OPTIONS)(*given)
        if np.asarray(found).tolist() != [8] * 8:
            raise ArithmeticError("a fused loop gives wrong numbers")
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:100]
        tell([f"JAX {jax.__version__} does not take the fast engine, so all is slower: {reason}"])
        return False
    return True


def fused_loop(
    count: Int[Array, ""], body: Callable[[Array, Carry, Any], Carry], carry: Carry, constants: Any
) -> Carry:
    """A `Loop` for a body of nothing but arithmetic and gathers."""
    if not hardware.current().is_cpu:
        return plain_loop(count, body, carry, constants)
    if jax.__version_info__ >= (0, 12):
        return plain_loop(count, _in_one_piece(body), carry, constants)

    # Before JAX 0.12 the mark belongs on the whole loop, and XLA aborts if an argument goes
    # unused. So the count is made to depend on every one, in a way that never changes it.
    def using_everything(count: Array, *arguments: Any) -> Carry:
        firsts = (x[(0,) * x.ndim].astype(np.int32) for x in jax.tree.leaves(arguments) if x.size)
        return plain_loop(lax.max(count, lax.min(sum(firsts), np.int32(0))), body, *arguments)

    return _in_one_piece(using_everything)(count, carry, constants)


def _in_one_piece(function: Callable[..., Carry]) -> Callable[..., Carry]:
    from jax.experimental.xla_metadata import set_xla_metadata

    def unmarked(*arguments: Any) -> Carry:
        # Calls within it would inherit the mark, and stand in the way of fusion.
        with set_xla_metadata(**dict.fromkeys(_MARKS)):
            return function(*arguments)

    def marked(*arguments: Any) -> Carry:
        with set_xla_metadata(**_MARKS):
            return jax.jit(unmarked)(*arguments)

    return marked


def store(x: Array) -> Array:
    """The same array, which XLA computes once and keeps, in place of fusing it into its readers."""
    if jax.__version_info__ >= (0, 11):
        return lax.optimization_barrier(x)
    if x.dtype == np.int32:
        return store(x.astype(np.float64)).astype(np.int32)
    if x.dtype.kind != "f":
        return x
    # JAX 0.10 fuses across barriers, but never repeats a division. This one is by 1, which
    # XLA does not see and LLVM does.
    return lax.div(x, lax.convert_element_type(lax.bitwise_or(lax.eq(x, x), lax.ne(x, x)), x.dtype))


def divide_stored(a: Array, b: Array) -> Array:
    """a / b. Without the signs, XLA would merge it with the division that stores either."""
    return lax.div(-a, -b) if a.dtype.kind == "f" else lax.div(a, b)
