"""Plain loops over trials, which share no code with rlmaps."""

import numpy as np
import pandas as pd
from scipy.special import log_expit, softmax
from scipy.stats import norm


def choice_logliks(rows, actions, **p):
    """Each row's log-likelihood for one subject under any value learner with any parts."""
    logliks, session = [], object()
    for row in rows.to_dict("records"):
        if row.get("session") != session:
            session, values, last = row.get("session"), {}, None
        if pd.isna(row["choice"]):
            logliks.append(np.nan)
            continue
        q = values.setdefault(
            row.get("stimulus"), dict.fromkeys(actions, p.get("initial_value", 0))
        )
        offered = [
            a for a in actions if "available" not in row or str(a) in row["available"].split("+")
        ]
        logits = [
            p["inverse_temperature"] * q[a]
            + p.get("stickiness", 0) * (a == last)
            + p.get(f"bias_{a}", 0)
            for a in offered
        ]
        chance = softmax(logits)[offered.index(row["choice"])]
        chance += p.get("lapse", 0) * (1 / len(offered) - chance)
        logliks.append(np.nan if row.get("forced") else np.log(chance))
        last = row["choice"]
        if pd.isna(row["reward"]):
            continue
        error = row["reward"] - q[last]
        rate = p.get("learning_rate", p.get("gain_rate") if error > 0 else p.get("loss_rate"))
        for a in actions:
            q[a] = q[a] + rate * error if a == last else q[a] * (1 - p.get("forgetting_rate", 0))
    return np.array(logliks)


def delta_loglik(choices, rewards, rate, beta):
    """For choices 0 and 1; quick enough to put under an optimiser."""
    values, total = [0.0, 0.0], 0.0
    for choice, reward in zip(choices, rewards, strict=True):
        total -= np.logaddexp(0, beta * (values[1 - choice] - values[choice]))
        values[choice] += rate * (reward - values[choice])
    return total


def delta_logliks(rows, rate, beta):
    """The same for choices 1 and 2, with arrays of parameters side by side."""
    values, total = np.zeros((2, *np.shape(rate))), 0.0
    for choice, reward in zip(rows["choice"] - 1, rows["reward"], strict=True):
        total = total + log_expit(beta * (values[choice] - values[1 - choice]))
        values[choice] += rate * (reward - values[choice])
    return total


def ballard_values(rows, model, learning_rate=0, spread=0, **_):
    before = []
    for _, run in rows.groupby("run", sort=False):
        shown = [frozenset(stimulus.split("+")) for stimulus in run["stimulus"]]
        held = {}
        for stimulus, reward in zip(shown, run["reward"], strict=True):
            keys = {"base_rate": ["all"], "feature": stimulus}.get(model, [stimulus])
            before.append(sum(held.get(key, 0) for key in keys))
            change = learning_rate * (reward - before[-1])
            for key in keys:
                held[key] = held.get(key, 0) + change
            for other in set(shown) - {stimulus}:
                held[other] = held.get(other, 0) + spread * change * bool(other & stimulus)
    return np.array(before)


def ballard_logliks(rows, model, intercept, noise, slope=0, **p):
    z = np.log(rows["rt"]).groupby(rows["run"]).transform(lambda x: (x - x.mean()) / x.std(ddof=0))
    return norm.logpdf(z, intercept + slope * ballard_values(rows, model, **p), noise)
