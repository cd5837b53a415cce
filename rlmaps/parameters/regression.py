"""A formula as a design matrix for the population, in which no level of a column is special."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from rlmaps.data.table import Table
from rlmaps.data.trials import Trials
from rlmaps.errors import DataError, listing
from rlmaps.parameters.formulas import Formula, Term, margins
from rlmaps.parameters.space import Space
from rlmaps.parameters.variables import Coded, Variable

MOST_COLUMNS = 60

Rows = Float[np.ndarray, "row column"]


class Column(NamedTuple):
    variable: Variable
    coded: Coded


class Contrast(NamedTuple):
    """A weighted sum of a parameter's values, in the typical subject, at rows of the design.

    `label` is its name without the baseline, and `size` the units of its numbers that make a
    standard deviation.
    """

    name: str
    label: str
    term: Term
    weights: Float[np.ndarray, " row"]
    rows: Rows
    size: float


def columns_of(
    formulas: Sequence[Formula], known: Mapping[str, Variable], steps: Table
) -> dict[str, Column]:
    """Every column that the formulas name, on a table with a row for each step."""
    labelled = {name: base for formula in formulas for name, base in formula.labelled}
    found = {}
    for name in dict.fromkeys(name for formula in formulas for name in formula.columns):
        variable = known.get(name) or Variable.of(steps, steps.find(name, "The formula"), labelled)
        found[name] = Column(variable, variable.coded(steps))
    return found


def varies(values: np.ndarray, trials: Trials) -> bool:
    """Whether they change within some unit."""
    changes = values[1:] != values[:-1]
    changes[trials.starts[1:-1] - 1] = False
    return bool(changes.any())


def regressions_for(space: Space, trials: Trials, table: Table | None) -> dict[str, "Regression"]:
    """The design of each parameter that has one. Simulated trials have no `table`."""
    settings = space.model_map.settings
    known = {x.column: x for each in settings.modulations for x in each.variables}
    columns = {name: Column(x, trials.columns[x.key]) for name, x in known.items()}
    formulas = {x.parameter: Formula(x.parameter, "", x.terms[1:]) for x in settings.modulations}
    if table is not None:
        formulas |= {x.parameter: x for x in settings.formulas}
        between = [x.renamed(lambda c: None if c in known else c) for x in settings.formulas]
        columns |= columns_of(between, {}, dataclasses.replace(table, kept=trials.table_rows))
    else:
        own = (x.renamed(lambda c: c if c in known else None) for x in settings.formulas)
        formulas |= {x.parameter: x for x in own}
    return {
        name: Regression(formula, {x: columns[x] for x in formula.columns}, trials)
        for name, formula in formulas.items()
        if formula.columns and name in space.parameters
    }


class Regression:
    """The design for one parameter, without an intercept.

    Labels get orthonormal contrasts, scaled so that the difference between any two levels has the
    prior of one coefficient. Numbers are in standard deviations, unless they are just 0 and 1. All
    columns are centred, with each subject weighing the same.
    """

    def __init__(self, formula: Formula, columns: dict[str, Column], trials: Trials) -> None:
        self.columns, self._trials = columns, trials
        self._cells, self._weights = _cells(columns, trials)
        self.asked = self._with_margins(formula.terms)
        self.terms = self.asked + [
            x for x in self._with_margins(formula.added) if x not in self.asked
        ]
        if sum(map(self._width, self.asked)) > MOST_COLUMNS:
            raise DataError(
                f"The formula has more than {MOST_COLUMNS} effects. Is a column of numbers read "
                "as labels?"
            )
        while involved := self._collinear():
            if involved[-1] in self.asked:
                raise DataError(
                    f"The formula is collinear: the effects of {listing(map(':'.join, involved))} "
                    "cannot be told from each other or from the mean. Leave one out."
                )
            self.terms.remove(involved[-1])
        self._centre = self._weights @ self._uncentred(self._cells)
        self._stated_slopes = formula.slopes

    @property
    def term_of_column(self) -> list[Term]:
        return [term for term in self.terms for _ in range(self._width(term))]

    def rows(self, codes: Mapping[str, Coded]) -> Rows:
        return self._uncentred(codes) - self._centre

    def unit_of(self, term: Term) -> float:
        """The units of a term's numbers that make 1 in its columns."""
        return math.prod(self._spread(x) * self._length(x) for x in term)

    def slopes(self) -> list[Term]:
        """The terms whose effects vary between subjects: all that can, unless the formula says."""
        within = [term for term in self.asked if all(map(self.varies_within_subjects, term))]
        if self._stated_slopes is not None:
            stated = self._with_margins(self._stated_slopes)
            for term in (x for x in stated if not any(map(self.varies_within_subjects, x))):
                raise DataError(
                    f"'{':'.join(term)}' is the same throughout each subject, so its effect cannot "
                    "vary by subject."
                )
            return [term for term in self.asked if term in stated]
        # A subject needs more units than such effects, or those are the spread between its units.
        room, found = np.median(np.bincount(self._trials.subjects[0])) - 1, []
        for term in within:
            is_by_unit = not any(varies(self.columns[x].coded, self._trials) for x in term)
            room -= is_by_unit * self._width(term)
            found += [term] * (not is_by_unit or bool(room > 0))
        return found

    def varies_within_subjects(self, name: str) -> bool:
        coded, subject = self.columns[name].coded, self._trials.subjects[0]
        firsts = coded[self._trials.firsts]
        own = firsts[np.unique(subject, return_index=True)[1]]
        return bool((firsts != own[subject]).any()) or varies(coded, self._trials)

    def contrasts(self, held: Mapping[str, float] | None = None) -> list[Contrast]:
        """Of the terms that were asked for, with the other columns `held` or at their means."""
        found = []
        for term in self.asked:
            corners = list(itertools.product((0, 1), repeat=len(term)))
            signs = np.array([(-1.0) ** ends.count(0) for ends in corners])
            for moves in itertools.product(*map(self.moves, term)):
                names, labels, ends, sizes = zip(*moves, strict=True)
                at = (
                    {x: pair[i] for x, pair, i in zip(term, ends, c, strict=True)} for c in corners
                )
                rows = np.array([self.mean_row({**(held or {}), **places}) for places in at])
                name, label = " × ".join(names), " × ".join(labels)
                weights = signs / math.prod(sizes)
                found.append(Contrast(name, label, term, weights, rows, self.unit_of(term)))
        return found

    def mean_row(self, places: Mapping[str, Any]) -> Float[np.ndarray, " column"]:
        held = {name: np.full(len(self._weights), x) for name, x in places.items()}
        return self._weights @ self.rows(self._cells | held)

    def moves(self, name: str) -> list[tuple[str, str, tuple[float, float], float]]:
        """Changes in a column: their names, from what code to what, and by how much."""
        variable = self.columns[name].variable
        if variable.is_continuous:
            mean, sd = self._weights @ self._cells[name], self._spread(name)
            return [(name, name, (mean - sd / 2, mean + sd / 2), sd * self._length(name))]
        levels = variable.levels
        return [
            (name, name, (a, b), size)
            if variable.is_numeric
            else (f"{name}: {levels[b]} - {levels[a]}", variable.label(b), (a, b), size)
            for a, b, size in variable.changes()
        ]

    def _length(self, name: str) -> float:
        variable = self.columns[name].variable
        return float(np.ptp(variable.levels)) if variable.is_numeric else 1.0

    def _spread(self, name: str) -> float:
        variable, codes = self.columns[name].variable, self._cells[name]
        if not variable.is_numeric or (variable.levels == (0, 1) and not variable.is_continuous):
            return 1.0
        return math.sqrt(self._weights @ (codes - self._weights @ codes) ** 2) or 1.0

    def _width(self, term: Term) -> int:
        return math.prod(len(self.columns[x].variable.levels) - 1 for x in term)

    def _with_margins(self, terms: Sequence[Term]) -> list[Term]:
        """As in R, `a:b` alone gives each combination of labels its own value."""

        def numbers(term: Term) -> list[str]:
            return [x for x in term if self.columns[x].variable.is_numeric]

        found = (x for term in terms for x in margins(term) if x and numbers(x) == numbers(term))
        return sorted(dict.fromkeys(found), key=len)

    def _uncentred(self, codes: Mapping[str, Coded]) -> Rows:
        blocks = []
        for term in self.terms:
            block = np.ones((len(codes[term[0]]), 1))
            for name in term:
                own = self._coding(name, term, codes[name])
                block = (block[:, :, None] * own[:, None]).reshape(len(own), -1)
            blocks.append(block)
        return np.hstack(blocks) if blocks else np.zeros((len(next(iter(codes.values()))), 0))

    def _coding(self, name: str, term: Term, codes: Coded) -> Rows:
        variable, cells = self.columns[name].variable, self._cells[name]
        if not variable.is_numeric:
            contrasts = _helmert(len(variable.levels), variable.baseline)
            return contrasts[codes] - self._weights @ contrasts[cells]
        # Without the term that it multiplies, a number's own zero matters.
        has_margin = len(term) == 1 or tuple(x for x in term if x != name) in self.terms
        zero = self._weights @ cells if has_margin else -variable.levels[0] / self._length(name)
        return (codes[:, None] - zero) / self._spread(name)

    def _collinear(self) -> list[Term]:
        rows = self._uncentred(self._cells)
        centred = rows - self._weights @ rows
        norms = np.linalg.norm(centred, axis=0)
        unit = centred / np.where(norms > 1e-9, norms, np.inf)
        values, vectors = np.linalg.eigh(unit.T @ unit)
        if not len(values) or values[0] > 1e-10:
            return []
        pairs = zip(self.term_of_column, vectors[:, 0], strict=True)
        return list(dict.fromkeys(term for term, x in pairs if abs(x) > 1e-4))


def _cells(
    columns: Mapping[str, Column], trials: Trials
) -> tuple[dict[str, Coded], Float[np.ndarray, " cell"]]:
    """The combinations of codes that occur, and their weights."""
    subject = trials.subjects[0]
    each = 1 / np.bincount(subject, trials.lengths)[subject] / (subject.max() + 1)
    weights, codes = trials.per_step(each), [x.coded for x in columns.values()]
    sizes = [len(x.variable.levels) for x in columns.values()]
    if not any(x.variable.is_continuous for x in columns.values()) and math.prod(sizes) < 1 << 20:
        weights = np.bincount(np.ravel_multi_index(codes, sizes), weights)
        codes, weights = (
            list(np.unravel_index(np.flatnonzero(weights), sizes)),
            weights[weights > 0],
        )
    return dict(zip(columns, codes, strict=True)), weights


def _helmert(count: int, baseline: int) -> Float[np.ndarray, "level contrast"]:
    order: Int[np.ndarray, " level"] = np.argsort(np.arange(count) != baseline, kind="stable")
    k, level = np.arange(1, count), np.argsort(order)[:, None]
    return ((level == k) * k - (level < k)) / np.sqrt(2 * k * (k + 1))
