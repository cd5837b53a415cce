"""Whether comparisons, tests of groups, power and recovery say what is so."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit, logit

import rlmaps as rl
from benchmarks.soundness import Mean, Share, study, tasks
from benchmarks.soundness.learners import (
    drifting,
    log_normal,
    logit_normal,
    play,
    population,
    reversal,
)

_WRONG, _RIGHT = Share("the wrong model wins", at_most=0.05), Share("the right one wins", 0.8)
_ANY = Share("the right one wins")
_RATES, _STICKY = {"learning_rate": 0.4, "loss_rate": 0.2}, {"stickiness": 0.4}


@study("two_rates", _WRONG, _RIGHT, rival="dual_rate", truth=_RATES, studies=300)
@study("sticky", _WRONG, _RIGHT, rival="delta+stickiness", truth=_STICKY, studies=300)
@study("one_rate", _WRONG, _RIGHT, rival="dual_rate", truth={}, studies=300)
@study("not_sticky", _WRONG, _RIGHT, rival="delta+stickiness", truth={}, studies=300)
@study(
    "two_rates_8_subjects", _WRONG, _ANY, rival="dual_rate", truth=_RATES, subjects=8, studies=300
)
@study(
    "sticky_8_subjects",
    _WRONG,
    _ANY,
    rival="delta+stickiness",
    truth=_STICKY,
    subjects=8,
    studies=550,
)
@study("one_rate_200_subjects", _WRONG, _ANY, rival="dual_rate", truth={}, subjects=200, studies=60)
@study(
    "two_rates_4_drifting_arms",
    _WRONG,
    _RIGHT,
    rival="dual_rate",
    truth=_RATES,
    arms=4,
    studies=100,
)
@study("two_rates_saved", _WRONG, _ANY, rival="dual_rate", truth=_RATES, saved=True, studies=550)
@study(
    "sticky_saved", _WRONG, _ANY, rival="delta+stickiness", truth=_STICKY, saved=True, studies=300
)
@study("one_rate_saved", _WRONG, _ANY, rival="dual_rate", truth={}, saved=True, studies=300)
def nested(
    random: Generator,
    rival: str,
    truth: dict[str, float],
    subjects: int = 30,
    arms: int = 2,
    saved: bool = False,
) -> list[bool]:
    """`delta` against a model that contains it, and is true if there is a `truth`."""
    chances = reversal(subjects) if arms == 2 else drifting(random, subjects, arms=arms)
    trials = play(random, chances, **population(random, subjects) | truth)
    with tempfile.TemporaryDirectory() as folder:
        given: list[Any] = [trials, "delta", rival]
        if saved:
            given = [Path(folder, f"{name}.csv") for name in ("delta", rival)]
            for path in given:
                rl.fit(path.stem, trials, quiet=True).save(path)
        wins = (rl.compare(*given, quiet=True).table["verdict"] == "wins").tolist()
    return wins if truth else wins[::-1]


def _groups(
    random: Generator, medians: tuple[float, float], lengths: tuple[int, int]
) -> pd.DataFrame:
    halves = []
    for i, (median, length) in enumerate(zip(medians, lengths, strict=True)):
        learners = population(random, 25) | {
            "inverse_temperature": log_normal(random, median, 0.35, 25)
        }
        half = play(random, reversal(25, length), **learners)
        halves.append(half.assign(subject=half["subject"] + 25 * i, group="ab"[i]))
    return pd.concat(halves)


def _steepness(trials: pd.DataFrame, saved: bool) -> pd.Series:
    fit = rl.fit("delta", trials, quiet=True)
    options = {"data": trials, "only": "inverse_temperature", "quiet": True}
    return rl.groups(fit.table if saved else fit, "group", **options).table.iloc[0]


_DIFFERENCE = Mean("the difference, of 2", 1.5, 2.5)


@study("groups", Share("β is 4 against 6: it is found", 0.85), _DIFFERENCE, studies=400)
@study("groups_saved", Share("the same from the fits alone"), _DIFFERENCE, saved=True, studies=400)
def differing(random: Generator, saved: bool = False) -> list[float]:
    row = _steepness(_groups(random, (4, 6), (100, 100)), saved)
    return [row["p"] < 0.05, row["difference"]]


@study(
    "unequal_trials",
    Share("β is equal, with 50 and 300 trials: it differs", at_most=0.08),
    studies=600,
)
def unequal(random: Generator) -> list[float]:
    return [_steepness(_groups(random, (4, 4), (50, 300)), False)["p"] < 0.05]


@study("power", Mean("`power` less that of the default analysis", -0.05, 0.05), studies=16)
def power(random: Generator) -> list[float]:
    """Steepness from 3 to 9, and 2 more in the second group; 25 a group, and 100 trials."""
    found = []
    for _ in range(60):
        steepness = random.uniform(3, 9, 50) + np.repeat([0, 2], 25)
        rates = random.uniform(0.05, 0.95, 50)
        trials = play(random, reversal(50, 100), learning_rate=rates, inverse_temperature=steepness)
        found.append(_steepness(trials.assign(group=trials["subject"] > 25), False)["p"] < 0.05)
    promised = rl.power(
        "delta",
        "reversal",
        effect={"inverse_temperature": 2},
        bounds={"inverse_temperature": (3, 9)},
        subjects=25,
        trials=100,
        studies=60,
        seed=int(random.integers(1 << 30)),
        quiet=True,
    )
    return [promised.table["power"][0] - np.mean(found)]


@study(
    "recovery", Mean("`recover` on data less the real correlation", -0.15, 0.15), sd=0.4, studies=60
)
@study(
    "recovery_of_nothing",
    Mean("what it claims for a rate that all share", at_most=0.25),
    sd=0,
    studies=60,
)
def recovery(random: Generator, sd: float) -> list[float]:
    rates = logit_normal(random, np.array([[0.4], [0.2]]), sd, (2, 60))
    learners = population(random, 60) | {"learning_rate": rates[0], "loss_rate": rates[1]}
    trials = play(random, reversal(60, 100), **learners, extras=True)
    claimed = rl.recover("dual_rate", trials, datasets=300, quiet=True).table["correlation"][0]
    fitted = rl.fit("dual_rate", trials, quiet=True).table["gain_rate"]
    return [claimed - (np.corrcoef(fitted, rates[0])[0, 1] if sd else 0)]


def with_sessions(
    random: Generator, subjects: int, sessions: int, trials: int = 200
) -> pd.DataFrame:
    """On the logit, rates vary by 0.6 between subjects and 0.5 within; log β by 0.35 and 0.25."""
    own, count = population(random, subjects), subjects * sessions
    rates = expit(logit(own["learning_rate"]).repeat(sessions) + random.normal(0, 0.5, count))
    steepness = own["inverse_temperature"].repeat(sessions) * log_normal(random, 1, 0.25, count)
    table = play(
        random, reversal(count, trials), learning_rate=rates, inverse_temperature=steepness
    )
    subject, session = np.divmod(table["subject"] - 1, sessions)
    return table.assign(subject=subject, session=session)


_COVERS = [
    Share(f"the interval covers the reliability of {x}", 0.93, 0.97) for x in ("the rate", "β")
]


@study("reliability", *_COVERS, subjects=30, sessions=4, studies=2000)
@study("retest", *_COVERS, subjects=60, sessions=2, studies=2000)
def reliability(random: Generator, subjects: int, sessions: int) -> list[bool]:
    trials = with_sessions(random, subjects, sessions)
    table = rl.fit("delta", trials, by="session", method="em", quiet=True).tables["population"]
    rows = table[table["quantity"].str.endswith("reliability")]
    truth = np.array([0.36 / (0.36 + 0.25), 0.35**2 / (0.35**2 + 0.25**2)])
    return ((rows["low"] < truth) & (truth < rows["high"])).tolist()


_EACH = [Share(f"95% intervals cover {x}, counting every fit", 0.93) for x in ("the rate", "β")]


@study("intervals", *_EACH, studies=20)
@study("intervals_60_trials", *_EACH, trials=60, studies=20)
@study("intervals_4_drifting_arms", *_EACH, arms=4, studies=20)
@study("intervals_map", *_EACH, method="map", studies=20)
@study("intervals_em", *_EACH, method="em", studies=20)
@study("intervals_profile", *_EACH, kind="profile", studies=20)
@study("intervals_bootstrap", *_EACH, kind="bootstrap", studies=20)
def intervals(random: Generator, trials: int = 200, arms: int = 2, **options: str) -> list[float]:
    """Of 200 subjects in each study."""
    truth = population(random, 200)
    chances = reversal(200, trials) if arms == 2 else drifting(random, 200, trials, arms)
    table, analysis = (
        play(random, chances, **truth, extras=True),
        rl.intervals if "kind" in options else rl.fit,
    )
    return _covered(analysis("delta", table, quiet=True, **options).table, truth)


def _covered(found: pd.DataFrame, truth: dict[str, np.ndarray]) -> list[float]:
    return [((found[f"{x}_low"] <= y) & (y <= found[f"{x}_high"])).mean() for x, y in truth.items()]


@study(
    "intervals_forgetting",
    Share("they cover the forgetting rate of `forgetting+stickiness`", 0.93),
    Share("and its stickiness", 0.93),
    studies=20,
)
def larger_model(random: Generator) -> list[float]:
    truth = {
        "forgetting_rate": logit_normal(random, 0.2, 0.6, 200),
        "stickiness": random.normal(0.4, 0.3, 200),
    }
    table = play(random, reversal(200), **population(random, 200), **truth)
    return _covered(rl.fit("forgetting+stickiness", table, quiet=True).table, truth)


@study("pavlovian", _WRONG, _RIGHT, model="go_nogo", held="pavlovian_bias=0", studies=100)
@study("planning", _WRONG, _RIGHT, model="two_step", held="model_based_weight=0", studies=40)
def reduced(random: Generator, model: str, held: str) -> list[bool]:
    """The true model against one that lacks a part of it."""
    trials = getattr(tasks, model)(random, 30)
    table = rl.compare(trials, f"{model}({held})", model, quiet=True).table
    return (table["verdict"] == "wins").tolist()


_NULL = Share("equal groups differ, over all parameters", at_most=0.08)


@study("groups_go_nogo", _NULL, model="go_nogo", studies=100)
@study("groups_two_step", _NULL, model="two_step", studies=40)
def in_other_task(random: Generator, model: str) -> list[float]:
    trials = getattr(tasks, model)(random, 30).assign(group=lambda x: x["subject"] % 2)
    table = rl.groups(rl.fit(model, trials, quiet=True), "group", quiet=True).table
    return [(table["p"] < 0.05).mean()]
