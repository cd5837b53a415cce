"""Whether the defaults of a fit suit the rewards, the timing and the layout of a study."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats

import rlmaps as rl
from benchmarks.soundness import Mean, Share, study
from benchmarks.soundness.learners import play, population, reversal, rows, softmax_choice

_PARAMETERS = ["learning_rate", "inverse_temperature"]


def _fit(trials: pd.DataFrame, model: str = "delta", **options: Any) -> pd.DataFrame:
    return rl.fit(model, trials, quiet=True, **options).table


def _ratio(about: str, within: float) -> Mean:
    return Mean(about, 1 - within, 1 + within)


def _bias(about: str, within: float = 0.03) -> Mean:
    return Mean(f"{about}: bias of the rate", -within, within)


def _asks(trials: pd.DataFrame, model: str, flag: str) -> bool:
    try:
        rl.prepared(model, trials)
    except rl.DataError as error:
        return flag in str(error)
    return False


_STRAY = "one last reward is 50: β over β without it"


@study("stray", _ratio(f"{_STRAY}, `em`", 0.001), method="em", studies=20)
@study("stray_nuts", _ratio(f"{_STRAY}, `nuts`", 0.01), method="nuts", studies=3)
def stray(random: Generator, method: str) -> list[float]:
    trials = play(random, reversal(30), **population(random, 30))
    changed = trials.assign(reward=trials["reward"].mask(trials.index == 199, 50))
    before, after = (_fit(x, method=method)["inverse_temperature"] for x in (trials, changed))
    return [after.mean() / before.mean()]


@study("jackpots", _ratio("1% of wins pay 50, `map`: β with one over β without", 0.05), studies=50)
@study("jackpots_short", _ratio("the same with 60 trials and four arms", 0.05), trials=60, arms=4)
def jackpots(random: Generator, trials: int = 200, arms: int = 2) -> list[float]:
    """Each is taken over the true value."""
    learners = population(random, 100)
    amounts = np.where(random.random((100, trials, arms)) < 0.01, 50, 1)
    table = play(random, reversal(100, trials, arms), **learners, amounts=amounts)
    ratios = np.log(_fit(table, method="map")[_PARAMETERS[1]] / learners[_PARAMETERS[1]])
    met = table.groupby("subject")["reward"].max().to_numpy() > 1
    return [np.exp(ratios[met].mean() - ratios[~met].mean())]


_IN_UNITS = "half are paid in cents, `em`: β over the truth, "


@study("units", _ratio(f"{_IN_UNITS}in dollars", 0.1), _ratio("and in cents", 0.1), studies=40)
def units(random: Generator) -> list[float]:
    learners = population(random, 30)
    trials = play(random, reversal(30), **learners)
    trials["reward"] *= np.where(trials["subject"] > 15, 100, 1)
    found = _fit(trials, method="em")[_PARAMETERS[1]] * np.repeat([1, 100], 15)
    return list(np.median((found / learners[_PARAMETERS[1]]).to_numpy().reshape(2, -1), axis=1))


@study("costs", _ratio("rare wins among costs of 0.01: β over the truth", 0.1), studies=40)
def costs(random: Generator) -> list[float]:
    learners = population(random, 30)
    amounts = np.where(
        random.random((30, 600, 2)) < reversal(30, 600, high=0.1, low=0.02), 1, -0.01
    )
    trials = play(random, np.ones(amounts.shape), **learners, amounts=amounts)
    return [np.median(_fit(trials)[_PARAMETERS[1]] / learners[_PARAMETERS[1]])]


def around(
    random: Generator, middle: float, subjects: int = 30, **task: int
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Arms pay 10 more or less than the `middle`, with an SD of 10, and values start there."""
    learners = population(random, subjects)
    learners["inverse_temperature"] /= 20
    means = reversal(subjects, **task, high=middle + 10, low=middle - 10)
    amounts = random.normal(means, 10)
    trials = play(random, np.ones(means.shape), **learners, initial_value=middle, amounts=amounts)
    return trials, learners


_STEEPNESS = _ratio("β over the truth", 0.1)


@study("gains", _bias("rewards near 60 and 40"), _STEEPNESS, middle=50, studies=100)
@study("losses", _bias("near −40 and −60"), _STEEPNESS, middle=-50, studies=100)
@study(
    "stable",
    _bias("near 60 and 40, no reversals, `em`"),
    _STEEPNESS,
    middle=50,
    every=200,
    method="em",
    studies=50,
)
@study("far", _bias("near 1,000, four arms, `map`"), _STEEPNESS, middle=1e3, arms=4, method="map")
def far(random: Generator, middle: float, method: str = "mle", **task: int) -> list[float]:
    trials, learners = around(random, middle, **task)
    rate, steepness = _fit(trials, method=method)[_PARAMETERS].to_numpy().T
    return [
        np.mean(rate - learners[_PARAMETERS[0]]),
        np.median(steepness / learners[_PARAMETERS[1]]),
    ]


_DIFFER = "gain and loss frames differ in the rate, "


@study("frames", Share(f"{_DIFFER}fitted apart", at_most=0.08), studies=400)
@study("frames_together", Share(f"{_DIFFER}in one table", at_most=0.08), apart=False, studies=400)
def frames(random: Generator, apart: bool = True) -> list[float]:
    gains, losses = (around(random, middle, 25)[0] for middle in (50, -50))
    losses["subject"] += 25
    tables = [gains, losses] if apart else [pd.concat([gains, losses])]
    rates = np.concatenate([_fit(x)["learning_rate"] for x in tables])
    return [stats.ttest_ind(rates[:25], rates[25:]).pvalue < 0.05]


def with_opposites(random: Generator, low: float, high: float, subjects: int = 30) -> pd.DataFrame:
    """The other arm learns the other outcome. Both rates are 0.35, and values start between."""
    chances, values, history = reversal(subjects), np.full((subjects, 2), (low + high) / 2), []
    for t in range(200):
        chosen = softmax_choice(random, 3 / (high - low) * values)[:, None] == [0, 1]
        wins = random.random(subjects) < chances[:, t][chosen]
        values += 0.35 * (np.where(chosen == wins[:, None], high, low) - values)
        history.append((chosen[:, 1], np.where(wins, high, low)))
    choice, reward = np.transpose(history, (1, 2, 0)).reshape(2, -1)
    return rows(subjects, 200).assign(choice=choice, reward=reward)


_STATED = Mean("the most that a rate differs from one with the opposite stated", at_most=1e-6)


@study("fictive", _bias("`delta+fictive`, rewards 0 and 1"), _STATED, low=0, high=1, studies=40)
@study("fictive_losses", _bias("rewards −5 and 0"), _STATED, low=-5, high=0, studies=40)
def fictive(random: Generator, low: float, high: float) -> list[float]:
    """With two arms the choices show little more than the two rates' mean, so that is judged."""
    trials = with_opposites(random, low, high)
    found, stated = (
        _fit(trials, "delta+fictive", fix=fix)[["learning_rate", "fictive_rate"]].to_numpy()
        for fix in ({}, {"opposites_sum": low + high, "initial_value": (low + high) / 2})
    )
    return [found.mean() - 0.35, np.abs(found - stated).max()]


_GUESSERS = (
    Share("subjects who guess are flagged", at_least=0.95),
    Share("learners are flagged", at_most=0.05),
)


@study("chance", *_GUESSERS, studies=40)
@study("chance_em", *_GUESSERS, method="em", studies=40)
@study("chance_large", *_GUESSERS, model="forgetting+lapse+stickiness", arms=4, studies=20)
def chance(
    random: Generator, method: str = "mle", model: str = "delta", arms: int = 2
) -> list[float]:
    learners = population(random, 50)
    learners["inverse_temperature"][:10] = 0
    fits = _fit(play(random, reversal(50, arms=arms), **learners), model, method=method)
    flagged = fits["flags"].str.contains("no better than chance")
    return [flagged[:10].mean(), flagged[10:].mean()]


def diffusing(
    random: Generator, deadline: float, lapses: float = 0.0, subjects: int = 20, trials: int = 200
) -> pd.DataFrame:
    """Random walks in steps of 2 ms, with a rate of 0.3, β = 3, a boundary of 2 and a delay of 0.3.

    As `ddm` assumes, 2% of the presses are stray. `lapses` are misses for other reasons.
    """
    chances, values, history = reversal(subjects, trials), np.zeros((subjects, 2)), []
    # A walk overshoots its bound by 0.5826 of a step's SD (Siegmund 1985).
    step, reach = 0.002, 1 - 0.5826 * np.sqrt(0.002)
    length = int(min(deadline, 8) / step)
    for t in range(trials):
        drift = 3 * (values[:, 1:] - values[:, :1]) / 2
        walks = random.normal(drift * step, np.sqrt(step), (subjects, length)).cumsum(axis=1)
        walks[:, -1] *= np.inf
        ends = (np.abs(walks) > reach).argmax(axis=1)
        is_stray = random.random(subjects) < 0.02
        side = np.where(is_stray, random.normal(size=subjects), walks[range(subjects), ends]) > 0
        rt = np.where(is_stray, random.exponential(2, subjects), 0.3 + (ends + 1) * step)
        chosen, is_seen = (
            side[:, None] == [0, 1],
            (rt < deadline) & (random.random(subjects) >= lapses),
        )
        reward = random.random(subjects) < chances[:, t][chosen]
        values += 0.3 * chosen * is_seen[:, None] * (reward[:, None] - values)
        history.append(np.where(is_seen, [side, reward, rt], np.nan))
    choice, reward, rt = np.transpose(history, (1, 2, 0)).reshape(3, -1)
    return rows(subjects, trials).assign(choice=choice, reward=reward, rt=rt)


@study(
    "deadline",
    Share("`delta+ddm` with a deadline: responses missed", 0.06, 0.1),
    Share("it is asked for", at_least=0.95),
    _ratio("given it, the boundary over the truth", 0.04),
    _ratio("and the rate", 0.04),
    studies=60,
)
def deadline(random: Generator) -> list[float]:
    trials = diffusing(random, 2.2)
    found = _fit(trials, "delta+ddm", deadline=2.2)[["boundary", "learning_rate"]].mean()
    asks = _asks(trials, "delta+ddm", "--deadline")
    return [trials["rt"].isna().mean(), asks, *(found / [2, 0.3])]


@study("no_deadline", Share("5% are missed at random: one is asked for", at_most=0.02), studies=60)
def no_deadline(random: Generator) -> list[float]:
    return [_asks(diffusing(random, np.inf, 0.05, trials=100), "delta+ddm", "--deadline")]


_CARRIED, _AFRESH = "learning carries over four", "it starts afresh in each"


@study("runs", Share(f"{_CARRIED} runs: that is asked about", at_least=0.95), column="run")
@study("runs_few", Share("the same with 8 subjects", at_least=0.95), column="run", subjects=8)
@study("sessions", Share(f"{_CARRIED} sessions: asked", 0.8), column="session", studies=300)
@study("fresh_runs", Share(f"{_AFRESH} run: asked"), column="run", carries=False)
@study("fresh", Share(f"{_AFRESH} session: asked", at_most=0.02), column="session", carries=False)
def carrying(
    random: Generator, column: str, subjects: int = 30, carries: bool = True
) -> list[float]:
    """Trial numbers run on."""
    count, length = (subjects, 200) if carries else (4 * subjects, 50)
    learners = population(random, count) | {"learning_rate": 0.1}
    played = play(random, reversal(count, length), **learners)
    trials = rows(subjects, 200).join(played[["choice", "reward"]])
    return [_asks(trials.assign(**{column: (trials["trial"] - 1) // 50}), "delta", "--reset-at")]
