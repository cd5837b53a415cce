"""`discover` and the ceiling, on learners that are made of known ingredients."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import rlmaps as rl
from benchmarks.soundness import Mean, Share, study
from benchmarks.soundness.learners import drifting, logit_normal, rows, softmax_choice

# Each truth, and the models that are the same under other parameters.
TRUTHS: dict[str, tuple[str, ...]] = {
    "delta": (),
    "dual_rate+stickiness": (),
    "delta+forgetting+bias": (),
    "delta+trace+lapse": (),
    "chance+trace+reward_trace": (),
    "delta+after_win+two_back": (),
    "chance+after_win+after_loss": ("chance+stickiness+after_win", "chance+stickiness+after_loss"),
    "delta+repeating": (),
    "hidden_state+stickiness": (),
    "dual_rate+trace+forgetting+bias": (),
}
_WEIGHTS = {"stickiness": 0.8, "after_win": 1.2, "after_loss": -0.7, "two_back": 0.6, "bias": 0.3}
_WEIGHTS |= {"trace": 1.5, "reward_trace": 2.0, "repeating": 1.5}


def played(random: Generator, truth: str, subjects: int = 30, trials: int = 400) -> pd.DataFrame:
    """On two drifting arms. Every parameter varies between subjects."""
    (rule, *parts), size = truth.split("+"), (subjects, 1)

    def rate(median: float) -> np.ndarray:
        return logit_normal(random, median, 0.4, size)

    weights = {x: random.normal(mean, 0.3, size) for x, mean in _WEIGHTS.items() if x in parts}
    steepness = 4 * np.exp(random.normal(0, 0.25, size)) * (rule != "chance")
    gain, lapse = rate(0.5), rate(0.15)[:, 0] * ("lapse" in parts)
    loss, decay = rate(0.15) if rule == "dual_rate" else gain, rate(0.15) * ("forgetting" in parts)
    rates = {x: rate(0.2) for x in ("trace", "reward_trace", "repeating")}
    reliability, switching = 0.5 + rate(0.5) / 2, rate(0.15) / 2
    seen = {x: np.zeros((subjects, 2)) for x in _WEIGHTS} | {"bias": np.array([0.0, 1.0])}
    values, repeats = np.full((subjects, 2), 0.5 * (rule == "hidden_state")), np.zeros(size)
    chances, history = drifting(random, subjects, trials, sd=0.08), []
    for t in range(trials):
        logits = steepness * values + sum(weight * seen[x] for x, weight in weights.items())
        choice = softmax_choice(random, logits * (random.random(subjects) >= lapse)[:, None])
        chosen = choice[:, None] == np.arange(2)
        won = (random.random(subjects) < chances[:, t][chosen])[:, None]
        history.append((choice + 1, 1.0 * won[:, 0]))
        if rule == "hidden_state":
            values = values * np.where(chosen == won, reliability, 1 - reliability)
            values = switching + (1 - 2 * switching) * values / values.sum(axis=1, keepdims=True)
        else:
            learned = values + np.where(won > values, gain, loss) * (won - values)
            values = np.where(chosen, learned, values * (1 - decay))
        stayed = (seen["stickiness"] * np.where(chosen, 1, -1)).sum(axis=1, keepdims=True)
        repeats += rates["repeating"] * (stayed - repeats)
        seen["trace"] += rates["trace"] * (chosen - seen["trace"])
        seen["reward_trace"] += rates["reward_trace"] * (
            chosen * (2 * won - 1) - seen["reward_trace"]
        )
        seen |= {"two_back": seen["stickiness"], "stickiness": 1.0 * chosen}
        seen |= {"after_win": chosen & won, "after_loss": chosen & ~won}
        seen["repeating"] = repeats * seen["after_loss"]
    choice, reward = (np.stack(x, axis=1).ravel() for x in zip(*history, strict=True))
    return rows(subjects, trials).assign(choice=choice, reward=reward)


def combination(random: Generator, truth: str, **size: Any) -> list[float]:
    trials = played(random, truth, **size)
    chosen = rl.discover(trials, quiet=True).table["model"][0]
    explained = rl.compare(trials, truth, ceiling=True, quiet=True).table["explained"][0]
    return [chosen in (truth, *TRUTHS[truth]), explained]


_EXPLAINED = Mean("its `explained`", 0.97)
for _place, _truth in enumerate(TRUTHS, 1):
    _found = Share(f"`discover` returns `{_truth}`, 30 × 400 trials")
    study(f"truth_{_place}", _found, _EXPLAINED, truth=_truth, studies=1)(combination)
study(
    "short",
    Share("`discover` returns `dual_rate+stickiness`, 40 × 150 trials"),
    _EXPLAINED,
    truth="dual_rate+stickiness",
    subjects=40,
    trials=150,
    studies=3,
)(combination)


@study(
    "guessing",
    Share("random choices: `discover` returns other than `chance`", at_most=0.05),
    Share("`explained` is given", at_most=0.05),
    studies=10,
)
def guessing(random: Generator) -> list[bool]:
    trials = played(random, "chance", 20, 200)
    explained = rl.compare(trials, "delta", ceiling=True, quiet=True).table["explained"]
    return [rl.discover(trials, quiet=True).table["model"][0] != "chance", explained.notna().any()]
