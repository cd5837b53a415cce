"""Learners in the two-step and go/no-go tasks, in plain NumPy."""

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.soundness.learners import (
    drifting,
    log_normal,
    logit_normal,
    rows,
    softmax_choice,
)


def two_step(
    random: Generator, subjects: int, trials: int = 200, weight: float = 0.5
) -> pd.DataFrame:
    """The hybrid of Daw et al. (2011), with a row for each trial. `weight` is that of planning."""
    rate, share, trace = (logit_normal(random, x, 0.6, subjects) for x in (0.4, weight, 0.6))
    steepness, sticky = log_normal(random, 4, 0.35, (subjects, 1)), 0.3
    chances = drifting(random, subjects, trials, 4, 0.025).reshape(subjects, trials, 2, 2)
    habits, last = np.zeros((2, subjects, 2))
    values, each, history = np.zeros((subjects, 2, 2)), np.arange(subjects), []
    for t in range(trials):
        planned = values.max(axis=2) @ np.array([[0.7, 0.3], [0.3, 0.7]])
        mixed = habits + share[:, None] * (planned - habits)
        first = softmax_choice(random, steepness * mixed + sticky * last)
        state = np.where(random.random(subjects) < 0.7, first, 1 - first)
        second = softmax_choice(random, steepness * values[each, state])
        reward = 1 * (random.random(subjects) < chances[each, t, state, second])
        reached = values[each, state, second]
        habits[each, first] += rate * (reached - habits[each, first] + trace * (reward - reached))
        values[each, state, second] += rate * (reward - reached)
        last = np.eye(2)[first]
        history.append((first + 1, 2 * state + second + 1, reward))
    first, second, reward = np.transpose(history, (1, 2, 0)).reshape(3, -1)
    return rows(subjects, trials).assign(level1_choice=first, level2_choice=second, reward=reward)


def go_nogo(random: Generator, subjects: int, trials: int = 240) -> pd.DataFrame:
    """Pavlovian learners after Guitart-Masip et al. (2012). Go is right for the first two cues."""
    rate, steepness = (
        logit_normal(random, 0.2, 0.6, subjects),
        log_normal(random, 4, 0.35, subjects),
    )
    go_bias, pavlovian = random.normal([[0.4], [1.0]], 0.4, (2, subjects))
    actions, cues = np.zeros((subjects, 4, 2)), np.zeros((subjects, 4))
    each, history = np.arange(subjects), []
    for _ in range(trials):
        cue = random.integers(4, size=subjects)
        logits = steepness[:, None] * actions[each, cue]
        logits[:, 1] += go_bias + pavlovian * cues[each, cue]
        choice = softmax_choice(random, logits)
        reward = ((random.random(subjects) < 0.8) == (choice == (cue < 2))) - cue % 2
        actions[each, cue, choice] += rate * (reward - actions[each, cue, choice])
        cues[each, cue] += rate * (reward - cues[each, cue])
        history.append((cue + 1, choice, reward))
    cue, choice, reward = np.transpose(history, (1, 2, 0)).reshape(3, -1)
    return rows(subjects, trials).assign(stimulus=cue, choice=choice, reward=reward)
