"""CPU time per data set through `rl.fit`, beside numba, NumPy and cpm-toolbox.

python -m benchmarks.fit_speed [--sample N] [--seed N] [--case N]
"""

import argparse
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import rlmaps as rl
from benchmarks.baselines import BASELINES, STARTS
from benchmarks.measure import Targets, cpu_seconds, machine

SIX = "forgetting+lapse+stickiness"
# What is required, and what is aimed at.
WANTED, AIMED = {"delta": 25, SIX: 10}, {"delta": 50, SIX: 25}


@dataclasses.dataclass(frozen=True)
class Case:
    model: str
    subjects: int
    trials: int
    task: str = "reversal"
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)


CASES = [
    Case(model, *shape)
    for model in WANTED
    for shape in (
        (10_000, 200),
        (7_000, 130, "bandit", {"drift": 0.05}),
        (13_000, 310, "bandit", {"drift": 0.03}),
        (5_000, 170, "reversal", {"arms": 4}),
        (3_000, 1_000),
    )
]


def time_peer(
    fit: Callable[..., float], trials: pd.DataFrame, case: Case, count: int
) -> tuple[float, np.ndarray]:
    choices = trials["choice"].to_numpy().reshape(case.subjects, -1) - 1
    rewards = trials["reward"].to_numpy().reshape(case.subjects, -1).copy()
    arms = case.settings.get("arms", 2)
    fit(choices[0], rewards[0], arms, seed=0)
    # Idle BLAS threads spin, which would count against the peers.
    with threadpool_limits(1):
        seconds, logliks = cpu_seconds(
            lambda: [fit(choices[i], rewards[i], arms, seed=i) for i in range(count)]
        )
    return seconds / count, np.array(logliks)


def time_rlmaps(trials: pd.DataFrame, case: Case, starts: int | None) -> tuple[float, np.ndarray]:
    rl.fit(case.model, trials.iloc[: 20 * case.trials], starts=starts, quiet=True)
    seconds, fit = cpu_seconds(rl.fit, case.model, trials, starts=starts, quiet=True)
    return seconds / case.subjects, fit.table["loglik"].to_numpy()


def run(case: Case, sample: int, seed: int, results: list[tuple[str, float, float]]) -> None:
    trials = rl.simulate(
        case.model,
        case.task,
        subjects=case.subjects,
        trials=case.trials,
        settings=case.settings,
        seed=seed,
        quiet=True,
    )
    baseline, sample = BASELINES[case.model], min(sample, case.subjects)
    numba_seconds, numba_logliks = time_peer(baseline.with_numba, trials, case, sample)
    others = [
        time_peer(fit, trials, case, 20)[0] for fit in (baseline.with_numpy, baseline.with_cpm)
    ]
    size = f"{case.subjects:,} × {case.trials:,}, {case.task} {case.settings or ''}".strip()
    for starts in [None] if case.model == "delta" else [STARTS, None]:
        seconds, logliks = time_rlmaps(trials, case, starts)
        gains = logliks[:sample] - numba_logliks
        as_good, better = np.mean(gains >= -1e-3), np.mean(gains > 1e-3)
        cells = [case.model, size, starts or "default", f"{seconds * 1e3:.3f}"]
        cells += [f"{x * 1e3:.1f} ({x / seconds:.0f}×)" for x in (numba_seconds, *others)]
        print(
            "|", " | ".join(map(str, [*cells, f"{as_good:.2%}", f"{better:.1%}"])), "|", flush=True
        )
        if starts or case.model == "delta":
            ratio = numba_seconds / seconds
            results.append((case.model, ratio, as_good))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=1500, help="data sets that numba fits")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--case", type=int, action="append", help="only these cases, from 0")
    given, targets = parser.parse_args(), Targets()
    print(machine(), "\n")
    print("| Model | Data | Starts | rlmaps, ms | numba | NumPy | cpm | As good | Better |")
    print("|---" * 9 + "|")
    results: list[tuple[str, float, float]] = []
    for index in given.case or range(len(CASES)):
        run(CASES[index], given.sample, given.seed, results)
    worst = pd.DataFrame(results).groupby(0, sort=False).min()
    for model, (ratio, as_good) in worst.iterrows():
        text = f"{model} is at least {ratio:.1f}× numba in every case"
        targets.check(
            ratio >= WANTED[model], f"{text}, of {WANTED[model]}×; the aim is {AIMED[model]}×"
        )
        targets.check(as_good >= 0.995, f"{model} is as good in at least {as_good:.2%}, of 99.5%")
    targets.finish()


if __name__ == "__main__":
    main()
