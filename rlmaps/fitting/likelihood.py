"""The loss, its gradient and its information for many lanes, in one forward pass.

Derivatives travel with the state through the steps, so nothing is stored per step. Each lane
reads its subject's steps from the unpadded columns.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Float, Int

from rlmaps.core import transition
from rlmaps.core.dependencies import dependencies
from rlmaps.core.parameter_map import ParameterMap
from rlmaps.core.steps import Step
from rlmaps.execution.chunks import power_of_two
from rlmaps.execution.lanes import LaneFunction
from rlmaps.execution.loops import fused_loop, store
from rlmaps.fitting.replayed import Replay

# For each free coefficient, the derivatives of the outputs that it reaches, by their position.
Tangents = list[dict[int, Array]]
Kinds = tuple[tuple[str, tuple[int, ...], np.dtype], ...]


class Evaluation(NamedTuple):
    loss: Float[Array, " *lane"]
    gradient: Float[Array, "free *lane"]
    information: Float[Array, "free free *lane"]


def kinds_of(columns: dict[str, Any]) -> Kinds:
    """Each column's name, shape and type, which is all that compiled code depends on."""
    return tuple((name, x.shape[1:], x.dtype) for name, x in sorted(columns.items()))


class Likelihood:
    """A model's negative log-likelihood, traced for columns of these `kinds`.

    Unless it is `informative`, it leaves the information out, which samplers do not need. If it
    `may_replay` and gets a `replay`, it needs that one's columns too.
    """

    def __init__(
        self,
        build: ParameterMap,
        free: Sequence[int],
        kinds: Kinds,
        informative: bool = True,
        may_replay: bool = False,
    ) -> None:
        self._build, self.free, self._informative = build, free, informative
        coefficients = [jax.ShapeDtypeStruct((), np.float64)] * len(build.names)
        row = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape, dtype in kinds}
        self._start, state = jax.make_jaxpr(self._initial, return_shape=True)(coefficients)
        self._structure = jax.tree.structure(state)
        leaves = jax.tree.leaves(state)
        self._step = jax.make_jaxpr(self._take_step)(coefficients, leaves, row)
        self.replay = Replay.of(self._start, self._step, free) if may_replay else None
        if self.replay:
            leaves, row = [], row | self.replay.kinds
            self._start = jax.make_jaxpr(lambda _: [])(coefficients)
            self._step = jax.make_jaxpr(self.replay.respond)(coefficients, leaves, row)
        self._n_state = len(leaves)
        self._idle = self._find_idle(len(row))
        self._reach = self._find_reach(len(row))
        self._begin = LaneFunction(self._differentiate_start, coefficients)
        tangents = [{k: leaves[k] for k in self._moved(i) if k < len(leaves)} for i in free]
        self._advance = LaneFunction(
            self._differentiate_step, coefficients, leaves, tangents, row, np.True_
        )
        self.lane_bytes = self._advance.input_bytes

    def __call__(
        self,
        coefficients: list[Float[Array, " lane"]],
        columns: dict[str, Array],
        first: Int[Array, " lane"],
        length: Int[Array, " lane"],
        *,
        single: bool,
    ) -> Evaluation:
        """Evaluate each lane on `length` rows of the columns from `first` on."""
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
        carry = *self._begin(coefficients, single=single), sums, first.astype(np.uint32)
        constants = coefficients, columns, length
        _, _, totals, _ = fused_loop(
            length.max(), body, carry, constants, plain=self._advance.is_plain
        )
        stacked = jnp.stack([x.astype(np.float64) for x in totals])
        place = np.zeros((size, size), int)
        for k, (i, j) in enumerate(pairs):
            place[i, j] = place[j, i] = 1 + n + k
        return Evaluation(stacked[0], stacked[1 : 1 + n], stacked[place])

    def _initial(self, coefficients: list[Array]) -> Any:
        return transition.initial_state(self._build(coefficients), self._build.design)

    def _take_step(self, coefficients: list[Array], leaves: list[Array], row: Any) -> list[Array]:
        """The new state's leaves, the log-likelihood, then each θ and w of the information."""
        step = Step(row, self._build.design)
        model = self._build(coefficients, step)
        state = transition.restart(model, jax.tree.unflatten(self._structure, leaves), step)
        response = transition.predict(model, state, step)
        log_prob = transition.score(model, response, step)
        pairs = response.information() if hasattr(response, "information") else None
        self.has_information = pairs is not None
        flat = itertools.chain.from_iterable(pairs or [(log_prob, jnp.ones(()))])
        return [*jax.tree.leaves(transition.learn(model, state, step)), log_prob, *flat]

    def _find_idle(self, n_columns: int) -> set[int]:
        """Parts of the state that never affect the likelihood, such as those for latents."""
        n, none = self._n_state, [set[int]()]
        tags = none * len(self._build.names) + [{k} for k in range(n)] + none * n_columns
        reads = dependencies(self._step.jaxpr, tags)
        needed = set().union(*reads[n:])
        while more := set().union(*(reads[k] for k in needed)) - needed:
            needed |= more
        return set(range(n)) - needed

    def _find_reach(self, n_columns: int) -> list[set[int]]:
        """The coefficients that each output of a step depends on, once learning is under way."""
        own = [{i} for i in range(len(self._build.names))]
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
