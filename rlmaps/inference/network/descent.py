"""Gradient descent on a network's weights and its subjects' traits.

Traits have normal posteriors, fitted by their evidence lower bound (Kingma & Welling 2014). So a
subject with few trials stays near the others, with no penalty to choose.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from rlmaps.builtin.models.network import TRAITS, Weights
from rlmaps.engine.compiling import CompiledOnce
from rlmaps.inference.network.streams import Streams

RATE, TRAIT_RATE = 0.01, 0.05
_AT_ONCE = 100
_OPTIMISER = optax.chain(optax.zero_nans(), optax.scale_by_adam(b2=0.99))


class Learned(NamedTuple):
    weights: Weights
    means: Float[Array, "unit trait"]
    log_sds: Float[Array, "unit trait"]


class _State(NamedTuple):
    learned: Learned
    moments: Any
    hidden: Any
    checked: Any


class _Pace(NamedTuple):
    """The learning rates fall to 0 along a cosine, over so many `updates`."""

    updates: Any
    rate: Any
    trait_rate: Any
    penalty: Any
    noise: Any


def blank(streams: Streams, size: int, seed: int) -> Weights:
    """Its outputs are 0, so it begins at chance, or at the model that it corrects."""
    random, inputs = np.random.default_rng(seed), streams.inputs.shape[2]
    outputs = sum(streams.features.shape[2:4])

    def of_gates(columns: int, sd: float) -> np.ndarray:
        return np.pad(random.normal(0, sd, (3 * size, columns)), [(0, outputs), (0, 0)])

    arrays: Any = (
        of_gates(inputs, inputs**-0.5),
        of_gates(TRAITS, 0.1),
        np.zeros(3 * size + outputs),
        random.normal(0, 0.5 * size**-0.5, (3 * size, size)),
        np.zeros((outputs, size)),
    )
    return Weights(*(x.astype("f4") for x in arrays))


def updates_for(streams: Streams) -> int:
    return int(np.clip(40 * len(streams.unit), 600, 4000))


def descend(
    weights: Weights, streams: Streams, units: int, penalty: float | None, seed: int
) -> tuple[Learned, float]:
    """With the log-likelihood of the checked steps. Without a `penalty`, only traits move."""
    (batches, lanes), updates = streams.unit.shape, updates_for(streams)
    learned = Learned(weights, *np.zeros((2, units, TRAITS), "f4"))
    hidden = np.zeros((weights.readout.shape[1], lanes), "f4")
    with jax.enable_x64(False):
        state = _State(learned, _OPTIMISER.init(learned), hidden, np.float32(0))
        rate = RATE * (penalty is not None)
        pace = _Pace(*np.array([updates, rate, TRAIT_RATE, penalty or 0, 1], "f4"))
        given = streams, weights, np.uint32(seed)
        for first in range(0, updates, _AT_ONCE):
            ends = np.array([first, min(first + _AT_ONCE, updates)], "i4")
            state = jax.block_until_ready(_advance(state, given, pace, *ends))
        still = pace._replace(**dict.fromkeys(("rate", "trait_rate", "noise"), np.float32(0)))
        ends = np.array([updates, updates + batches], "i4")
        checked = _advance(state._replace(checked=np.float32(0)), given, still, *ends).checked
    return jax.device_get(state.learned), float(checked)


@CompiledOnce
def _advance(state: _State, given: Any, pace: _Pace, first: Array, last: Array) -> _State:
    streams, initial, seed = given
    return lax.fori_loop(
        first, last, functools.partial(_update, streams, initial, seed, pace), state
    )


def _update(
    streams: Streams,
    initial: Weights,
    seed: Array,
    pace: _Pace,
    count: Int[Array, ""],
    state: _State,
) -> _State:
    batches = len(streams.unit)
    batch = jax.tree.map(lambda x: x[count % batches], streams)
    # After its last window, a lane goes on with the next lane's first.
    hidden = jnp.where(count % batches == 0, jnp.roll(state.hidden, 1, axis=1), state.hidden)
    key = jax.random.fold_in(jax.random.key(seed), count)
    noise = pace.noise * jax.random.normal(key, (len(batch.unit), TRAITS))

    def cost(learned: Learned) -> tuple[Array, Any]:
        means, log_sds = learned.means[batch.unit], learned.log_sds[batch.unit]
        traits = (means + jnp.exp(log_sds) * noise).T
        logliks, after = _logliks(learned.weights, traits, hidden * batch.carries, batch)
        divergence = 0.5 * (means**2 + jnp.exp(2 * log_sds)) - log_sds
        # Pulled toward 0, units would fall silent before the readout could use them.
        changes = jax.tree.map(jnp.subtract, learned.weights, initial)
        squares = sum((x**2).sum() for x in jax.tree.leaves(changes))
        total = batch.share @ divergence.sum(axis=1) - (logliks * batch.trained).sum()
        return total + pace.penalty * squares / (2 * batches), (logliks, after)

    slopes, (logliks, hidden) = jax.grad(cost, has_aux=True)(state.learned)
    steps, moments = _OPTIMISER.update(slopes, state.moments)
    falling = 0.5 + 0.5 * jnp.cos(jnp.pi * count / pace.updates)
    rates = pace.rate, pace.trait_rate, pace.trait_rate
    moved = (
        jax.tree.map(lambda x, step, rate=rate: x - falling * rate * step, old, step)
        for old, step, rate in zip(state.learned, steps, rates, strict=True)
    )
    return _State(Learned(*moved), moments, hidden, state.checked + (logliks * batch.checked).sum())


def _logliks(
    weights: Weights, traits: Array, hidden: Array, batch: Streams
) -> tuple[Float[Array, "step lane"], Array]:
    """Lanes are the last axis, and all that is not recurrent is done outside the loop."""

    def on_lanes(function: Any) -> Any:
        return jax.vmap(function, -1, -1)

    def step(hidden: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
        after = on_lanes(weights.advanced)(hidden, given[0])
        return jnp.where(given[1], after, hidden), after

    drives = jax.vmap(on_lanes(weights.drive), (0, None))(batch.inputs, traits)
    hidden, states = lax.scan(step, hidden, (drives[:, : 3 * len(hidden)], batch.responded))
    logits = jax.vmap(on_lanes(weights.logits))(states, drives, batch.features) + batch.start
    return jnp.where(batch.chosen, jax.nn.log_softmax(logits, axis=1), 0).sum(axis=1), hidden
