"""Permutation tests of pattern similarity: their speed, and how often they reject a true null.

python -m benchmarks.similarity

With RLMAPS_DATA set, the null data have Ballard's real order of trials and its fitted values.
"""

import os
import resource
import time
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import rlmaps as rl
from benchmarks.measure import Targets, machine, row
from rlmaps.neural.pairs import USUAL_SIGNALS, Pairs
from rlmaps.neural.permutations import shuffled_means, shuffles
from rlmaps.papers.ballard import events, regions

PERMUTATIONS, LOOPED, VOXELS = 10_000, 100, 20


def simulated_trials(subjects: int) -> pd.DataFrame:
    trials = rl.simulate("value_spread", "conjunctive", subjects=subjects, quiet=True)
    return rl.latents("value_spread", trials, parameters=trials, quiet=True)


def null_patterns(
    trials: pd.DataFrame, count: int, random: np.random.Generator
) -> dict[str, np.ndarray]:
    noise = np.empty((len(trials), count * VOXELS))
    for rows in trials.groupby(["subject", "run"]).indices.values():
        noise[rows] = regions.noise(trials["onset"].to_numpy(float)[rows], count * VOXELS, random)
    return {f"null {i}": x for i, x in enumerate(np.split(noise, count, axis=1))}


def null_rejections(trials: pd.DataFrame, datasets: int, scheme: str) -> pd.Series:
    """Each data set is a region of its own, and its uncorrected p is counted."""
    random = np.random.default_rng(1)
    tables = [
        rl.similarity(
            trials,
            null_patterns(trials, 100, random),
            scheme=scheme,
            permutations=499,
            seed=i,
            quiet=True,
        ).table
        for i in range(datasets // 100)
    ]
    table = pd.concat(tables)
    return (table["p"] <= 0.05).groupby(table["regressor"], sort=False).sum()


def speed(trials: pd.DataFrame, targets: Targets) -> None:
    patterns, seconds = null_patterns(trials, 5, np.random.default_rng(0)), {}
    for scheme in ("signs", "entries"):
        start = time.perf_counter()
        rl.similarity(trials, patterns, scheme=scheme, quiet=True)
        seconds[scheme] = time.perf_counter() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    subjects = trials.groupby("subject").indices.values()
    pairs = [Pairs.of(trials.iloc[rows], USUAL_SIGNALS, False, False) for rows in subjects]
    z = [
        np.arctanh([np.corrcoef(x[rows])[own.first, own.second] for x in patterns.values()]).T
        for rows, own in zip(subjects, pairs, strict=True)
    ]
    shared, own = shuffles(len(z[0]), len(z), LOOPED, 0)
    designs = [
        np.hstack([x.tested, x.nuisance])[order[0]] for x, order in zip(pairs, own, strict=True)
    ]
    start = time.perf_counter()
    looped: Any = [
        [
            np.linalg.lstsq(x, y[b][order])[0][:6].T
            for x, y, (_, b) in zip(designs, z, own, strict=True)
        ]
        for order in shared
    ]
    each = (time.perf_counter() - start) / LOOPED
    # A regressor that repeats the others, as at a learning rate of 1, has no weight to average.
    estimable = np.array([~np.isnan(x.solver()[:, 0]) for x in pairs])[:, None]
    looped = (np.array(looped) * estimable).sum(axis=1) / estimable.sum(axis=0)
    gap = np.abs(shuffled_means([x.solver() for x in pairs], z, LOOPED, 0) - looped).max() / np.std(
        looped
    )
    targets.check(gap < 1e-4, f"the loop's statistics agree within {gap:.0e} of their spread")
    for scheme, whole in seconds.items():
        ratio = each * PERMUTATIONS / whole
        targets.check(
            ratio >= 20,
            f"{scheme}: {whole:.1f} s from cold for {PERMUTATIONS:,}, against {each * 1e3:.1f} ms "
            f"each in NumPy: {ratio:.0f}× of 20×",
        )
    targets.check(memory < 2, f"peak memory {memory:.2f} GB, of at most 2")


def main() -> None:
    targets = Targets()
    if folder := os.environ.get("RLMAPS_DATA"):
        trials = rl.latents("value_spread", events.real_trials(f"{folder}/ballard2019"), quiet=True)
    else:
        trials = simulated_trials(31)
    print(machine(), f"The order of trials is {'real' if folder else 'simulated'}.\n")
    speed(trials, targets)
    counts = pd.DataFrame(
        {scheme: null_rejections(trials, 1000, scheme) for scheme in ("signs", "entries")}
    )
    row("Null data sets rejected", *(f"`{name}`" for name in counts.index), header=True)
    for scheme, rejected in counts.items():
        row(scheme, *(f"{count / 10:.1f}%" for count in rejected))
    for regressor, count in counts["signs"].items():
        targets.check(
            stats.binomtest(count, 1000, 0.05).pvalue > 0.01 / len(counts),
            f"{regressor}: {count / 10:.1f}% rejected, of about 5%",
        )
    targets.finish()


if __name__ == "__main__":
    main()
