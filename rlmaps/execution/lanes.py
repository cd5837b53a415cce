"""A `vmap` that keeps the mapped axis last in every intermediate array.

A model's arrays have a few entries and a batch has many lanes, so only this layout lets XLA fill
its vector registers. `jax.vmap` moves the mapped axis to the front whenever shapes differ. Here a
function is traced once for one lane and replayed operation by operation, in either precision.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal
from jaxtyping import Array

from rlmaps.execution.large_ops import INDEXING
from rlmaps.execution.loops import store
from rlmaps.execution.random_ops import KEY_REWRITES, as_plain
from rlmaps.execution.small_ops import SMALL_REWRITES

_REWRITES = SMALL_REWRITES | KEY_REWRITES
_ELEMENTWISE = frozenset(
    """abs add add_any and atan2 bitcast_convert_type ceil clamp convert_element_type cos cosh div
    eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p logistic lt
    max min mul ne neg not or pow rem round rsqrt select_n shift_left shift_right_logical sign sin
    sinh sqrt square stop_gradient sub tanh xor""".split()  # noqa: SIM905
)
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
# An intermediate is stored when computing it again would repeat more operations than this.
_WASTE = 16
_NARROWER = {np.dtype("float64"): np.dtype("float32"), np.dtype("int64"): np.dtype("int32")}


class _Operation(NamedTuple):
    primitive: Any
    parameters: dict[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class LaneFunction:
    """A function of one lane's arrays, as a flat list of operations that can run on many."""

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        self._structure = jax.tree.structure(shapes)
        self._types: list[Any] = []
        self._constants: dict[int, Any] = {}
        self._operations: list[_Operation] = []
        self._known: dict[Any, Any] = {}
        self._inputs = [self._slot(variable.aval) for variable in traced.jaxpr.invars]
        self._outputs = self._inline(traced, self._inputs)
        self._drop_unused()
        self._stored = self._worth_storing()

    @property
    def is_plain(self) -> bool:
        """Whether it consists of nothing but arithmetic, look-ups and changes of shape.

        Only such a function may use random keys.
        """
        names = {operation.primitive.name for operation in self._operations}
        return names <= _ELEMENTWISE | _RESHAPES.keys() | {"iota"} | INDEXING.keys()

    @property
    def input_bytes(self) -> int:
        """What one lane holds, in 64 bits."""
        return 8 * sum(self._types[slot].size for slot in self._inputs)

    def __call__(self, *arguments: Any, single: bool = False) -> Any:
        """Apply it to arrays with a last axis of lanes; in 32 bits throughout if `single`."""
        leaves = jax.tree.leaves(arguments)
        lanes = leaves[0].shape[-1]
        dtypes = [_NARROWER.get(t.dtype, t.dtype) if single else t.dtype for t in self._types]
        values = {
            slot: x.astype(dtypes[slot]) for slot, x in zip(self._inputs, leaves, strict=True)
        }

        def read(slot: int, shape: tuple[int, ...] | None = None) -> Array:
            own = self._types[slot].shape
            if slot not in values:
                with np.errstate(over="ignore"):
                    constant = np.asarray(self._constants[slot]).astype(dtypes[slot])
                values[slot] = lax.broadcast_in_dim(constant, (*own, lanes), range(len(own)))
            if shape is None or shape == own:
                return values[slot]
            return lax.broadcast_in_dim(
                values[slot], (*shape, lanes), (*range(len(own)), len(shape))
            )

        for primitive, parameters, inputs, outputs in self._operations:
            shape, dtype = self._types[outputs[0]].shape, dtypes[outputs[0]]
            if primitive.name == "convert_element_type":
                results = [lax.convert_element_type(read(inputs[0]), dtype)]
            elif primitive.name in _ELEMENTWISE:
                results = [primitive.bind(*(read(slot, shape) for slot in inputs), **parameters)]
            elif primitive.name == "iota":
                results = [lax.broadcasted_iota(dtype, (*shape, lanes), parameters["dimension"])]
            elif primitive.name in _RESHAPES:
                results = [_RESHAPES[primitive.name](read(inputs[0]), (*shape, lanes), parameters)]
            elif primitive.name in INDEXING:
                results = [INDEXING[primitive.name](*map(read, inputs), **parameters)]
            else:
                operands = [read(slot).astype(self._types[slot].dtype) for slot in inputs]
                bind = functools.partial(primitive.bind, **parameters)
                mapped = jax.vmap(bind, in_axes=-1, out_axes=-1, axis_size=lanes)(*operands)
                pairs = zip(outputs, jax.tree.leaves(mapped), strict=True)
                results = [x.astype(dtypes[slot]) for slot, x in pairs]
            for slot, result in zip(outputs, results, strict=True):
                values[slot] = store(result) if slot in self._stored else result
        return jax.tree.unflatten(self._structure, [read(slot) for slot in self._outputs])

    def _slot(self, kind: Any) -> int:
        self._types.append(as_plain(kind))
        return len(self._types) - 1

    def _constant(self, value: Any, kind: Any) -> int:
        key = (kind.shape, kind.dtype, np.asarray(value).tobytes())
        if key not in self._known:
            self._known[key] = self._slot(kind)
            self._constants[self._known[key]] = value
        return self._known[key]

    def _inline(self, traced: Any, inputs: Sequence[int]) -> list[int]:
        jaxpr = traced.jaxpr
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, traced.consts, strict=True):
            slots[variable] = self._constant(value, variable.aval)

        def read(atom: Any) -> int:
            return self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else slots[atom]

        for equation in jaxpr.eqns:
            outputs = self._add(equation, tuple(map(read, equation.invars)))
            slots.update(zip(equation.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _add(self, equation: Any, inputs: tuple[int, ...]) -> Sequence[int]:
        name, parameters = equation.primitive.name, equation.params
        if name in _CALLS:
            return self._inline(parameters[_CALLS[name]], inputs)
        # Each derivative repeats the function itself; merging the repeats saves compile time.
        key = (name, inputs, tuple(parameters.items()))
        if key not in self._known:
            kinds = tuple(self._types[slot] for slot in inputs)
            rewritten = _rewrite(name, kinds, key[2]) if name in _REWRITES else None
            if rewritten is not None:
                self._known[key] = self._inline(rewritten, inputs)
            else:
                outputs = tuple(self._slot(variable.aval) for variable in equation.outvars)
                self._operations.append(_Operation(equation.primitive, parameters, inputs, outputs))
                self._known[key] = outputs
        return self._known[key]

    def _drop_unused(self) -> None:
        needed, kept = set(self._outputs), []
        for operation in reversed(self._operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.inputs)
                kept.append(operation)
        self._operations = kept[::-1]

    def _worth_storing(self) -> set[int]:
        """Intermediates that take long to compute and are read often. XLA would compute them anew
        for every reading, which makes a chain of reductions exponentially slow."""
        reads: Any = collections.Counter(self._outputs)
        for operation in reversed(self._operations):
            output = operation.outputs[0]
            times = reads[output] if operation.primitive.name in _RESHAPES else 1
            for slot in set(operation.inputs):
                reads[slot] += times * self._types[output].size / max(self._types[slot].size, 1)
        costs: dict[int, frozenset[int]] = {}
        stored = set()
        for primitive, _, inputs, (output, *_) in self._operations:
            cost = frozenset().union(*(costs.get(slot, ()) for slot in inputs))
            if primitive.name in _RESHAPES:
                costs[output] = cost
                continue
            dtype = self._types[output].dtype
            is_float = jnp.issubdtype(dtype, jnp.floating) or dtype == np.int32
            if primitive.name in ("div", "exp", "log") and reads[output] > 1:
                continue
            if is_float and (reads[output] - 1) * (len(cost) + 1) > _WASTE and len(cost) > 1:
                stored.add(output)
            else:
                costs[output] = cost | {output}
        return stored


@functools.lru_cache(maxsize=1024)
def _rewrite(name: str, kinds: tuple[Any, ...], parameters: tuple[tuple[str, Any], ...]) -> Any:
    traced = jax.make_jaxpr(functools.partial(_REWRITES[name], **dict(parameters)))(*kinds)
    return traced if traced.jaxpr.outvars else None


def _reshape(x: Array, shape: tuple[int, ...], parameters: dict[str, Any]) -> Array:
    return lax.reshape(x, shape)


def _broadcast(x: Array, shape: tuple[int, ...], parameters: dict[str, Any]) -> Array:
    return lax.broadcast_in_dim(x, shape, (*parameters["broadcast_dimensions"], len(shape) - 1))


def _slice(x: Array, shape: tuple[int, ...], parameters: dict[str, Any]) -> Array:
    start, limit, strides = (
        parameters[key] for key in ("start_indices", "limit_indices", "strides")
    )
    return lax.slice(x, (*start, 0), (*limit, shape[-1]), strides and (*strides, 1))


def _transpose(x: Array, shape: tuple[int, ...], parameters: dict[str, Any]) -> Array:
    return lax.transpose(x, (*parameters["permutation"], len(shape) - 1))


def _reordering_reshape(x: Array, shape: tuple[int, ...], parameters: dict[str, Any]) -> Array:
    order = parameters["dimensions"]
    return lax.reshape(x, shape, order and (*order, x.ndim - 1))


_RESHAPES = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reordering_reshape,
    "squeeze": _reshape,
    "slice": _slice,
    "transpose": _transpose,
    "rev": lambda x, shape, parameters: lax.rev(x, parameters["dimensions"]),
}
