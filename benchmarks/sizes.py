"""Every command, cold and warm, and its Python function, on tables of very different shapes.

python -m benchmarks.sizes [--shape N] [--command NAME]
"""

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import rlmaps as rl
from benchmarks.measure import machine, row
from rlmaps.cli.main import call_for
from rlmaps.results.writing import write_csv

# Each has its subjects, trials and actions. In the last, the lengths run from 20 to 5,000.
SHAPES = ((20, 50, 2), (100_000, 50, 2), (20, 5_000, 2), (500, 200, 20), (500, 0, 2))
_TASK = "bandit --trials {trials} --set arms={arms}"
_OWN = "--simulate-in bandit --set arms={arms}"
# With each command, the most rows that it is timed on.
COMMANDS = {
    f"simulate delta {_TASK} --subjects {{subjects}}": 10**7,
    f"sweep delta {_TASK} --runs {{subjects}} --every 50": 10**7,
    "fit delta trials.csv": 10**7,
    "latents delta trials.csv --parameters fits.csv": 10**7,
    "compare trials.csv delta dual_rate": 10**6,
    f"recover delta {_TASK} --datasets {{subjects}}": 10**7,
    f"check delta trials.csv --parameters fits.csv --simulations 20 {_OWN}": 10**6,
    "groups fits.csv group --data trials.csv": 10**7,
    "intervals delta trials.csv": 10**6,
    f"power delta {_TASK} --effect learning_rate=0.1 --subjects 10 --studies 50": 10**5,
    "sample delta trials.csv --chains 2 --draws 40 --warmup 40 --retries 0": 10**5,
    "regressors delta trials.csv --parameters fits.csv": 10**5,
    f"report trials.csv delta dual_rate --simulations 20 --datasets 100 {_OWN}": 10**5,
}


def table_of(subjects: int, trials: int, arms: int) -> pd.DataFrame:
    options = {"subjects": subjects, "trials": trials or 5_000, "settings": {"arms": arms}}
    table = rl.simulate("delta", "bandit", quiet=True, **options)
    if not trials:
        lengths = np.random.default_rng(0).permutation(np.geomspace(20, 5_000, subjects))
        table = table[table["trial"] <= lengths[table["subject"] - 1]]
    table = table[["subject", "trial", "choice", "reward"]]
    return table.assign(group=table["subject"] % 2, onset=4 * table["trial"])


def seconds_of(words: list[str]) -> list[float]:
    """The command with nothing compiled, the command again, and the function when it is warm."""
    found = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            command = [sys.executable, "-m", "rlmaps", *words, "--out", "out/result"]
            Path("out").mkdir()
            start = time.perf_counter()
            environment = os.environ | {"XDG_CACHE_HOME": cache}
            run = subprocess.run(command, capture_output=True, text=True, env=environment)
            found.append(time.perf_counter() - start)
            shutil.rmtree("out")
            if run.returncode not in (0, 3):
                raise SystemExit(run.stderr)
    with contextlib.redirect_stderr(io.StringIO()):
        for _ in range(2):
            start = time.perf_counter()
            call_for(words)()
    return [*found, time.perf_counter() - start]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, action="append", help="only these shapes, from 0")
    parser.add_argument("--command", action="append", help="only these commands")
    given, columns = parser.parse_args(), dict[str, dict[str, str]]()
    for subjects, trials, arms in (SHAPES[i] for i in given.shape or range(len(SHAPES))):
        title = f"{subjects:,} × {f'{trials:,}' if trials else '20 to 5,000'}"
        cells = columns[title + f", {arms} actions" * (arms > 2)] = {}
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            table = table_of(subjects, trials, arms)
            with open("trials.csv", "wb") as file:
                write_csv(table, file)
            rl.fit("delta", table, quiet=True).save("fits.csv")
            for line, most in COMMANDS.items():
                words = line.format(subjects=subjects, trials=trials, arms=arms).split()
                fits = len(table) * (arms / 2 if words[0] == "sample" else 1) <= most and (
                    trials or "trials.csv" in words
                )
                if fits and words[0] in (given.command or words):
                    cells[words[0]] = " / ".join(
                        f"{x:.2g}" if x < 10 else f"{x:.0f}" for x in seconds_of(words)
                    )
    print(machine(), "\n")
    row("Command", *columns, header=True)
    for name, cells in pd.DataFrame(columns).fillna("").iterrows():
        row(f"`{name}`", *cells)


if __name__ == "__main__":
    main()
