"""Simulation-based calibration of `sample`, and its rate of false group effects.

python -m benchmarks.calibration [--datasets N]

Parameters are drawn here from the default priors as the manual states them, and choices from a
plain loop, so nothing but the sampler comes from rlmaps.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import rlmaps as rl
from benchmarks.measure import Targets, machine

HIGHEST = {"learning_rate": 1, "inverse_temperature": 100}


def study(
    seed: int, subjects: int, trials: int, sessions: int = 1
) -> tuple[pd.DataFrame, dict[str, Any]]:
    random, truth = np.random.default_rng(seed), {}
    # Under one in 100,000 of the gamma's draws would be above the bound.
    means = random.normal(0, 1.5), special.logit(random.gamma(1.5, 1 / 0.15) / 100)
    for (name, high), mean in zip(HIGHEST.items(), means, strict=True):
        sd = abs(random.normal(0, 1.05))
        own = random.normal(mean, sd, subjects).repeat(sessions)
        if sessions > 1:
            truth[f"{name}_within_sd"] = abs(random.normal(0, 1.05))
            own = random.normal(own, truth[f"{name}_within_sd"])
        truth |= {f"{name}_group": high * special.expit(mean), f"{name}_sd": sd}
        truth[name] = high * special.expit(own)
    units = subjects * sessions
    values, each, rows = np.zeros((units, 2)), np.arange(units), []
    for trial in range(trials):
        chance = special.expit(truth["inverse_temperature"] * (values[:, 1] - values[:, 0]))
        choice = (random.random(units) < chance).astype(int)
        reward = 1.0 * (random.random(units) < np.where(choice == trial // 20 % 2, 0.8, 0.2))
        values[each, choice] += truth["learning_rate"] * (reward - values[each, choice])
        rows.append([*np.divmod(each, sessions), np.full(units, trial), choice, reward])
    columns = ["subject", "session", "trial", "choice", "reward"]
    table = pd.DataFrame(np.hstack(rows).T, columns=columns)
    return table.assign(group=np.where(table["subject"] % 2, "a", "b")), truth


def _sample(table: pd.DataFrame, seed: int, **options: Any) -> Any:
    few = {"chains": 2, "draws": 400, "warmup": 200, "retries": 1, "threads": 1}
    return rl.sample(
        "delta", table, seed=seed, as_tree=True, quiet=True, **few, **options
    ).posterior


def ranks(datasets: int, subjects: int, trials: int, sessions: int = 1) -> pd.DataFrame:
    """The share of draws below each true value: the group's, and each subject's or session's."""

    def one(seed: int) -> dict[str, float]:
        table, truth = study(seed, subjects, trials, sessions)
        posterior = _sample(table, seed, by=["session"] * (sessions > 1))
        below = {
            name: (posterior[name] < x).mean(["chain", "draw"]).to_numpy().ravel()
            for name, x in truth.items()
        }
        shares = {name: x[0] for name, x in below.items()}
        shares |= {
            f"{name} of unit {i + 1}": below[name][i]
            for name in HIGHEST
            for i in range(1, subjects * sessions)
        }
        return shares | {"converged": posterior.attrs["converged"]}

    with ThreadPoolExecutor(2) as pool:
        return pd.DataFrame(pool.map(one, range(datasets)))


def false_effects(datasets: int, subjects: int, trials: int) -> int:
    def one(seed: int) -> bool:
        effect = _sample(study(seed, subjects, trials)[0], seed, formula="learning_rate ~ group")[
            "learning_rate_effect"
        ]
        return not 0.025 < float((effect < 0).mean()) < 0.975

    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(one, range(datasets, 2 * datasets)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=200)
    count, targets = parser.parse_args().datasets, Targets()
    print(machine(), "\n")
    for subjects, sessions in ((16, 1), (4, 4)):
        found, design = ranks(count, subjects, 80, sessions), f"{subjects} × {sessions}"
        print(f"Of {count} short runs of {design}, {found.pop('converged').mean():.1%} converged.")
        p = found.apply(lambda shares: stats.kstest(shares, "uniform").pvalue)
        of_group, least = p.index.str.endswith(("_group", "_sd")), 0.05 / len(p)
        for whose, own in (("the group's", p[of_group]), ("the units'", p[~of_group])):
            targets.check(
                own.min() > least,
                f"{design}: {whose} ranks are uniform: the lowest of {len(own)} Kolmogorov–Smirnov "
                f"p is {own.min():.4f}, of at least {least:.4f} (Bonferroni)",
            )
    false = false_effects(count, subjects=16, trials=80)
    targets.check(
        stats.binomtest(false, count, 0.05).pvalue > 0.01,
        f"{false / count:.1%} of intervals exclude a true 0, of about 5%",
    )
    targets.finish()


if __name__ == "__main__":
    main()
