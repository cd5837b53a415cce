"""Learners that track how fast the world changes, and learn faster when it does."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models.columns import places, require_two_actions
from rlmaps.builtin.models.values import initial_value
from rlmaps.core.model import Model, Role, Roles
from rlmaps.core.parameters import Scalar, Summary, parameter, per_reward
from rlmaps.core.responses import Choice, Normal
from rlmaps.core.steps import Design, Step
from rlmaps.errors import DataError

if TYPE_CHECKING:
    from rlmaps.data.table import Table
    from rlmaps.data.trials import Trials

# The toolbox keeps predicted chances between 0.001 and 0.999.
_SUREST = float(np.log(999))
# Of a log variance, so that no product of two overflows in single precision.
_WIDEST = 30.0
# What the first action would have earned on a missed trial. `tabulate` makes it from an input.
_ON_MISSES = Role("reward_on_miss", optional=True, may_be_empty=True)


class Belief(NamedTuple):
    mean: Scalar
    variance: Scalar
    volatility: Scalar
    volatility_variance: Any = None


def _in_outcomes(summary: Summary) -> Float[np.ndarray, " subject"]:
    return 1 / per_reward(summary)


def _spread(low: float, high: float) -> Any:
    """A standard deviation in the outcomes' unit, with its typical range."""
    return parameter(0.0001, 10, typical=(low, high), unit=_in_outcomes)


class Tracker(Model):
    """There is one belief for each stimulus, if the table has stimuli."""

    outcomes_may_lack = True

    @abc.abstractmethod
    def start(self) -> Belief: ...

    @abc.abstractmethod
    def revised(self, belief: Belief, outcome: Scalar) -> Belief: ...

    def outcome(self, step: Step) -> Scalar:
        return step.reward

    def init(self, design: Design, key: PRNGKeyArray | None) -> Belief:
        return jax.tree.map(lambda x: jnp.full(design.n_stimuli, x), self.start())

    def shown(self, beliefs: Belief, step: Step) -> Belief:
        return jax.tree.map(lambda x: x[step.stimulus], beliefs)

    def update(self, beliefs: Belief, step: Step) -> Belief:
        revised = self.revised(self.shown(beliefs, step), self.outcome(step))
        return jax.tree.map(lambda x, new: x.at[step.stimulus].set(new), beliefs, revised)

    def latents(self, beliefs: Belief, step: Step) -> Mapping[str, Array]:
        belief, outcome = self.shown(beliefs, step), self.outcome(step)
        named = {name: x for name, x in belief._asdict().items() if x is not None}
        return named | {
            "prediction_error": outcome - self.expected(belief),
            "mean_change": self.revised(belief, outcome).mean - belief.mean,
        }

    def expected(self, belief: Belief) -> Scalar:
        return belief.mean


class Binary(Tracker):
    """One of two actions is right on each trial. The outcome u is 1 if that is the second: so if
    the second was chosen and the reward was above 0, or the first and it was not. A table without
    rewards may give the right action as `input`, which then teaches on missed trials too. The mean
    m is the log odds of u = 1, and

    P(second action) = σ(inverse_temperature * m)
    """

    inverse_temperature: Scalar = parameter(0, 100, typical=(1, 5), prior="Gamma(1.5, 0.3)")

    cues: ClassVar[Roles] = (*Model.cues, _ON_MISSES)
    response = Role("choice", synonyms=("y",))

    def outcome(self, step: Step) -> Scalar:
        return jnp.where((step.choice == 1) == (step.reward > 0), 1.0, 0.0)

    def log_odds(self, belief: Belief) -> Scalar:
        return belief.mean

    def expected(self, belief: Belief) -> Scalar:
        return 0.5 + 0.5 * jnp.tanh(self.log_odds(belief) / 2)

    def init(self, design: Design, key: PRNGKeyArray | None) -> Belief:
        require_two_actions(design)
        return super().init(design, key)

    def predict(self, beliefs: Belief, step: Step) -> Choice:
        log_odds = self.log_odds(self.shown(beliefs, step))
        return Choice(jnp.arange(2) * self.inverse_temperature * log_odds)

    def tabulate(self, table: "Table") -> "Table":
        choice, reward = table.column_for("choice", ["y"]), table.column_for("reward")
        if choice is None or (reward is not None and "input" not in table.reading.columns):
            return table
        if (column := table.column_for("input", ["u"])) is None:
            return table
        chosen, right = places(table, choice, 2), places(table, column, 2)
        # A miss is read as the first action.
        wrong = np.abs(right - np.nan_to_num(chosen))
        made = {reward or "reward": 1 - wrong, "unchosen_reward": wrong}
        if np.isnan(chosen).any():
            made[_ON_MISSES.name] = np.where(np.isnan(chosen), 1 - wrong, np.nan)
        return table.assign(made)

    def prepare(self, trials: "Trials") -> "Trials":
        columns = dict(trials.columns)
        if (missed := columns.pop(_ON_MISSES.name, None)) is not None:
            trials = dataclasses.replace(trials, columns=columns).with_columns(
                teaches=trials.mark("teaches") | (missed >= 0),
                reward=np.where(missed >= 0, missed, columns["reward"]),
            )
        rewards = trials.columns["reward"][trials.mark("teaches")]
        if len(rewards) and rewards.min() > 0 and np.ptp(rewards):
            raise DataError(
                "Every reward is above 0, so this model would take each choice for the right one. "
                "Use --derive to make wins 1 and losses 0."
            )
        return trials


class Continuous(Tracker):
    """The subject predicts each outcome, which is the reward or `input`. The mean m starts at
    initial_value, and its variance S at outcome_noise². With D the variance of the drift:

    k = (S + D) / (S + D + outcome_noise²), m' = m + k * (outcome - m), and S' = (1 - k) * (S + D)
    response ~ Normal(m, response_noise)
    """

    drift: Scalar = _spread(0.01, 0.08)
    outcome_noise: Scalar = _spread(0.05, 0.2)
    response_noise: Scalar = _spread(0.01, 0.06)
    initial_value: Scalar = initial_value()

    response = Role("response", synonyms=("prediction", "y"))
    outcomes = (Role("reward", synonyms=("input", "u")),)
    learns_without_response = True

    def predict(self, beliefs: Belief, step: Step) -> Normal:
        return Normal(self.shown(beliefs, step).mean, self.response_noise)

    def filtered(self, belief: Belief, drift: Scalar, outcome: Scalar) -> tuple[Belief, Scalar]:
        gain, variance = _kalman(belief.variance + drift, self.outcome_noise**2)
        mean = belief.mean + gain * (outcome - belief.mean)
        return belief._replace(mean=mean, variance=variance), gain


def _kalman(predicted: Scalar, noise: Scalar) -> tuple[Scalar, Scalar]:
    """The gain, and the variance after an outcome."""
    gain = predicted / (predicted + noise)
    return gain, gain * noise


class TopLevel(eqx.Module):
    """The hierarchical Gaussian filter (Mathys et al. 2011, 2014). The volatility v has a variance
    T. Both follow the enhanced update (eHGF) of the HGF Toolbox 8.2, which keeps T positive. With
    E = S' + (m' - m)², κ the coupling and P = T + exp(meta_volatility):

    w = D / (S + D), and v' = v + P * κ * w * (E / (S + D) - 1) / 2
    1 / T' = 1 / P + max(0, κ² * w * (w + (2 * w - 1) * (E / (S + D) - 1)) / 2), with D from v'

    log D is kept between -30 and 30.
    """

    meta_volatility: Scalar = parameter(-16, 4, typical=(-6, -1), prior="Normal(-3, 3)")
    coupling: Scalar = parameter(0, 4, typical=(0.5, 1.5), fixed=1.0)
    initial_volatility: Scalar = parameter(-10, 10, typical=(0, 2), fixed=1.0)
    initial_volatility_variance: Scalar = parameter(0.0001, 10, typical=(0.1, 2), fixed=1.0)

    def start(self, mean: Scalar, variance: Scalar) -> Belief:
        return Belief(mean, variance, self.initial_volatility, self.initial_volatility_variance)

    def drift(self, tonic: Scalar, volatility: Scalar) -> Scalar:
        return jnp.exp(jnp.clip(tonic + self.coupling * volatility, -_WIDEST, _WIDEST))

    def evidence(
        self, tonic: Scalar, at: Scalar, before: Belief, after: Belief
    ) -> tuple[Array, ...]:
        """The slope and the curvature that an outcome gives the volatility's log density."""
        drift = self.drift(tonic, at)
        precision = 1 / (before.variance + drift)
        share = drift * precision
        error = (after.variance + (after.mean - before.mean) ** 2) * precision - 1
        pull = self.coupling * share / 2
        return pull * error, pull * self.coupling * (share + (2 * share - 1) * error)

    def revised(self, tonic: Scalar, before: Belief, after: Belief) -> Belief:
        predicted = jnp.exp(self.meta_volatility) + before.volatility_variance
        slope, _ = self.evidence(tonic, before.volatility, before, after)
        volatility = before.volatility + predicted * slope
        _, curvature = self.evidence(tonic, volatility, before, after)
        variance = predicted / (1 + predicted * jnp.maximum(curvature, 0))
        return after._replace(volatility=volatility, volatility_variance=variance)


class BinaryHgf(Binary):
    """m starts at initial_mean, and its variance S at initial_variance. With h = σ(m), kept between
    0.001 and 0.999 here and in the choice, and D = exp(tonic_volatility + coupling * v):

    1 / S' = 1 / (S + D) + h * (1 - h), and m' = m + S' * (u - h)
    """

    tonic_volatility: Scalar = parameter(-16, 4, typical=(-4, -1), prior="Normal(-3, 3)")
    top: TopLevel = TopLevel()
    initial_mean: Scalar = parameter(-10, 10, typical=(-1, 1), fixed=0.0)
    initial_variance: Scalar = parameter(0.0001, 10, typical=(0.05, 1), fixed=0.1)

    def start(self) -> Belief:
        return self.top.start(self.initial_mean, self.initial_variance)

    def log_odds(self, belief: Belief) -> Scalar:
        return jnp.clip(belief.mean, -_SUREST, _SUREST)

    def revised(self, belief: Belief, outcome: Scalar) -> Belief:
        chance = self.expected(belief)
        predicted = belief.variance + self.top.drift(self.tonic_volatility, belief.volatility)
        variance = predicted / (1 + predicted * chance * (1 - chance))
        after = belief._replace(mean=belief.mean + variance * (outcome - chance), variance=variance)
        return self.top.revised(self.tonic_volatility, belief, after)


class ContinuousHgf(Continuous):
    """D = drift² * exp(coupling * v)"""

    top: TopLevel = TopLevel()

    def start(self) -> Belief:
        return self.top.start(self.initial_value, self.outcome_noise**2)

    def revised(self, belief: Belief, outcome: Scalar) -> Belief:
        tonic = 2 * jnp.log(self.drift)
        after, _ = self.filtered(belief, self.top.drift(tonic, belief.volatility), outcome)
        return self.top.revised(tonic, belief, after)


class VolatilityRate(eqx.Module):
    """The volatile Kalman filter (Piray & Daw 2020). The volatility is D itself:

    D += volatility_rate * ((m' - m)² + S' + S - 2 * (1 - k) * S - D)
    """

    volatility_rate: Scalar = parameter(0, 1, typical=(0.05, 0.5))

    def revised(self, gain: Scalar, before: Belief, after: Belief) -> Belief:
        change = (after.mean - before.mean) ** 2 + after.variance + (2 * gain - 1) * before.variance
        error = change - before.volatility
        return after._replace(volatility=before.volatility + self.volatility_rate * error)


class BinaryKalman(Binary):
    """m starts at 0, its variance S at noise_variance, and the volatility D at initial_volatility.

    k = (S + D) / (S + D + noise_variance), and S' = (1 - k) * (S + D)
    m' = m + √(S + D) * (u - σ(m))
    """

    initial_volatility: Scalar = parameter(0.0001, 10, typical=(0.05, 1))
    noise_variance: Scalar = parameter(0.0001, 10, typical=(0.05, 1))
    top: VolatilityRate = VolatilityRate()

    def start(self) -> Belief:
        return Belief(jnp.asarray(0.0), self.noise_variance, self.initial_volatility)

    def revised(self, belief: Belief, outcome: Scalar) -> Belief:
        predicted = belief.variance + belief.volatility
        gain, variance = _kalman(predicted, self.noise_variance)
        mean = belief.mean + jnp.sqrt(predicted) * (outcome - self.expected(belief))
        return self.top.revised(gain, belief, belief._replace(mean=mean, variance=variance))


class ContinuousKalman(Continuous):
    """D starts at drift²."""

    top: VolatilityRate = VolatilityRate()

    def start(self) -> Belief:
        return Belief(self.initial_value, self.outcome_noise**2, self.drift**2)

    def revised(self, belief: Belief, outcome: Scalar) -> Belief:
        after, gain = self.filtered(belief, belief.volatility, outcome)
        return self.top.revised(gain, belief, after)
