"""The log-likelihood of every stretch of learning, with its gradient from one forward pass.

An episode runs from one reset to the next. Each is a lane, so a few long subjects still fill the
vector registers.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from rlmaps.data.trials import Trials, Units
from rlmaps.engine.batches import current_code
from rlmaps.engine.choice import served
from rlmaps.engine.protocol import Evaluation, Likelihood, Wanted, kinds_of
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import power_of_two

_BLOCK = 128


def split_at_resets(trials: Trials) -> tuple[Trials, Units]:
    """Trials whose units are the episodes, and the unit that each episode is from."""
    starts = np.union1d(trials.starts, np.flatnonzero(trials.mark("reset")))
    unit = np.searchsorted(trials.starts, starts[:-1], side="right") - 1
    columns = {name: column for name, column in trials.columns.items() if name != "reset"}
    labels = pd.DataFrame({"episode": range(len(unit))})
    return dataclasses.replace(
        trials, columns=columns, starts=starts, labels=labels, left_open={}
    ), unit


class Episodes(eqx.Module):
    """Call it, in 64 bits, with the free coefficients of each episode."""

    likelihood: Likelihood = eqx.field(static=True)
    places: tuple[int, ...] = eqx.field(static=True)
    columns: dict[str, Array]
    first: Int[Array, " episode"]
    length: Int[Array, " episode"]
    fixed: Float[Array, " coefficient"]
    by_length: Int[Array, " episode"] | None

    @classmethod
    def of(
        cls,
        model_map: ParameterMap,
        free: Sequence[str],
        fixed: dict[str, float],
        trials: Trials,
        informative: bool = False,
        differentiated: bool = True,
    ) -> "Episodes":
        padding = max(power_of_two(trials.starts[-1]), 1 << 15) - trials.starts[-1]
        columns: Any = {
            name: np.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1))
            for name, x in trials.columns.items()
        }
        lengths, places = trials.lengths, tuple(map(model_map.names.index, free))
        wanted = Wanted(
            model_map, places * differentiated, kinds_of(columns), informative, varied=places
        )
        likelihood = served(wanted, current_code(model_map, columns)).likelihood
        coefficients = np.array([fixed.get(name, 0.0) for name in model_map.names])
        return cls(
            likelihood,
            places,
            *jax.device_put(
                (
                    likelihood.prepared(
                        np.tile(coefficients, (len(lengths), 1)), columns, trials.firsts, lengths
                    ),
                    trials.starts[:-1].astype(np.int32),
                    lengths.astype(np.int32),
                    coefficients,
                    np.argsort(lengths) if len(lengths) > 2 * _BLOCK and np.ptp(lengths) else None,
                )
            ),
        )

    def __call__(self, values: Float[Array, "free episode"]) -> Float[Array, " episode"]:
        return _logliks(self, values)

    def evaluate(self, values: Float[Array, "free episode"]) -> Evaluation:
        lanes = values, self.first, self.length
        in_blocks = _in_blocks(self.likelihood, self.places, hardware.current().is_cpu)
        if self.by_length is None:
            return in_blocks(self.columns, self.fixed, *lanes)
        ordered = (x[..., self.by_length] for x in lanes)
        found = in_blocks(self.columns, self.fixed, *ordered)
        return jax.tree.map(
            lambda x: jnp.zeros_like(x).at[..., self.by_length].set(x, unique_indices=True), found
        )

    def at_points(self, values: Float[Array, "free episode point"]) -> Evaluation:
        """An episode's points lie side by side, as they take equally long."""
        _, episodes, count = values.shape
        order = self.by_length
        repeated = dataclasses.replace(
            self,
            first=self.first.repeat(count),
            length=self.length.repeat(count),
            by_length=None
            if order is None
            else (order[:, None] * count + np.arange(count)).ravel(),
        )
        found = repeated.evaluate(values.reshape(-1, episodes * count))
        return jax.tree.map(lambda x: x.reshape(*x.shape[:-1], episodes, count), found)


@jax.custom_jvp
def _logliks(episodes: Episodes, values: Array) -> Array:
    return -episodes.evaluate(values).loss


@_logliks.defjvp
def _logliks_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    found = primals[0].evaluate(primals[1])
    return -found.loss, -jnp.sum(found.gradient * tangents[1], axis=0)


@functools.lru_cache(maxsize=32)
def _in_blocks(likelihood: Likelihood, places: tuple[int, ...], is_cpu: bool) -> Any:
    """Evaluates lanes in blocks that fit the cache. Under `vmap` the batch becomes more lanes."""

    def one_block(
        columns: Any, fixed: Array, values: Array, first: Array, length: Array
    ) -> Evaluation:
        coefficients = [jnp.full(len(first), x) for x in fixed]
        for i, value in zip(places, values, strict=True):
            coefficients[i] = value
        return likelihood(coefficients, columns, first, length, single=False)

    @jax.custom_batching.custom_vmap
    @jax.jit
    def evaluate(columns: Any, fixed: Array, *lanes: Array) -> Evaluation:
        count = lanes[0].shape[-1]
        blocks = -(-count // _BLOCK) if count > 2 * _BLOCK and is_cpu else 1
        size = -(-count // (8 * blocks)) * 8
        padded = [
            jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, blocks * size - count)], "edge")
            for x in lanes
        ]
        if blocks == 1:
            return jax.tree.map(lambda x: x[..., :count], one_block(columns, fixed, *padded))
        stacked = [jnp.moveaxis(x.reshape(*x.shape[:-1], blocks, size), -2, 0) for x in padded]
        found = jax.lax.map(lambda block: one_block(columns, fixed, *block), stacked)
        return jax.tree.map(
            lambda x: jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], blocks * size)[..., :count],
            found,
        )

    @evaluate.def_vmap
    def _(size: int, mapped: Any, *arguments: Any) -> tuple[Evaluation, Any]:
        # A branch maps all its operands, although every member of the batch has the same data.
        shared = jax.tree.map(lambda x, on: x[0] if on else x, arguments[:2], tuple(mapped[:2]))
        pairs = zip(arguments[2:], mapped[2:], strict=True)
        batched = [x if on else jnp.broadcast_to(x, (size, *x.shape)) for x, on in pairs]
        count = batched[0].shape[-1]
        found = evaluate(
            *shared,
            *(jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], size * count) for x in batched),
        )
        found = jax.tree.map(
            lambda x: jnp.moveaxis(x.reshape(*x.shape[:-1], size, count), -2, 0), found
        )
        return found, jax.tree.map(lambda _: True, found)

    return evaluate
