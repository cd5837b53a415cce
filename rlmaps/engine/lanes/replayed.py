"""Learning that no free parameter touches is replayed once, and not in every evaluation.

The traced step is cut in two. One half carries the state, and gives the few numbers that the other
reads of it, which become columns. The other half then has no state at all.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun
from jaxtyping import Array

from rlmaps.core.dependencies import reached
from rlmaps.data.trials import Units
from rlmaps.engine.compiling import CompiledOnce
from rlmaps.runtime.chunks import power_of_two

# A smaller state costs less to carry than its columns do to read.
_LARGE_STATE = 64
_FREE, _STATE = "free", "state"


class Replay:
    """`step` takes the coefficients, the state's leaves and a row, and returns the leaves first."""

    def __init__(self, start: Any, step: Any, tags: dict[Any, set[str]]) -> None:
        self._start, jaxpr = start, step.jaxpr
        first, count = len(start.in_avals), len(start.out_avals)

        def is_replayed(x: Any) -> bool:
            return not isinstance(x, Literal) and tags.get(x) == {_STATE}

        rest = [each for each in jaxpr.eqns if not any(map(is_replayed, each.outvars))]
        read = [*(x for each in rest for x in each.invars), *jaxpr.outvars[count:]]
        passed = list(dict.fromkeys(filter(is_replayed, read)))
        self.kinds = {
            f"_replayed_{i}": jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype)
            for i, x in enumerate(passed)
        }

        def cut(**changes: Any) -> Any:
            return jaxpr_as_fun(ClosedJaxpr(jaxpr.replace(**changes), step.consts))

        inputs = [*jaxpr.invars[:first], *jaxpr.invars[first + count :], *passed]
        self._learn = cut(outvars=[*jaxpr.outvars[:count], *passed])
        self._respond = cut(invars=inputs, eqns=rest, outvars=jaxpr.outvars[count:])
        self._compiled = CompiledOnce(self._columns)

    @classmethod
    def of(cls, start: Any, step: Any, free: Sequence[int]) -> "Replay | None":
        """None if the state depends on a free coefficient, or if nothing would be gained."""
        own = [{_FREE} if i in free else set() for i in range(len(start.in_avals))]
        state = [{_STATE}] * len(start.out_avals)
        tags = reached(step.jaxpr, own + state + [set()] * (len(step.in_avals) - len(own + state)))
        tags |= reached(start.jaxpr, own)
        leaves = *start.jaxpr.outvars, *step.jaxpr.outvars[: len(state)]
        size = sum(kind.size for kind in start.out_avals)
        if size < _LARGE_STATE or any(
            not isinstance(x, Literal) and _FREE in tags.get(x, ()) for x in leaves
        ):
            return None
        replay = cls(start, step, tags)
        return replay if sum(kind.size for kind in replay.kinds.values()) <= size / 4 else None

    def respond(self, coefficients: list[Array], leaves: list[Array], row: Any) -> list[Array]:
        """The step without its state, for a row that has the replayed columns."""
        own = [row[name] for name in sorted(row) if name not in self.kinds]
        return self._respond(*coefficients, *own, *(row[name] for name in self.kinds))

    def __call__(
        self, coefficients: np.ndarray, columns: dict[str, Array], first: Units, length: Units
    ) -> dict[str, Array]:
        padding = (0, max(power_of_two(len(first)), 4) - len(first))
        lanes = np.pad(coefficients, (padding, (0, 0)), "edge"), np.pad(first, padding)
        return self._compiled(columns, *lanes, np.pad(length, padding))

    def _columns(
        self, columns: dict[str, Array], coefficients: Array, first: Array, length: Array
    ) -> dict[str, Array]:
        size, own = len(next(iter(columns.values()))), list(coefficients.T)

        def body(t: Array, carry: Any) -> Any:
            row = [column[first + t] for _, column in sorted(columns.items())]
            found, count = jax.vmap(self._learn)(*own, *carry[0], *row), len(carry[0])
            rows = jnp.where(t < length, first + t, size)
            pairs = zip(carry[1], found[count:], strict=True)
            return found[:count], [x.at[rows].set(new, mode="drop") for x, new in pairs]

        blank = [jnp.zeros((size, *kind.shape), kind.dtype) for kind in self.kinds.values()]
        start = jax.vmap(jaxpr_as_fun(self._start))(*own), blank
        return dict(zip(self.kinds, lax.fori_loop(0, length.max(), body, start)[1], strict=True))
