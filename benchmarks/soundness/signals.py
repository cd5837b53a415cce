"""How often `regress` finds value coding in a signal that drifts, with and without any."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import rlmaps as rl
from benchmarks.soundness import Mean, Share, study
from benchmarks.soundness.learners import log_normal, play, population, reversal, stable

TRIALS, TIMES = 150, 10
_TIME = np.arange(TRIALS)
# In units of the noise, for so many sessions.
DRIFTS: dict[str, Callable[[Generator, int], np.ndarray]] = {
    "bleaching": lambda _, count: np.tile(2 * np.exp(-_TIME / 50), (count, 1)),
    "fast": lambda random, count: log_normal(random, 4, 0.3, (count, 1)) * np.exp(-_TIME / 10),
    "walks": lambda random, count: random.normal(0, 0.2, (count, TRIALS)).cumsum(axis=1),
    "one walk": lambda random, count: np.tile(DRIFTS["walks"](random, 1), (count, 1)),
}


def false(where: str) -> tuple[Share, Share]:
    return Share(f"A false slope: {where}", at_most=0.08), Share("A false cluster", at_most=0.08)


def found(where: str) -> tuple[Share, Share]:
    return Share(f"Found: {where}", at_least=0.9), Share("Found as a cluster", at_least=0.9)


def tested(
    random: Generator, trials: pd.DataFrame, background: Any, coding: Any, on: str, term: int = 0
) -> tuple[bool, bool, float]:
    """Whether a term is significant for one value and for a time course, and its weight.

    A time course has the coding at three of its times.
    """
    course = random.normal(size=(len(trials), TIMES)) + np.asarray(background)[:, None]
    course[:, :3] += np.asarray(coding)[:, None]
    row = rl.regress(course[:, 0], trials, on).table.iloc[1 + term]
    clusters = rl.regress(course, trials, on, permutations=999).tables["clusters"]
    is_cluster = (clusters["p"] < 0.05) & (clusters["term"] == row["term"])
    return row["p"] < 0.05, is_cluster.any(), row["weight"]


@study(
    "bleaching", *false("`chosen_value` on stable arms, 20 × 150 trials, bleaching"), studies=400
)
@study(
    "power", *found("a slope of 0.3 there"), Mean("Its weight", 0.27, 0.33), slope=0.3, studies=400
)
@study("fast", *false("fast bleaching, of a size that varies"), drift="fast")
@study("walks", *false("each subject's own random walk"), drift="walks")
@study("one_walk", *false("one random walk for all; reversals"), drift="one walk", arms=reversal)
@study("few", *false("8 subjects, whose slopes have SD 0.5"), subjects=8, spread=0.5)
@study("many", *false("200 subjects, bleaching"), subjects=200, studies=130)
@study("one", *false("1 subject, bleaching"), subjects=1, studies=1000)
@study("one_walking", *false("1 subject, a random walk"), subjects=1, drift="walks", studies=1000)
@study(
    "one_sessions", *false("1 subject, 5 sessions, bleaching"), subjects=1, sessions=5, studies=1000
)
@study(
    "one_power",
    *found("a slope of 0.7 there"),
    Mean("Its weight", 0.63, 0.77),
    subjects=1,
    sessions=5,
    slope=0.7,
)
def value_coding(
    random: Generator,
    subjects: int = 20,
    sessions: int = 1,
    drift: str = "bleaching",
    arms: Callable[..., np.ndarray] = stable,
    slope: float = 0.0,
    spread: float = 0.0,
) -> tuple[Any, ...]:
    count = subjects * sessions
    trials = play(random, arms(count, TRIALS), **population(random, count), extras=True)
    trials["subject"], trials["session"] = np.divmod(trials["subject"] - 1, sessions)
    background = DRIFTS[drift](random, count) + random.normal(size=(count, 1))
    slopes = random.normal(slope, spread, subjects)[trials["subject"]]
    coding = slopes * trials["chosen_value"]
    return tested(random, trials, background.ravel(), coding, "chosen_value")[: 3 if slope else 2]


@study("group", *false("a group, where both code value and learn differently"), term=1)
@study("interaction", *false("value × group there, where one bleaches more"), term=2, studies=200)
def in_groups(random: Generator, term: int) -> tuple[Any, ...]:
    is_second = np.arange(20) % 2
    learners = population(random, 20)
    learners["learning_rate"] /= 1 + 2 * is_second
    trials = play(random, stable(20, TRIALS), **learners, extras=True)
    trials["group"] = np.array(["control", "lesion"])[is_second].repeat(TRIALS)
    bleaching = DRIFTS["bleaching"](random, 20) * (1 + is_second[:, None])
    background = bleaching - bleaching.mean(axis=1, keepdims=True) + random.normal(0, 0.3, (20, 1))
    coding = random.normal(1, 0.2, 20).repeat(TRIALS) * trials["chosen_value"]
    return tested(random, trials, background.ravel(), coding, "chosen_value * group", term)[:2]
