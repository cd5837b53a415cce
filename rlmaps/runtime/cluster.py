"""Sending jobs to the workers of a Dask cluster, together with the user's own code."""

import collections
import contextlib
import dataclasses
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import rlmaps
from rlmaps.core.packing import packed
from rlmaps.errors import RlmapsError, needs_extra
from rlmaps.runtime import hardware

with needs_extra("dask"):
    import distributed

Result = TypeVar("Result")


@contextlib.contextmanager
def connected(client: Any) -> Iterator[distributed.Client]:
    if isinstance(client, distributed.Client):
        yield client
        return
    try:
        own = distributed.Client(client, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise RlmapsError(f"Cannot reach a Dask scheduler at {client}: {error}") from error
    with own:
        yield own


def slots(client: distributed.Client) -> int:
    """How many jobs the cluster runs at once. One that has no workers yet may get them later."""
    return max(sum(client.nthreads().values()), 1)


def run_remotely(
    client: distributed.Client, jobs: Iterable[Callable[[], Result]]
) -> Iterator[Result]:
    """Each job's result, in order. A job carries all it needs, so any worker can take it over."""
    waiting: collections.deque[distributed.Future] = collections.deque()
    room = 0
    try:
        for job in jobs:
            parcel = rlmaps.__version__, hardware.current().engine, packed(job)
            waiting.append(client.submit(_run, *parcel, pure=False))
            # Workers may join at any time, so their number is asked for whenever it would bind.
            if len(waiting) > room:
                room = 3 * slots(client)
            if len(waiting) > room:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except distributed.KilledWorker as error:
        raise RlmapsError(
            "Several workers in turn died on the same chunk. They may need more memory."
        ) from error
    finally:
        client.cancel(list(waiting))


def _run(version: str, engine: str, job: bytes) -> Any:
    if version != rlmaps.__version__:
        raise RlmapsError(f"A worker has rlmaps {rlmaps.__version__}, and this machine {version}.")
    # Dask runs a job on each of a worker's threads, so a job gets one core.
    with hardware.on(dataclasses.replace(hardware.current(), cores=1, engine=engine)):
        return hardware.for_threads(lambda: _unpacked(job)())()


def _unpacked(job: bytes) -> Callable[[], Any]:
    try:
        return pickle.loads(job)
    except ImportError as error:
        raise RlmapsError(
            f"A worker cannot load your code ({error}). A model's own files travel with the work, "
            "but the libraries that they import must be installed there."
        ) from error
