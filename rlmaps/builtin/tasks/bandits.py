"""Repeated choices among arms that pay at random."""

import math
import statistics

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rlmaps.builtin.tasks.settings import Checked, setting
from rlmaps.core.steps import MOST_ACTIONS, MOST_STIMULI, Design, Step
from rlmaps.core.task import Columns
from rlmaps.errors import RlmapsError

Payoffs = Float[Array, "stimulus action"]


def reflected(x: Array, low: float, high: float) -> Array:
    return high - jnp.abs(high - low - (x - low) % (2 * (high - low)))


class Bandit(Checked):
    """Arms with fixed or drifting payoffs.

    An arm pays 1 with the probability of its payoff, or, if there is noise, a Gaussian reward
    around it. Drifting probabilities reflect at 0 and 1. With several stimuli, one is drawn on
    each trial, and each has the payoffs of the one before moved along by an arm.
    The `best` column is the arm with the highest payoff.
    """

    arms: int = setting(2, "number of arms, unless payoffs lists them", 2, MOST_ACTIONS)
    payoffs: tuple[float, ...] = setting(
        (), "one for each arm; 0.8 down to 0.2 if empty", -math.inf
    )
    drift: float = setting(0.0, "standard deviation of each payoff's change per trial")
    noise: float = setting(0.0, "standard deviation of Gaussian rewards; 0 for rewards of 0 or 1")
    stimuli: int = setting(1, "number of stimuli", 1, MOST_STIMULI)

    def __check_init__(self) -> None:
        if len(self.payoffs) == 1 or (self.payoffs and self.arms not in (2, len(self.payoffs))):
            raise RlmapsError(f"payoffs needs one number for each of the {self.arms} arms.")
        if not self.noise and not all(0 <= payoff <= 1 for payoff in self.payoffs):
            raise RlmapsError("payoffs are probabilities, from 0 to 1, unless noise is set.")

    @property
    def _payoffs(self) -> Float[np.ndarray, " action"]:
        return np.array(self.payoffs, float) if self.payoffs else np.linspace(0.8, 0.2, self.arms)

    def design(self) -> Design:
        stimuli = range(1, self.stimuli + 1) if self.stimuli > 1 else ()
        return Design(tuple(range(1, len(self._payoffs) + 1)), tuple(stimuli))

    def reward_scale(self) -> float:
        return float(np.abs(self._payoffs).max() + 2 * self.noise) if self.noise else 1.0

    def reward_range(self) -> tuple[float, float]:
        if not self.noise:
            return 0.0, 1.0
        # A twentieth of all rewards lie beyond each end, if the arms are well apart.
        beyond = self.noise * statistics.NormalDist().inv_cdf(1 - min(self._payoffs.size / 20, 0.5))
        return float(self._payoffs.min() - beyond), float(self._payoffs.max() + beyond)

    def init(self, key: PRNGKeyArray) -> Payoffs:
        return jnp.asarray(np.array([np.roll(self._payoffs, i) for i in range(self.stimuli)]))

    def offer(self, payoffs: Payoffs, trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        if self.stimuli == 1:
            return {}
        return {"stimulus": jax.random.randint(key, (), 0, self.stimuli)}

    def answer(self, payoffs: Payoffs, step: Step, key: PRNGKeyArray) -> tuple[Payoffs, Columns]:
        shown = payoffs[step.stimulus]
        if self.drift:
            key, for_drift = jax.random.split(key)
            payoffs += self.drift * jax.random.normal(for_drift, payoffs.shape)
            payoffs = payoffs if self.noise else reflected(payoffs, 0, 1)
        if self.noise:
            reward = shown[step.choice] + self.noise * jax.random.normal(key)
        else:
            reward = jax.random.bernoulli(key, shown[step.choice])
        return payoffs, {"reward": reward, "best": jnp.argmax(shown)}


class Reversal(Checked):
    """One arm is better than the rest, and the next arm takes its place at regular intervals.

    The first better arm is drawn for each subject. The `best` column is the better arm.
    """

    arms: int = setting(2, "number of arms", 2, MOST_ACTIONS)
    high: float = setting(0.8, "probability that the better arm pays 1", 0, 1)
    low: float = setting(0.2, "probability that another arm pays 1", 0, 1)
    loss: float = setting(0.0, "what is lost on a trial that does not pay")
    full_feedback: bool = setting(False, "also give unchosen_reward, of the next arm")
    block_length: int = setting(40, "trials between reversals", 1)

    def design(self) -> Design:
        return Design(tuple(range(1, self.arms + 1)))

    def reward_range(self) -> tuple[float, float]:
        return -self.loss, 1.0

    def init(self, key: PRNGKeyArray) -> Int[Array, ""]:
        return jax.random.randint(key, (), 0, self.arms)

    def offer(self, first: Int[Array, ""], trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        return {"best": (first + trial // self.block_length) % self.arms}

    def answer(self, first: Int[Array, ""], step: Step, key: PRNGKeyArray) -> tuple[Array, Columns]:
        def outcome(arm: Array, key: PRNGKeyArray) -> Array:
            pays = jax.random.bernoulli(key, jnp.where(arm == step.best, self.high, self.low))
            return jnp.where(pays, 1.0, 0.0 - self.loss)

        outcomes = {"reward": outcome(step.choice, key)}
        if self.full_feedback:
            outcomes["unchosen_reward"] = outcome(
                (step.choice + 1) % self.arms, jax.random.fold_in(key, 1)
            )
        return first, outcomes
