"""Building the hierarchy for a table, and naming what it says about groups and subjects."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rlmaps.data.options import as_tuple
from rlmaps.data.table import Table
from rlmaps.data.trials import Trials
from rlmaps.errors import DataError, RlmapsError, unknown
from rlmaps.inference.episodes import Episodes, split_at_resets
from rlmaps.inference.hierarchy import SPREAD, Effects, Hierarchy, Layer, Stated, correlation_root
from rlmaps.parameters.formulas import Regression, regression, split_formula
from rlmaps.parameters.links import Link, Modulated, links_for
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.priors import distribution_of, support_of
from rlmaps.parameters.space import Space

POOLINGS = ("partial", "none", "complete")


@dataclasses.dataclass(frozen=True)
class Structure:
    """What the user says about the hierarchy; see `sample`."""

    formula: str | Sequence[str] | None = None
    pooling: str = "partial"
    correlations: bool = False
    priors: Mapping[str, Any] | None = None


class Quantity(NamedTuple):
    """Draws on the leading axes, and then an axis for each entry of `labels`."""

    values: np.ndarray
    labels: dict[str, list[Any]]


class _Column(NamedTuple):
    """A fixed effect: its parameter, its place in that one's design, and its value by step."""

    parameter: int
    place: int | None
    values: np.ndarray


def regressions_for(
    formulas: Any, space: Space, trials: Trials, table: Table | None
) -> dict[str, Regression]:
    """The design of each coefficient that a formula names. `table` is the user's whole table."""
    found: dict[str, Regression] = {}
    for formula in as_tuple(formulas):
        if table is None:
            raise RlmapsError("A formula needs a table of real trials.")
        names, right = split_formula(formula)
        steps = dataclasses.replace(table, kept=trials.table_rows)
        design = regression(
            right, steps, trials.per_step(trials.subjects[0]), trials.labels.columns[0]
        )
        for name in space.by_entry(dict.fromkeys(names)):
            if name in found or name not in space.free:
                raise RlmapsError(
                    f"'{name}' has two formulas."
                    if name in found
                    else f"'{name}' is fixed. Add --free {name}."
                )
            found[name] = design
    return {name: design for name, design in found.items() if design.names}


class Population:
    """A hierarchy over the units of `trials`, none of which may be refused."""

    def __init__(
        self, space: Space, trials: Trials, table: Table | None, structure: Structure
    ) -> None:
        if structure.pooling not in POOLINGS:
            raise unknown("pooling", structure.pooling, POOLINGS)
        if not space.free:
            raise RlmapsError("Every parameter is fixed, so there is nothing to sample.")
        self.space, self.trials, self.structure = space, trials, structure
        self.links = links_for(space, trials)
        self.regressions = regressions_for(structure.formula, space, trials, table)
        self._episodes, self.unit_of_episode = split_at_resets(trials)
        self._subject_of_unit, self._subjects = trials.subjects
        ones = np.ones(trials.starts[-1])
        self._columns = [_Column(p, None, ones) for p in range(len(space.free))]
        for name, design in self.regressions.items():
            self._columns += [
                _Column(space.free.index(name), j, design.column(j))
                for j in range(len(design.names))
            ]
        self._slopes = [j for j, column in enumerate(self._columns) if self._is_random(column)]
        self._stepwise = [
            j for j, x in enumerate(self._columns) if _varies(x.values, self._episodes)
        ]
        self._stepwise.sort(key=lambda j: self._columns[j].parameter)
        self._check()
        self.hierarchy = self._hierarchy()

    def _design_of(self, column: _Column) -> Regression:
        return self.regressions[self.space.free[column.parameter]]

    def _is_random(self, column: _Column) -> bool:
        return column.place is not None and bool(self._design_of(column).is_random[column.place])

    def _name(self, j: int) -> str:
        column = self._columns[j]
        return self._design_of(column).names[column.place or 0]

    def _check(self) -> None:
        pooling = self.structure.pooling
        subject = self.trials.per_step(self._subject_of_unit)
        if pooling != "partial" and (
            self._slopes or self.structure.correlations or (self.regressions and pooling == "none")
        ):
            raise RlmapsError(
                f"With --pooling {pooling} there is no population for such effects or correlations."
            )
        if pooling == "partial" and len(self._subjects) < 2 and len(self.trials.labels) < 2:
            raise DataError("A hierarchy needs two or more subjects. Say --pooling none for one.")
        for j in self._slopes:
            if (pd.Series(self._columns[j].values).groupby(subject).nunique() == 1).all():
                raise DataError(
                    f"'{self._name(j)}' is the same throughout each subject, so its effect cannot "
                    "vary by subject."
                )

    @property
    def varies_within_units(self) -> bool:
        return any(_varies(column.values, self.trials) for column in self._columns)

    @functools.cached_property
    def model_map(self) -> ParameterMap:
        slopes: dict[str, Any] = {}
        for j in self._stepwise:
            p = self._columns[j].parameter
            known = slopes.get(self.space.free[p], (None, ()))[1]
            slopes[self.space.free[p]] = self.links[p], (*known, f"_covariate_{j}")
        return Modulated(self.space.model_map, slopes) if slopes else self.space.model_map

    @property
    def free(self) -> list[str]:
        return [*self.space.free, *(f"_covariate_{j}" for j in self._stepwise)]

    @functools.cached_property
    def episode_trials(self) -> Trials:
        return self._episodes.with_columns(
            **{f"_covariate_{j}": self._columns[j].values for j in self._stepwise}
        )

    def episodes(self, scored: np.ndarray | None = None) -> Episodes:
        trials = (
            self.episode_trials
            if scored is None
            else self.episode_trials.with_columns(scored=scored)
        )
        return Episodes.of(self.model_map, self.free, self.space.fixed, trials)

    def coefficients(self, effects: Effects) -> np.ndarray:
        """All coefficients of `model_map`, by draw and episode."""
        free = np.moveaxis(self.hierarchy.coefficients(effects, np), -2, -1)
        every = np.empty((*free.shape[:-1], len(self.model_map.names)))
        every[...] = [self.space.fixed.get(name, 0.0) for name in self.model_map.names]
        every[..., [self.model_map.names.index(name) for name in self.free]] = free
        return every

    def _hierarchy(self) -> Hierarchy:
        count, pooling = len(self.space.free), self.structure.pooling
        slots = [
            count + self._stepwise.index(j) if j in self._stepwise else x.parameter
            for j, x in enumerate(self._columns)
        ]
        firsts = self._episodes.starts[:-1]
        design = np.array(
            [
                np.ones(len(firsts)) if j in self._stepwise else x.values[firsts]
                for j, x in enumerate(self._columns)
            ]
        )
        modulated = {self._columns[j].parameter for j in self._stepwise}
        links = [None if p in modulated else link for p, link in enumerate(self.links)] + [
            None
        ] * len(self._stepwise)

        def layer(
            rows: list[int], member: np.ndarray, anchor: np.ndarray, parent: Any = None
        ) -> Layer:
            is_same = np.array_equal(member, np.arange(len(member)))
            return Layer(
                tuple(slots[j] for j in rows),
                design[rows],
                None if is_same else member,
                anchor,
                parent,
            )

        intercepts, layers = list(range(count)), []
        if pooling == "none":
            layers = [
                layer(
                    intercepts, self.unit_of_episode, np.zeros((count, 0, len(self.trials.labels)))
                )
            ]
        elif pooling == "partial":
            subject = self._subject_of_unit
            anchor = self._anchor(self._subject_of_unit)
            of_slopes = np.eye(len(slots))[self._slopes, :, None] * np.ones(len(self._subjects))
            layers = [
                layer(
                    intercepts + self._slopes,
                    subject[self.unit_of_episode],
                    np.concatenate([anchor, of_slopes]),
                )
            ]
            if len(subject) > len(self._subjects):
                layers.append(
                    layer(
                        intercepts,
                        self.unit_of_episode,
                        self._anchor(np.arange(len(subject))),
                        subject,
                    )
                )
        kept = 0 if pooling == "none" else len(slots)
        return Hierarchy(
            tuple(links),
            tuple(slots[:kept]),
            design[:kept],
            tuple(layers),
            pooling != "none",
            count * self.structure.correlations,
            np.where(np.arange(kept) < count, 1, SPREAD),
            *self._stated(len(layers)),
        )

    def _means(self, member_of_unit: np.ndarray) -> np.ndarray:
        """Each fixed effect's column, averaged over each member's steps."""
        sums = np.array(
            [np.bincount(member_of_unit, self.trials.per_unit(x.values)) for x in self._columns]
        )
        return sums / sums[0]

    def _anchor(self, member_of_unit: np.ndarray) -> np.ndarray:
        owns = np.arange(len(self.links))[:, None] == [column.parameter for column in self._columns]
        return owns[:, :, None] * self._means(member_of_unit)

    def _sd_rows(self, layers: int) -> list[tuple[str, int]]:
        """The kind of each standard deviation, and the fixed effect that it goes with."""
        intercepts = range(len(self.links))
        rows = [("sd", p) for p in intercepts] + [("effect_sd", j) for j in self._slopes]
        return (rows + [("within_sd", p) for p in intercepts] * (layers > 1)) * (
            self.structure.pooling == "partial"
        )

    def _per_unit(self, j: int) -> float:
        """What turns an entry into the link's own scale, for one unit of its column."""
        column = self._columns[j]
        scale = 1.0 if column.place is None else self._design_of(column).scales[column.place]
        return self.links[column.parameter].width / scale

    def _stated(self, layers: int) -> tuple[tuple[Stated, ...], tuple[Stated, ...]]:
        names = [self.space.free[column.parameter] for column in self._columns]
        fixed = [
            (f"{x}_group" if j < len(self.links) else f"{x}_effect", j) for j, x in enumerate(names)
        ]
        sds = [(f"{names[j]}_{kind}", j) for kind, j in self._sd_rows(layers)]
        stated = {}
        for key, given in (self.structure.priors or {}).items():
            is_plain = key in self.space.model_map.entries or key in self.space.model_map.names
            for name in (
                [f"{x}_group" for x in self.space.by_entry({key: None})] if is_plain else [key]
            ):
                if name not in dict(fixed + sds):
                    raise unknown("prior", key, dict(fixed + sds))
                stated[name] = distribution_of(given)

        def priors(rows: list[tuple[str, int]], least: float) -> tuple[Stated, ...]:
            found = []
            for name, distribution in stated.items():
                if entries := tuple(i for i, row in enumerate(rows) if row[0] == name):
                    link = self.links[entries[0]] if name.endswith("_group") else None
                    _check_support(name, distribution, link or Link(least, np.inf))
                    found.append(
                        Stated(
                            distribution,
                            entries,
                            np.array([self._per_unit(rows[i][1]) for i in entries]),
                            link,
                        )
                    )
            return tuple(found)

        return priors(fixed, -np.inf), priors(sds, 0)

    def unit_values(self, effects: Effects) -> np.ndarray:
        """Each unit's parameters, at the means of its covariates: by draw, parameter and unit."""
        count, subject = len(self.links), self._subject_of_unit
        if self.structure.pooling == "none":
            total = effects.random[0]
        else:
            units = np.arange(len(subject))
            total = np.einsum("pju,...j->...pu", self._anchor(units), effects.fixed)
            for random, member in zip(effects.random, (subject, units), strict=False):
                total += random[..., :count, member]
            means = self._means(units)
            for k, j in enumerate(self._slopes):
                total[..., self._columns[j].parameter, :] += (
                    effects.random[0][..., count + k, subject] * means[j]
                )
        return np.stack([link(total[..., p, :], np) for p, link in enumerate(self.links)], axis=-2)

    def quantities(self, effects: Effects) -> dict[str, Quantity]:
        found, free = {}, self.space.free
        for p, name in enumerate(free if self.hierarchy.pooled else ()):
            found[f"{name}_group"] = Quantity(self.links[p](effects.fixed[..., p], np), {})
        for name, design in self.regressions.items():
            p = free.index(name)
            own = effects.fixed[..., [j for j, x in enumerate(self._columns) if x.parameter == p]]
            labels = {f"{name}_contrast": [contrast.name for contrast in design.contrasts]}
            found[f"{name}_effect"] = Quantity(contrasts_of(design, self.links[p], own), labels)
        rows = self._sd_rows(len(self.hierarchy.layers))
        sds = (
            np.exp(np.concatenate(effects.log_sds, axis=-1)) * [self._per_unit(j) for _, j in rows]
            if rows
            else np.zeros(0)
        )
        names = [f"{free[self._columns[j].parameter]}_{kind}" for kind, j in rows]
        for name in dict.fromkeys(names):
            entries = [i for i, each in enumerate(names) if each == name]
            if name.endswith("_effect_sd"):
                found[name] = Quantity(
                    sds[..., entries], {f"{name}_term": [self._name(rows[i][1]) for i in entries]}
                )
            else:
                found[name] = Quantity(sds[..., entries[0]], {})
        if self.hierarchy.correlated > 1:
            root = np.asarray(correlation_root(effects.correlations))
            a, b = np.triu_indices(len(free), 1)
            pairs = [f"{free[i]}, {free[j]}" for i, j in zip(a, b, strict=True)]
            found["correlation"] = Quantity((root @ root.mT)[..., a, b], {"pair": pairs})
        values = self.unit_values(effects)
        labels = {unit_dimension(self.trials.labels): unit_names(self.trials.labels)}
        return found | {name: Quantity(values[..., p, :], labels) for p, name in enumerate(free)}


def contrasts_of(design: Regression, link: Link, fixed: np.ndarray) -> np.ndarray:
    """On the parameter's own scale, from its intercept and then its effects on the last axis."""
    each = [
        link(fixed[..., :1] + fixed[..., 1:] @ x.rows.T, np) @ x.weights for x in design.contrasts
    ]
    return np.stack(each, axis=-1)


def unit_dimension(labels: pd.DataFrame) -> str:
    return "subject" if labels.shape[1] == 1 else "unit"


def unit_names(labels: pd.DataFrame) -> list[Any]:
    return (
        labels.iloc[:, 0] if labels.shape[1] == 1 else labels.astype(str).agg(", ".join, axis=1)
    ).tolist()


def _varies(values: np.ndarray, trials: Trials) -> bool:
    return bool((values != trials.per_step(values[trials.starts[:-1]])).any())


def _check_support(name: str, distribution: Any, allowed: Link) -> None:
    low, high = support_of(distribution)
    if low > allowed.low or high < allowed.high:
        raise RlmapsError(
            f"The prior of {name} must allow all values from {allowed.low:g} to {allowed.high:g}, "
            f"but allows {low:g} to {high:g}. Choose a wider one; --bound narrows a parameter "
            "itself."
        )
