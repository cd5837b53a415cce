"""Outcome devaluation, from Costa et al. (2023), Nature Neuroscience 26:107-115."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models.maps import Beliefs, Transitions, one_hot
from rlmaps.core.model import Model, Role, Roles
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Normal
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

PHASES = ("cond", "pref1", "dev", "probe", "pref2")
COND, PREF1, DEV, PROBE, PREF2 = range(5)
PELLETS = 2.0
PROBE_WEIGHT = 8.0


def rate(about: str) -> Any:
    return parameter(0, 40, typical=(0.3, 3), prior="LogNormal(0, 1.2)", about=about)


def imprecision() -> Any:
    return parameter(
        0, 1.5, typical=(0.1, 1.3), about="χ: share of a count that other cues get too"
    )


def response_limits(cue: Any, most: float = 100.0) -> tuple[Any, Any]:
    """A response to a cue is measured from a baseline, and a share eaten from 0."""
    return jnp.where(cue >= 0, -most, 0), most


class Map(NamedTuple):
    """`usual` marks the outcome that last followed each cue."""

    transitions: Transitions
    values: Beliefs
    usual: Float[Array, "cue outcome"]
    habits: Any


class Devaluation(Model):
    """From Costa et al. (2023), as read from the text. A rat counts which outcome o follows which
    cue c, in counts φ that start at 11 between all states, and holds a belief about each
    outcome's value, with mean m = 0 and weight λ = 3 at first. Before each event:

    V = Σ_o φ[c, o] m[o] / Σ_s φ[c, s] with a cue, and m[o] when it eats
    response ~ Normal(100 * gain * max(value / 2, 0), cue_noise or eating_noise)

    The gain is cue_gain with a cue and 1 for eating. After an event of cond, pref1 or dev, with
    r = devalued_reward if it is devalued and else 2:

    m[o] += value_rate * (r - m[o]) / (λ[o] + value_rate), and λ[o] += value_rate

    With probe_learning = 1, a probe trial teaches that its cue's usual outcome came with r = 0.
    """

    devalued_reward: Scalar = parameter(
        -90, 0, typical=(-75, -35), about="R: reward when LiCl follows"
    )
    cue_gain: Scalar = parameter(0, 1, typical=(0.35, 0.9), about="g: from value to cue responding")
    value_rate: Scalar = rate("η_mb: pseudo-observations per outcome")
    cue_noise: Scalar = parameter(
        0.001, typical=(10, 20), prior="LogNormal(2.5, 1)", about="SD with a cue"
    )
    eating_noise: Scalar = parameter(
        0.001, typical=(5, 11), prior="LogNormal(2, 1)", about="SD of eating"
    )
    probe_learning: Scalar = parameter(0, 1, fixed=0.0, about="how much a probe trial teaches")

    cue_labels: tuple[str, ...] = eqx.field(default=("A", "B"), static=True, converter=tuple)
    outcome_labels: tuple[str, ...] = eqx.field(default=("O1", "O2"), static=True, converter=tuple)
    largest_response: float = eqx.field(default=100.0, static=True)

    response = "response"
    outcomes = (Role("devalued", may_be_empty=True),)
    order = ("event",)
    learns_without_response = True
    learns_across_sessions = True

    @property
    def cues(self) -> Roles:  # type: ignore[override]
        return (
            Role("phase", labels=PHASES),
            Role("cue", labels=self.cue_labels, may_be_empty=True),
            Role("outcome", labels=self.outcome_labels, may_be_empty=True),
            Role("weight", optional=True, may_be_empty=True),
        )

    @abc.abstractmethod
    def credit(self, cue: Float[Array, " cue"], step: Step) -> Float[Array, " cue"]:
        """The count that each cue gets when this one is followed by an outcome."""

    def init(self, design: Design, key: PRNGKeyArray | None) -> Map:
        shape = len(self.cue_labels), len(self.outcome_labels)
        return Map(Transitions.prior(*shape), Beliefs.prior(shape[1]), jnp.zeros(shape), ())

    def value(self, state: Map, step: Step) -> Scalar:
        cue, outcome = self.shown(step)
        reached = jnp.where(step.cue >= 0, state.transitions.leads_to(cue), outcome)
        return jnp.sum(reached * state.values.mean)

    def predict(self, state: Map, step: Step) -> Normal:
        gain = jnp.where(step.cue >= 0, self.gain(step), 1)
        noise = jnp.where(step.cue >= 0, self.cue_noise, self.eating_noise)
        return Normal(100 / PELLETS * gain * jnp.maximum(self.value(state, step), 0), noise)

    def gain(self, step: Step) -> Scalar:
        return self.cue_gain

    def shown(self, step: Step) -> tuple[Array, Array]:
        return one_hot(step.cue, len(self.cue_labels)), one_hot(
            step.outcome, len(self.outcome_labels)
        )

    def lesson(self, state: Map, step: Step) -> tuple[Float[Array, " outcome"], Scalar]:
        """How strongly each outcome is experienced, and with what reward."""
        (cue, outcome), is_probe = self.shown(step), step.phase == PROBE
        imagined = self.probe_learning * jnp.sum(cue[:, None] * state.usual, axis=0)
        reward = jnp.where(step.devalued > 0, self.devalued_reward, jnp.where(is_probe, 0, PELLETS))
        return jnp.where(is_probe, imagined, outcome * (step.phase != PREF2)), reward

    def update(self, state: Map, step: Step) -> Map:
        cue, delivered = self.shown(step)
        outcome, reward = self.lesson(state, step)
        return state._replace(
            transitions=state.transitions.crediting(self.credit(cue, step), outcome),
            values=state.values.observing(reward, self.value_rate * outcome),
            usual=jnp.where((cue[:, None] > 0) & (step.phase == COND), delivered, state.usual),
        )

    def latents(self, state: Map, step: Step) -> Mapping[str, Array]:
        found = {"prediction": self.predict(state, step).mean, "value": self.value(state, step)}
        for o, outcome in enumerate(self.outcome_labels):
            found[f"value_{outcome}"] = state.values.mean[o]
            found[f"variance_{outcome}"] = state.values.variance[o]
        for c, cue in enumerate(self.cue_labels):
            chances = state.transitions.leads_to(one_hot(jnp.asarray(c), len(self.cue_labels)))
            found |= {f"map_{cue}_{x}": chances[o] for o, x in enumerate(self.outcome_labels)}
        return found

    def _response_limits(self, cues: Mapping[str, Any]) -> tuple[Any, Any]:
        return response_limits(cues["cue"], self.largest_response)

    def prepare(self, trials: "Trials") -> "Trials":
        phase, cue, outcome, devalued, response = (
            trials.columns[name] for name in ("phase", "cue", "outcome", "devalued", "response")
        )
        is_probe = phase == PROBE
        has_cue = np.isin(phase, (COND, PROBE))
        most = self.largest_response
        trials.require(
            has_cue == (cue >= 0), "events of cond and probe need a cue, and no others have one."
        )
        trials.require(
            is_probe == (outcome < 0),
            "every event needs an outcome, except in the probe, which has none.",
        )
        trials.require(
            np.where(phase == DEV, np.isin(devalued, (0, 1)), np.isin(devalued, (-1, 0))),
            "devalued must be 0 or 1 in the dev phase, and 0 or empty in the others.",
        )
        trials.require(
            np.abs(response) <= most, f"a response must lie between -{most:g} and {most:g} percent."
        )
        trials.require(
            has_cue | (response >= 0) | np.isinf(most), "a share eaten cannot be negative."
        )
        blind = trials.per_unit(1 * (is_probe & trials.mark("scored"))) == 0
        return with_weights(trials, is_probe).leaving_open(blind, "imprecision", "probe_gain")


def with_weights(trials: "Trials", is_test: np.ndarray) -> "Trials":
    """For least squares, the few test trials weigh as much as the many before them."""
    stated = trials.columns.get("weight", np.full(len(is_test), -1.0))
    trials.require((stated >= 0) | (stated == -1), "a weight cannot be negative.")
    return trials.with_columns(
        weight=np.where(stated >= 0, stated, np.where(is_test, PROBE_WEIGHT, 1.0))
    )


class ImpreciseMap(Devaluation):
    """Hypothesis Ha. The value is V. Credit for an outcome leaks to every other cue c':

    φ[c, o] += transition_rate, and φ[c', o] += imprecision * transition_rate
    """

    transition_rate: Scalar = rate("η_t: pseudo-counts per transition")
    imprecision: Scalar = imprecision()

    def credit(self, cue: Float[Array, " cue"], step: Step) -> Float[Array, " cue"]:
        return self.transition_rate * (cue + self.imprecision * (step.phase == COND) * (1 - cue))


class Mixture(Devaluation):
    """Hypothesis Hb. The map is precise, φ[c, o] += value_rate, and mixes with model-free values f
    of the cue or else the outcome. In the probe the gain is also multiplied by probe_gain.

    value = model_free_weight * f + (1 - model_free_weight) * V

    f learns as m does, at model_free_rate: the cue's from the outcome's f, the outcome's from r.
    """

    probe_gain: Scalar = parameter(0, 1, typical=(0.3, 0.95), about="g_cp: forgetting in the probe")
    model_free_rate: Scalar = rate("η_mf: pseudo-observations per model-free update")
    model_free_weight: Scalar = parameter(0, 1, about="w: the model-free share of the value")

    def credit(self, cue: Float[Array, " cue"], step: Step) -> Float[Array, " cue"]:
        return self.value_rate * cue

    def init(self, design: Design, key: PRNGKeyArray | None) -> Map:
        habits = Beliefs.prior(len(self.cue_labels)), Beliefs.prior(len(self.outcome_labels))
        return super().init(design, key)._replace(habits=habits)

    def gain(self, step: Step) -> Scalar:
        return self.cue_gain * jnp.where(step.phase == PROBE, self.probe_gain, 1)

    def value(self, state: Map, step: Step) -> Scalar:
        of_cue, of_outcome = (
            jnp.sum(x * own.mean) for x, own in zip(self.shown(step), state.habits, strict=True)
        )
        planned = super().value(state, step)
        return planned + self.model_free_weight * (
            jnp.where(step.cue >= 0, of_cue, of_outcome) - planned
        )

    def update(self, state: Map, step: Step) -> Map:
        outcome, reward = self.lesson(state, step)
        of_cues, of_outcomes = state.habits
        next_value = jnp.sum(jnp.where(outcome > 0, of_outcomes.mean, 0))
        habits = (
            of_cues.observing(
                next_value, self.model_free_rate * outcome.sum() * self.shown(step)[0]
            ),
            of_outcomes.observing(reward, self.model_free_rate * outcome),
        )
        return super().update(state, step)._replace(habits=habits)

    def latents(self, state: Map, step: Step) -> Mapping[str, Array]:
        means = jnp.concatenate([beliefs.mean for beliefs in state.habits])
        labels = (*self.cue_labels, *self.outcome_labels)
        return {
            **super().latents(state, step),
            **{f"model_free_{x}": means[i] for i, x in enumerate(labels)},
        }
