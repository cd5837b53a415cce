"""Which coefficients are free, and where they may lie, once the user's options are applied."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from jaxtyping import Float

from rlmaps.core.parameters import Summary, typical_range
from rlmaps.data.trials import Trials
from rlmaps.errors import RlmapsError, unknown
from rlmaps.parameters.derived import Derived
from rlmaps.parameters.links import Link
from rlmaps.parameters.parameter_map import ParameterMap

PerUnit = Float[np.ndarray, "unit free"]


class Constraints(TypedDict, total=False):
    fix: Mapping[str, float] | None
    free: str | Sequence[str] | None
    bounds: Mapping[str, tuple[float, float]] | None
    tie: Mapping[str, str] | None
    formula: str | Sequence[str] | None


@dataclasses.dataclass(frozen=True)
class Ranges:
    """For each unit and free coefficient: its unit, and ranges in multiples of that.

    The search range is NaN where none is declared.
    """

    scale: PerUnit
    low: PerUnit
    high: PerUnit
    typical_low: PerUnit
    typical_high: PerUnit
    search_low: PerUnit
    search_high: PerUnit

    @property
    def linear_width(self) -> PerUnit:
        """Where a search's coordinate turns from linear to logarithmic."""
        is_signed = (self.low < 0) & (self.high > 0)
        return (self.typical_high - self.typical_low) * np.where(is_signed, 1, 0.2)

    def take(self, units: Any) -> "Ranges":
        return Ranges(*(x[units] for x in vars(self).values()))


@dataclasses.dataclass(frozen=True)
class Pooled:
    """A summary of all units together."""

    trials: Trials

    def largest(self, role: str) -> Any:
        return self.trials.largest_of_all(role)


class Space:
    """The `fixed` values and `free` names of a map's coefficients.

    A value that the model object holds for a free parameter counts as fixed only if `keep_given`:
    so a recovery can simulate one object at its values and then fit it.
    """

    def __init__(
        self, model_map: ParameterMap, constraints: Constraints, *, keep_given: bool = False
    ) -> None:
        self.model_map = model_map
        fix = self.by_entry(constraints.get("fix") or {})
        for name, value in self.by_entry(dict(model_map.settings.held)).items():
            if fix.setdefault(name, value) != value:
                raise RlmapsError(f"The model holds '{name}' at {value:g}, so --fix cannot apply.")
        self.stated = set(fix)
        own = self.by_entry(dict(model_map.settings.bounds))
        self.bounds = {name: pair for name, pair in own.items() if name not in fix}
        self.bounds |= self.by_entry(constraints.get("bounds") or {})
        free = constraints.get("free") or ()
        freed = self.by_entry(dict.fromkeys([free] if isinstance(free, str) else free))
        for name in fix.keys() & (freed.keys() | self.bounds.keys()):
            raise RlmapsError(f"'{name}' cannot be fixed and also freed or bounded.")
        held = {
            name: value
            for name, value in model_map.given.items()
            if name not in freed and (keep_given or model_map.declared[name].fixed is not None)
        }
        self.fixed = {name: _number(name, value) for name, value in (held | fix).items()}
        self.free = tuple(name for name in model_map.names if name not in self.fixed)
        for name, value in self.fixed.items():
            if not math.isfinite(value):
                raise RlmapsError(f"'{name}' must be fixed at a finite number, not {value}.")
        for name, pair in self.bounds.items():
            self.bounds[name] = _checked_bounds(name, pair, name in self.fixed)
        # Fixed values are reported unless they are the model's own, which need no telling.
        self.reported = tuple(
            name
            for name in model_map.names
            if name in fix
            or name in self.free
            or self.fixed[name] != model_map.declared[name].fixed
        )

    def by_entry(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Options by coefficient. One for a coefficient wins over one for its whole parameter."""
        members, names = self.model_map.members, self.model_map.names
        for name in values.keys() - members.keys() - set(names):
            if name in self.model_map.settings.decided:
                raise RlmapsError(f"'{name}' is tied to other parameters, so it takes no option.")
            raise unknown("parameter", name, names)
        whole = {entry: x for name, x in values.items() for entry in members.get(name, [])}
        return whole | {name: x for name, x in values.items() if name in names}

    @property
    def parameters(self) -> dict[str, list[str]]:
        """The free coefficients of each parameter: one, or the anchors of its formula."""
        owners = {x: m.parameter for m in self.model_map.settings.modulations for x in m.names}
        found: dict[str, list[str]] = {}
        for name in self.free:
            found.setdefault(owners.get(name, name), []).append(name)
        return found

    def links(self, summary: Summary) -> tuple[Link, ...]:
        """One for each free coefficient, from a summary of all subjects together."""
        x = self.ranges(summary, 1)
        ends = np.array([x.low, x.high, x.typical_low, x.typical_high])[:, 0] * x.scale[0]
        if isinstance(summary, Pooled) and not summary.trials.is_format_1:
            # Subjects who were paid in another unit need room too.
            own = self.ranges(summary.trials, len(summary.trials.labels))
            ends[:2] = (own.low * own.scale).min(axis=0), (own.high * own.scale).max(axis=0)
        return tuple(Link.around(low, high, typical) for low, high, *typical in ends.T.tolist())

    def summaries(self, free: np.ndarray, trials: Trials) -> dict[str, np.ndarray]:
        """What follows from free coefficients, which have units and then those on the last axes."""
        if not isinstance(model := self.model_map.model, Derived):
            return {}
        known = self.fixed | dict(zip(self.free, np.moveaxis(free, -1, 0), strict=True))
        found = model.summaries({name: np.asarray(x) for name, x in known.items()}, trials)
        return {name: np.broadcast_to(x, free.shape[:-1]) for name, x in found.items()}

    def holding(self, names: Sequence[str], model_map: ParameterMap | None = None) -> "Space":
        """A copy with these coefficients held too, perhaps for a map that adds fixed ones."""
        held = copy.copy(self)
        held.model_map = model_map or self.model_map
        typical = {name: sum(self.model_map.declared[name].typical) / 2 for name in names}
        held.fixed = (
            {k: x for k, x in held.model_map.given.items() if k not in self.model_map.names}
            | self.fixed
            | typical
        )
        held.free = tuple(name for name in self.free if name not in names)
        return held

    def ranges(self, summary: Summary, units: int) -> Ranges:
        table = np.empty((7, units, len(self.free)))
        for i, name in enumerate(self.free):
            declared = self.model_map.declared[name]
            scale = declared.unit(summary) if declared.unit else 1.0
            span: Any = declared.low, declared.high, *declared.typical
            low, high, start, end = span
            if name in self.bounds:
                low, high = (bound / scale for bound in self.bounds[name])
                start, end = np.maximum(start, low), np.minimum(end, high)
                instead = typical_range(*self.bounds[name])
                start, end = (
                    np.where(start < end, a, b / scale)
                    for a, b in zip((start, end), instead, strict=True)
                )
            # Bounds of the user's own may leave out the declared place to search from.
            search = (name not in self.bounds and declared.search) or (np.nan, np.nan)
            for row, values in zip(table, (scale, low, high, start, end, *search), strict=True):
                row[:, i] = values
        return Ranges(*table)

    def coefficients(self, free: PerUnit) -> Float[np.ndarray, "unit coefficient"]:
        """All coefficients, given the free ones."""
        names = self.model_map.names
        every = np.tile([self.fixed.get(name, 0.0) for name in names], (len(free), 1))
        every[:, [names.index(name) for name in self.free]] = free
        return every


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise RlmapsError(f"'{name}' needs a number, not {value!r}.") from None


def _checked_bounds(name: str, pair: Any, is_fixed: bool) -> tuple[float, float]:
    if is_fixed:
        raise RlmapsError(f"'{name}' is fixed, so bounds do nothing. Add --free {name}.")
    if np.shape(pair) != (2,) or not _number(name, pair[0]) < _number(name, pair[1]):
        raise RlmapsError(f"The bounds of '{name}' must be a low and a higher number, not {pair}.")
    return float(pair[0]), float(pair[1])
