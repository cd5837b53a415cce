"""The reaction-time models of Ballard, Wagner & McClure (2019), Nature Communications 10:1073."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.core.model import Model, Role, Roles
from rlmaps.core.parameters import Scalar, in_rewards, parameter, per_reward
from rlmaps.core.responses import Normal
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

Values = Float[Array, " entry"]

# An hour in milliseconds. Standardising would hide such values, so they are caught before it.
LONGEST_RT = 3.6e6


class ReactionTimeModel(Model):
    """From Ballard, Wagner & McClure (2019). The response rt_z is the log of rt, standardised
    within each subject's run; a table that has rt_z is taken as it is. The reward is 1 when the
    target appears. Every trial teaches, with or without a press.
    """

    intercept: Scalar = parameter(
        typical=(-0.5, 0.5), prior="Normal(0, 2)", about="rt_z at value 0"
    )
    noise: Scalar = parameter(
        0.001, typical=(0.5, 1), prior="LogNormal(0, 1)", about="standard deviation of rt_z"
    )

    cues: ClassVar[Roles] = ()
    response = Role("rt_z", source="rt")
    learns_without_response = True

    def prepare(self, trials: "Trials") -> "Trials":
        if "rt_z" in trials.columns:
            return trials
        rt, pressed = trials.columns["rt"], trials.mark("responded")
        trials = trials.refusing(
            pressed & (rt > LONGEST_RT),
            "reaction times above an hour in milliseconds look like clock times",
        )
        z = _standardise(np.log(np.where(pressed, rt, 1)), pressed, trials.runs)
        known = ~np.isnan(z)
        return trials.with_columns(rt_z=np.where(known, z, 0), scored=trials.mark("scored") & known)


def _standardise(x: np.ndarray, present: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Z-scores within runs, and NaN in a run with fewer than two distinct values."""
    count = np.maximum(np.bincount(runs, present), 1)
    centred = x - (np.bincount(runs, x * present) / count)[runs]
    sd = np.sqrt(np.bincount(runs, centred**2 * present) / count)[runs]
    return np.divide(centred, sd, out=np.full_like(x, np.nan), where=present & (sd > 1e-12))


class NoLearning(ReactionTimeModel):
    """rt_z ~ Normal(intercept, noise)"""

    outcomes = ()

    def init(self, design: Design, key: PRNGKeyArray | None) -> tuple[()]:
        return ()

    def predict(self, state: tuple[()], step: Step) -> Normal:
        return Normal(self.intercept, self.noise)

    def update(self, state: tuple[()], step: Step) -> tuple[()]:
        return state


class ValueModel(ReactionTimeModel):
    """Values start at initial_value, and with V(s) the value of the stimulus before its outcome:

    rt_z ~ Normal(intercept + slope * V(s), noise)
    error = reward - V(s)
    """

    learning_rate: Scalar = parameter(
        0.001, 1, typical=(0.05, 0.9), about="share of the prediction error that is learned"
    )
    slope: Scalar = parameter(
        typical=(-3, -0.5), prior="Normal(0, 5)", unit=per_reward, about="change in rt_z with value"
    )
    initial_value: Scalar = parameter(
        0, 1, fixed=0.0, unit=in_rewards, about="every value before learning"
    )

    cues: ClassVar[Roles] = ("stimulus",)

    @abc.abstractmethod
    def reads(self, design: Design) -> Float[np.ndarray, "stimulus entry"]:
        """Which entries of the state add up to each stimulus's value."""

    def credit(self, step: Step) -> Values:
        """How much of an update each entry receives."""
        return _row(self.reads(step.design), step)

    def value(self, values: Values, step: Step) -> Scalar:
        return jnp.sum(_row(self.reads(step.design), step) * values)

    def init(self, design: Design, key: PRNGKeyArray | None) -> Values:
        return jnp.full(self.reads(design).shape[1], self.initial_value)

    def predict(self, values: Values, step: Step) -> Normal:
        return Normal(self.intercept + self.slope * self.value(values, step), self.noise)

    def update(self, values: Values, step: Step) -> Values:
        error = step.reward - self.value(values, step)
        return values + self.learning_rate * error * self.credit(step)

    def latents(self, values: Values, step: Step) -> Mapping[str, Array]:
        value = self.value(values, step)
        updated = self.value(self.update(values, step), step)
        return {"value": value, "prediction_error": step.reward - value, "updated_value": updated}


def _row(table: np.ndarray, step: Step) -> Values:
    # Weakly typed, so that it takes the precision of the values.
    return jnp.where(jnp.asarray(table, bool)[step.stimulus], 1.0, 0.0)


class BaseRate(ValueModel):
    """All stimuli share one value: V += learning_rate * error"""

    cues = ()

    def reads(self, design: Design) -> np.ndarray:
        return np.ones((design.n_stimuli, 1))


class Feature(ValueModel):
    """V(s) is the sum of its features' values, and each of them += learning_rate * error"""

    def reads(self, design: Design) -> np.ndarray:
        return design.has_feature


class Conjunctive(ValueModel):
    """Each stimulus has its own value: V(s) += learning_rate * error"""

    def reads(self, design: Design) -> np.ndarray:
        return np.eye(design.n_stimuli)


class ValueSpread(Conjunctive):
    """Every other stimulus that shares a feature with s += spread * learning_rate * error"""

    spread: Scalar = parameter(0, 1, about="share of an update that overlapping stimuli receive")

    def credit(self, step: Step) -> Values:
        features = step.design.has_feature
        overlaps = (features @ features.T) & ~np.eye(len(features), dtype=bool)
        return super().credit(step) + self.spread * _row(overlaps, step)
