"""A traced function as a flat list of operations, simplified for running on many lanes."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend.core import Literal, jaxpr_as_fun

from rlmaps.engine.lanes.random_ops import KEY_REWRITES, as_plain
from rlmaps.engine.lanes.reshapes import RESHAPES
from rlmaps.engine.lanes.small_ops import SMALL_REWRITES

ELEMENTWISE = frozenset(
    """abs add add_any and atan2 bitcast_convert_type ceil clamp convert_element_type cos cosh div
    eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p logistic lt
    max min mul ne neg not or pow rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square stop_gradient sub tanh xor""".split()  # noqa: SIM905
)
_REWRITES = SMALL_REWRITES | KEY_REWRITES
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
# An entry of an array this small is computed by itself. More would take too long to compile.
_TINY = 4


class Operation(NamedTuple):
    primitive: Any
    parameters: dict[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Program:
    """Its values are numbered slots, each with one of `types`."""

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        self.structure = jax.tree.structure(shapes)
        self.types: list[Any] = []
        self.constants: dict[int, np.ndarray] = {}
        self.operations: list[Operation] = []
        self._known: dict[Any, Any] = {}
        self._makers: dict[int, Operation] = {}
        self.inputs = [self._slot(variable.aval) for variable in traced.jaxpr.invars]
        self.outputs = self._inline(traced, self.inputs)
        self._drop_unused()

    def _slot(self, kind: Any) -> int:
        self.types.append(as_plain(kind))
        return len(self.types) - 1

    def _constant(self, value: Any, kind: Any) -> int:
        if as_plain(kind).dtype != kind.dtype:
            # A random key, in the form that `random_ops` works on.
            with jax.ensure_compile_time_eval():
                high, low = np.moveaxis(np.asarray(jax.random.key_data(value), np.uint64), -1, 0)
            value = high << np.uint64(32) | low
        key = (kind.shape, kind.dtype, np.asarray(value).tobytes())
        if key not in self._known:
            self._known[key] = self._slot(kind)
            self.constants[self._known[key]] = np.asarray(value)
        return self._known[key]

    def _inline(self, traced: Any, inputs: Sequence[int]) -> list[int]:
        jaxpr = traced.jaxpr
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, traced.consts, strict=True):
            slots[variable] = self._constant(value, variable.aval)

        def read(atom: Any) -> int:
            return self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else slots[atom]

        for equation in jaxpr.eqns:
            outputs = self._translate(equation, tuple(map(read, equation.invars)))
            slots.update(zip(equation.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _translate(self, equation: Any, inputs: tuple[int, ...]) -> Sequence[int]:
        name, parameters = equation.primitive.name, equation.params
        if name in _CALLS:
            return self._inline(parameters[_CALLS[name]], inputs)
        if name == "cond":
            # Lanes differ in their branches, so all are taken.
            results = [self._inline(branch, inputs[1:]) for branch in parameters["branches"]]
            pairs = zip(zip(*results, strict=True), equation.outvars, strict=True)
            return [
                self._add(lax.select_n_p, {}, (inputs[0], *x), [out.aval])[0] for x, out in pairs
            ]
        if name == "select_n" and (moved := self._select_slice(inputs)) is not None:
            return moved
        if name in _REWRITES:
            kinds = tuple(self.types[slot] for slot in inputs)
            if (rewritten := _rewrite(name, kinds, tuple(parameters.items()))) is not None:
                if name not in KEY_REWRITES or not self.constants.keys() >= set(inputs):
                    return self._inline(rewritten, inputs)
                # XLA would try to fold the whole cipher, and complain.
                with jax.ensure_compile_time_eval():
                    found = jaxpr_as_fun(rewritten)(*(self.constants[slot] for slot in inputs))
                return [self._constant(np.asarray(x), jax.typeof(x)) for x in found]
        kinds = tuple(variable.aval for variable in equation.outvars)
        outputs = self._add(equation.primitive, parameters, inputs, kinds)
        is_entry = name in RESHAPES and not kinds[0].shape
        return [self._entry(outputs[0], 0)] if is_entry else outputs

    def _select_slice(self, inputs: tuple[int, ...]) -> Sequence[int] | None:
        """Between an array and the same with a slice written, only that slice need be chosen."""
        which, *cases = inputs
        spread = self._makers.get(which)
        if spread and spread.primitive.name == "broadcast_in_dim":
            which = spread.inputs[0]
        for new, old in itertools.permutations(cases) if len(cases) == 2 else ():
            maker = self._makers.get(new)
            is_write = maker and maker.primitive.name == "dynamic_update_slice"
            if maker and is_write and maker.inputs[0] == old and not self.types[which].shape:
                slots = which, *maker.inputs
                write = functools.partial(_write_if, cases[1] == new)
                return self._inline(jax.make_jaxpr(write)(*(self.types[x] for x in slots)), slots)
        return None

    def _add(
        self, primitive: Any, parameters: Any, inputs: tuple[int, ...], kinds: Sequence[Any]
    ) -> Sequence[int]:
        known = [self.constants.get(slot) for slot in inputs]
        if primitive.name == "select_n" and known[0] is not None and not known[0].shape:
            return [inputs[1 + int(known[0])]]
        if primitive.name == "eq" and not kinds[0].shape and all(x is not None for x in known):
            return [self._constant(known[0] == known[1], kinds[0])]
        # Each derivative repeats the function itself; merging the repeats saves compile time.
        key = primitive.name, inputs, tuple(parameters.items())
        if key not in self._known:
            self._known[key] = outputs = tuple(map(self._slot, kinds))
            self.operations.append(Operation(primitive, parameters, inputs, outputs))
            self._makers |= dict.fromkeys(outputs, self.operations[-1])
        return self._known[key]

    def _entry(self, slot: int, index: int) -> int:
        """One entry of an array, if possible from the entries that it is made of.

        XLA does not see through a stack that is taken apart again, and repeats its work for
        every entry that is read.
        """
        if ("entry", slot, index) not in self._known:
            self._known["entry", slot, index] = self._find_entry(slot, index)
        return self._known["entry", slot, index]

    def _find_entry(self, slot: int, index: int) -> int:
        kind, maker = self.types[slot], self._makers.get(slot)
        scalar = jax.ShapeDtypeStruct((), kind.dtype)
        name = maker and maker.primitive.name
        if slot in self.constants:
            return self._constant(self.constants[slot].flat[index], scalar)
        if maker and name in RESHAPES:
            places = RESHAPES[name](np, self._places(maker.inputs[0]), kind.shape, maker.parameters)
            return self._entry(maker.inputs[0], int(places.flat[index]))
        if not kind.shape:
            return slot
        position = np.unravel_index(index, kind.shape)
        if maker and name == "iota":
            return self._constant(kind.dtype.type(position[maker.parameters["dimension"]]), scalar)
        if maker and name in ELEMENTWISE and kind.size <= _TINY:
            entries = tuple(
                self._entry(x, int(np.broadcast_to(self._places(x), kind.shape)[position]))
                for x in maker.inputs
            )
            return self._add(maker.primitive, maker.parameters, entries, [scalar])[0]
        start = tuple(map(int, position))
        window = {"start_indices": start, "limit_indices": tuple(i + 1 for i in start)}
        one = jax.ShapeDtypeStruct((1,) * len(start), kind.dtype)
        sliced = self._add(lax.slice_p, window | {"strides": None}, (slot,), [one])
        return self._add(lax.squeeze_p, {}, tuple(sliced), [scalar])[0]

    def _places(self, slot: int) -> np.ndarray:
        return np.arange(self.types[slot].size).reshape(self.types[slot].shape)

    def _drop_unused(self) -> None:
        needed, kept = set(self.outputs), []
        for operation in reversed(self.operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.inputs)
                kept.append(operation)
        self.operations = kept[::-1]


def _write_if(wanted: bool, which: Any, x: Any, update: Any, *starts: Any) -> Any:
    old = lax.dynamic_slice(x, starts, update.shape, allow_negative_indices=False)
    new = lax.select_n(which, *((old, update) if wanted else (update, old)))
    return lax.dynamic_update_slice(x, new, starts, allow_negative_indices=False)


@functools.lru_cache(maxsize=1024)
def _rewrite(name: str, kinds: tuple[Any, ...], parameters: tuple[tuple[str, Any], ...]) -> Any:
    traced = jax.make_jaxpr(functools.partial(_REWRITES[name], **dict(parameters)))(*kinds)
    return traced if traced.jaxpr.outvars else None
