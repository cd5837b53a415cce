"""How units' coefficients follow from a population: one linear model on the links' scales.

Empirical Bayes and NUTS fit this same model. Its effects are an intercept for each parameter, and
then the columns of each formula. Subjects depart from some of them, and where a subject has several
units, each of those departs from the subject's intercepts.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.data.table import Table
from rlmaps.data.trials import Trials
from rlmaps.errors import RlmapsError, unknown
from rlmaps.parameters.formulas import Term
from rlmaps.parameters.priors import declared_prior, distribution_of
from rlmaps.parameters.regression import Contrast, regressions_for, varies
from rlmaps.parameters.space import Pooled, Space

POOLINGS = ("partial", "none", "complete")
# The default priors of effects and standard deviations, in a link's widths.
SPREAD = 0.7
# That of an effect under empirical Bayes: so wide that it holds only one which the data leave open.
EFFECT_SD = 3.0


@dataclasses.dataclass(frozen=True)
class Structure:
    """What the user says about the hierarchy; see `sample`."""

    pooling: str = "partial"
    correlations: bool = False
    priors: Mapping[str, Any] | None = None


class Population:
    """Over the units of `trials`, none of which may be refused.

    Attributes:
        members: the free coefficients of each of the `parameters`, by their places.
        owners, terms: the parameter and the term of each effect.
        random: the effects from which subjects depart; the intercepts come first.
    """

    def __init__(
        self, space: Space, trials: Trials, table: Table | None, structure: Structure
    ) -> None:
        if structure.pooling not in POOLINGS:
            raise unknown("pooling", structure.pooling, POOLINGS)
        if not space.free:
            raise RlmapsError("Every parameter is fixed, so there is no population to estimate.")
        self.space, self.trials, self.structure = space, trials, structure
        self.parameters = list(space.parameters)
        self.members = [[space.free.index(x) for x in each] for each in space.parameters.values()]
        self.coefficient_links = space.links(Pooled(trials))
        self.links = [self.coefficient_links[each[0]] for each in self.members]
        self.regressions = regressions_for(space, trials, table)
        self.subject, self.subjects = trials.subjects
        self._modulations = {x.parameter: x for x in space.model_map.settings.modulations}
        self._check()
        count = len(self.parameters)
        self.owners, self.terms = list(range(count)), list[Term]([()] * count)
        self.random = list(range(count))
        for name, regression in self.regressions.items() if structure.pooling != "none" else ():
            slopes = regression.slopes() if structure.pooling == "partial" else []
            for term in regression.term_of_column:
                self.random += [len(self.terms)] * (term in slopes)
                self.owners.append(self.parameters.index(name))
                self.terms.append(term)

    def _check(self) -> None:
        for name, x in self._modulations.items():
            own = [
                self.coefficient_links[self.space.free.index(k)]
                for k in x.names
                if k in self.space.free
            ]
            if own and own != own[:1] * len(x.names):
                raise RlmapsError(
                    f"In a population, the coefficients of '{name}' must all be free, with the "
                    "same bounds."
                )
        pooling, formulas = self.structure.pooling, self.space.model_map.settings.formulas
        columns = (x.coded for each in self.regressions.values() for x in each.columns.values())
        if pooling != "partial" and (
            any(x.slopes for x in formulas)
            or self.structure.correlations
            or (pooling == "none" and not all(varies(x, self.trials) for x in columns))
        ):
            raise RlmapsError(
                f"With --pooling {pooling} there is no population for such effects or correlations."
            )

    @property
    def has_units(self) -> bool:
        """Whether there is a level below the subjects."""
        return len(self.subject) > len(self.subjects)

    @property
    def blocks(self) -> list[list[int]]:
        """The places among `random` that are correlated: a parameter's, or on request all."""
        keys = [0 if self.structure.correlations else self.owners[j] for j in self.random]
        return [[k for k, x in enumerate(keys) if x == key] for key in dict.fromkeys(keys)]

    @property
    def size(self) -> int:
        """How many numbers describe it: effects, variances and covariances."""
        between = sum(len(x) * (len(x) + 1) // 2 for x in self.blocks)
        return len(self.owners) + between + len(self.parameters) * self.has_units

    def effects_of(self, name: str) -> list[int]:
        """A parameter's intercept, and then its formula's effects."""
        return [j for j, p in enumerate(self.owners) if self.parameters[p] == name]

    @functools.cached_property
    def design(self) -> Float[np.ndarray, "unit free effect"]:
        design = np.zeros((len(self.subject), len(self.space.free), len(self.owners)))
        for p, (name, members) in enumerate(zip(self.parameters, self.members, strict=True)):
            design[:, members, p] = 1
            if not (effects := self.effects_of(name)[1:]):
                continue
            regression, changing = self.regressions[name], self._modulations.get(name)
            codes = {x: each.coded[self.trials.firsts] for x, each in regression.columns.items()}
            for i, member in enumerate(members):
                pairs = (
                    zip(changing.variables, changing.anchors[i], strict=True) if changing else ()
                )
                held = {x.column: np.full(len(design), place) for x, place in pairs}
                design[:, member, effects] = regression.rows(codes | held)
        return design

    @functools.cached_property
    def mean_design(self) -> Float[np.ndarray, "unit parameter effect"]:
        """The same for each parameter on a unit's average step."""
        rows = [
            np.vecmat(self._modulations[name].shares(self.trials), self.design[:, members])
            if name in self._modulations
            else self.design[:, members[0]]
            for name, members in zip(self.parameters, self.members, strict=True)
        ]
        return np.stack(rows, axis=1)

    def values(self, linked: Float[np.ndarray, "*draw free"]) -> Float[np.ndarray, "*draw free"]:
        pairs = enumerate(self.coefficient_links)
        return np.stack([link(linked[..., i], np) for i, link in pairs], axis=-1)

    @functools.cached_property
    def stated_priors(self) -> dict[str, Any]:
        """The user's, by the names of quantities. A parameter's own stands for its `_group`."""
        stated, model_map = dict[str, Any](), self.space.model_map
        for key, given in (self.structure.priors or {}).items():
            names = [key]
            if key in model_map.members or key in model_map.names:
                named = self.space.by_entry({key: None}).keys()
                own = [x for x, each in self.space.parameters.items() if named >= set(each)]
                names = [f"{x}_group" for x in own or [key]]
            stated |= dict.fromkeys(names, distribution_of(given))
        return stated

    def prior(self, p: int) -> tuple[Any, float]:
        """For the typical subject: the user's, the model's own or None; and its unit."""
        if (stated := self.stated_priors.get(f"{self.parameters[p]}_group")) is not None:
            return stated, 1.0
        member = self.members[p][0]
        scale = self.space.ranges(Pooled(self.trials), 1).scale[0, member]
        return declared_prior(self.space, self.space.free[member]), float(scale)

    @functools.cached_property
    def contrasts(self) -> dict[str, list[Contrast]]:
        found = {name: x.contrasts() for name, x in self.regressions.items()}
        return {name: x for name, x in found.items() if x and self.structure.pooling != "none"}

    def value_at(self, name: str, rows: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """The typical subject's parameter at rows of its design, which become the last axis."""
        own = effects[..., self.effects_of(name)]
        return self.links[self.parameters.index(name)](own[..., :1] + own[..., 1:] @ rows.T, np)

    def effect(self, name: str, contrast: Contrast, effects: np.ndarray) -> np.ndarray:
        """On the parameter's own scale."""
        return self.value_at(name, contrast.rows, effects) @ contrast.weights

    def linked(self, name: str, contrast: Contrast) -> Float[np.ndarray, " effect"]:
        """What turns the effects into a contrast on the link's scale, in its widths."""
        weights = np.zeros(len(self.owners))
        weights[self.effects_of(name)[1:]] = contrast.weights @ contrast.rows
        return weights


def unit_dimension(labels: pd.DataFrame) -> str:
    return "subject" if labels.shape[1] == 1 else "unit"


def unit_names(labels: pd.DataFrame) -> list[Any]:
    return (
        labels.iloc[:, 0] if labels.shape[1] == 1 else labels.astype(str).agg(", ".join, axis=1)
    ).tolist()
