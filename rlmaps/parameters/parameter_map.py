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
from rlmaps.core.parameters import (
    Parameter,
    Scalar,
    declarations,
    entries_of,
    values_of,
    with_values,
)
from rlmaps.core.steps import Design
from rlmaps.parameters.derived import Derived, base_of, settings_of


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
    """Turns coefficients, one for each of `names`, into a model.

    Maps of models with the same structure are equal, so they share compiled code. `members` has
    the coefficients that a name stands for: a vector's entries, or the anchors of a formula.
    """

    def __init__(self, model: Model, design: Design) -> None:
        self.design, self.settings = design, settings_of(model)
        self.declared: dict[str, Parameter] = {}
        self.given: dict[str, float] = {}
        self._entries: dict[str, list[str]] = {}
        values = values_of(model)
        for name, declared in declarations(model).items():
            entries = self._entries[name] = entries_of(name, declared, design)
            self.declared |= dict.fromkeys(entries, declared)
            if values[name] is not None:
                given = np.broadcast_to(np.asarray(values[name], float), len(entries))
                self.given |= dict(zip(entries, given.tolist(), strict=True))
        self.names, self.members = tuple(self.declared), dict(self._entries)
        self.members |= {x.parameter: x.names for x in self.settings.modulations}
        for name, split in model.vectors if isinstance(model, Derived) else ():
            self.members[name] = [x for entry in split for x in self.members.get(entry, [])]
        # Other settings leave the equations alone.
        has_rules = self.settings.ties or self.settings.modulations
        self.model = with_values(model if has_rules else base_of(model), dict.fromkeys(values))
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

    def __call__(self, coefficients: list[Scalar] | Any) -> Model:
        """They come as a list, or as one vector, whose slices a reverse pass takes whole."""
        values, start = {}, 0
        for name, entries in self._entries.items():
            is_vector = self.declared[entries[0]].entries is not None
            own = coefficients[start : start + len(entries)] if is_vector else coefficients[start]
            values[name] = jnp.stack(own) if isinstance(own, list) else own
            start += len(entries)
        return with_values(self.model, values)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ParameterMap) and self._key == other._key
