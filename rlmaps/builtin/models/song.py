"""The basal-ganglia learner of Song et al. (2025)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models.eligibility import Tables
from rlmaps.builtin.models.traces import Memory, TraceLearner
from rlmaps.core.model import Role
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Step

Units = Float[Array, "*state action"]


class Activity(NamedTuple):
    """`drive` is what GPe sends to STN, before its weight."""

    early_gpe: Units
    drive: Array
    stn: Array
    gpe: Units
    gpi: Units


def _clip(x: Array) -> Array:
    # Unlike jnp.clip, this has a slope of 0 at the limits, and is one instruction for each.
    x = jnp.where(x > 0, x, 0)
    return jnp.where(x < 1, x, 1)


def _weight(fixed: float, about: str) -> Any:
    return parameter(0, 4 * fixed, typical=(0.8 * fixed, 1.2 * fixed), fixed=fixed, about=about)


class Daeb(TraceLearner):
    """DAE-B (Song et al. 2025). V = Go - NoGo. Go learns as above, and NoGo the opposite. Both are
    clipped to between 0 and 1, as is every unit of the circuit that chooses:

    E0(a) = stn_to_gpe * stn_baseline - NoGo(s, a)
    STN = stn_baseline + stop_input - feedback_weight * gain * gain_factor * mean(E0)
    GPe(a) = stn_to_gpe * STN - NoGo(s, a)
    GPi(a) = stn_to_gpi * STN - Go(s, a) - gpe_to_gpi * GPe(a)
    P(a) ∝ exp(-GPi(a) / temperature)

    gain_factor is a column of the table, or 1. A unit pauses below pause_threshold. Simulated cells
    start within initial_spread of initial_value, and fitted ones at it. Where no unit is clipped,
    STN cancels out, and feedback_weight has no effect at all.
    """

    # The mean of ten random starts has an SD of 0.0009. That is 0.2% of E0, and so of a W of 0.9.
    feedback_weight: Scalar = parameter(
        0.3, 1, typical=(0.5, 0.9), about="from GPe to STN (W)", has_plateaus=True, blur=0.0018
    )
    gain: Scalar = _weight(1.0, "on the drive from GPe to STN (g)")
    stn_to_gpe: Scalar = _weight(1.1, "w_SE")
    stn_to_gpi: Scalar = _weight(4.0, "w_SI")
    gpe_to_gpi: Scalar = _weight(2.0, "w_EI")
    stn_baseline: Scalar = _weight(0.5, "b")
    stop_input: Scalar = parameter(-1, 1, typical=(0, 0.1), fixed=0.0, about="from cortex to STN")
    temperature: Scalar = parameter(0.005, 5, typical=(0.05, 0.2), fixed=0.1)
    learning_rate: Scalar = parameter(0, 0.5, typical=(0.0005, 0.003), fixed=0.001)
    step_reward: Scalar = parameter(-2, 2, typical=(-0.3, 0), fixed=-0.2, about="c")
    initial_value: Scalar = parameter(0, 1, typical=(0.05, 0.2), fixed=0.105)
    initial_spread: Scalar = parameter(0, 0.5, typical=(0, 0.02), fixed=0.005)
    pause_threshold: Scalar = parameter(0, 1, typical=(0, 0.05), fixed=0.01, about="for latents")

    cues = (*TraceLearner.cues, Role("gain_factor", optional=True))

    def first_tables(self, shape: tuple[int, int], key: PRNGKeyArray | None) -> Tables:
        shares = jnp.zeros((2, *shape))
        if key is not None:
            shares = jax.random.uniform(key, shares.shape, minval=-1)
        return tuple(_clip(self.initial_value + self.initial_spread * x) for x in shares)

    def value(self, tables: Tables) -> Array:
        return tables[0] - tables[1]

    def moved(self, tables: Tables, amounts: Array) -> Tables:
        return _clip(tables[0] + amounts), _clip(tables[1] - amounts)

    def circuit(self, tables: Tables, gain_factor: Any = 1.0) -> Activity:
        """The activity for one state's row of Go and NoGo, or for all states at once."""
        go, no_go = tables
        early = _clip(self.stn_to_gpe * self.stn_baseline - no_go)
        drive = self.gain * gain_factor * self._pooled(early)
        stn = _clip(self.stn_baseline + self.stop_input - self.feedback_weight * drive)
        gpe = _clip(self.stn_to_gpe * stn - no_go)
        gpi = _clip(self.stn_to_gpi * stn - go - self.gpe_to_gpi * gpe)
        return Activity(early, drive, stn, gpe, gpi)

    def choice(self, activity: Activity) -> Choice:
        return Choice(activity.gpi * (-1 / self.temperature))

    def predict(self, memory: Memory, step: Step) -> Choice:
        return self.choice(self._activity(memory, step))

    def latents(self, memory: Memory, step: Step) -> Mapping[str, Array]:
        activity = self._activity(memory, step)
        go, no_go = self.row(memory, step)
        return {
            **super().latents(memory, step),
            "go": go,
            "no_go": no_go,
            **{name: jnp.squeeze(x) for name, x in activity._asdict().items()},
            "gpe_pause": activity.gpe < self.pause_threshold,
            "gpi_pause": activity.gpi < self.pause_threshold,
        }

    def _activity(self, memory: Memory, step: Step) -> Activity:
        return self.circuit(self.row(memory, step), step.columns.get("gain_factor", 1.0))

    def _pooled(self, early: Units) -> Array:
        return early.mean(axis=-1, keepdims=True)


class ActionSpecific(Daeb):
    """Here STN has a unit for each action, which takes E0(a) in place of the mean."""

    def _pooled(self, early: Units) -> Array:
        return early
