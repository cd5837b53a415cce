"""The same fits without rlmaps: numba or NumPy under SciPy's L-BFGS-B, and cpm-toolbox.

Each fit takes one subject's choices (from 0) and rewards, and returns the best log-likelihood of
four random starts. Bounds are rlmaps' own, and starts come from the ranges that made the data.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pandas as pd
from numba.extending import register_jitable
from scipy.optimize import minimize

STARTS = 4


@register_jitable
def _softmax_at(
    values: np.ndarray, beta: float, choice: int, last: int, stickiness: float
) -> float:
    own = beta * values[choice] + stickiness * (choice == last)
    total = 1.0
    for other in range(len(values)):
        if other != choice:
            total += math.exp(beta * values[other] + stickiness * (other == last) - own)
    return 1 / total


def delta_loss(x: np.ndarray, choices: np.ndarray, rewards: np.ndarray, arms: int) -> float:
    rate, beta = x[0], x[1]
    values, loss = np.zeros(arms), 0.0
    for t in range(len(choices)):
        choice = choices[t]
        loss -= math.log(_softmax_at(values, beta, choice, -1, 0.0))
        values[choice] += rate * (rewards[t] - values[choice])
    return loss


def six_parameter_loss(x: np.ndarray, choices: np.ndarray, rewards: np.ndarray, arms: int) -> float:
    gain_rate, loss_rate, forgetting, beta, stickiness, lapse = x[0], x[1], x[2], x[3], x[4], x[5]
    values, loss, last = np.zeros(arms), 0.0, -1
    for t in range(len(choices)):
        choice = choices[t]
        chance = _softmax_at(values, beta, choice, last, stickiness)
        loss -= math.log((1 - lapse) * chance + lapse / arms)
        error = rewards[t] - values[choice]
        learned = values[choice] + (gain_rate if error > 0 else loss_rate) * error
        for arm in range(arms):
            values[arm] *= 1 - forgetting
        values[choice], last = learned, choice
    return loss


@dataclasses.dataclass(frozen=True)
class Baseline:
    loss: Callable[..., float]
    bounds: tuple[tuple[float, float], ...]
    typical: tuple[tuple[float, float], ...]

    @functools.cached_property
    def compiled(self) -> Callable[..., float]:
        return numba.njit(self.loss)

    def starts(self, seed: int) -> np.ndarray:
        low, high = np.transpose(self.typical)
        return np.random.default_rng(seed).uniform(low, high, (STARTS, len(low)))

    def with_numba(self, *data: Any, seed: int) -> float:
        return self._with_scipy(self.compiled, data, seed)

    def with_numpy(self, *data: Any, seed: int) -> float:
        return self._with_scipy(self.loss, data, seed)

    def _with_scipy(self, loss: Callable[..., float], data: tuple[Any, ...], seed: int) -> float:
        runs = (minimize(loss, x, data, "L-BFGS-B", bounds=self.bounds) for x in self.starts(seed))
        return -min(run.fun for run in runs)

    def with_cpm(self, choices: np.ndarray, rewards: np.ndarray, arms: int, *, seed: int) -> float:
        """cpm's fastest route: a whole-session model around the numba likelihood."""
        from cpm.generators import Parameters, SessionWrapper, Value
        from cpm.optimisation import FminBound

        names = [f"x{i}" for i in range(len(self.bounds))]
        values = (Value(high / 2, low, high, prior="uniform") for low, high in self.bounds)

        def session(parameters: Any, data: Any) -> dict[str, list[float]]:
            x = np.array([getattr(parameters, name).value for name in names], float)
            return {"dependent": [self.compiled(x, choices, rewards, arms)]}

        frame = pd.DataFrame({"ppt": [1], "observed": [0.0]})
        fit = FminBound(
            model=SessionWrapper(
                session, frame, Parameters(**dict(zip(names, values, strict=True)))
            ),
            data=frame.groupby("ppt"),
            minimisation=lambda predicted, observed, **_: float(np.ravel(predicted)[0]),
            initial_guess=self.starts(seed),
            number_of_starts=STARTS,
            ppt_identifier="ppt",
            hessian="finite_differences",
            approx_grad=True,
        )
        fit.optimise(display=False)
        return -float(fit.fit[0]["fun"])


_RATE = (0.05, 0.95)
BASELINES = {
    "delta": Baseline(delta_loss, ((0, 1), (0, 100)), (_RATE, (1, 10))),
    "forgetting+lapse+stickiness": Baseline(
        six_parameter_loss,
        ((0, 1), (0, 1), (0, 1), (0, 100), (-10, 10), (0, 1)),
        (_RATE, _RATE, (0.02, 0.6), (1, 10), (-0.5, 1.5), (0.01, 0.2)),
    ),
}
