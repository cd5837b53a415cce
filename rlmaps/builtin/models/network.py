"""A recurrent network that stands for whatever rule the subjects follow."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.builtin.models.columns import named_in
from rlmaps.core.model import Model, Role, Roles
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step
from rlmaps.errors import DataError, ModelError

TRAITS = 8
# The column with another model's log probabilities, which the network then only corrects.
START = "~~start"

Hidden = Float[Array, " hidden"]
Features = Float[Array, "feature action"]

_VALUE_RATES, _TRACE_RATES = np.array([[0.5], [0.15], [0.04]]), np.array([[0.4], [0.1]])
_ROWS = 4 + len(_VALUE_RATES) + 2 * len(_TRACE_RATES)
# Beyond this many, stimuli are known only by what was learned about them.
_MOST_NAMED = 32


class Memory(NamedTuple):
    """Summaries of the past that have no parameters. `rows` are kept for each stimulus."""

    rows: Float[Array, "stimulus row action"]
    last: Float[Array, " action"]
    reward: Scalar
    repeated: Scalar


class Weights(eqx.Module):
    """A gated recurrent unit (Cho et al. 2014), whose outputs weigh the actions' features.

    Inputs and traits drive the three gates, and the outputs directly.
    """

    of_inputs: Float[Array, "drive input"]
    of_traits: Float[Array, "drive trait"]
    offsets: Float[Array, " drive"]
    recurrent: Float[Array, "3*hidden hidden"]
    readout: Float[Array, "output hidden"]

    def drive(self, inputs: Float[Array, " input"], traits: Float[Array, " trait"]) -> Array:
        return self.of_inputs @ inputs + (self.of_traits @ traits + self.offsets)

    def advanced(self, hidden: Hidden, drive: Float[Array, " drive"]) -> Hidden:
        own, driven = jnp.split(self.recurrent @ hidden, 3), jnp.split(drive[: 3 * len(hidden)], 3)
        reset, keep = (0.5 + 0.5 * jnp.tanh(0.5 * (own[i] + driven[i])) for i in range(2))
        new = jnp.tanh(driven[2] + reset * own[2])
        return new + keep * (hidden - new)

    def logits(self, hidden: Hidden, drive: Array, features: Features) -> Float[Array, " action"]:
        outputs = self.readout @ hidden + drive[3 * len(hidden) :]
        return (outputs[: len(features), None] * features).sum(axis=0) + outputs[len(features) :]


class Network(Model):
    """A gated recurrent unit reads the history, and weighs a few features of each action: recent
    choices, their rewards, and values learned at three rates, all for the present stimulus.

    All subjects share its weights, and each has a few traits, which are standard normal. It is
    trained on the table that it first meets. Setting: network(predictors=contrast+laser).
    """

    trait: Float[Array, " trait"] = parameter(
        -10,
        10,
        typical=(-1.5, 1.5),
        prior="Normal(0, 1)",
        entries=lambda design: range(1, TRAITS + 1),
        about="how a subject differs from the others",
    )
    predictors: str = eqx.field(static=True, default="")
    weights: Weights | None = None
    # Each column that it reads as numbers, with its mean and standard deviation.
    scales: tuple[tuple[str, float, float], ...] = eqx.field(static=True, default=())

    @property
    def cues(self) -> Roles:  # type: ignore[override]
        return (Role("stimulus", optional=True), *named_in(self.predictors))

    def stored(self) -> dict[str, Any]:
        """All that training gave it, for a record."""
        weights = {x: np.asarray(y).tolist() for x, y in vars(self.require_weights()).items()}
        return {"predictors": self.predictors, "scales": [*map(list, self.scales)]} | weights

    def restored(self, stored: Mapping[str, Any]) -> "Network":
        arrays: Any = (np.array(stored[x.name], "f4") for x in dataclasses.fields(Weights))
        weights = Weights(*arrays)
        scales = tuple(map(tuple, stored["scales"]))
        return dataclasses.replace(
            self, predictors=stored["predictors"], weights=weights, scales=scales
        )

    def blank_memory(self, design: Design) -> Memory:
        rows = jnp.zeros((design.n_stimuli, _ROWS, design.n_actions))
        return Memory(rows, jnp.zeros(design.n_actions), jnp.zeros(()), jnp.zeros(()))

    def _standard(self, step: Step, name: str) -> Array:
        mean, sd = next(x[1:] for x in self.scales if x[0] == name)
        return jnp.clip((step.columns[name] - mean) / sd, -4, 4)

    def seen(self, memory: Memory, step: Step) -> tuple[Float[Array, " input"], Features]:
        """The inputs of the recurrent unit, and the features that it weighs."""
        stimuli, rows = step.design.n_stimuli, [memory.rows[step.stimulus]]
        rows += [memory.last[None]] * (stimuli > 1)
        rows += [step.columns[START][None]] if START in step.columns else []
        features = jnp.concatenate(rows)
        features -= features.mean(axis=1, keepdims=True)
        inputs = [features @ memory.last, memory.last, memory.reward, memory.repeated]
        inputs += [jnp.log1p(step.trial) / 2 - 1.5]
        inputs += [self._standard(step, x) for x, *_ in self.scales if x != "reward"]
        inputs += [jnp.arange(stimuli) == step.stimulus] * (1 < stimuli <= _MOST_NAMED)
        return jnp.hstack(inputs), features

    def remembered(self, memory: Memory, step: Step) -> Memory:
        has_reward = any(name == "reward" for name, *_ in self.scales)
        reward = jnp.where(step.teaches, self._standard(step, "reward") if has_reward else 0.0, 0.0)
        chosen, sizes = step.chosen, [1, 2, 3, 4, 4 + len(_VALUE_RATES), _ROWS - len(_TRACE_RATES)]
        last, _, _, tried, values, choices, rewards = jnp.split(memory.rows[step.stimulus], sizes)
        rows = (
            chosen,
            last,
            chosen * reward,
            tried + chosen * (1 - tried) / 3,
            values + _VALUE_RATES * chosen * step.teaches * (reward - values),
            choices + _TRACE_RATES * (chosen - choices),
            rewards + _TRACE_RATES * (chosen * reward - rewards),
        )
        table = memory.rows.at[step.stimulus].set(jnp.vstack(rows).astype(memory.rows.dtype))
        return Memory(table, chosen, reward, memory.last @ (2 * chosen - 1))

    def require_weights(self) -> Weights:
        if self.weights is None:
            raise ModelError(
                "A network must first be trained on data, and takes no parts or formulas. Fit it, "
                "and then give its fits as --parameters."
            )
        return self.weights

    def require_fit(self, inputs: int, design: Design) -> None:
        if self.require_weights().of_inputs.shape[1] != inputs:
            raise DataError(
                f"This network was not trained with {design.n_actions} actions and "
                f"{design.n_stimuli} stimuli."
            )

    def init(self, design: Design, key: PRNGKeyArray | None) -> tuple[Memory, Hidden]:
        return self.blank_memory(design), jnp.zeros(self.require_weights().readout.shape[1])

    def _step(self, state: tuple[Memory, Hidden], step: Step) -> tuple[Hidden, Array]:
        weights = jax.tree.map(jnp.asarray, self.weights)
        inputs, features = self.seen(state[0], step)
        self.require_fit(len(inputs), step.design)
        drive = weights.drive(inputs, self.trait)
        hidden = weights.advanced(state[1], drive)
        return hidden, weights.logits(hidden, drive, features) + step.columns.get(START, 0)

    def predict(self, state: tuple[Memory, Hidden], step: Step) -> Choice:
        return Choice(self._step(state, step)[1])

    def update(self, state: tuple[Memory, Hidden], step: Step) -> tuple[Memory, Hidden]:
        return state

    def remember(self, state: tuple[Memory, Hidden], step: Step) -> tuple[Memory, Hidden]:
        return self.remembered(state[0], step), self._step(state, step)[0]

    def latents(self, state: tuple[Memory, Hidden], step: Step) -> Mapping[str, Array]:
        return {f"hidden_{i + 1}": x for i, x in enumerate(self._step(state, step)[0])}
