"""Compiling an outermost call once, for the hardware and the engine in use."""

import dataclasses
import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rlmaps.engine.lanes import loops
from rlmaps.runtime import hardware

_MOST_PROGRAMS = 64


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    """An argument that is part of the program."""

    value: Any


class CompiledOnce:
    """`jax.jit` for an outermost call. Threads that bring new shapes share one compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._programs: dict[Any, tuple[threading.Lock, list[Any]]] = {}

    def __call__(self, *arguments: Any) -> Any:
        hardware.stop_if_interrupted()
        return self._program(arguments)[0](*arguments)

    def digest(self, *arguments: Any) -> str:
        """A hash of the program for such arguments, and so of all the code that went into it."""
        return self._program(arguments)[1]

    def _program(self, arguments: Any) -> tuple[Any, str]:
        leaves, structure = jax.tree.flatten(arguments)
        here, is_fast = hardware.current(), loops.is_in_use()
        kinds = tuple((np.shape(x), getattr(x, "dtype", type(x))) for x in leaves)
        key = here.devices, here.is_cpu, is_fast, structure, kinds
        with self._lock:
            if key not in self._programs and len(self._programs) >= _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            lock, made = self._programs.setdefault(key, (threading.Lock(), []))
        # Other programs may compile meanwhile.
        with lock:
            if not made:
                options = loops.CPU_OPTIONS if here.is_cpu and is_fast else None
                # A new function each time, since JAX's own cache does not know of `hardware`.
                jitted = jax.jit(functools.partial(self._function), compiler_options=options)
                lowered = jitted.lower(*arguments)
                made += lowered.compile(), hashlib.sha256(lowered.as_text().encode()).hexdigest()
        return made[0], made[1]
