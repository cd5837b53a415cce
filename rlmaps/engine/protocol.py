"""What fitters, samplers and simulators ask of an engine. Lanes lie on the last axis."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Array, Float, Int

from rlmaps.data.trials import Units
from rlmaps.parameters.parameter_map import ParameterMap

Carry = TypeVar("Carry")
Columns = dict[str, Array]
Kinds = tuple[tuple[str, tuple[int, ...], np.dtype], ...]

# Beyond this, carrying every parameter's derivatives forward costs more than a reverse pass.
MANY_PARAMETERS = 24


def kinds_of(columns: dict[str, Any]) -> Kinds:
    """Each column's name, shape and type, which is all that compiled code depends on."""
    return tuple((name, x.shape[1:], x.dtype) for name, x in sorted(columns.items()))


class Evaluation(NamedTuple):
    loss: Float[Array, " *lane"]
    gradient: Float[Array, "free *lane"]
    information: Float[Array, "free free *lane"]


class Wanted(NamedTuple):
    """A sampler needs no `information`, and a `search` can make do with a stand-in for it.

    Coefficients keep the values that they were `prepared` with, unless they are `free` or, with no
    derivatives, `varied`.
    """

    model_map: ParameterMap
    free: Sequence[int]
    kinds: Kinds
    information: bool = True
    search: bool = False
    varied: Sequence[int] = ()


class Likelihood(Hashable, Protocol):
    """A model's negative log-likelihood, with its gradient and its Fisher information."""

    free: Sequence[int]
    # Without it, the information is from products of scores or, if `is_gradient_only`, is 1.
    has_information: bool
    is_gradient_only: bool
    has_single_precision: bool
    # What one lane holds, what `prepared` adds for each step, and the lanes that suit a CPU.
    lane_bytes: int
    step_bytes: int
    lanes_at_once: int

    def prepared(
        self, coefficients: np.ndarray, columns: Columns, first: Units, length: Units
    ) -> Columns:
        """The columns of these units, with whatever else evaluating them needs."""

    def __call__(
        self,
        coefficients: list[Float[Array, " lane"]],
        columns: Columns,
        first: Int[Array, " lane"],
        length: Int[Array, " lane"],
        *,
        single: bool,
    ) -> Evaluation:
        """Evaluate each lane on `length` rows of the columns from `first` on."""


class Loop(Protocol):
    def __call__(
        self,
        count: Int[Array, ""],
        body: Callable[[Array, Carry, Any], Carry],
        carry: Carry,
        constants: Any,
    ) -> Carry:
        """Repeat `carry = body(index, carry, constants)`. The body must close over no tracer."""


class Engine(Protocol):
    def likelihood(self, wanted: Wanted) -> Likelihood: ...

    def on_lanes(self, function: Callable[..., Any], *examples: Any) -> tuple[Any, Loop]:
        """A function of one lane as one of all, and the loop in which to repeat it."""
