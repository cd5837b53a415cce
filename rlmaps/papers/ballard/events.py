"""The study's trials as one table: from its BIDS folder, or simulated."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import rlmaps as rl

STIMULI = {"b_plus": "A+B", "b_minus": "B", "c_minus": "A+C", "c_plus": "C"}
PREDICT_TARGET = ("A+B", "C")
_NUMBERS = ("onset", "rew", "rt", "feedback_valence")


def real_trials(folder: str | os.PathLike[str]) -> pd.DataFrame:
    events = rl.read(folder, task="sim").frame if Path(folder).is_dir() else pd.DataFrame()
    if not {"subject", "run", "condition", *_NUMBERS} <= set(events.columns):
        raise rl.DataError(
            f"{folder} must be the BIDS folder of OpenNeuro ds001590, with its task-sim events."
        )
    present = [name for name in (*_NUMBERS, "PE", "PE_mb") if name in events]
    events = events.assign(
        **{name: pd.to_numeric(events[name], errors="coerce") for name in present}
    )
    events = events.sort_values(["subject", "run", "onset"])
    # The row after a target says whether the press came in time.
    after = events.groupby(["subject", "run"])["feedback_valence"].shift(-1)
    events = events.assign(
        stimulus=events["condition"].map(STIMULI),
        reward=events["rew"],
        hit=(after == 1).where((events["rew"] == 1) & after.notna()).astype(float),
    )
    kept = ["subject", "run", "onset", "stimulus", "reward", "rt", "hit", *present[len(_NUMBERS) :]]
    return _completed(events.dropna(subset="stimulus")[kept])


def simulated_trials(seed: int) -> pd.DataFrame:
    trials = rl.simulate("value_spread", "conjunctive", subjects=31, seed=seed, quiet=True)
    trials["subject"] = "simulated-" + trials["subject"].astype(str)
    return _completed(trials[["subject", "run", "onset", "stimulus", "reward", "rt", "hit"]])


def _completed(trials: pd.DataFrame) -> pd.DataFrame:
    """Given `rt_z`, models take the standardised values as they are, clock times included."""
    runs = [trials["subject"], trials["run"]]
    log_rt = np.log(trials["rt"]).groupby(runs)
    z = (np.log(trials["rt"]) - log_rt.transform("mean")) / log_rt.transform("std", ddof=0)
    trials = trials.assign(
        trial=trials.groupby(runs).cumcount() + 1,
        rt_z=z.where(log_rt.transform("nunique") > 1),
        predicts_target=trials["stimulus"].isin(PREDICT_TARGET),
        features=trials["stimulus"].str.count(r"\+") + 1,
    )
    return trials[trials.groupby("subject")["rt_z"].transform("count") > 0].reset_index(drop=True)


def with_sound_times(trials: pd.DataFrame) -> pd.DataFrame:
    """Without the subjects who have clock times, of over a minute, for reaction times."""
    return trials[trials.groupby("subject")["rt"].transform("max") < 60_000]
