"""A loop over steps that XLA runs in one piece.

On a CPU, XLA launches a kernel for each array of each step and hands some to other threads, which
takes up to ten times as long as the arithmetic. It spares only the tiniest loops, by marking them
with the attribute that is set here. Results are the same without it.
"""

import dataclasses
import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Int

from rlmaps.execution import hardware

Carry = TypeVar("Carry")

_MOST_PROGRAMS = 64
_CPU_OPTIONS = {
    # Otherwise XLA hands the small kernels of a step to other threads, at several times the cost.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
    # The code runs as fast as at higher levels, and compiles in three quarters of the time.
    "xla_backend_optimization_level": 1,
}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    """An argument that is part of the program."""

    value: Any


class CompiledOnce:
    """`jax.jit` for an outermost call. Threads that bring new shapes share one compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._programs: dict[Any, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self._program(arguments)[0](*arguments)

    def digest(self, *arguments: Any) -> str:
        """A hash of the program for such arguments, and so of all the code that went into it."""
        return self._program(arguments)[1]

    def _program(self, arguments: Any) -> tuple[Any, str]:
        leaves, structure = jax.tree.flatten(arguments)
        here = hardware.current()
        kinds = tuple((np.shape(x), getattr(x, "dtype", type(x))) for x in leaves)
        key = here.devices, here.is_cpu, structure, kinds
        with self._lock:
            if key not in self._programs:
                if len(self._programs) >= _MOST_PROGRAMS:
                    del self._programs[next(iter(self._programs))]
                options = _CPU_OPTIONS if here.is_cpu else None
                # A new function each time, since JAX's own cache does not know of `hardware`.
                jitted = jax.jit(functools.partial(self._function), compiler_options=options)
                lowered = jitted.lower(*arguments)
                self._programs[key] = (
                    lowered.compile(),
                    hashlib.sha256(lowered.as_text().encode()).hexdigest(),
                )
            return self._programs[key]


def fused_loop(
    count: Int[Array, ""],
    body: Callable[[Array, Carry, Any], Carry],
    carry: Carry,
    constants: Any,
    *,
    plain: bool,
) -> Carry:
    """Repeat `carry = body(index, carry, constants)`. The body must not close over traced arrays.

    Only a `plain` body, of arithmetic and gathers, can be fused.
    """

    def loop(count: Array, carry: Carry, constants: Any, body: Any = body) -> Carry:
        return lax.fori_loop(np.int32(0), count, lambda i, now: body(i, now, constants), carry)

    if not plain or not hardware.current().is_cpu:
        return loop(count, carry, constants)
    if jax.__version_info__ >= (0, 12):
        return loop(count, carry, constants, _in_one_piece(body))

    # Before JAX 0.12 the mark belongs on the whole loop, and XLA aborts if an argument goes
    # unused. So the count is made to depend on every one, in a way that never changes it.
    def using_everything(count: Array, *arguments: Any) -> Carry:
        firsts = (x[(0,) * x.ndim].astype(np.int32) for x in jax.tree.leaves(arguments) if x.size)
        return loop(lax.max(count, lax.min(sum(firsts), np.int32(0))), *arguments)

    return _in_one_piece(using_everything)(count, carry, constants)


def _in_one_piece(function: Callable[..., Carry]) -> Callable[..., Carry]:
    def unmarked(*arguments: Any) -> Carry:
        # Calls within it would inherit the mark, and stand in the way of fusion.
        with set_xla_metadata(xla_cpu_small_call=None, inlineable=None):
            return function(*arguments)

    def marked(*arguments: Any) -> Carry:
        with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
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
