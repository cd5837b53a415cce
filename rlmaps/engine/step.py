"""One step of a likelihood as a function of arrays, which both engines differentiate."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun
from jaxtyping import Array

from rlmaps.core import transition
from rlmaps.core.steps import Step
from rlmaps.engine.protocol import Kinds
from rlmaps.parameters.parameter_map import ParameterMap, is_built_in


class TracedStep:
    """`start` takes the coefficients, one by one or `as_vector`, and gives the state's leaves.

    `step` takes both and a row, and gives the new leaves, the log-likelihood, and then each θ and
    w of the information.
    """

    def __init__(self, model_map: ParameterMap, kinds: Kinds, as_vector: bool = False) -> None:
        self._model_map = model_map
        count, scalar = len(model_map.names), jax.ShapeDtypeStruct((), np.float64)
        self.coefficients: Any = (
            jax.ShapeDtypeStruct((count,), float) if as_vector else [scalar] * count
        )
        self.row = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape, dtype in kinds}
        self.start, state = jax.make_jaxpr(self._initial, return_shape=True)(self.coefficients)
        self.leaves, self._structure = jax.tree.flatten(state)
        given = self.coefficients, self.leaves, self.row
        self.step = jax.make_jaxpr(self._take_step)(*given)
        self.operations = {*_operations(self.start.jaxpr), *_operations(self.step.jaxpr)}
        if self.operations & _GUARDED.keys() and not is_built_in(model_map.model):
            guarded = functools.partial(_with_guards, self.step)
            self.step = jax.make_jaxpr(lambda *x: guarded(*jax.tree.leaves(x)))(*given)

    def _initial(self, coefficients: list[Array]) -> Any:
        return transition.initial_state(self._model_map(coefficients), self._model_map.design)

    def _take_step(self, coefficients: list[Array], leaves: list[Array], row: Any) -> list[Array]:
        step = Step(row, self._model_map.design)
        model = self._model_map(coefficients)
        state = transition.restart(model, jax.tree.unflatten(self._structure, leaves), step)
        response = transition.predict(model, state, step)
        log_prob = transition.score(model, response, step)
        pairs = response.information() if hasattr(response, "information") else None
        self.has_information = pairs is not None
        flat = itertools.chain.from_iterable(pairs or [(log_prob, jnp.ones(()))])
        return [*jax.tree.leaves(transition.learn(model, state, step)), log_prob, *flat]


def _operations(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jax.tree.leaves(equation.params):
            if isinstance(inner, ClosedJaxpr | Jaxpr):
                yield from _operations(inner)


def _flat_where(is_flat: Array, function: Callable[..., Array], x: Array, *others: Array) -> Array:
    """The same values, with no derivative where that would be infinite."""
    held = function(*map(lax.stop_gradient, (x, *others)))
    return jnp.where(is_flat, held, function(jnp.where(is_flat, 1, x), *others))


# A value that has not been learned yet is 0 for every parameter. Its root's slope is infinite, and
# that times a change of 0 would be NaN.
_GUARDED: dict[str, Callable[..., Array]] = {
    "sqrt": lambda x: _flat_where(x == 0, lax.sqrt, x),
    "pow": lambda x, y: _flat_where((x == 0) & (y < 1), jnp.power, x, y),
}


def _with_guards(traced: ClosedJaxpr, *inputs: Array) -> list[Array]:
    jaxpr = traced.jaxpr
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*traced.consts, *inputs), strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        name, given = equation.primitive.name, [read(atom) for atom in equation.invars]
        if name in _GUARDED:
            found = [_GUARDED[name](*given)]
        elif name == "jit":
            found = _with_guards(equation.params["jaxpr"], *given)
        elif name == "cond":
            branches = [functools.partial(_with_guards, x) for x in equation.params["branches"]]
            found = lax.switch(given[0], branches, *given[1:])
        else:
            variables = dict.fromkeys(x for x in equation.invars if not isinstance(x, Literal))
            alone = jaxpr.replace(
                constvars=[], invars=list(variables), eqns=[equation], outvars=equation.outvars
            )
            found = jaxpr_as_fun(ClosedJaxpr(alone, []))(*map(read, variables))
        values.update(zip(equation.outvars, found, strict=True))
    return [read(atom) for atom in jaxpr.outvars]
