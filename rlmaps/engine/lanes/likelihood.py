"""The loss, its gradient and its information for many lanes, in one forward pass.

Derivatives travel with the state through the steps, so nothing is stored per step. Each lane
reads its subject's steps from the unpadded columns.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Float, Int

from rlmaps.core.dependencies import dependencies
from rlmaps.data.trials import Units
from rlmaps.engine.lanes.function import LaneFunction
from rlmaps.engine.lanes.loops import fused_loop, store
from rlmaps.engine.lanes.replayed import Replay
from rlmaps.engine.protocol import Columns, Evaluation, Loop, Wanted
from rlmaps.engine.reference import plain_loop
from rlmaps.engine.step import TracedStep
from rlmaps.runtime.chunks import power_of_two

# For each free coefficient, the derivatives of the outputs that it reaches, by their position.
Tangents = list[dict[int, Array]]
# It goes forward only, and drops whatever no result depends on.
_UNSERVED = {"custom_vjp_call", "debug_print", "debug_callback"}
# The lanes of a block should fit the cache.
_LARGE_LANE, _HUGE_LANE = 1 << 11, 1 << 14


class LaneLikelihood:
    """Learning that no free parameter touches is replayed once, and kept as columns."""

    is_gradient_only, has_single_precision = False, True

    def __init__(self, wanted: Wanted) -> None:
        self._model_map, self.free, self._informative = (
            wanted.model_map,
            wanted.free,
            wanted.information,
        )
        traced = TracedStep(wanted.model_map, wanted.kinds)
        if unserved := traced.operations & _UNSERVED:
            raise NotImplementedError(f"it uses {min(unserved).removesuffix('_call')}.")
        coefficients, leaves, row = traced.coefficients, traced.leaves, traced.row
        self._start, self._step = traced.start, traced.step
        self.has_information = traced.has_information
        self._replay = Replay.of(self._start, self._step, (*self.free, *wanted.varied))
        if self._replay:
            leaves, row = [], row | self._replay.kinds
            self._start = jax.make_jaxpr(lambda _: [])(coefficients)
            self._step = jax.make_jaxpr(self._replay.respond)(coefficients, leaves, row)
        self._n_state, self._row = len(leaves), row
        self._idle = self._find_idle(len(row))
        self._reach = self._find_reach(len(row))
        self._begin = LaneFunction(self._differentiate_start, coefficients)
        tangents = [{k: leaves[k] for k in self._moved(i) if k < len(leaves)} for i in self.free]
        self._advance = LaneFunction(
            self._differentiate_step, coefficients, leaves, tangents, row, np.True_
        )
        self.slow_operations = self._advance.slow_operations
        draws = any(name.startswith("random_") for name in traced.operations)
        if draws and not (self._begin.is_plain and self._advance.is_plain):
            raise NotImplementedError("it draws random numbers in a way that has no fast form.")
        self.lane_bytes = size = self._advance.input_bytes
        self.step_bytes = 256 * bool(self._replay)
        self.lanes_at_once = 128 if size < _LARGE_LANE else 64 if size < _HUGE_LANE else 16

    def prepared(
        self, coefficients: np.ndarray, columns: Columns, first: Units, length: Units
    ) -> Columns:
        replayed = self._replay(coefficients, columns, first, length) if self._replay else {}
        return columns | replayed

    def try_out(self) -> None:
        """Raise whatever running it would."""
        columns = {name: np.zeros((8, *x.shape), x.dtype) for name, x in self._row.items()}
        given = list(np.ones((len(self._model_map.names), 8))), columns, *np.ones((2, 8), np.int32)
        jax.eval_shape(functools.partial(self, single=True), *given)

    def __call__(
        self,
        coefficients: list[Float[Array, " lane"]],
        columns: dict[str, Array],
        first: Int[Array, " lane"],
        length: Int[Array, " lane"],
        *,
        single: bool,
    ) -> Evaluation:
        n, size = len(self.free), len(self.free) * self._informative
        pairs = list(itertools.combinations_with_replacement(range(size), 2))

        def body(t: Array, carry: Any, constants: Any) -> Any:
            (state, tangents, sums, rows), (coefficients, columns, length) = carry, constants
            row = {name: _take_lanes(column, rows, dtype) for name, column in columns.items()}
            state, tangents, terms = self._advance(
                coefficients, state, tangents, row, t < length, single=single
            )
            # Stored apart from 64-bit numbers, as the rows are, float32 can fill the registers.
            loss = store(terms[0]) if single else terms[0]
            added = [a + b for a, b in zip(sums, [loss, *terms[1:]], strict=True)]
            # Rows that are carried get worked out for all lanes at once, and not in each look-up.
            return state, tangents, added, rows + (t + 1 < length)

        dtype = np.float32 if single else np.float64
        coefficients = [x.astype(dtype) for x in coefficients]
        # The loss adds up in float64 either way, or long sessions would drown small differences.
        sums = [jnp.zeros(len(first), np.float64)]
        sums += [jnp.zeros(len(first), dtype)] * (len(self.free) + len(pairs))
        carry = (
            *self._begin(coefficients, single=single, lanes=len(first)),
            sums,
            first.astype(np.uint32),
        )
        constants = coefficients, columns, length
        loop: Loop = fused_loop if self._advance.is_plain else plain_loop
        _, _, totals, _ = loop(length.max(), body, carry, constants)
        stacked = jnp.stack([x.astype(np.float64) for x in totals])
        place = np.zeros((size, size), int)
        for k, (i, j) in enumerate(pairs):
            place[i, j] = place[j, i] = 1 + n + k
        return Evaluation(stacked[0], stacked[1 : 1 + n], stacked[place])

    def _find_idle(self, n_columns: int) -> set[int]:
        """Parts of the state that never affect the likelihood, such as those for latents."""
        n, none = self._n_state, [set[int]()]
        tags = none * len(self._model_map.names) + [{k} for k in range(n)] + none * n_columns
        reads = dependencies(self._step.jaxpr, tags)
        needed = set().union(*reads[n:])
        while more := set().union(*(reads[k] for k in needed)) - needed:
            needed |= more
        return set(range(n)) - needed

    def _find_reach(self, n_columns: int) -> list[set[int]]:
        """The coefficients that each output of a step depends on, once learning is under way."""
        own = [{i} for i in range(len(self._model_map.names))]
        state = dependencies(self._start.jaxpr, own, differentiable=True)
        while True:
            tags = own + state + [set()] * n_columns
            reach = dependencies(self._step.jaxpr, tags, differentiable=True)
            grown = [old | new for old, new in zip(state, reach, strict=False)]
            if grown == state:
                return state + reach[len(state) :]
            state = grown

    def _moved(self, coefficient: int) -> list[int]:
        return [
            k for k, reach in enumerate(self._reach) if coefficient in reach and k not in self._idle
        ]

    def _differentiate_start(self, coefficients: list[Array]) -> tuple[list[Array], Tangents]:
        tangents = []
        for i in self.free:
            wanted = [k for k in self._moved(i) if k < self._n_state]
            tangents.append(_derivative(self._start, coefficients, {i: 1.0}, wanted))
        return jaxpr_as_fun(self._start)(*coefficients), tangents

    def _differentiate_step(
        self,
        coefficients: list[Array],
        state: list[Array],
        tangents: Tangents,
        row: Any,
        real: Array,
    ) -> tuple[list[Array], Tangents, list[Array]]:
        inputs = jax.tree.leaves((coefficients, state, row))
        outputs = jaxpr_as_fun(self._step)(*inputs)
        changes = []
        for i, of_state in zip(self.free, tangents, strict=True):
            seeds = {i: 1.0} | {len(coefficients) + k: x for k, x in of_state.items()}
            changes.append(_derivative(self._step, inputs, seeds, self._moved(i)))
        n = self._n_state
        counts = real & row.get("scored", True)

        def counted(x: Array | float) -> Array:
            return jnp.where(counts, x, 0.0)

        terms = [-counted(outputs[n]), *(-counted(change.get(n, 0.0)) for change in changes)]
        thetas = range(n + 1, len(outputs), 2)
        plain = [{k: counted(change[k]) for k in thetas if k in change} for change in changes]
        weights = {k: counted(outputs[k + 1]) for k in thetas}
        for i, a in enumerate(plain if self._informative else ()):
            weighted = {k: weights[k] * x for k, x in a.items()}
            for b in plain[i:]:
                products = [jnp.sum(x * b[k]) for k, x in weighted.items() if k in b]
                terms.append(functools.reduce(jnp.add, products) if products else jnp.zeros(()))
        carried = [{k: x for k, x in change.items() if k < n} for change in changes]
        return [state[k] if k in self._idle else outputs[k] for k in range(n)], carried, terms


def _take_lanes(column: Array, rows: Int[Array, " lane"], dtype: Any) -> Array:
    # The mask changes no row, but shows the compiler that none needs to be clamped.
    rows &= np.uint32(power_of_two(len(column)) - 1)
    taken = column.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
    if taken.dtype.kind == "f" and taken.dtype != dtype:
        taken = store(taken.astype(dtype))
    return jnp.moveaxis(taken, 0, -1)


def _derivative(
    traced: Any, inputs: Sequence[Array], seeds: dict[int, Any], wanted: Sequence[int]
) -> dict[int, Array]:
    """The change in the wanted outputs when only the seeded inputs change."""

    def function(moved: dict[int, Array]) -> dict[int, Array]:
        outputs = jaxpr_as_fun(traced)(*(moved.get(k, x) for k, x in enumerate(inputs)))
        return {k: outputs[k] for k in wanted}

    return jax.jvp(function, ({k: inputs[k] for k in seeds},), (seeds,))[1]
