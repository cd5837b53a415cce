"""Predicting a number that drifts."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from rlmaps.builtin.tasks.bandits import reflected
from rlmaps.builtin.tasks.settings import Checked, setting
from rlmaps.core.parameters import Scalar
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Columns


class Prediction(Checked):
    """The subject predicts a noisy outcome, whose mean drifts slowly and fast in turns.

    The outcome is the reward. Its mean, which is in the column `hidden_mean`, starts at 0 and
    reflects at -1 and 1.
    """

    noise: float = setting(0.1, "standard deviation of an outcome around the mean")
    slow_drift: float = setting(0.01, "that of the mean's change per trial, in a stable block")
    fast_drift: float = setting(0.2, "that in a volatile block")
    block_length: int = setting(50, "trials in a block", 1)

    def design(self) -> Design:
        return Design()

    def reward_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    def init(self, key: PRNGKeyArray) -> Scalar:
        return jnp.asarray(0.0)

    def offer(self, mean: Scalar, trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        return {"volatile": trial // self.block_length % 2}

    def answer(self, mean: Scalar, step: Step, key: PRNGKeyArray) -> tuple[Scalar, Columns]:
        for_outcome, for_drift = jax.random.normal(key, (2,))
        moved = mean + for_drift * jnp.where(step.volatile, self.fast_drift, self.slow_drift)
        return reflected(moved, -1, 1), {
            "reward": mean + self.noise * for_outcome,
            "hidden_mean": mean,
        }
