"""Two copies of a part or learner could swap places. So the first gets the higher rate."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from rlmaps.core.parameters import declarations
from rlmaps.core.parts import Learner, WithParts
from rlmaps.inference.estimates import Estimates
from rlmaps.parameters.parameter_map import fingerprint
from rlmaps.parameters.space import Space


def order_of_copies(
    space: Space, values: Float[np.ndarray, "*unit free"]
) -> Int[np.ndarray, "*unit free"] | None:
    """The places to take the coefficients from, or None if the model has no copies."""
    order = None
    for places in _copies(space):
        order = (
            np.broadcast_to(range(len(space.free)), values.shape).copy() if order is None else order
        )
        declared = [space.model_map.declared[space.free[i]] for i in places[0]]
        rate = next((k for k, x in enumerate(declared) if (x.low, x.high) == (0, 1)), 0)
        order[..., places] = places[np.argsort(-values[..., places[:, rate]], kind="stable")]
    return order


def with_copies_in_order(space: Space, found: Estimates) -> Estimates:
    if (order := order_of_copies(space, found.values)) is None:
        return found
    values, errors = (np.take_along_axis(x, order, axis=1) for x in (found.values, found.errors))
    ends, flags = np.take_along_axis(found.ends, order[..., None], axis=1), found.flags.copy()
    for unit in np.flatnonzero(flags != ""):
        names = {space.free[old]: new for old, new in zip(order[unit], space.free, strict=True)}
        flags[unit] = " ".join(names.get(word, word) for word in flags[unit].split(" "))
    return dataclasses.replace(found, values=values, errors=errors, ends=ends, flags=flags)


def _copies(space: Space) -> list[Int[np.ndarray, "copy coefficient"]]:
    """Their free coefficients. Copies that any option tells apart are not alike."""
    model, rest = space.model_map.model, iter(declarations(space.model_map.model))
    if not isinstance(model, WithParts):
        return []
    alike: dict[object, list[list[int]]] = {}
    for piece in (model.base, *model.parts):
        names = [next(rest) for _ in declarations(piece)]
        names = [x for name in names for x in space.model_map.members[name]]
        options = tuple((space.fixed.get(x), space.bounds.get(x)) for x in names)
        # Other parts act on the first learner's values alone.
        is_apart = piece is model.base and any(x.needs_values for x in model.parts)
        key = fingerprint(piece.model if isinstance(piece, Learner) else piece), options, is_apart
        alike.setdefault(key, []).append([space.free.index(x) for x in names if x in space.free])
    return [np.array(each) for each in alike.values() if len(each) > 1 and each[0]]
