"""Song's learner on the instrumental task, in numba, with every shortcut that this task allows.

No state recurs within a trial, so the trace is a list of cells, and only one row is computed.
"""

import numba
import numpy as np


@numba.njit(inline="always")
def _clip(x: float) -> float:
    return min(1.0, max(0.0, x))


@numba.njit(inline="always")
def _choose(go: np.ndarray, no_go: np.ndarray, s: int, weight: float, sums: np.ndarray) -> int:
    early = 0.0
    for a in range(10):
        early += _clip(0.55 - no_go[s, a])
    stn, total = _clip(0.5 - weight * early / 10), 0.0
    for a in range(10):
        gpi = _clip(4 * stn - go[s, a] - 2 * _clip(1.1 * stn - no_go[s, a]))
        total += np.exp(-10 * gpi)
        sums[a] = total
    draw, action = np.random.random() * total, 0
    while action < 9 and sums[action] <= draw:
        action += 1
    return action


@numba.njit(nogil=True)
def instrumental(weight: float, trials: int, seed: int) -> np.ndarray:
    """The steps and the rewards in each hundred trials of one run."""
    np.random.seed(seed)
    go, no_go = 0.1 + 0.01 * np.random.random((2, 19, 10))
    states = np.empty(19, np.int64)
    actions = np.empty(19, np.int64)
    trace = np.empty(19)
    sums, counts = np.empty(10), np.zeros((-(-trials // 100), 2))
    for trial in range(trials):
        s, a, n = 0, _choose(go, no_go, 0, weight, sums), 0
        while s < 19:
            reward = 1.0 if s >= 10 and a == 2 else 0.0
            if s < 10:
                after = 10 if a == 0 else 19 if s == 9 else s + 1
            else:
                after = 19 if a == 2 else s + 1
            error, following = reward - 0.2 - go[s, a] + no_go[s, a], 0
            if after < 19:
                following = _choose(go, no_go, after, weight, sums)
                error += 0.9 * (go[after, following] - no_go[after, following])
            states[n], actions[n], trace[n] = s, a, 1.0
            n += 1
            for k in range(n):
                i, j, change = states[k], actions[k], 0.001 * error * trace[k]
                go[i, j], no_go[i, j] = _clip(go[i, j] + change), _clip(no_go[i, j] - change)
                trace[k] *= 0.9
            counts[trial // 100, 0] += 1
            counts[trial // 100, 1] += reward
            s, a = after, following
    return counts
