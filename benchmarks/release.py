"""A default `report`, which pools, beside that of release 0.2.1, which did not.

python -m benchmarks.release

The release is taken from this repository's history.
"""

import contextlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Targets, machine, row
from benchmarks.soundness.learners import play, population, reversal

HERE, RELEASE = Path(__file__).parents[1], "316d313"


@contextlib.contextmanager
def released() -> Iterator[Path]:
    """A folder from which Python imports that release."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "rlmaps"], cwd=HERE)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        yield Path(folder)


def command_seconds(source: Path, cache: Path, *words: Any) -> float:
    """Of the whole process, with the rlmaps in `source` and its compiled code in `cache`."""
    environment = os.environ | {"PYTHONPATH": str(source), "XDG_CACHE_HOME": str(cache)}
    start = time.perf_counter()
    command = [sys.executable, "-m", "rlmaps", *map(str, words), "--quiet"]
    subprocess.run(command, cwd=source, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    random, targets = np.random.default_rng(0), Targets()
    with released() as old:
        play(random, reversal(50), **population(random, 50)).to_csv(old / "t.csv", index=False)
        words = "report", old / "t.csv", "delta", "dual_rate", "forgetting", "--out", old / "r.html"
        seconds = [
            [
                [command_seconds(source, old / f"{turn}{source.name}", *words) for _ in range(2)]
                for source in (old, HERE)
            ]
            for turn in range(4)
        ]
    print(machine(), "\n")
    row("Cache", "0.2.1, s", "Now, s", "Ratio", header=True)
    for cache, (before, now) in zip(("empty", "filled"), np.min(seconds, axis=0).T, strict=True):
        row(cache, f"{before:.1f}", f"{now:.1f}", f"{now / before:.2f}")
        targets.check(now <= 1.3 * before, f"{cache} cache: {now / before:.2f}×, of at most 1.3×")
    targets.finish()


if __name__ == "__main__":
    main()
