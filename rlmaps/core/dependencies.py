"""Which inputs of a traced function can reach which of its outputs."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
from jax.extend.core import Literal

Tag = TypeVar("Tag", bound=Hashable)


def dependencies(
    jaxpr: Any, tags: Sequence[set[Tag]], *, differentiable: bool = False
) -> list[set[Tag]]:
    """The tags that reach each output, given those of each input. It errs toward too many.

    With `differentiable`, a path ends at a whole number or truth value, as a derivative does.
    """
    reached = dict(zip(jaxpr.invars, tags, strict=True))

    def read(variable: Any) -> set[Tag]:
        return set() if isinstance(variable, Literal) else reached.get(variable, set())

    for equation in jaxpr.eqns:
        found = set().union(*map(read, equation.invars))
        for output in equation.outvars:
            if not differentiable or jnp.issubdtype(output.aval.dtype, jnp.floating):
                reached[output] = found
    return [read(output) for output in jaxpr.outvars]
