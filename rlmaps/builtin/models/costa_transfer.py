"""The imprecise map in Pavlovian-to-instrumental transfer (Costa et al. 2023)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rlmaps.builtin.models.costa import PELLETS, imprecision, rate, with_weights
from rlmaps.builtin.models.maps import Beliefs, Transitions, one_hot
from rlmaps.core.model import Model, Role
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Normal
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

PHASES = ("pavlovian", "instrumental", "test")
PAVLOVIAN, INSTRUMENTAL, TEST = range(3)
MEASURES = ("elevation", "same", "different")
ELEVATION, SAME, DIFFERENT = range(3)
USUAL_PAIRINGS = (4, 30)
MOST_PAIRINGS = 60
RATIOS = (0, 1)

# Two cues and then two levers lead to the two outcomes.
State = tuple[Transitions, Beliefs]


class ImpreciseTransfer(Model):
    """The rules of imprecise_map, with two cues, two levers and two outcomes worth 2 each. A row is
    a session: 4 alternating `pairings` of each cue, or 30 presses of one lever and then of the
    other. Only Pavlovian credit leaks. With V the value of a cue or lever, averaged over them:

    elevation ~ Normal(0.5 + (max_elevation - 0.5) * max(V / 2, 0), noise)

    In the test a cue c favours the lever k with which it shares successor states s:

    u[k] = Σ_s P(s | c) φ[k, s] / (φ[1, s] + φ[2, s])
    same ~ Normal(u[c] / (u[1] + u[2]), noise), and different has 1 less that mean
    """

    max_elevation: Scalar = parameter(
        0, 1, typical=(0.65, 0.95), about="M: elevation at full value"
    )
    value_rate: Scalar = rate("η_mb: pseudo-observations per outcome")
    transition_rate: Scalar = rate("η_t: pseudo-counts per transition")
    imprecision: Scalar = imprecision()
    noise: Scalar = parameter(
        1e-5, typical=(0.03, 0.07), prior="LogNormal(-3, 1)", about="SD of a ratio"
    )

    cues = (
        Role("phase", labels=PHASES),
        "session",
        Role("measure", labels=MEASURES),
        Role("pairings", optional=True, may_be_empty=True),
        Role("weight", optional=True, may_be_empty=True),
    )
    response = "response"
    outcomes = ()
    order = ("phase", "session", "measure")
    learns_without_response = True
    learns_across_sessions = True

    def init(self, design: Design, key: PRNGKeyArray | None) -> State:
        return Transitions.prior(4, 2), Beliefs.prior(2)

    def _after(self, state: State, step: Step, counts: tuple[Array, Array]) -> State:
        """The state after this many pairings of the session's first source, and of its second."""
        transitions, values = state
        for k, count in enumerate(counts):
            own, outcome = self._source(step, k), one_hot(jnp.asarray(k), 2)
            leak = self.imprecision * (step.phase == PAVLOVIAN) * self._source(step, 1 - k)
            transitions = transitions.crediting(
                count * self.transition_rate * (own + leak), outcome
            )
            values = values.observing(jnp.asarray(PELLETS), count * self.value_rate * outcome)
        return transitions, values

    def _source(self, step: Step, k: int) -> Array:
        return one_hot(2 * (step.phase == INSTRUMENTAL) + k, 4)

    def _pairings(self, step: Step) -> Array:
        usual = jnp.where(step.phase == PAVLOVIAN, *USUAL_PAIRINGS)
        stated = step.columns.get("pairings", -1)
        return jnp.where(stated > 0, stated, usual)

    def _elevation(self, state: State, step: Step) -> Scalar:
        pairings, alternates = self._pairings(step), step.phase == PAVLOVIAN

        def pair(done: Array) -> Scalar:
            firsts = done, jnp.where(alternates, done + 1, pairings)
            seconds = jnp.where(alternates, done, 0), done
            total = jnp.zeros(())
            for k, counts in enumerate(zip(firsts, seconds, strict=True)):
                transitions, values = self._after(state, step, counts)
                total += jnp.maximum(
                    jnp.sum(transitions.leads_to(self._source(step, k)) * values.mean), 0
                )
            return jnp.where(done < pairings, total, 0)

        slots = MOST_PAIRINGS if "pairings" in step.columns else max(USUAL_PAIRINGS)
        value = jax.vmap(pair)(jnp.arange(slots)).sum() / (2 * pairings)
        return 0.5 + (self.max_elevation - 0.5) * value / PELLETS

    def _same(self, transitions: Transitions) -> Scalar:
        levers = transitions.counts[2:]
        # Both levers lead to the cues and levers alike, so those states add half their chance.
        favours = levers / levers.sum(axis=0) - 0.5
        chances = [transitions.leads_to(one_hot(jnp.asarray(cue), 4)) for cue in range(2)]
        return 0.5 + (jnp.sum(chances[0] * favours[0]) + jnp.sum(chances[1] * favours[1])) / 2

    def predict(self, state: State, step: Step) -> Normal:
        same = self._same(state[0])
        at_test = jnp.where(step.measure == SAME, same, 1 - same)
        return Normal(
            jnp.where(step.phase == TEST, at_test, self._elevation(state, step)), self.noise
        )

    def update(self, state: State, step: Step) -> State:
        count = self._pairings(step) * (step.phase != TEST)
        return self._after(state, step, (count, count))

    def latents(self, state: State, step: Step) -> Mapping[str, Array]:
        transitions, values = state
        found = {"prediction": self.predict(state, step).mean}
        for o in range(2):
            found |= {f"value_O{o + 1}": values.mean[o], f"variance_O{o + 1}": values.variance[o]}
        for k, source in enumerate(("CS1", "CS2", "L1", "L2")):
            chances = transitions.leads_to(one_hot(jnp.asarray(k), 4))
            found |= {f"map_{source}_O{o + 1}": chances[o] for o in range(2)}
        return found

    def _response_limits(self, cues: Mapping[str, Any]) -> tuple[Any, Any]:
        return RATIOS

    def prepare(self, trials: "Trials") -> "Trials":
        phase, measure, response = (
            trials.columns[name] for name in ("phase", "measure", "response")
        )
        is_test = phase == TEST
        trials.require(
            is_test != (measure == ELEVATION),
            "the measure is same or different in the test, and elevation before it.",
        )
        trials.require((response >= 0) & (response <= 1), "a response is a ratio, from 0 to 1.")
        if "pairings" in trials.columns:
            allowed = np.isin(trials.columns["pairings"], [-1, *range(1, MOST_PAIRINGS + 1)])
            trials.require(allowed, f"pairings must be a whole number from 1 to {MOST_PAIRINGS}.")
        trials.require(
            ~is_test | trials.per_step(trials.per_unit(1 * (phase == INSTRUMENTAL)) > 0),
            "this rat has no instrumental sessions to transfer to. Add a row for each; its "
            "response may be empty.",
        )
        blind = trials.per_unit(1 * (is_test & trials.mark("scored"))) == 0
        return with_weights(trials, is_test).leaving_open(blind, "imprecision")
