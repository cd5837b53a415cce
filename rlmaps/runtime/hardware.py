"""Where work runs: on which devices, perhaps through a cluster, and in pieces of what size."""

import contextlib
import contextvars
import dataclasses
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rlmaps.core.keywords import Arguments, Result, public
from rlmaps.errors import RlmapsError, extra_hint, unknown

CHUNK_STEPS = 1 << 20
ENGINES = ("auto", "reference")
# For a device that does not say how much it has.
_ASSUMED_MEMORY = 1 << 32


class Placement(TypedDict, total=False):
    """Keywords that every function which fits, simulates or samples passes on to `using`."""

    device: str | None
    client: Any
    engine: str | None


@dataclasses.dataclass(frozen=True)
class Hardware:
    """A CPU wants pieces of work that fit its caches, and an accelerator as wide as they come."""

    devices: tuple[Any, ...]
    is_cpu: bool
    client: Any = dataclasses.field(default=None, compare=False)
    cores: int | None = dataclasses.field(default=None, compare=False)
    engine: str = "auto"
    interrupted: tuple[threading.Event, ...] = dataclasses.field(default=(), compare=False)

    @property
    def memory(self) -> int:
        """The bytes that each device offers."""
        return min(
            (d.memory_stats() or {}).get("bytes_limit", _ASSUMED_MEMORY) for d in self.devices
        )

    def room_for(self, bytes_each: float, most: int) -> int:
        """How many things fit in a sixteenth of a device, which several threads use at once."""
        return min(1 << max(int(self.memory / 16 / bytes_each).bit_length() - 1, 3), most)

    def steps_at_once(self, bytes_each: float) -> int:
        """The most steps that a chunk of subjects may have."""
        return CHUNK_STEPS if self.is_cpu else self.room_for(bytes_each, 1 << 27)

    def shared(self, tree: Any) -> Any:
        """A copy on every device."""
        several = len(self.devices) > 1
        return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()) if several else None)

    def sharded(self, function: Callable[..., Any], lanes: Any, *others: Any, axis: int) -> Any:
        """`function(lanes, *others)`, with an equal share of the lanes on each device.

        They lie along `axis` of every array in `lanes` and in the result.
        """
        if len(self.devices) == 1:
            return function(lanes, *others)

        def turned(tree: Any, source: int, destination: int) -> Any:
            return jax.tree.map(lambda x: jax.numpy.moveaxis(x, source, destination), tree)

        found = jax.shard_map(
            lambda own, *rest: turned(function(turned(own, 0, axis), *rest), axis, 0),
            mesh=self._mesh,
            in_specs=(PartitionSpec("lane"), *[PartitionSpec()] * len(others)),
            out_specs=PartitionSpec("lane"),
            check_vma=False,
        )(turned(lanes, axis, 0), *others)
        return turned(found, 0, axis)

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("lane",))

    def __str__(self) -> str:
        if self.client is not None:
            return f"a Dask cluster of {len(self.client.nthreads()):,} workers"
        count = f"{len(self.devices)} × " * (len(self.devices) > 1)
        return count + ("CPU" if self.is_cpu else self.devices[0].device_kind)


_current: contextvars.ContextVar[Hardware | None] = contextvars.ContextVar("hardware", default=None)


def current() -> Hardware:
    return _current.get() or _named(None)


def stop_if_interrupted() -> None:
    """Only the main thread hears Ctrl-C, so workers ask between their compiled calls."""
    if any(event.is_set() for event in current().interrupted):
        raise KeyboardInterrupt


def core_count() -> int:
    own = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return current().cores or own or 1


def _named(device: str | None) -> Hardware:
    if device is None:
        preferred = jax.config.values["jax_default_device"]
        is_one = preferred is not None and not isinstance(preferred, str)
        devices = [preferred] if is_one else jax.local_devices(backend=preferred)
        return Hardware(tuple(devices), devices[0].platform == "cpu")
    named = re.fullmatch(r"(cpu|gpu|cuda)(?::([0-9]+(?:,[0-9]+)*))?", str(device).lower())
    if not named:
        raise RlmapsError(f"The device is cpu, gpu, or some of them as in gpu:0,1; not '{device}'.")
    try:
        devices = jax.local_devices(backend=named[1])
    except RuntimeError as error:
        raise RlmapsError(f"JAX sees no GPU. One from NVIDIA needs {extra_hint('cuda')}") from error
    numbers = sorted(set(map(int, named[2].split(",")))) if named[2] else range(len(devices))
    if numbers[-1] >= len(devices):
        raise RlmapsError(f"There is no {device}: JAX sees {len(devices)}, numbered from 0.")
    return Hardware(tuple(devices[i] for i in numbers), named[1] == "cpu")


@contextlib.contextmanager
def on(hardware: Hardware) -> Iterator[Hardware]:
    token = _current.set(hardware)
    try:
        with jax.default_device(hardware.devices[0]):
            yield hardware
    finally:
        _current.reset(token)


@contextlib.contextmanager
def using(
    device: str | None = None, client: Any = None, engine: str | None = None
) -> Iterator[Hardware]:
    """Within this block, work runs on these devices or this cluster.

    Args:
        device: "cpu", "gpu", or some of them as in "gpu:0,1". By default all GPUs, if JAX sees any.
        client: a Dask client, or the address of a scheduler. Its workers use their own devices.
        engine: "reference" for plain JAX, which is slower and prints what `jax.debug.print` says.
            By default, "auto", that serves only what the fast engine cannot.
    """
    with contextlib.ExitStack() as stack:
        if client is not None and device is not None:
            raise RlmapsError("A cluster's workers use their own devices, so name no other.")
        if engine not in (None, *ENGINES):
            raise unknown("engine", engine, ENGINES)
        hardware = current() if device is None else _named(device)
        hardware = dataclasses.replace(hardware, engine=engine or current().engine)
        if client is not None:
            from rlmaps.runtime.cluster import connected

            hardware = dataclasses.replace(hardware, client=stack.enter_context(connected(client)))
        yield stack.enter_context(on(hardware))


def placed(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Runs a public function `using` its `device` and `client`, which never reach its body."""

    @public
    @functools.wraps(function)
    def with_placement(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        placement: Any = {name: keywords.pop(name, None) for name in Placement.__annotations__}
        with using(**placement) as hardware:
            # On a lone CPU that was not asked for, there is nothing to tell.
            is_plain = hardware.is_cpu and len(hardware.devices) == 1 and not hardware.client
            if not keywords.get("quiet") and (placement["device"] or not is_plain):
                print(f"Running on {hardware}.", file=sys.stderr)
            return function(*arguments, **keywords)

    return with_placement


def for_threads(
    function: Callable[Arguments, Result], *interrupted: threading.Event
) -> Callable[Arguments, Result]:
    """A thread inherits no settings: it would compute in float32, on the default device."""
    hardware = dataclasses.replace(current(), interrupted=(*current().interrupted, *interrupted))

    def with_settings(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with on(hardware), jax.enable_x64(True):
            return function(*arguments, **keywords)

    return with_settings
