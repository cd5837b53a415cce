"""Simulated rats. Their parameters are ours, tuned toward the paper's test statistics."""

import numpy as np
import pandas as pd

import rlmaps as rl

# Each group's size, and its mean cue_gain and imprecision.
_GROUPS = {"CTRL": (13, 0.72, 0.55), "hM4d": (15, 0.53, 1.15)}
_TRANSFER_GROUPS = {"eYFP": 0.6, "ArchT": 1.0}


def cohorts(count: int, seed: int) -> pd.DataFrame:
    """The events of `count` cohorts of 28 rats that follow imprecise_map."""
    random = np.random.default_rng(seed)
    rats = pd.DataFrame(
        [
            (k, name, *means)
            for k in range(count)
            for name, (size, *means) in _GROUPS.items()
            for _ in range(size)
        ],
        columns=["cohort", "group", "cue_gain", "imprecision"],
    )
    z = random.standard_normal((len(rats), 5)).T
    rats = rats.assign(
        devalued_reward=(-55 + 12 * z[0]).clip(-90, 0),
        cue_gain=(rats["cue_gain"] + 0.17 * z[1]).clip(0.1, 1),
        value_rate=(1.2 * np.exp(1.2 * z[2])).clip(0.05, 40),
        transition_rate=(0.7 * np.exp(1.2 * z[3])).clip(0.02, 40),
        imprecision=(rats["imprecision"] + 0.5 * z[4]).clip(0, 1.5),
    )
    return _simulated(
        "imprecise_map", "devaluation", rats, {"cue_noise": 15, "eating_noise": 8}, seed
    )


def transfer_cohort(seed: int) -> pd.DataFrame:
    random = np.random.default_rng([seed, 1])
    z, groups = random.standard_normal((4, 16)), np.repeat(list(_TRANSFER_GROUPS), 8)
    rats = pd.DataFrame(
        {
            "group": groups,
            "max_elevation": (0.8 + 0.06 * z[0]).clip(0.55, 1),
            "value_rate": (1.2 * np.exp(0.7 * z[1])).clip(0, 40),
            "transition_rate": (3 * np.exp(0.7 * z[2])).clip(0, 40),
            "imprecision": (pd.Series(groups).map(_TRANSFER_GROUPS) + 0.25 * z[3]).clip(0, 1.5),
        }
    )
    rows = _simulated("imprecise_map_pit", "transfer", rats, {"noise": 1e-5}, seed)
    noise = np.where(rows["phase"] == "test", 0.04, 0.06) * random.standard_normal(len(rows))
    return rows.assign(response=(rows["response"] + noise).clip(0, 1))


def _simulated(
    model: str, task: str, rats: pd.DataFrame, fix: dict[str, float], seed: int
) -> pd.DataFrame:
    names = pd.Index([f"simulated-{i + 1}" for i in range(len(rats))], name="subject")
    labels = rats.filter(["cohort", "group"]).set_axis(names)
    parameters = rats.drop(columns=labels.columns).set_axis(names).reset_index()
    return rl.simulate(model, task, parameters=parameters, fix=fix, seed=seed, quiet=True).join(
        labels, on="subject"
    )
