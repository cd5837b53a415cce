"""A parameter that changes from step to step, within one history of learning.

Its coefficients are its own values at a few settings of the columns, the anchors: with a laser,
one value for off and one for on. So each has the bounds and prior of the parameter itself. Where
the formula does not give every combination of levels its own value, the others follow linearly on
the link's scale.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from rlmaps.core.parameters import Parameter, Summary
from rlmaps.data.trials import Trials
from rlmaps.parameters.formulas import Term
from rlmaps.parameters.links import Link
from rlmaps.parameters.variables import Variable

# As a share of the range. Without it, an anchor on a bound would be infinite on the link's scale.
_MARGIN = 1e-8


@dataclasses.dataclass(frozen=True)
class Modulation:
    """`terms` include all their margins. `low` and `high` are the link's, and `scale` its unit."""

    parameter: str
    variables: tuple[Variable, ...]
    terms: tuple[Term, ...]
    low: float
    high: float
    scale: float

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Modulation":
        variables = (Variable(**x | {"levels": tuple(x["levels"])}) for x in record["variables"])
        numbers = (float(record[name]) for name in ("low", "high", "scale"))
        terms = tuple(map(tuple, record["terms"]))
        return cls(record["parameter"], tuple(variables), terms, *numbers)

    @functools.cached_property
    def anchors(self) -> list[tuple[int, ...]]:
        """For each term, its columns at all their other levels and the rest at their first."""

        def places(x: Variable, term: Term) -> list[int]:
            return [i for i in range(len(x.levels)) if (i != x.first) == (x.column in term)]

        each = (
            itertools.product(*(places(x, term) for x in self.variables)) for term in self.terms
        )
        return sorted(itertools.chain.from_iterable(each))

    @property
    def names(self) -> list[str]:
        words = (map(Variable.word, self.variables, anchor) for anchor in self.anchors)
        return ["_".join([self.parameter, *each]) for each in words]

    @property
    def is_saturated(self) -> bool:
        cells = math.prod(math.inf if x.is_continuous else len(x.levels) for x in self.variables)
        return len(self.anchors) == cells

    def declared(self, own: Parameter) -> Parameter:
        """An anchor's declaration. All subjects share one link, and so one unit."""
        unit = own.unit if self.is_saturated or own.unit is None else _Constant(self.scale)
        return dataclasses.replace(own, unit=unit)

    def value(self, known: Mapping[str, Any], columns: Mapping[str, Any], xp: Any) -> Any:
        """At a step, from the `known` coefficients."""
        codes, values = [columns[x.key] for x in self.variables], [known[x] for x in self.names]
        if not self.is_saturated:
            return self._interpolated(values, self._basis(codes), xp)
        cell, value = codes[0], values[0]
        for variable, code in zip(self.variables[1:], codes[1:], strict=True):
            cell = cell * len(variable.levels) + code
        for place, other in enumerate(values[1:], 1):
            value = xp.where(cell == place, other, value)
        return value

    def _basis(self, codes: Sequence[Any]) -> list[Any]:
        """For each anchor, a column that is 1 there and 0 at the anchors of simpler terms."""

        def column(anchor: tuple[int, ...]) -> Any:
            factors = [
                code if x.is_continuous else 1.0 * (code == place)
                for x, code, place in zip(self.variables, codes, anchor, strict=True)
                if place != x.first
            ]
            return math.prod(factors[1:], start=factors[0]) if factors else 1.0

        return [column(anchor) for anchor in self.anchors]

    @functools.cached_property
    def _inverse(self) -> Float[np.ndarray, "column anchor"]:
        return np.linalg.inv([self._basis(anchor) for anchor in self.anchors]).round()

    def _interpolated(self, values: Sequence[Any], basis: Sequence[Any], xp: Any) -> Any:
        link, span = Link(self.low, self.high), self.high - self.low
        margin = _MARGIN * (span if math.isfinite(span) else self.scale)
        linked = [link.inverse(xp.clip(x, self.low, self.high), xp, margin) for x in values]
        slopes = (
            sum(sign * x for sign, x in zip(row, linked, strict=True) if sign)
            for row in self._inverse.tolist()
        )
        return link(sum(x * slope for x, slope in zip(basis, slopes, strict=True)), xp)

    def shares(self, trials: Trials) -> Float[np.ndarray, "unit anchor"]:
        """How much each anchor weighs in a unit's average step."""
        return self._mean_basis(trials) @ self._inverse

    def _mean_basis(self, trials: Trials) -> Float[np.ndarray, "unit column"]:
        basis = self._basis([trials.columns[x.key] for x in self.variables])
        sums = [trials.per_unit(np.broadcast_to(x, trials.starts[-1])) for x in basis]
        return np.transpose(sums) / trials.lengths[:, None]

    def summaries(self, known: Mapping[str, Any], trials: Trials) -> dict[str, Any]:
        """Each unit's value at its average step, and its own effects. Units are the last axis."""
        values = [known[name] for name in self.names]

        def at(basis: np.ndarray) -> Any:
            if self.is_saturated:
                return sum(x * w for x, w in zip(values, (basis @ self._inverse).T, strict=True))
            return self._interpolated(values, list(basis.T), np)

        found = {self.parameter: at(self._mean_basis(trials))}
        for name, _, corners in self._contrasts():
            found[name] = sum(weight * at(self._basis_at(x)) for weight, x in corners)
        return found

    @property
    def effects(self) -> dict[str, tuple[Term, str]]:
        """The term and the label of each of a unit's own effects, by its name."""
        return {name: labelled for name, labelled, _ in self._contrasts()}

    def _contrasts(self) -> Iterator[tuple[str, tuple[Term, str], list[tuple[float, Any]]]]:
        for term in filter(None, self.terms):
            own = [x for name in term for x in self.variables if x.column == name]
            for changes in itertools.product(*(x.changes() for x in own)):
                pairs = list(zip(own, changes, strict=True))
                size = math.prod(change[2] for change in changes)
                corners = [
                    (
                        (-1) ** ends.count(0) / size,
                        {
                            x.column: change[end]
                            for (x, change), end in zip(pairs, ends, strict=True)
                        },
                    )
                    for ends in itertools.product((0, 1), repeat=len(own))
                ]
                words = (x.word(None if x.is_numeric else to) for x, (_, to, _) in pairs)
                label = " × ".join(x.label(to) for x, (_, to, _) in pairs)
                yield "_".join([self.parameter, "effect", *words]), (term, label), corners

    def _basis_at(self, places: Mapping[str, int]) -> Float[np.ndarray, " column"]:
        """With the other columns averaged over their levels."""
        each = (
            [places[x.column]] if x.column in places else range(len(x.levels))
            for x in self.variables
        )
        return np.mean([self._basis(codes) for codes in itertools.product(*each)], axis=0)


@dataclasses.dataclass(frozen=True)
class _Constant:
    value: float

    def __call__(self, summary: Summary) -> float:
        return self.value
