"""Splitting work into chunks, and running them on one thread per core with a progress bar."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Int
from tqdm import tqdm

from rlmaps.errors import RlmapsError

Result = TypeVar("Result")
Members = Int[np.ndarray, " member"]


def thread_count(threads: int | None) -> int:
    if threads is None:
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return at_least(1, threads, "threads")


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
    """Each chunk with its result, in order. The work runs with 64-bit types enabled."""

    def in_double_precision(chunk: Members) -> Result:
        # A thread does not inherit this setting, and would silently compute in float32.
        with jax.enable_x64(True):
            return work(chunk)

    total = sum(map(len, chunks))
    pool = ThreadPoolExecutor(threads)
    try:
        with progress(total, doing, quiet) as bar:
            for chunk, result in zip(chunks, pool.map(in_double_precision, chunks), strict=True):
                bar.update(len(chunk))
                yield chunk, result
    finally:
        pool.shutdown(cancel_futures=True)


def progress(total: int, doing: str, quiet: bool) -> tqdm:
    """A bar that shows only once the work has taken a second."""
    return tqdm(total=total, desc=doing, unit="", delay=1, leave=False, disable=quiet)


def tell(lines: Sequence[str], quiet: bool = False) -> None:
    """Messages go to standard error, so that standard output holds only results."""
    if lines and not quiet:
        print(*lines, sep="\n", file=sys.stderr)
