"""Whether formulas find the effects that are there, and no others."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit, logit

import rlmaps as rl
from benchmarks.soundness import Mean, Share, study
from benchmarks.soundness.learners import log_normal, play, population, reversal

_COVERS = Share("the interval covers the effect", 0.93, 0.97)


def _effect(trials: pd.DataFrame, formula: str, method: str, **options: object) -> pd.Series:
    if method == "nuts":
        few = {"chains": 2, "draws": 500, "warmup": 250, "retries": 0, "as_tree": True}
        return rl.effects(rl.sample("delta", trials, formula=formula, quiet=True, **few)).iloc[0]
    fit = rl.fit("delta", trials, formula=formula, method=method, quiet=True, **options)
    return fit.effects.iloc[0]


def _excludes(effect: pd.Series, value: float = 0.0) -> bool:
    return not effect["low"] <= value <= effect["high"]


def with_laser(random: Generator, subjects: int = 30) -> pd.DataFrame:
    """On a random quarter of the trials, it lowers everyone's learning rate from 0.5 to 0.15."""
    laser = random.random((subjects, 200)) < 0.25
    learners = population(random, subjects) | {"learning_rate": np.where(laser, 0.15, 0.5)}
    return play(random, reversal(subjects), **learners).assign(laser=1 * laser.ravel())


_LASER = Mean("a laser lowers the rate by 0.35: the effect", -0.39, -0.31)


@study("laser", _LASER, Share("the interval covers it", 0.93), method="mle", studies=2200)
@study("laser_nuts", _LASER, Share("the interval covers it", 0.93), method="nuts", studies=40)
def laser(random: Generator, method: str) -> list[float]:
    effect = _effect(with_laser(random), "learning_rate ~ laser", method)
    return [effect["effect"], not _excludes(effect, -0.35)]


_FALSE = Share("effects vary (SD 0.8 on the logit) around 0: one is found", at_most=0.09)


@study("varying", _FALSE, studies=1000)
@study("varying_nuts", _FALSE, method="nuts", studies=150)
@study("varying_few", Share("the same with 8 subjects", at_most=0.09), subjects=8, studies=600)
@study("varying_real", _COVERS, shift=0.6, studies=2000)
def varying(
    random: Generator, subjects: int = 20, method: str = "mle", shift: float = 0.0
) -> list[float]:
    """Two sessions, in either order."""
    learners, drug = population(random, subjects), np.array([[-0.5], [0.5]])
    rates = expit(logit(learners["learning_rate"]) + drug * random.normal(shift, 0.8, subjects))
    sessions = [
        play(random, reversal(subjects), **learners | {"learning_rate": rate}).assign(
            condition=name, session=lambda x, i=i: (x["subject"] + i) % 2
        )
        for i, (name, rate) in enumerate(zip("ab", rates, strict=True))
    ]
    effect = _effect(pd.concat(sessions), "learning_rate ~ condition", method)
    truth = np.diff(expit(logit(0.3) + drug[:, 0] * shift))[0]
    return [_excludes(effect, truth) == (shift == 0)]


_BLAMED = Share("groups differ in β (2 and 6): the rate is blamed", at_most=0.08)


@study("other_parameter", _BLAMED, studies=1000)
@study("other_parameter_nuts", _BLAMED, method="nuts", studies=150)
def other_parameter(random: Generator, method: str = "mle") -> list[float]:
    steepness = log_normal(random, 1, 0.35, 40) * np.repeat([2, 6], 20)
    trials = play(
        random, reversal(40), **population(random, 40) | {"inverse_temperature": steepness}
    )
    trials["group"] = np.where(trials["subject"] > 20, "b", "a")
    return [_excludes(_effect(trials, "learning_rate ~ group", method))]


@study(
    "other_parameter_within",
    Share("a drug triples β: the rate is blamed", at_most=0.08),
    studies=600,
)
def other_parameter_within(random: Generator) -> list[float]:
    learners = population(random, 20)
    steepness = learners.pop("inverse_temperature")
    sessions = [
        play(random, reversal(20), **learners, inverse_temperature=steepness * x).assign(session=i)
        for i, x in enumerate((0.5, 1.5))
    ]
    return [_excludes(_effect(pd.concat(sessions), "learning_rate ~ session", "mle"))]


@study(
    "score",
    Share("a score is unrelated to the rate: an effect is found", at_most=0.08),
    studies=600,
)
def score(random: Generator) -> list[float]:
    """Those who score high choose more at random."""
    scores, learners = random.gamma(4, 3, 40), population(random, 40)
    learners["inverse_temperature"] *= np.exp(-0.06 * (scores - 12))
    trials = play(random, reversal(40), **learners)
    subjects = pd.DataFrame({"subject": np.arange(1, 41), "score": scores})
    return [_excludes(_effect(trials, "learning_rate ~ score", "mle", covariates=subjects))]
