"""What every benchmark needs: the machine's description, timers and a list of targets."""

import argparse
import datetime
import platform
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from rlmaps.runtime.chunks import thread_count

Result = TypeVar("Result")


def machine() -> str:
    info = Path("/proc/cpuinfo")
    names = [x for x in info.read_text().splitlines() if "model name" in x] if info.exists() else []
    processor = names[0].split(":")[1].strip() if names else platform.processor()
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "scipy"))
    software = f"Python {platform.python_version()}, {versions}"
    return f"{processor}, {thread_count(None)} cores, {software}; {datetime.date.today()}."


def cpu_seconds(
    work: Callable[..., Result], *arguments: Any, **keywords: Any
) -> tuple[float, Result]:
    """CPU time, summed over all threads, so that using more cores earns nothing."""
    start = time.process_time()
    result = work(*arguments, **keywords)
    return time.process_time() - start, result


def clocked(work: Callable[..., Result], *arguments: Any, **keywords: Any) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work(*arguments, **keywords)
    return time.perf_counter() - start, result


def wall_seconds(*works: Callable[[], Any], repeats: int = 3) -> list[float]:
    """The best time of each, warm. They take turns, so that slow spells hit all alike."""

    rounds = [[clocked(work)[0] for work in works] for _ in range(repeats + 1)]
    return [min(each) for each in zip(*rounds[1:], strict=True)]


class Targets:
    """Prints each target with its verdict, and exits non-zero if one was missed."""

    def __init__(self) -> None:
        self._lines: list[tuple[bool, str]] = []

    def check(self, met: bool, text: str) -> None:
        self._lines.append((met, text))

    def finish(self) -> None:
        print()
        for met, text in self._lines:
            print("- Met:" if met else "- **Missed**:", text)
        raise SystemExit(not all(met for met, _ in self._lines))


def row(*cells: Any, header: bool = False) -> None:
    """A line of a Markdown table."""
    print(
        "|",
        " | ".join(map(str, cells)),
        "|" + ("\n" + "|---" * len(cells) + "|") * header,
        flush=True,
    )


def run_parts(description: str, *parts: Callable[[Targets], None]) -> None:
    """Those that the command line names, or else all."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help="some of " + ", ".join(by_name))
    chosen, targets = parser.parse_args().parts or by_name, Targets()
    print(machine())
    for name in chosen:
        print()
        by_name[name](targets)
    targets.finish()
