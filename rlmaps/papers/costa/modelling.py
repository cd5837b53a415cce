"""Fitting both hypotheses by the paper's least squares, and its two analyses of recovery."""

import dataclasses
import math

import numpy as np
import pandas as pd

import rlmaps as rl

# Each hypothesis's parameters, with the recovery that the paper reports.
PAPERS_RECOVERY = {
    "imprecise_map": {
        "devalued_reward": 0.9,
        "cue_gain": 0.8,
        "value_rate": 0.8,
        "transition_rate": 0.6,
        "imprecision": 0.7,
    },
    "mb_mf_mix": {
        "devalued_reward": 0.9,
        "cue_gain": 0.9,
        "value_rate": 0.2,
        "probe_gain": 0.8,
        "model_free_rate": 0.6,
        "model_free_weight": 0.6,
    },
}
# The paper's t values follow from its p values, if those are uncorrected.
PAPERS_TESTS = {
    ("imprecise_map", "imprecision"): (2.34, 0.027),
    ("imprecise_map", "cue_gain"): (-2.16, 0.04),
    ("mb_mf_mix", "model_free_rate"): (2.93, 0.007),
}
PAPERS_CORRELATIONS = {
    ("imprecision", "difference"): -0.89,
    ("imprecision", "late"): 0.055,
    ("cue_gain", "late"): 0.77,
    ("cue_gain", "difference"): 0.02,
}
MEASURES = {"difference": "probe difference", "late": "late conditioning"}
_STAGE = {"cond": "cond", "probe": "probe", "pref1": "eating", "dev": "eating", "pref2": "eating"}


def _unclipped(name: str) -> rl.Model:
    """The paper's simulated responses are not cut to the range of real ones."""
    return dataclasses.replace(rl.model(name), largest_response=math.inf)  # type: ignore[call-arg]


def fit(name: str, events: pd.DataFrame) -> pd.DataFrame:
    return rl.fit(_unclipped(name), events, method="wls", quiet=True).table.set_index("subject")


def predictions(name: str, events: pd.DataFrame, fits: pd.DataFrame) -> pd.Series:
    return rl.latents(_unclipped(name), events, parameters=fits.reset_index(), quiet=True)[
        "prediction"
    ]


def _noise(events: pd.DataFrame, predicted: pd.Series, within: str) -> pd.Series:
    """The root mean square of the residuals in each stage."""
    squares = (events["response"] - predicted) ** 2
    return squares.groupby([events[within], events["phase"].map(_STAGE)]).transform("mean") ** 0.5


def _refit(
    name: str, events: pd.DataFrame, mean: pd.Series, sd: pd.Series, seed: int
) -> pd.DataFrame:
    noisy = np.random.default_rng(seed).normal(mean, sd.fillna(0))
    return fit(name, events.assign(response=np.where(events["response"].notna(), noisy, np.nan)))


def refits(name: str, events: pd.DataFrame, predicted: pd.Series, seed: int) -> pd.DataFrame:
    """Recovery 1: each rat is simulated once from its fit, with its own noise, and fitted again."""
    return _refit(name, events, predicted, _noise(events, predicted, "subject"), seed)


def recovery(first: pd.DataFrame, again: pd.DataFrame) -> pd.DataFrame:
    """The paper gives Pearson's r, which a few rates on their upper bound can decide."""
    return pd.DataFrame({"r": first.corrwith(again), "rank": first.rank().corrwith(again.rank())})


def about_rates(recovered: pd.DataFrame) -> str:
    papers = PAPERS_RECOVERY["imprecise_map"]
    each = (
        f"{name} recovers at r = {r:.2f} (paper: {papers[name]}; rank correlation {rank:.2f})"
        for name, r, rank in recovered.loc[["value_rate", "transition_rate"]].itertuples()
    )
    return f"{' and '.join(each)}."


def tradeoffs(
    name: str, events: pd.DataFrame, fits: pd.DataFrame, predicted: pd.Series, seed: int
) -> pd.DataFrame:
    """Recovery 2: correlations of the estimates from 30 simulations at the median parameters."""
    noisy = events.assign(sd=_noise(events.assign(everyone=1), predicted, "everyone"))
    rats = [rows for _, rows in noisy.groupby("subject", sort=False)]
    copies = pd.concat(
        [rats[i % len(rats)].assign(subject=i) for i in range(30)], ignore_index=True
    )
    names = list(PAPERS_RECOVERY[name])
    median = fits[[*names, "cue_noise", "eating_noise"]].median().to_dict()
    mean = rl.latents(_unclipped(name), copies, fix=median, quiet=True)["prediction"]
    return _refit(name, copies, mean, copies["sd"], seed)[names].corr()
