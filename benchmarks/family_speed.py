"""CPU time per data set for the two-step, working-memory and diffusion models, beside numba with
SciPy.

python -m benchmarks.family_speed [--sample N]
"""

import argparse
import math

import numpy as np
from numba.extending import register_jitable
from threadpoolctl import threadpool_limits

import rlmaps as rl
from benchmarks.baselines import STARTS, Baseline
from benchmarks.measure import Targets, cpu_seconds, machine
from rlmaps.builtin.presets import PRESETS
from rlmaps.core.parameters import declarations

SUBJECTS = 1000


@register_jitable
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


def two_step_loss(
    x: np.ndarray, choice: np.ndarray, state: np.ndarray, reward: np.ndarray
) -> float:
    rate = x[0]
    second_rate = x[1]
    beta = x[2]
    second_beta = x[3]
    weight = x[4]
    trace = x[5]
    stay = x[6]
    first, second, last, loss = np.zeros(2), np.zeros((3, 2)), -1, 0.0
    for t in range(0, len(choice), 2):
        a, s, b = choice[t], state[t + 1], choice[t + 1]
        planned = 0.4 * (
            max(second[1 + a, 0], second[1 + a, 1]) - max(second[2 - a, 0], second[2 - a, 1])
        )
        lead = beta * (weight * planned + (1 - weight) * (first[a] - first[1 - a]))
        loss += _softplus(-lead - stay * ((last == a) - (last == 1 - a)))
        loss += _softplus(second_beta * (second[s, 1 - b] - second[s, b]))
        error = reward[t + 1] - second[s, b]
        first[a] += rate * (second[s, b] - first[a] + trace * error)
        second[s, b] += second_rate * error
        last = a
    return loss


def rlwm_loss(
    x: np.ndarray,
    choice: np.ndarray,
    stimulus: np.ndarray,
    set_size: np.ndarray,
    trial: np.ndarray,
    reward: np.ndarray,
) -> float:
    rate, reliance, capacity, decay, stay, noise = x[0], x[1], x[2], x[3], x[4], x[5]
    tables, last, loss, chances = np.empty((2, 6, 3)), -1, 0.0, np.empty(2)
    for t in range(len(choice)):
        a, s = choice[t], stimulus[t]
        if trial[t] == 0:
            tables[:], last = 1 / 3, -1
        for k in range(2):
            total = 1.0
            for b in range(3):
                if b != a:
                    total += math.exp(
                        25
                        * (tables[k, s, b] - tables[k, s, a] + stay * ((b == last) - (a == last)))
                    )
            chances[k] = 1 / total
        share = reliance * min(1.0, capacity / set_size[t])
        loss -= math.log((1 - noise) * (share * chances[1] + (1 - share) * chances[0]) + noise / 3)
        for i in range(int(set_size[t])):
            for b in range(3):
                tables[1, i, b] += decay * (1 / 3 - tables[1, i, b])
        if reward[t] > 0:
            tables[0, s, a] += rate * (1 - tables[0, s, a])
            tables[1, s, a] = 1
        last = a
    return loss


def diffusion_loss(x: np.ndarray, choice: np.ndarray, reward: np.ndarray, rt: np.ndarray) -> float:
    rate, beta, delay, boundary = x[0], x[1], x[2], x[3]
    values, loss = np.zeros(2), 0.0
    for t in range(len(choice)):
        a, u, density = choice[t], (rt[t] - delay) / boundary**2, 0.0
        if 0 < u < 0.3:
            for w in (-1.5, 0.5, 2.5):
                density += w * math.exp(-w * w / (2 * u)) / math.sqrt(2 * math.pi * u**3)
        elif u > 0:
            density = math.pi * (
                math.exp(-(math.pi**2) * u / 2) - 3 * math.exp(-9 * math.pi**2 * u / 2)
            )
        drift = beta * (values[a] - values[1 - a])
        density *= math.exp(drift / 2 - drift**2 * max(u, 0.0) / 2) / boundary**2
        loss -= math.log(0.98 * density + 0.02 * math.exp(-rt[t] / 2) / 4)
        values[a] += rate * (reward[t] - values[a])
    return loss


CASES = {
    "two_step": (two_step_loss, ("choice", "state", "reward")),
    "rlwm": (rlwm_loss, ("choice", "stimulus", "set_size", "trial", "reward")),
    "delta+ddm": (diffusion_loss, ("choice", "reward", "rt")),
}


def run(name: str, sample: int, targets: Targets) -> None:
    (loss, names), (task, settings) = CASES[name], PRESETS[name]
    trials = rl.simulate(name, task, subjects=SUBJECTS, settings=settings, seed=1, quiet=True)
    free = [x for x in declarations(rl.model(name)).values() if x.fixed is None]
    baseline = Baseline(loss, tuple((x.low, x.high) for x in free), tuple(x.typical for x in free))
    columns = rl.steps(name, trials)[0].columns

    def theirs(i: int) -> float:
        return baseline.with_numba(*(columns[key][i] for key in names), seed=i)

    theirs(0)
    with threadpool_limits(1):
        seconds, logliks = cpu_seconds(lambda: [theirs(i) for i in range(sample)])
    rl.fit(name, trials[trials["subject"] <= 4], starts=STARTS, quiet=True)
    ours, fit = cpu_seconds(rl.fit, name, trials, starts=STARTS, quiet=True)
    gains, ratio = fit.table["loglik"][:sample] - logliks, seconds / sample / (ours / SUBJECTS)
    worse, better = np.mean(gains < -1e-3), np.mean(gains > 1e-3)
    print(
        f"| {name} | {ours / SUBJECTS * 1e3:.2f} | {seconds / sample * 1e3:.1f} ({ratio:.1f}×) | "
        f"{1 - worse:.1%} | {better:.1%} |",
        flush=True,
    )
    targets.check(ratio >= 5, f"{name}: {ratio:.1f}× of 5×")
    targets.check(
        worse <= max(better, 0.005),
        f"{name}: a worse optimum in {worse:.1%}, and a better one in {better:.1%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=200, help="data sets that numba fits")
    parser.add_argument("--model", action="append", choices=CASES, help="only these")
    given, targets = parser.parse_args(), Targets()
    print(machine(), "\n\n| Model | rlmaps, ms | numba | As good | Better |\n" + "|---" * 5 + "|")
    for name in given.model or CASES:
        run(name, given.sample, targets)
    targets.finish()


if __name__ == "__main__":
    main()
