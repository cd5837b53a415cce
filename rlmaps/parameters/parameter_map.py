"""The one map from a fitter's coefficients to a model."""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from rlmaps.core.model import Model
from rlmaps.core.parameters import Parameter, Scalar, declarations, values_of, with_values
from rlmaps.core.steps import Design, Step


def fingerprint(tree: Any) -> Hashable:
    """A key that is equal for equal modules, arrays included, even after pickling."""
    if isinstance(tree, eqx.Module):
        values = (getattr(tree, field.name, None) for field in dataclasses.fields(tree))
        return type(tree), tuple(map(fingerprint, values))
    if eqx.is_array(tree):
        return tree.shape, tree.dtype, np.asarray(tree).tobytes()
    leaves, structure = jax.tree.flatten(tree, lambda x: isinstance(x, eqx.Module))
    if leaves and leaves[0] is tree:
        return type(tree).__name__, tree
    return structure, tuple(map(fingerprint, leaves))


def is_built_in(node: Any) -> bool:
    """Whether no code of a user's is in it. Theirs may read globals, which change unseen."""
    if isinstance(node, eqx.Module):
        values = [getattr(node, field.name, None) for field in dataclasses.fields(node)]
        return type(node).__module__.startswith("rlmaps.") and is_built_in(values)
    return all(map(is_built_in, node)) if isinstance(node, tuple | list) else not callable(node)


class ParameterMap:
    """Turns coefficients, one for each of `names`, into the model that takes a step.

    A vector parameter has one coefficient per entry, named `<parameter>_<label>`. Maps of
    models with the same structure are equal, so they share compiled code.
    """

    is_stepwise = False

    def __init__(self, model: Model, design: Design) -> None:
        self.design = design
        self.declared: dict[str, Parameter] = {}
        self.given: dict[str, float] = {}
        self.entries: dict[str, list[str]] = {}
        values = values_of(model)
        for name, declared in declarations(model).items():
            labels = declared.entries(design) if declared.entries else [name]
            entries = [f"{name}_{label}" for label in labels] if len(labels) > 1 else [name]
            self.entries[name] = entries
            self.declared |= dict.fromkeys(entries, declared)
            if values[name] is not None:
                given = np.broadcast_to(np.asarray(values[name], float), len(entries))
                self.given |= dict(zip(entries, given.tolist(), strict=True))
        self.names = tuple(self.declared)
        self.model = with_values(model, dict.fromkeys(values))
        self._key: Hashable = fingerprint(self.model), design
        self._codes: dict[Hashable, str] = {}

    def code_of(self, use: Hashable, function: Callable[..., Any], *examples: Any) -> str:
        """A hash of what a function of the model computes now, for the key of its compiled code.

        Every call of the user's makes new maps, so each `use` is traced once in a call.
        """
        if use not in self._codes:
            with jax.enable_x64(True):
                text = jax.jit(lambda *given: function(*given)).lower(*examples).as_text()
            self._codes[use] = hashlib.sha256(text.encode()).hexdigest()
        return self._codes[use]

    def __call__(self, coefficients: list[Scalar] | Any, step: Step | None = None) -> Model:
        """The model for a step, or for the start of learning if there is none.

        Coefficients come as a list, or as one vector, whose slices a reverse pass handles whole.
        """
        values, start = {}, 0
        for name, entries in self.entries.items():
            is_vector = self.declared[entries[0]].entries is not None
            own = coefficients[start : start + len(entries)] if is_vector else coefficients[start]
            values[name] = jnp.stack(own) if isinstance(own, list) else own
            start += len(entries)
        return with_values(self.model, values)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ParameterMap) and self._key == other._key
