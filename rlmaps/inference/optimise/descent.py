"""The compiled part of a fit: a few optimiser steps on blocks of lanes.

A lane is one start for one unit. Its whole state is one row of a matrix, so that the host can
drop finished lanes and refill a block by indexing.
"""

import functools
import pickle
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from rlmaps.core.packing import packed
from rlmaps.engine.choice import current_engine, served
from rlmaps.engine.compiling import CompiledOnce
from rlmaps.engine.protocol import Evaluation, Wanted
from rlmaps.inference.optimise.fisher import fisher_scoring, quasi_newton
from rlmaps.inference.optimise.stepper import DONE, RUNNING, Best, Iterate, Objective, Stepper
from rlmaps.parameters.priors import Prior
from rlmaps.runtime import hardware

Packed = Float[np.ndarray, "lane field"]

_BLOCKS = 16
_NARROW = 4096


class Descent:
    """Advances lanes, packed as rows. `at` holds each field's columns in such a row."""

    def __init__(
        self,
        wanted: Wanted,
        code: str,
        priors: tuple[Prior, ...],
        optimizer: optax.GradientTransformation | None,
    ) -> None:
        self._engine, self.likelihood, self.remark = served(wanted, code)
        self._arguments = wanted, code, priors, optimizer
        default = quasi_newton if self.likelihood.is_gradient_only else fisher_scoring
        self._free, self.stepper = wanted.free, Stepper(optimizer or default(), priors)
        model_map, free = wanted.model_map, wanted.free
        scalar, vector = np.zeros(()), np.zeros(len(free))
        matrix = np.zeros((len(free), len(free)))
        objective = Objective(
            scalar, scalar, np.zeros(len(model_map.names)), vector, vector, vector, vector
        )
        best = Best(vector, scalar, scalar, scalar, vector, matrix, vector if priors else None)
        self._blank = Iterate(
            objective,
            best,
            vector,
            scalar,
            scalar,
            jax.eval_shape(self.stepper.init, objective, vector),
        )
        kinds_of_lane, structure = jax.tree.flatten(self._blank)
        ends = np.cumsum([kind.size for kind in kinds_of_lane])
        places = [
            slice(end - kind.size, end) if kind.shape else end - 1
            for kind, end in zip(kinds_of_lane, ends, strict=True)
        ]
        self.at: Iterate = jax.tree.unflatten(structure, places)
        self.width = int(ends[-1])
        self._advance_blocks = CompiledOnce(self.advance_blocks)

    def __reduce__(self) -> tuple[Any, ...]:
        """Equal bytes give a worker the same object, so that it compiles once."""
        return _unpacked, (self._packed,)

    @functools.cached_property
    def _packed(self) -> bytes:
        return packed(self._arguments)

    def advance(
        self,
        rows: Packed,
        lanes: Int[np.ndarray, " lane"],
        columns: dict[str, Array],
        steps: int,
        tolerance: float,
        single: bool,
    ) -> None:
        """Take up to `steps` steps in these rows, in place; in float32 if `single`."""
        # Every part is sent before the first is awaited, so the device never waits for the host.
        sent = []
        while len(lanes):
            devices, blocks, block = self._shape(len(lanes))
            own, lanes = np.split(lanes, [devices * blocks * block])
            shares = np.array_split(own, devices)
            used = -(-len(shares[0]) // block)
            part = np.empty((devices, blocks * block, self.width))
            for target, share in zip(part, shares, strict=True):
                rows.take(share, axis=0, out=target[: len(share)], mode="clip")
                target[len(share) : used * block] = rows[own[-1]]
                target[len(share) : used * block, self.at.status] = DONE
            settings = np.array([used, steps, tolerance, single], float)
            result = self._advance_blocks(part.reshape(-1, block, self.width), columns, settings)
            sent.append((result, shares))
        for result, shares in sent:
            sources = np.asarray(result).reshape(len(shares), -1, self.width)
            for source, share in zip(sources, shares, strict=True):
                rows[share] = source[: len(share)]

    def _shape(self, count: int) -> tuple[int, int, int]:
        """The devices, the blocks for each, and the lanes in a block, for one call."""
        here = hardware.current()
        if here.is_cpu:
            return len(here.devices), _BLOCKS, self.likelihood.lanes_at_once
        # A step costs its kernel launches whatever the width, but each width costs a compilation.
        wide = self.widest_block
        return len(here.devices), 1, min(wide, _NARROW) if count <= 4 * _NARROW else wide

    @property
    def widest_block(self) -> int:
        """On an accelerator."""
        return hardware.current().room_for(
            4 * self.likelihood.lane_bytes + 32 * self.width, 1 << 17
        )

    def digest(self, columns: dict[str, Array]) -> str:
        devices, blocks, block = self._shape(1)
        rows = np.empty((devices * blocks, block, self.width))
        return self._advance_blocks.digest(rows, columns, np.zeros(4))

    def advance_blocks(self, rows: Array, columns: dict[str, Array], settings: Array) -> Array:
        return hardware.current().sharded(self.on_device, rows, columns, settings, axis=0)

    def on_device(self, rows: Array, columns: dict[str, Array], settings: Array) -> Array:
        """Rows by block. The settings are the blocks in use, and the rest of `advance`'s."""
        (blocks, steps, tolerance, single), count = settings, rows.shape[1]

        def one_block(index: Array, rows: Array) -> Array:
            def iterate(carry: tuple[Array, Iterate]) -> tuple[Array, Iterate]:
                return carry[0] + 1, self._iterate(carry[1], columns, tolerance, single > 0)

            _, lanes = lax.while_loop(
                lambda c: (c[0] < steps) & (c[1].status.min() == RUNNING),
                iterate,
                (jnp.zeros(()), self._unpack(rows[index].T)),
            )
            leaves = [x.reshape(-1, count).astype(float) for x in jax.tree.leaves(lanes)]
            return lax.dynamic_update_index_in_dim(rows, jnp.concatenate(leaves).T, index, 0)

        return lax.fori_loop(0, blocks.astype(int), one_block, rows)

    def _unpack(self, fields: Array) -> Iterate:
        return jax.tree.map(
            lambda kind, at: fields[at].reshape(*kind.shape, fields.shape[1]).astype(kind.dtype),
            self._blank,
            self.at,
        )

    def _iterate(
        self, lanes: Iterate, columns: dict[str, Array], tolerance: Array, single: Array
    ) -> Iterate:
        """One step in every lane. All arrays have the lanes on their last axis."""

        def evaluate(columns: Any, objective: Objective, point: Array, single: bool) -> Evaluation:
            coefficients = list(objective.coefficients)
            for i, value in zip(
                self._free, objective.scale * objective.linear_width * jnp.sinh(point), strict=True
            ):
                coefficients[i] = value
            first, length = objective.first.astype(np.int32), objective.length.astype(np.int32)
            return self.likelihood(coefficients, columns, first, length, single=single)

        tolerances = jnp.full(lanes.status.shape, tolerance)
        if self.stepper.uses_information:
            branches = [functools.partial(evaluate, columns, single=x) for x in (True, False)]
            if self.likelihood.has_single_precision:
                found = lax.cond(single, *branches, lanes.objective, lanes.point)
            else:
                found = branches[1](lanes.objective, lanes.point)
            one = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), (lanes, found, tolerances)
            )
            step, loop = self._engine.on_lanes(self.stepper.step, *one)
            # A loop that XLA cannot tell runs once, to have the optimiser fused as well.
            once = (tolerance >= 0).astype(np.int32)
            return loop(once, lambda _, now, given: step(now, *given), lanes, (found, tolerances))
        precise = functools.partial(evaluate, single=False)
        for_line_search = functools.partial(_for_one_lane(precise), columns)
        return jax.vmap(functools.partial(self.stepper.step, evaluate=for_line_search), -1, -1)(
            lanes, precise(columns, lanes.objective, lanes.point), tolerances
        )


_tracing = threading.Lock()


@functools.lru_cache(maxsize=32)
def _kept(engine: int, *arguments: Any) -> Descent:
    return Descent(*arguments)


def descent_for(*arguments: Any) -> Descent:
    """The same `Descent` for the same problem, in every thread, so that it compiles once."""
    with _tracing:
        return _kept(id(current_engine()), *arguments)


_loaded = functools.lru_cache(maxsize=32)(pickle.loads)


def _unpacked(arguments: bytes) -> Descent:
    return descent_for(*_loaded(arguments))


def _for_one_lane(evaluate: Callable[..., Evaluation]) -> Callable[..., Evaluation]:
    """A function of the columns and one lane that, under `vmap`, evaluates all lanes at once."""

    def together(size: int, mapped: Any, columns: Any, *lane: Any) -> tuple[Evaluation, Any]:
        def lanes_last(x: Array, is_mapped: bool) -> Array:
            return jnp.moveaxis(x if is_mapped else jnp.broadcast_to(x, (size, *x.shape)), 0, -1)

        # A branch inside a line search maps all its operands, although every lane has the same.
        shared = jax.tree.map(lambda x, is_mapped: x[0] if is_mapped else x, columns, mapped[0])
        found = evaluate(shared, *jax.tree.map(lanes_last, lane, tuple(mapped[1:])))
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), found), jax.tree.map(
            lambda _: True, found
        )

    # `jit` keeps constants inside, where such a branch cannot map them.
    @jax.custom_batching.custom_vmap
    @jax.jit
    def alone(columns: Any, objective: Objective, point: Array) -> Evaluation:
        found = evaluate(columns, *jax.tree.map(lambda x: x[..., None], (objective, point)))
        return jax.tree.map(lambda x: x[..., 0], found)

    alone.def_vmap(together)
    return alone
