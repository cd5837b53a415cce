"""Calls into users' methods, with errors that name the method and the remedy."""

import traceback
from typing import Any

import jax
import jax.numpy as jnp

from rlmaps.errors import ModelError, RlmapsError

_TRACED = "Its inputs are traced JAX values, so "
_REMEDIES = (
    (
        jax.errors.TracerBoolConversionError,
        _TRACED + "a Python `if`, `and`, `or`, `min` or `max` cannot test them. "
        "Use jnp.where(condition, a, b), jnp.minimum or jnp.maximum.",
    ),
    (
        (jax.errors.TracerArrayConversionError, jax.errors.TracerIntegerConversionError),
        _TRACED + "NumPy and Python lists cannot take them. Use jax.numpy.",
    ),
    (
        jax.errors.ConcretizationTypeError,
        _TRACED + "float(), int() and the math module cannot take them. Use jax.numpy.",
    ),
)


def method_name(owner: Any, method: str) -> str:
    return f"{type(owner).__name__}.{method}"


def call(owner: Any, method: str, *arguments: Any) -> Any:
    """Call a method of a model, part or task. This runs only while JAX traces it."""
    function = getattr(owner, method)
    try:
        return function(*arguments)
    except RlmapsError:
        raise
    except Exception as error:
        # Equinox wraps a bound method, and keeps the function as `__func__`.
        code = getattr(getattr(function, "__func__", function), "__code__", None)
        source = getattr(code, "co_filename", None)
        place = place_in(source, error)
        raise ModelError(f"{method_name(owner, method)} failed{place}. {explain(error)}") from error


def place_in(source: str | None, error: BaseException) -> str:
    """The last line of the file `source` that an error passed through."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == source]
    return f" at {source}, line {frames[-1].lineno}: `{frames[-1].line}`" if frames else ""


def explain(error: BaseException) -> str:
    for kind, remedy in _REMEDIES:
        if isinstance(error, kind):
            return remedy
    return f"{type(error).__name__}: {error}"


def conform(new: Any, old: Any, owner: Any, method: str) -> Any:
    """The state that a method returned, checked against the one it got and given its types."""
    shapes = [jax.tree.map(jnp.shape, state) for state in (new, old)]
    if len({jax.tree.structure(new), jax.tree.structure(old)}) > 1 or shapes[0] != shapes[1]:
        raise ModelError(
            f"{method_name(owner, method)} must return a state of the shape that `init` gives, "
            f"{shapes[1]}, but returned {shapes[0]}."
        )

    def cast(after: Any, before: Any) -> Any:
        if is_float(after) and not is_float(before):
            raise ModelError(
                f"{method_name(owner, method)} returns fractions where `init` gives whole "
                "numbers. Start from floats: 0.0, not 0."
            )
        return jnp.asarray(after, before.dtype)

    return jax.tree.map(cast, new, old)


def is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(x), jnp.floating))
