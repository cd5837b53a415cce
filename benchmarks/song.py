"""Song's learner: time per step beside numba, the whole reproduction, and recovery of its weight.

python -m benchmarks.song
"""

import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import rlmaps as rl
from benchmarks import song_baseline
from benchmarks.measure import Targets, cpu_seconds, machine, row
from benchmarks.song_reference import beside_reference
from rlmaps.errors import listing
from rlmaps.runtime.chunks import thread_count


def with_numba(weight: float, runs: int, trials: int) -> int:
    with ThreadPoolExecutor(thread_count(None)) as pool:
        counts = pool.map(lambda run: song_baseline.instrumental(weight, trials, run), range(runs))
        return sum(each[:, 0].sum() for each in counts)


def with_rlmaps(weight: float, runs: int, trials: int) -> int:
    options: Any = {"runs": runs, "trials": trials, "every": 100, "quiet": True}
    return rl.sweep("daeb", "instrumental", fix={"feedback_weight": weight}, **options)[
        "steps"
    ].sum()


def speed(targets: Targets) -> None:
    row("Runs × trials", "W", "rlmaps, ns a step", "numba", "Ratio", header=True)
    for case in ((0.9, 100, 1500), (0.5, 400, 6000), (0.8, 3000, 700)):
        rounds = [
            [cpu_seconds(work, *case) for work in (with_rlmaps, with_numba)] for _ in range(4)
        ]
        ours, theirs = (
            min(1e9 * seconds / steps for seconds, steps in each)
            for each in zip(*rounds, strict=True)
        )
        size = f"{case[1]:,} × {case[2]:,}"
        row(size, case[0], f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}")
        targets.check(ours <= 1.5 * theirs, f"{size}: {ours / theirs:.2f}× numba, of at most 1.5×")


def reproduction(targets: Targets) -> None:
    sweep, seconds = rl.sweep, []

    def timed(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        table = sweep(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
        return table

    start = time.perf_counter()
    with mock.patch.object(rl, "sweep", timed), tempfile.TemporaryDirectory() as folder:
        result = rl.reproduce("song2025", quiet=True)
        result.save(folder)
    whole = time.perf_counter() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    table = beside_reference(result.table)
    print(
        f"\nThe whole reproduction takes {whole:.0f} s and {memory:.1f} GB, of which its sweeps "
        f"take {sum(seconds):.0f} s, compilation included. {table['agrees'].sum()} of {len(table)} "
        "values agree with the reference.\n"
    )
    targets.check(whole <= 2 * sum(seconds), f"{whole / sum(seconds):.2f}× its simulations, of 2×")
    targets.check(memory < 2, f"{memory:.2f} GB, of at most 2")
    targets.check(
        table["agrees"].all(),
        f"off the reference: {listing(table['quantity'][~table['agrees']]) or 'none'}",
    )


def recovery(targets: Targets) -> None:
    row(
        "Trials",
        "True W",
        "Estimate",
        "Interval covers",
        "Poorly determined",
        "Seconds",
        header=True,
    )
    for trials, weight in ((1500, 0.9), (1500, 0.7), (1500, 0.5), (300, 0.9), (300, 0.7)):
        model, start = rl.model("daeb", feedback_weight=weight), time.perf_counter()
        result = rl.recover(model, "instrumental", datasets=100, trials=trials, quiet=True)
        fits, covered = result.tables["estimates"], result.table["coverage"][0]
        vague = fits["flags"].str.contains("poorly").mean()
        estimates = fits["feedback_weight"]
        cells = f"{estimates.mean():.3f} ± {estimates.std():.3f}", f"{covered:.0%}", f"{vague:.0%}"
        row(f"{trials:,}", weight, *cells, f"{time.perf_counter() - start:.1f}")
        # Of 100 intervals that cover 95%, fewer than 87 do so once in 2,000 times.
        targets.check(covered >= 0.87, f"{trials} trials, W = {weight}: {covered:.0%} covered")


def main() -> None:
    targets = Targets()
    print(machine(), "\n")
    speed(targets)
    reproduction(targets)
    recovery(targets)
    targets.finish()


if __name__ == "__main__":
    main()
