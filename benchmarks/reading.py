"""Reading and preparing a large table, beside `pandas.read_csv`; and runs killed at random.

python -m benchmarks.reading
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rlmaps as rl
from benchmarks.measure import Targets, machine
from rlmaps.data.writing import write_csv

_MEASURE = """
import sys, time, pandas, rlmaps as rl
from rlmaps.data.dataset import trials_for
model = rl.model("delta")
def memory(name):
    return next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith(name)) / 1e3
before, start = memory("VmRSS"), time.perf_counter()
pandas.read_csv(sys.argv[1]) if sys.argv[2] == "pandas" else trials_for(model, rl.read(sys.argv[1]))
print(time.perf_counter() - start, memory("VmHWM") - before)
"""


def write(path: Path, subjects: int) -> None:
    table = rl.simulate("delta", "reversal", subjects=subjects, quiet=True)
    table = table.assign(
        subject="mouse" + table["subject"].astype(str), rt=table["true_learning_rate"].round(3)
    )
    with path.open("wb") as file:
        write_csv(table[["subject", "trial", "choice", "reward", "rt"]], file)


def reading(folder: Path, targets: Targets) -> None:
    print("| Rows | Reader | Seconds | Added memory, MB |\n" + "|---" * 4 + "|")
    found = {}
    for rows in (1_000_000, 10_000_000):
        write(folder / "big.csv", rows // 200)
        for reader in ("pandas", "rlmaps"):
            command = [sys.executable, "-c", _MEASURE, folder / "big.csv", reader]
            found[rows, reader] = seconds, memory = [
                *map(float, subprocess.check_output(command).split())
            ]
            print(f"| {rows:,} | {reader} | {seconds:.2f} | {memory:.0f} |")
    _, small, theirs, large = found.values()
    targets.check(
        large[0] <= 3 * theirs[0],
        f"reading takes {large[0] / theirs[0]:.1f}× pandas, of at most 3×",
    )
    growth = [a / b for a, b in zip(large, small, strict=True)]
    targets.check(
        max(growth) <= 12,
        f"10× the rows: {growth[0]:.1f}× the time and {growth[1]:.1f}× the memory",
    )


def killing(folder: Path, targets: Targets) -> None:
    write(folder / "t.csv", 3000)
    out = folder / "fits.csv"
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    command = [
        sys.executable,
        "-m",
        "rlmaps",
        "fit",
        "dual_rate",
        folder / "t.csv",
        "--out",
        out,
        "--quiet",
    ]
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run(command, check=True, env=environment)
    whole, expected, sound, kept = time.perf_counter() - start, out.read_bytes(), 0, 0
    for moment in random.Random(0).choices(range(40, 100), k=20):
        out.unlink()
        with subprocess.Popen(command, env=environment) as process:
            time.sleep(whole * moment / 100)
            process.kill()
        is_whole = not out.exists() or out.read_bytes() == expected
        kept += (
            b"Resuming"
            in subprocess.run(command, check=True, env=environment, capture_output=True).stderr
        )
        sound += is_whole and out.read_bytes() == expected and not list(folder.glob(".fits*"))
    targets.check(
        sound == 20,
        f"{sound} of 20 killed runs left nothing partial and ended in the same table; {kept} had "
        "work to resume",
    )


def main() -> None:
    targets = Targets()
    print(machine(), "\n")
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder), targets)
        killing(Path(folder), targets)
    targets.finish()


if __name__ == "__main__":
    main()
