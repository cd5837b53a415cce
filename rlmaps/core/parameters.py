"""Declaring parameters, finding them in a model, and giving them values."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from rlmaps.core.steps import Design
from rlmaps.errors import ModelError

Scalar = Float[Array, ""]
Tree = TypeVar("Tree")


class Summary(Protocol):
    """What a parameter's unit may depend on, with one number for each subject."""

    def largest(self, role: str) -> Float[np.ndarray, " subject"]:
        """The largest absolute value in a column, or 1 where that is 0."""


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A parameter's declaration; see `parameter`."""

    low: float
    high: float
    typical: tuple[float, float]
    search: tuple[float, float] | None
    prior: str | None
    fixed: float | None
    unit: Callable[[Summary], Any] | None
    entries: Callable[[Design], Sequence[Any]] | None
    about: str
    has_corners: bool
    has_plateaus: bool
    blur: float


def parameter(
    low: float = -math.inf,
    high: float = math.inf,
    *,
    typical: tuple[float, float] | None = None,
    search: tuple[float, float] | None = None,
    prior: str | None = None,
    fixed: float | None = None,
    unit: Callable[[Summary], Any] | None = None,
    entries: Callable[[Design], Sequence[Any]] | None = None,
    about: str = "",
    has_corners: bool = False,
    has_plateaus: bool = False,
    blur: float = 0.0,
) -> Any:
    """Declare a field of a model as a parameter that lies between `low` and `high`.

    Args:
        typical: where most subjects lie. Simulations draw from it.
        search: where fits start from; by default in and well around the typical range. Its
            share beyond a bound starts on that bound.
        prior: a NumPyro distribution as text, such as `"Gamma(2, 0.3)"`, for MAP fits.
        fixed: the value that it keeps unless it is freed.
        unit: a function of the subject's data, such as `per_reward`. The bounds, `typical` and
            `prior` are multiples of it.
        entries: makes it a vector, with one entry for each label that this function returns.
        about: a line for `rlmaps models`.
        has_corners: the likelihood bends at its whole values, so the nearest is tried exactly.
        has_plateaus: the likelihood is flat in places, so fits scan its whole range, and give a
            profile interval.
        blur: with plateaus, the standard deviation that a random start adds to its estimate. Fits
            cannot see that start, so it widens their interval and standard error.
    """
    if not low < high:
        raise ModelError(f"A parameter's bounds must rise, but they are {low} and {high}.")
    start, end = typical or typical_range(low, high)
    if not low <= start < end <= high or math.isinf(end - start):
        raise ModelError(f"typical={typical} must be a finite range between {low} and {high}.")
    declared = Parameter(
        low,
        high,
        (start, end),
        search,
        prior,
        fixed,
        unit,
        entries,
        about,
        has_corners,
        has_plateaus,
        blur,
    )
    return eqx.field(default=fixed, metadata={"parameter": declared})


def typical_range(low: float, high: float) -> tuple[float, float]:
    """A guess from the bounds alone. Wide ones are a safety margin, not where subjects lie."""
    width = high - low
    if width <= 10:
        return low + 0.05 * width, high - 0.05 * width
    if low >= 0:
        return low + 1, low + 10
    return (high - 10, high - 1) if high <= 0 else (max(low, -2), min(high, 2))


def per_reward(summary: Summary) -> Float[np.ndarray, " subject"]:
    """The unit of a parameter that multiplies values, such as an inverse temperature."""
    return 1 / summary.largest("reward")


def in_rewards(summary: Summary) -> Float[np.ndarray, " subject"]:
    """The unit of a parameter that is itself a value."""
    return summary.largest("reward")


def _walk(node: Any) -> Iterator[tuple[str, Parameter, Any]]:
    if isinstance(node, tuple):
        for child in node:
            yield from _walk(child)
    elif isinstance(node, eqx.Module):
        for field in dataclasses.fields(node):
            value = getattr(node, field.name)
            if "parameter" in field.metadata:
                yield field.name, field.metadata["parameter"], value
            else:
                yield from _walk(value)


def declarations(model: Any) -> dict[str, Parameter]:
    """Every parameter of a model and of the modules inside it, by name."""
    found: dict[str, Parameter] = {}
    for name, declared, _ in _walk(model):
        if name in found:
            raise ModelError(f"Two parts of the model both have a parameter named '{name}'.")
        found[name] = declared
    return found


def values_of(model: Any) -> dict[str, Any]:
    """Each parameter's value, or None where it has not been given one."""
    return {name: value for name, _, value in _walk(model)}


def with_values(node: Tree, values: Mapping[str, Any]) -> Tree:
    """A copy in which the named parameters have these values."""
    if isinstance(node, tuple) and any(isinstance(child, eqx.Module) for child in node):
        return tuple(with_values(child, values) for child in node)  # type: ignore[return-value]
    if not isinstance(node, eqx.Module):
        return node
    changed = copy.copy(node)
    for field in dataclasses.fields(node):
        old = getattr(node, field.name)
        is_parameter = "parameter" in field.metadata
        new = values.get(field.name, old) if is_parameter else with_values(old, values)
        object.__setattr__(changed, field.name, new)
    return changed
