"""Which inputs of a traced function can reach which of its outputs."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
from jax.extend.core import Literal

Tag = TypeVar("Tag", bound=Hashable)


def reached(
    jaxpr: Any, tags: Sequence[set[Tag]], *, differentiable: bool = False
) -> dict[Any, set[Tag]]:
    """The tags that reach each variable, given those of each input. It errs toward too many.

    With `differentiable`, a path ends at a whole number or truth value, as a derivative does.
    """
    found = dict(zip(jaxpr.invars, tags, strict=True))
    for equation in jaxpr.eqns:
        own = set().union(*(_read(found, x) for x in equation.invars))
        for output in equation.outvars:
            if not differentiable or jnp.issubdtype(output.aval.dtype, jnp.floating):
                found[output] = own
    return found


def dependencies(
    jaxpr: Any, tags: Sequence[set[Tag]], *, differentiable: bool = False
) -> list[set[Tag]]:
    """The same, for each output."""
    found = reached(jaxpr, tags, differentiable=differentiable)
    return [_read(found, output) for output in jaxpr.outvars]


def _read(found: dict[Any, set[Tag]], variable: Any) -> set[Tag]:
    return set() if isinstance(variable, Literal) else found.get(variable, set())
