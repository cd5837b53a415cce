"""CPU time per rat by weighted least squares, beside a numba loop under SciPy's `least_squares`.

python -m benchmarks.costa_speed [--sample N]
"""

import argparse

import numba
import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

import rlmaps as rl
from benchmarks.measure import Targets, cpu_seconds, machine
from rlmaps.papers.costa.cohort import cohorts

NAMES = ("devalued_reward", "cue_gain", "value_rate", "transition_rate", "imprecision")
STARTS = ((-45, 0.5, 1, 1, 0.5), (-70, 0.8, 5, 0.2, 1), (-30, 0.4, 0.3, 5, 0.2))
BOUNDS = (-90, 0, 0, 0, 0), (0, 1, 40, 40, 1.5)


@numba.njit
def residuals(x: np.ndarray, events: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """An event is its cue, outcome, whether LiCl follows, whether it teaches, and its weight."""
    punishment, gain, value_rate, transition_rate, leak = x[0], x[1], x[2], x[3], x[4]
    counts, means, weights = np.full((2, 2), 11.0), np.zeros(2), np.full(2, 3.0)
    errors = np.empty(len(events))
    for t in range(len(events)):
        c, o = events[t, 0], events[t, 1]
        if c < 0:
            value = means[o]
        else:
            value = (
                gain
                * (counts[c, 0] * means[0] + counts[c, 1] * means[1])
                / (22 + counts[c, 0] + counts[c, 1])
            )
        errors[t] = np.sqrt(events[t, 4]) * (50 * max(value, 0.0) - responses[t])
        if events[t, 3]:
            if c >= 0:
                counts[c, o] += transition_rate
                counts[1 - c, o] += leak * transition_rate
            weights[o] += value_rate
            means[o] += value_rate * ((punishment if events[t, 2] else 2.0) - means[o]) / weights[o]
    return errors


def baseline(rats: pd.DataFrame) -> tuple[float, np.ndarray]:
    count = rats["subject"].nunique()
    columns = [
        rats["cue"].map({"A": 0, "B": 1}).fillna(-1),
        rats["outcome"].map({"O1": 0, "O2": 1}).fillna(-1),
        rats["devalued"],
        ~rats["phase"].isin(["probe", "pref2"]),
        np.where(rats["phase"] == "probe", 8, 1),
    ]
    events = np.column_stack(columns).astype(np.int64).reshape(count, -1, 5)
    responses = rats["response"].to_numpy().reshape(count, -1).copy()

    def fit(i: int) -> float:
        runs = (
            least_squares(residuals, x, bounds=BOUNDS, args=(events[i], responses[i]))
            for x in STARTS
        )
        return 2 * min(run.cost for run in runs) / events[i, :, 4].sum()

    fit(0)
    with threadpool_limits(1):
        seconds, losses = cpu_seconds(lambda: [fit(i) for i in range(count)])
    return seconds / count, np.array(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=1000, help="rats that SciPy fits")
    sample, targets, rats = parser.parse_args().sample, Targets(), cohorts(358, seed=1)
    theirs, losses = baseline(rats.iloc[: sample * 154])
    print(
        machine(),
        "\n\n| Starts | rlmaps, ms | numba and SciPy | As good | Better |\n" + "|---" * 5 + "|",
    )
    for words, starts in (
        ("the same three", [dict(zip(NAMES, x, strict=True)) for x in STARTS]),
        ("default", None),
    ):
        options = {"method": "wls", "starts": starts, "quiet": True}
        rl.fit("imprecise_map", rats.iloc[: 20 * 154], **options)
        seconds, fit = cpu_seconds(
            rl.fit, "imprecise_map", rats if starts else rats.iloc[: sample * 154], **options
        )
        ours = seconds / len(fit.table)
        excess = fit.table["loss"][:sample] / losses - 1
        good, better = np.mean(excess <= 1e-4), np.mean(excess < -1e-4)
        print(
            f"| {words} | {ours * 1e3:.2f} | {theirs * 1e3:.1f} ({theirs / ours:.0f}×) | "
            f"{good:.1%} | {better:.1%} |"
        )
        if starts:
            targets.check(
                theirs / ours >= 15, f"{len(fit.table):,} rats: {theirs / ours:.1f}× of 15×"
            )
            targets.check(
                good >= 0.99, f"{good:.1%} within 0.01% of SciPy's loss or better, of 99%"
            )
    targets.finish()


if __name__ == "__main__":
    main()
