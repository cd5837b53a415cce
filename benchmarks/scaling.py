"""How fitting scales with cores and data, and how long whole commands take. Linux only.

python -m benchmarks.scaling
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pandas as pd

import rlmaps as rl
from benchmarks.measure import Targets, machine


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure_fit(path: str) -> None:
    """Runs in a process of its own: the time of a warm fit, and the memory that it adds."""
    trials = pd.read_pickle(path)
    rl.fit("delta", trials.iloc[:4000], quiet=True)
    seen, finished = [resident_megabytes()], threading.Event()

    def watch() -> None:
        while not finished.wait(0.01):
            seen.append(resident_megabytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    rl.fit("delta", trials, quiet=True)
    finished.set()
    watcher.join()
    seconds = []
    for _ in range(5 if len(trials) < 1e7 else 1):
        start = time.perf_counter()
        rl.fit("delta", trials, quiet=True)
        seconds.append(time.perf_counter() - start)
    data = trials.memory_usage().sum() / 1e6
    print(
        json.dumps(
            {"seconds": statistics.median(seconds), "added": max(seen) - seen[0], "data": data}
        )
    )


def fit_on(cores: int, path: Path) -> dict[str, float]:
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = ["taskset", "-c", allowed, sys.executable, "-m", "benchmarks.scaling", str(path)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def command_seconds(arguments: list[str], folder: Path) -> float:
    start = time.perf_counter()
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, cwd=folder, env=environment
    )
    return time.perf_counter() - start


def scale(folder: Path, targets: Targets) -> None:
    results, paths = {}, {}
    print("| Data sets | Cores | Seconds | Table, MB | Added by the fit, MB |\n" + "|---" * 5 + "|")
    for subjects, cores in ((10_000, 1), (10_000, 2), (100_000, 2)):
        path = folder / f"{subjects}.pickle"
        trials = rl.simulate("delta", "reversal", subjects=subjects, quiet=True)
        trials[["subject", "trial", "choice", "reward"]].to_pickle(path)
        paths[subjects, cores] = path
    # Taking turns spreads the machine's slow spells over all cases.
    rounds = [{case: fit_on(case[1], path) for case, path in paths.items()} for _ in range(3)]
    for subjects, cores in paths:
        each = [one[subjects, cores] for one in rounds]
        found = results[subjects, cores] = min(each, key=lambda found: found["seconds"])
        print(
            f"| {subjects:,} | {cores} | {found['seconds']:.2f} | {found['data']:.0f} | "
            f"{found['added']:.0f} |"
        )
    one, small, large = results.values()
    speedup, growth = one["seconds"] / small["seconds"], large["seconds"] / small["seconds"]
    memory = (large["added"] - small["added"]) / (large["data"] - small["data"])
    targets.check(speedup >= 1.6, f"two cores are {speedup:.2f}× one, of 1.6×")
    targets.check(growth <= 11, f"ten times the data takes {growth:.1f}× the time, of at most 11×")
    targets.check(memory <= 1, f"memory grows by {memory:.2f}× the table's growth, of at most 1×")


def commands(folder: Path, targets: Targets) -> None:
    print(
        "\n| Command, on 50 subjects × 200 trials | First use, s | Second use, s |\n"
        + "|---" * 3
        + "|"
    )
    seconds = {}
    for command in (
        "simulate delta reversal --subjects 50 --out trials.csv",
        "fit delta trials.csv --out fits.csv",
        "fit forgetting+lapse+stickiness trials.csv --out six.csv",
        "latents delta trials.csv --parameters fits.csv --out latents.csv",
        "--help",
    ):
        first, *later = (
            command_seconds(["-m", "rlmaps", *command.split()], folder) for _ in range(4)
        )
        again = seconds[" ".join(command.split()[:2])] = statistics.median(later)
        print(f"| `rlmaps {command}` | {first:.2f} | {again:.2f} |")
    imports = statistics.median(
        command_seconds(["-c", "import jax.numpy, pandas"], folder) for _ in range(3)
    )
    print(f'| `python -c "import jax.numpy, pandas"` | | {imports:.2f} |')
    ratio = seconds["fit delta"] / imports
    targets.check(ratio <= 3, f"a second fit takes {ratio:.1f}× the imports, of at most 3×")


def main() -> None:
    targets = Targets()
    print(machine(), "\n")
    with tempfile.TemporaryDirectory() as folder:
        scale(Path(folder), targets)
        commands(Path(folder), targets)
    targets.finish()


if __name__ == "__main__":
    measure_fit(sys.argv[1]) if sys.argv[1:] else main()
