"""The coefficients in a posterior of 0.2.1 whose formula changes parameters within units.

That release kept only its hierarchy's own vector: the fixed effects, the log standard deviations,
the correlations, the subjects' effects and the units'. Its columns were treatment contrasts,
centred, and divided by their standard deviation unless they were just 0 and 1.
"""

import itertools
import warnings
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.data.trials import Trials
from rlmaps.errors import DataError
from rlmaps.inference.population import Population, Structure
from rlmaps.parameters.formulas import Formula
from rlmaps.parameters.variables import Variable
from rlmaps.problem.definition import Problem
from rlmaps.results.trees import record_in


class _Design:
    def __init__(self, formula: Formula, population: Population) -> None:
        import formulaic

        trials, self.columns = population.trials, population.regressions[formula.parameter].columns
        self._names = {name: f"x{i:02}_" for i, name in enumerate(formula.columns)}
        steps = {x: each.coded for x, each in self.columns.items()}
        text = " + ".join(":".join(sorted(map(self._names.__getitem__, x))) for x in formula.terms)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._spec = formulaic.model_matrix(text, self._frame(steps), context={}).model_spec
        subject, self._centre, self._scales = (
            trials.per_step(population.subject),
            np.zeros(()),
            np.ones(()),
        )
        raw, weights = self.rows(steps), 1 / np.bincount(subject)[subject] / (subject.max() + 1)
        self._centre = weights @ raw
        spread = np.sqrt(weights @ (raw - self._centre) ** 2)
        self._scales = np.where(np.isin(raw, (0, 1)).all(axis=0), 1, spread)
        self.means = trials.per_unit(self.rows(steps)) / trials.lengths[:, None]
        random = [{self._names[x] for x in term} for term in formula.slopes or ()]
        self.is_random = np.zeros(raw.shape[1] + 1, bool)
        for term, places in self._spec.term_indices.items():
            self.is_random[places] = {factor.expr for factor in term.factors} in random
        self.is_random = self.is_random[1:]

    def rows(self, codes: dict[str, np.ndarray]) -> Float[np.ndarray, "row column"]:
        raw = np.asarray(self._spec.get_model_matrix(self._frame(codes)), float)[:, 1:]
        return (raw - self._centre) / self._scales

    def _frame(self, codes: dict[str, np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame(
            {self._names[x]: self._cells(self.columns[x].variable, codes[x]) for x in codes}
        )

    @staticmethod
    def _cells(variable: Variable, codes: np.ndarray) -> Any:
        if variable.is_numeric:
            return variable.levels[0] + codes * np.ptp(variable.levels)
        return pd.Categorical.from_codes(codes, range(len(variable.levels)))


def values_in_format_1(
    tree: Any, problem: Problem, trials: Trials
) -> Float[np.ndarray, "chain draw unit free"]:
    options = record_in(tree)["options"]
    structure = Structure(options["pooling"], options["correlations"])
    population = Population(problem.space, trials, problem.dataset.table, structure)
    designs = {x.parameter: _Design(x, population) for x in problem.formulas if x.terms}
    vectors = tree.unconstrained_posterior["effects"].to_numpy()
    intercepts, slopes = _effects(vectors, population, designs)
    changing = {x.parameter: x for x in problem.space.model_map.settings.modulations}
    linked = np.zeros((*vectors.shape[:2], len(trials.labels), len(problem.space.free)))
    for p, (name, members) in enumerate(
        zip(population.parameters, population.members, strict=True)
    ):
        linked[..., members] = at_mean = intercepts[..., p, :, None]
        if design := designs.get(name):
            codes = {x: each.coded[trials.firsts] for x, each in design.columns.items()}
            for i, member in enumerate(members):
                pairs = (
                    zip(changing[name].variables, changing[name].anchors[i], strict=True)
                    if name in changing
                    else ()
                )
                held = {x.column: np.full(len(trials.labels), place) for x, place in pairs}
                linked[..., member] += np.vecdot(slopes[name], design.rows(codes | held))
            at_mean = at_mean + np.vecdot(slopes[name], design.means)[..., None]
        if not np.allclose(population.links[p](at_mean[..., 0], np), tree.posterior[name]):
            raise _changed()
    return population.values(linked)


def _effects(
    vectors: np.ndarray, population: Population, designs: dict[str, _Design]
) -> tuple[Float[np.ndarray, "chain draw parameter unit"], dict[str, np.ndarray]]:
    """Each unit's intercepts, and for each formula its slopes, by draw, unit and column."""
    count, subject, leading = len(population.parameters), population.subject, vectors.shape[:2]
    is_partial = population.structure.pooling == "partial"
    rows = is_partial * (count + sum(x.is_random.sum() for x in designs.values()))
    own_rows = count * (is_partial and population.has_units)
    pairs = count * (count - 1) // 2 * population.structure.correlations
    sizes = [count, *(len(x.is_random) for x in designs.values()), rows + own_rows + pairs]
    sizes += [rows * len(population.subjects), own_rows * len(subject)]
    if sum(sizes) != vectors.shape[-1]:
        raise _changed()
    means, *fixed, _, of_subjects, of_units = np.split(vectors, np.cumsum(sizes)[:-1], axis=-1)
    random = of_subjects.reshape(*leading, rows, len(population.subjects))[..., subject]
    intercepts = means[..., None] + np.zeros(len(subject))
    intercepts += random[..., :count, :] if rows else 0
    intercepts += of_units.reshape(intercepts.shape) if own_rows else 0
    slopes, row = {}, itertools.count(count)
    for (name, design), own in zip(designs.items(), fixed, strict=True):
        slopes[name] = np.repeat(own[..., None, :], len(subject), axis=-2)
        for j in np.flatnonzero(design.is_random):
            slopes[name][..., j] += random[..., next(row), :]
    return intercepts, slopes


def _changed() -> DataError:
    return DataError(
        "The model's bounds, or the columns of the posterior's formula, have changed. Sample again."
    )
