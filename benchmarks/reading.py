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
from rlmaps.results.writing import write_csv

_MEASURE = """
import sys, time, pandas, rlmaps as rl
from rlmaps.data.dataset import laid_out, trials_for
model = rl.model("delta")
def memory(name):
    return next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith(name)) / 1e3
before, start = memory("VmRSS"), time.perf_counter()
if sys.argv[2] == "pandas":
    pandas.read_csv(sys.argv[1])
else:
    trials_for(model, laid_out(model, rl.read(sys.argv[1])))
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
            runs = ([*map(float, subprocess.check_output(command).split())] for _ in range(3))
            found[rows, reader] = seconds, memory = min(runs)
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
    """Each run is killed at a random moment between its first finished chunk and its end."""
    write(folder / "t.csv", 20_000)
    out, unfinished = folder / "fits.csv", folder / ".fits.csv.unfinished"
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    command = [sys.executable, "-m", "rlmaps", "fit", "dual_rate", folder / "t.csv", "--out", out]

    def run_for(seconds: float | None) -> float:
        with subprocess.Popen([*command, "--quiet"], env=environment) as process:
            while not any(unfinished.glob("*.npz")) and process.poll() is None:
                time.sleep(0.005)
            start = time.perf_counter()
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                process.kill()
        return time.perf_counter() - start

    rest, expected, sound, kept = min(run_for(None), run_for(None)), out.read_bytes(), 0, 0
    for share in random.Random(0).choices(range(100), k=20):
        out.unlink()
        run_for(rest * share / 100)
        is_whole = not out.exists() or out.read_bytes() == expected
        again = subprocess.run(command, check=True, env=environment, capture_output=True)
        kept += b"Resuming" in again.stderr
        sound += is_whole and out.read_bytes() == expected and not list(folder.glob(".fits*"))
    targets.check(
        sound == 20, f"{sound} of 20 killed runs left nothing partial and ended in the same table"
    )
    targets.check(kept >= 15, f"{kept} of them had finished chunks to resume from, of at least 15")


def main() -> None:
    targets = Targets()
    print(machine(), "\n")
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder), targets)
        killing(Path(folder), targets)
    targets.finish()


if __name__ == "__main__":
    main()
