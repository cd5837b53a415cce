"""Splitting work into chunks, and running them on threads or a cluster, with a progress bar."""

import collections
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int
from tqdm import tqdm

from rlmaps.errors import RlmapsError
from rlmaps.runtime import hardware

Result = TypeVar("Result")
Members = Int[np.ndarray, " member"]

_WORKER = "rlmaps-worker"


def thread_count(threads: int | None) -> int:
    return hardware.core_count() if threads is None else at_least(1, threads, "threads")


def jobs_at_once(threads: int | None) -> int:
    """How many of `run_jobs`' jobs run side by side."""
    count, here = thread_count(threads), hardware.current()
    if here.client is not None:
        from rlmaps.runtime.cluster import slots

        return slots(here.client)
    # On an accelerator, threads only let one job's bookkeeping overlap with another's kernels.
    return count if here.is_cpu else min(count, 8)


def at_least(least: int, value: Any, name: str) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise RlmapsError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def power_of_two(size: Any) -> int:
    """The next power of two. Rounding shapes up lets many sizes share one compilation."""
    return 1 << int(size - 1).bit_length()


def split_evenly(members: Members, costs: Members, capacity: int, threads: int) -> list[Members]:
    """Consecutive chunks of about equal cost, in a number that keeps all threads busy."""
    if not len(members):
        return []
    total = np.cumsum(costs)
    count = threads * -(
        -int(total[-1]) // (threads * max(capacity - int(costs.max()), capacity // 2))
    )
    cuts = np.searchsorted(total, total[-1] * np.arange(1, count) / count, side="right")
    return [chunk for chunk in np.split(members, cuts) if len(chunk)]


def run_chunks(
    work: Callable[[Members], Result],
    chunks: Sequence[Members],
    *,
    threads: int,
    doing: str,
    quiet: bool,
) -> Iterator[tuple[Members, Result]]:
    """Each chunk with its result, in order. The work runs here, with 64-bit types enabled."""
    interrupted = threading.Event()
    work = hardware.for_threads(work, interrupted)
    if threading.current_thread().name.startswith(_WORKER):
        # The pool's threads are taken, and one that waited for another could wait for ever.
        yield from _counted(map(work, chunks), chunks, doing, quiet)
        return
    pool = _pool(threads, os.getpid())
    waiting = collections.deque(pool.submit(work, chunk) for chunk in chunks)

    def results() -> Iterator[Result]:
        while waiting:
            # It stays in line until it is done, so that an interruption waits for it too.
            waiting[0].result()
            yield waiting.popleft().result()

    try:
        yield from _counted(results(), chunks, doing, quiet)
    finally:
        interrupted.set()
        # A compilation cannot be stopped, so it is left to end by itself.
        futures.wait([each for each in waiting if not each.cancel()], timeout=2)


def side_by_side(
    works: Sequence[Callable[[], Result]], threads: int | None, doing: str, quiet: bool
) -> list[Result]:
    """For a few pieces of work that would each leave cores idle, as compiling does."""
    places = list(np.arange(len(works))[:, None])
    # Three that share two cores end sooner than if one has to wait.
    count = thread_count(threads) * (2 if threads is None else 1)
    done = run_chunks(lambda x: works[x[0]](), places, threads=count, doing=doing, quiet=quiet)
    return [result for _, result in done]


@functools.lru_cache(maxsize=4)
def _pool(threads: int, process: int) -> futures.ThreadPoolExecutor:
    """Threads are kept: new ones start on untouched memory, which costs a short fit a tenth."""
    return futures.ThreadPoolExecutor(threads, _WORKER)


def run_jobs(
    job_for: Callable[[Members], Callable[[], Result]],
    chunks: Sequence[Members],
    *,
    threads: int | None,
    doing: str,
    quiet: bool,
) -> Iterator[tuple[Members, Result]]:
    """The same for jobs that hold only their own chunk's data, and so may go to a cluster."""
    client = hardware.current().client
    if client is None:
        count = jobs_at_once(threads)
        return run_chunks(lambda x: job_for(x)(), chunks, threads=count, doing=doing, quiet=quiet)
    from rlmaps.runtime.cluster import run_remotely

    return _counted(run_remotely(client, map(job_for, chunks)), chunks, doing, quiet)


def _counted(
    results: Iterator[Result], chunks: Sequence[Members], doing: str, quiet: bool
) -> Iterator[tuple[Members, Result]]:
    with progress(sum(map(len, chunks)), doing, quiet) as bar:
        for chunk, result in zip(chunks, results, strict=True):
            bar.update(len(chunk))
            yield chunk, result


def progress(total: int | None, doing: str, quiet: bool) -> tqdm:
    """A bar that shows only once the work has taken a second."""
    return tqdm(total=total, desc=doing, unit="", delay=1, leave=False, disable=quiet)


def tell(lines: Sequence[str], quiet: bool = False) -> None:
    """Messages go to standard error, so that standard output holds only results."""
    if lines and not quiet:
        print(*lines, sep="\n", file=sys.stderr)
