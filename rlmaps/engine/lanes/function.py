"""A `vmap` that keeps the mapped axis last in every intermediate array.

A model's arrays have a few entries and a batch has many lanes, so only this layout lets XLA fill
its vector registers. `jax.vmap` moves the mapped axis to the front whenever shapes differ. Here a
function is traced once for one lane and replayed operation by operation, in either precision.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from rlmaps.engine.lanes import logarithm
from rlmaps.engine.lanes.large_ops import INDEXING
from rlmaps.engine.lanes.loops import divide_stored, store
from rlmaps.engine.lanes.program import ELEMENTWISE, Program
from rlmaps.engine.lanes.reshapes import RESHAPES
from rlmaps.runtime import hardware

# An intermediate is stored when computing it again would repeat more operations than this.
_WASTE = 8
_NARROWER = {np.dtype("float64"): np.dtype("float32"), np.dtype("int64"): np.dtype("int32")}


class LaneFunction(Program):
    """A function of one lane's arrays, as a flat list of operations that can run on many."""

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        super().__init__(function, *examples)
        self._stored = self._worth_storing()
        # Functions such as copysign take a float64 apart, and its bits need all 64 of an integer.
        self._reads_bits = any(x.primitive.name == "bitcast_convert_type" for x in self.operations)

    @property
    def is_plain(self) -> bool:
        """Whether it consists of nothing but arithmetic, look-ups and changes of shape.

        Only such a function may use random keys.
        """
        return not self.slow_operations

    @property
    def slow_operations(self) -> set[str]:
        """Those that have no rule, and go through `vmap`."""
        names = {operation.primitive.name for operation in self.operations}
        return names - (ELEMENTWISE | RESHAPES.keys() | {"iota"} | INDEXING.keys())

    @property
    def input_bytes(self) -> int:
        """What one lane holds, in 64 bits."""
        return 8 * sum(self.types[slot].size for slot in self.inputs)

    def __call__(self, *arguments: Any, single: bool = False, lanes: int = 0) -> Any:
        """Apply it to arrays with a last axis of lanes; in 32 bits if `single`."""
        leaves = jax.tree.leaves(arguments)
        lanes = lanes or leaves[0].shape[-1]
        narrow = [_NARROWER.get(t.dtype, t.dtype) if single else t.dtype for t in self.types]
        dtypes = [
            t.dtype if self._reads_bits and t.dtype == np.int64 else narrowed
            for t, narrowed in zip(self.types, narrow, strict=True)
        ]
        values = {slot: x.astype(dtypes[slot]) for slot, x in zip(self.inputs, leaves, strict=True)}

        def read(slot: int, shape: tuple[int, ...] | None = None) -> Array:
            own = self.types[slot].shape
            if slot not in values:
                with np.errstate(over="ignore"):
                    constant = self.constants[slot].astype(dtypes[slot])
                values[slot] = lax.broadcast_in_dim(constant, (*own, lanes), range(len(own)))
            if shape is None or shape == own:
                return values[slot]
            return lax.broadcast_in_dim(
                values[slot], (*shape, lanes), (*range(len(own)), len(shape))
            )

        for primitive, parameters, inputs, outputs in self.operations:
            shape, dtype = self.types[outputs[0]].shape, dtypes[outputs[0]]
            if primitive.name == "convert_element_type":
                results = [lax.convert_element_type(read(inputs[0]), dtype)]
            elif primitive.name == "bitcast_convert_type":
                declared = read(inputs[0]).astype(self.types[inputs[0]].dtype)
                results = [primitive.bind(declared, **parameters).astype(dtype)]
            elif primitive.name == "div" and self._stored.intersection(inputs):
                results = [divide_stored(*(read(slot, shape) for slot in inputs))]
            elif primitive.name == "log" and dtype == np.float64 and hardware.current().is_cpu:
                results = [store(logarithm.log(read(inputs[0])))]
            elif primitive.name in ELEMENTWISE:
                results = [primitive.bind(*(read(slot, shape) for slot in inputs), **parameters)]
            elif primitive.name == "iota":
                results = [lax.broadcasted_iota(dtype, (*shape, lanes), parameters["dimension"])]
            elif primitive.name in RESHAPES:
                results = [
                    RESHAPES[primitive.name](jnp, read(inputs[0]), (*shape, lanes), parameters)
                ]
            elif primitive.name in INDEXING:
                results = [INDEXING[primitive.name](*map(read, inputs), **parameters)]
            else:
                operands = [read(slot).astype(self.types[slot].dtype) for slot in inputs]
                bind = functools.partial(primitive.bind, **parameters)
                mapped = jax.vmap(bind, in_axes=-1, out_axes=-1, axis_size=lanes)(*operands)
                pairs = zip(outputs, jax.tree.leaves(mapped), strict=True)
                results = [x.astype(dtypes[slot]) for slot, x in pairs]
            for slot, result in zip(outputs, results, strict=True):
                values[slot] = store(result) if slot in self._stored else result
        results = [read(slot).astype(narrow[slot]) for slot in self.outputs]
        return jax.tree.unflatten(self.structure, results)

    def _worth_storing(self) -> set[int]:
        """Intermediates that take long to compute and are read often. XLA would compute them anew
        for every reading, which makes a chain of reductions exponentially slow."""
        reads: Any = collections.Counter(self.outputs)
        for operation in reversed(self.operations):
            output = operation.outputs[0]
            times = reads[output] if operation.primitive.name in RESHAPES else 1
            for slot in set(operation.inputs):
                reads[slot] += times * self.types[output].size / max(self.types[slot].size, 1)
        costs: dict[int, frozenset[int]] = {}
        stored = set()
        for primitive, _, inputs, (output, *_) in self.operations:
            cost = frozenset().union(*(costs.get(slot, ()) for slot in inputs))
            if primitive.name in RESHAPES:
                costs[output] = cost
                continue
            dtype = self.types[output].dtype
            can_store = jnp.issubdtype(dtype, jnp.floating) or dtype == np.int32
            if primitive.name in ("div", "exp", "log") and reads[output] > 1:
                continue
            if can_store and (reads[output] - 1) * (len(cost) + 1) > _WASTE and len(cost) > 1:
                stored.add(output)
            else:
                costs[output] = cost | {output}
        return stored
