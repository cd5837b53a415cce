"""The reference engine: plain `scan`, `vmap` and `grad`, with no compiler options.

It is the fast engine's oracle, and serves the models and versions of JAX which that one cannot.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Float, Int

from rlmaps.core.transition import select
from rlmaps.data.trials import Units
from rlmaps.engine.protocol import MANY_PARAMETERS, Carry, Columns, Evaluation, Loop, Wanted
from rlmaps.engine.step import TracedStep

_STEPS = "_steps"
_MOST_BYTES = 1 << 26


def plain_loop(
    count: Int[Array, ""], body: Callable[[Array, Carry, Any], Carry], carry: Carry, constants: Any
) -> Carry:
    return lax.fori_loop(np.int32(0), count, lambda i, now: body(i, now, constants), carry)


def on_lanes(function: Callable[..., Any], *examples: Any) -> tuple[Any, Loop]:
    return jax.vmap(function, -1, -1), plain_loop


class ReferenceLikelihood:
    """Derivatives go forward, unless the parameters are many or a `custom_vjp` forbids it."""

    has_single_precision, step_bytes = False, 0

    def __init__(self, wanted: Wanted) -> None:
        self.free, self._traced = (
            wanted.free,
            TracedStep(wanted.model_map, wanted.kinds, as_vector=True),
        )
        is_many = len(self.free) > MANY_PARAMETERS
        only_backward = "custom_vjp_call" in self._traced.operations
        self._jacobian = jax.jacrev if only_backward else jax.jacfwd
        self._wants_information = wanted.information
        self.is_gradient_only = (is_many or only_backward) and (
            wanted.search or not wanted.information
        )
        self.has_information = self._traced.has_information and not self.is_gradient_only
        size = sum(kind.size for kind in self._traced.step.out_avals)
        self.lane_bytes = 8 * size * (1 if self.is_gradient_only else 1 + len(self.free))
        self.lanes_at_once = 1 if is_many else 16

    def prepared(
        self, coefficients: np.ndarray, columns: Columns, first: Units, length: Units
    ) -> Columns:
        """A scan needs its length beforehand. Rounding that up lets similar tables share code."""
        grain = 1 << max(int(length.max()).bit_length() - 4, 3)
        return columns | {_STEPS: jnp.arange(-(-int(length.max()) // grain) * grain, dtype="i4")}

    def __call__(
        self,
        coefficients: list[Float[Array, " lane"]],
        columns: Columns,
        first: Int[Array, " lane"],
        length: Int[Array, " lane"],
        *,
        single: bool,
    ) -> Evaluation:
        every = jnp.array(coefficients, float).reshape(len(coefficients), len(first)).T
        together = min(_MOST_BYTES // (self.lane_bytes * len(columns[_STEPS])), len(first))
        lanes, one = (every, first, length), functools.partial(self._evaluate, columns)
        if 1 < together == len(first):
            found = jax.vmap(one)(*lanes)
        else:
            found = lax.map(lambda x: one(*x), lanes, batch_size=together if together > 1 else None)
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), found)

    def _evaluate(self, columns: Columns, every: Array, first: Array, length: Array) -> Evaluation:
        steps, free = columns[_STEPS], np.array(self.free, int)
        rows = {x: columns[x][first + jnp.minimum(steps, length - 1)] for x in self._traced.row}
        counts = (steps < length) & rows.get("scored", True)

        def counted(x: Array) -> Array:
            return jnp.where(counts.reshape(-1, *[1] * (x.ndim - 1)), x, 0)

        def terms(values: Array) -> tuple[Array, list[Array], list[Array]]:
            log_probs, *pairs = self._scan(every.at[free].set(values), rows, steps < length)
            return -counted(log_probs).sum(), pairs[::2], pairs[1::2]

        size = len(free) * self._wants_information
        if self.is_gradient_only:
            return Evaluation(
                *jax.value_and_grad(lambda x: terms(x)[0])(every[free]), jnp.eye(size)
            )

        def differentiated(values: Array) -> Any:
            loss, thetas, weights = terms(values)
            return (loss, thetas * bool(size)), (loss, weights * bool(size))

        (gradient, slopes), (loss, weights) = self._jacobian(differentiated, has_aux=True)(
            every[free]
        )
        information = jnp.zeros((size, size))
        for slope, weight in zip(map(counted, slopes), map(counted, weights), strict=True):
            others = tuple(range(slope.ndim - 1))
            information += jnp.tensordot((slope.T * weight.T).T, slope, (others, others))
        return Evaluation(loss, gradient, information)

    def _scan(self, coefficients: Array, rows: Columns, is_real: Array) -> list[Array]:
        count = len(self._traced.leaves)
        take_step = functools.partial(jaxpr_as_fun(self._traced.step), coefficients)

        def body(state: list[Array], given: Any) -> tuple[list[Array], list[Array]]:
            found = take_step(*state, *jax.tree.leaves(given[0]))
            return select(given[1], found[:count], state), found[count:]

        start = jaxpr_as_fun(self._traced.start)(coefficients)
        return lax.scan(body, [jnp.asarray(x) for x in start], (rows, is_real))[1]


def likelihood(wanted: Wanted) -> ReferenceLikelihood:
    return ReferenceLikelihood(wanted)
