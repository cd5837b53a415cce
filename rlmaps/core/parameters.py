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
FromRewards = Callable[[float, float], float]

# For `Summary.largest`: the reward, measured from where `midway` has values start.
REWARD_FROM_START = "reward - start"
# It computes as 0 and outlasts pickling, yet can be told from a 0 that the user gave.
_UNSTATED = -0.0
# A share of the rewards' range. Whatever is nearer to 0 than this counts as 0.
_NEAR = 0.2


class Summary(Protocol):
    """What a parameter's unit may depend on, with one number for each subject."""

    def largest(self, role: str) -> Float[np.ndarray, " subject"]:
        """The largest absolute value in a column, jackpots aside. It is never 0."""


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A parameter's declaration; see `parameter`."""

    low: float
    high: float
    typical: tuple[float, float]
    search: tuple[float, float] | None = None
    prior: str | None = None
    fixed: float | None = None
    unit: Callable[[Summary], Any] | None = None
    entries: Callable[[Design], Sequence[Any]] | None = None
    about: str = ""
    has_corners: bool = False
    has_plateaus: bool = False
    blur: float = 0.0
    from_rewards: FromRewards | None = None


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
    from_rewards: FromRewards | None = None,
) -> Any:
    """Declare a field of a model as a parameter that lies between `low` and `high`.

    Args:
        typical: where most subjects lie. Simulations draw from it.
        search: where fits start from; by default in and well around the typical range. Its
            share beyond a bound starts on that bound.
        prior: a NumPyro distribution as text, such as `"Gamma(2, 0.3)"`, which MAP fits give
            each subject, and pooled fits the typical subject.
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
        from_rewards: in place of `fixed`, a function of the lowest and highest usual reward that
            gives the value which it keeps. Without a table or a task, that is 0.
    """
    if from_rewards and fixed is not None:
        raise ModelError("A parameter takes either fixed= or from_rewards=.")
    fixed, default = (0.0, _UNSTATED) if from_rewards else (fixed, fixed)
    details = search, prior, fixed, unit, entries, about, has_corners, has_plateaus, blur
    declared = declaration(low, high, typical, *details, from_rewards)
    return eqx.field(default=default, metadata={"parameter": declared})


def declaration(
    low: float = -math.inf,
    high: float = math.inf,
    typical: tuple[float, float] | None = None,
    *rest: Any,
    **details: Any,
) -> Parameter:
    if not low < high:
        raise ModelError(f"A parameter's bounds must rise, but they are {low} and {high}.")
    start, end = typical or typical_range(low, high)
    if not low <= start < end <= high or math.isinf(end - start):
        raise ModelError(f"typical={typical} must be a finite range between {low} and {high}.")
    return Parameter(low, high, (start, end), *rest, **details)


def entries_of(name: str, declared: Parameter, design: Design) -> list[str]:
    """A vector parameter has one coefficient for each entry, named `<parameter>_<label>`."""
    labels = declared.entries(design) if declared.entries else [name]
    return [f"{name}_{label}" for label in labels] if len(labels) > 1 else [name]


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
    return 1 / summary.largest(REWARD_FROM_START)


def in_rewards(summary: Summary) -> Float[np.ndarray, " subject"]:
    """The unit of a parameter that is itself a value."""
    return summary.largest("reward")


def midway(low: float, high: float) -> float:
    """Where values start. Far below all rewards, the first choice would look best for long."""
    return (low + high) / 2 if max(low, -high) > _NEAR * (high - low) else 0.0


def both_ends(low: float, high: float) -> float:
    """The sum of a reward and its opposite: 1 for rewards of 0 and 1, and 0 for -1 and 1."""
    return low + high if abs(low + high) > _NEAR * (high - low) else 0.0


class Redeclaring(eqx.Module):
    """A module whose parameters are the `declared` ones, and not those of the modules inside it."""

    declared: tuple[tuple[str, Parameter], ...] = eqx.field(static=True)
    values: tuple[Any, ...]


# The fields and places that lead to a parameter, and then its own name.
_Path = tuple[Any, ...]


def _walk(node: Any, path: _Path = ()) -> Iterator[tuple[_Path, Parameter, Any]]:
    if isinstance(node, Redeclaring):
        for (name, declared), value in zip(node.declared, node.values, strict=True):
            yield (*path, name), declared, value
    elif isinstance(node, tuple):
        for place, child in enumerate(node):
            yield from _walk(child, (*path, place))
    elif isinstance(node, eqx.Module):
        for field in dataclasses.fields(node):
            value = getattr(node, field.name)
            if "parameter" in field.metadata:
                yield (*path, field.name), field.metadata["parameter"], value
            else:
                yield from _walk(value, (*path, field.name))


def _named(model: Any) -> dict[str, tuple[_Path, Parameter, Any]]:
    """Copies in a model's fields get those as prefixes, and copies among parts are numbered."""
    found = list(_walk(model))
    named: dict[str, tuple[_Path, Parameter, Any]] = {}
    for each in found:
        path = each[0]
        name, twins = path[-1], [other for other, *_ in found if other[-1] == path[-1]]
        if len(twins) > 1:
            fork = next(i for i, step in enumerate(path) if any(x[i] != step for x in twins))
            if any(isinstance(step, int) for twin in twins for step in twin[fork:]):
                name += f"_{twins.index(path) + 1}" * (path != twins[0])
            else:
                name = "_".join(dict.fromkeys([path[fork], name]))
        if named.setdefault(name, each) is not each:
            raise ModelError(f"Two parts of the model both have a parameter named '{name}'.")
    return named


def declarations(model: Any) -> dict[str, Parameter]:
    """Every parameter of a model and of the modules inside it, by name."""
    return {name: declared for name, (_, declared, _) in _named(model).items()}


def values_of(model: Any) -> dict[str, Any]:
    """Each parameter's value, or None where it has not been given one."""
    return {name: value for name, (_, _, value) in _named(model).items()}


def following_rewards(model: Any) -> dict[str, FromRewards]:
    """The rules of the parameters that are declared `from_rewards`, and have no value yet."""
    return {
        name: declared.from_rewards
        for name, (_, declared, value) in _named(model).items()
        if declared.from_rewards and isinstance(value, float) and str(value) == str(_UNSTATED)
    }


def with_values(model: Tree, values: Mapping[str, Any]) -> Tree:
    """A copy in which the named parameters have these values."""
    by_path = {path: values.get(name, old) for name, (path, _, old) in _named(model).items()}
    return _filled(model, (), by_path)


def without_values(model: Tree) -> Tree:
    """A copy in which every parameter is as it was declared."""
    declared = declarations(model).items()
    return with_values(
        model, {name: _UNSTATED if x.from_rewards else x.fixed for name, x in declared}
    )


def _filled(node: Any, path: _Path, values: Mapping[_Path, Any]) -> Any:
    if path in values:
        return values[path]
    if isinstance(node, tuple) and any(isinstance(child, eqx.Module) for child in node):
        return tuple(_filled(child, (*path, i), values) for i, child in enumerate(node))
    if not isinstance(node, eqx.Module):
        return node
    if isinstance(node, Redeclaring):
        fields = {"values": tuple(values[*path, name] for name, _ in node.declared)}
    else:
        names = (field.name for field in dataclasses.fields(node))
        fields = {name: _filled(getattr(node, name), (*path, name), values) for name in names}
    changed = copy.copy(node)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed
