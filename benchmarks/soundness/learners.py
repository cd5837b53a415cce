"""Value learners on bandits, in plain NumPy. Nothing here comes from rlmaps.

trials = play(random, reversal(30), **population(random, 30), stickiness=0.4)
"""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, Int
from numpy.random import Generator

Chances = Float[np.ndarray, "subject trial arm"]
# One number, one for each subject, or one for each subject and trial.
Setting = float | Float[ArrayLike, " subject"] | Float[ArrayLike, "subject trial"]


def logit_normal(random: Generator, median: float, sd: float, size: Any) -> np.ndarray:
    return 1 / (1 + (1 / median - 1) * np.exp(-sd * random.normal(size=size)))


def log_normal(random: Generator, median: float, sd: float, size: Any) -> np.ndarray:
    return median * np.exp(sd * random.normal(size=size))


def population(random: Generator, subjects: int) -> dict[str, np.ndarray]:
    """The learners of every study that does not say otherwise."""
    return {
        "learning_rate": logit_normal(random, 0.3, 0.6, subjects),
        "inverse_temperature": log_normal(random, 4, 0.35, subjects),
    }


def reversal(
    subjects: int,
    trials: int = 200,
    arms: int = 2,
    every: int = 40,
    high: float = 0.8,
    low: float = 0.2,
) -> Chances:
    """The first arm is the good one at first, and then each next one in turn."""
    is_good = (np.arange(trials) // every % arms)[:, None] == np.arange(arms)
    return np.tile(np.where(is_good, high, low), (subjects, 1, 1))


def stable(
    subjects: int, trials: int = 200, arms: int = 2, high: float = 0.8, low: float = 0.2
) -> Chances:
    return reversal(subjects, trials, arms, trials, high, low)


def drifting(
    random: Generator, subjects: int, trials: int = 200, arms: int = 2, sd: float = 0.05
) -> Chances:
    """Each subject's own random walks, reflected at 0.2 and 0.8."""
    walks = random.uniform(0, 0.6, (subjects, 1, arms))
    walks = walks + random.normal(0, sd, (subjects, trials, arms)).cumsum(axis=1)
    return 0.8 - np.abs(walks % 1.2 - 0.6)


def softmax_choice(
    random: Generator, logits: Float[np.ndarray, "subject arm"]
) -> Int[np.ndarray, " subject"]:
    return np.argmax(logits + random.gumbel(size=logits.shape), axis=1)


def play(
    random: Generator,
    chances: Chances,
    *,
    learning_rate: Setting,
    inverse_temperature: Setting,
    loss_rate: Setting | None = None,
    forgetting_rate: Setting = 0.0,
    stickiness: Setting = 0.0,
    initial_value: float = 0.0,
    amounts: float | Float[np.ndarray, "#subject #trial #arm"] = 1.0,
    baited: bool = False,
    extras: bool = False,
) -> pd.DataFrame:
    """A table of `subject`, `trial`, `choice` and `reward`. The first three count from 1.

    An arm pays its amount with its chance, and else 0. If `baited`, a reward waits until it is
    taken. `loss_rate` replaces the learning rate for a reward below the value, unchosen values
    decay toward 0, and `stickiness` is added to the logit of the last choice.
    `extras` adds the true `chosen_value` and `prediction_error`, and each `probability_<arm>`.
    """
    subjects, trials, arms = chances.shape
    loss_rate = learning_rate if loss_rate is None else loss_rate
    gain, loss, steepness, forgetting, sticky = (
        np.broadcast_to(np.array(np.transpose(x), ndmin=2), (trials, subjects))[..., None]
        for x in (learning_rate, loss_rate, inverse_temperature, forgetting_rate, stickiness)
    )
    amounts = np.broadcast_to(amounts, chances.shape)
    values = np.full((subjects, arms), float(initial_value))
    chosen, waiting = np.zeros((2, subjects, arms), bool)
    history = []
    for t in range(trials):
        choice = softmax_choice(random, steepness[t] * values + sticky[t] * chosen)
        waiting = (waiting & ~chosen & baited) | (random.random(values.shape) < chances[:, t])
        chosen = choice[:, None] == np.arange(arms)
        reward = (waiting * amounts[:, t])[chosen]
        history.append((choice + 1, reward, values[chosen]))
        errors = reward[:, None] - values
        learned = values + np.where(errors > 0, gain[t], loss[t]) * errors
        values = np.where(chosen, learned, values * (1 - forgetting[t]))
    choice, reward, value = (np.stack(x, axis=1).ravel() for x in zip(*history, strict=True))
    table = rows(subjects, trials).assign(choice=choice, reward=reward)
    if not extras:
        return table
    stated = {f"probability_{arm + 1}": chances[..., arm].ravel() for arm in range(arms)}
    return table.assign(chosen_value=value, prediction_error=reward - value, **stated)


def rows(subjects: int, trials: int) -> pd.DataFrame:
    """In the order in which an array of subjects by trials is flattened."""
    subject, trial = np.indices((subjects, trials)).reshape(2, -1) + 1
    return pd.DataFrame({"subject": subject, "trial": trial})
