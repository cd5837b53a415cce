"""Testing a factor or a score inside the population, with its term on every parameter."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rlmaps.inference.bayes_factors import freedom
from rlmaps.inference.effects import adjusted
from rlmaps.inference.empirical.estimates import FEWEST_FOR_JACKKNIFE, fitted_population, tested
from rlmaps.inference.empirical.rounds import Rounds
from rlmaps.inference.estimates import Method
from rlmaps.inference.population import Population
from rlmaps.parameters.formulas import Formula
from rlmaps.parameters.regression import Contrast
from rlmaps.problem.definition import Problem


def pooled_rows(
    problem: Problem, factor: str, is_score: bool, adjust: Sequence[str], level: float
) -> list[dict[str, Any]]:
    """For each parameter, and each effect within its units."""
    larger = adjusted(problem.with_formulas(_crossed(problem, factor, is_score, adjust)))
    rounds = fitted_population(
        larger.space, larger.trials, Method(quiet=True), larger.dataset.table
    )
    rows = []
    for name in rounds.population.parameters:
        regression = rounds.population.regressions[name]
        variable = regression.columns[factor].variable
        if is_score:
            _, _, ends, size = regression.moves(factor)[0]
            changes = [({"score": factor}, ends, size)]
        else:
            pairs = itertools.combinations(range(len(variable.levels)), 2)
            changes = [(_labels(rounds.population, name, factor, x), x, 1.0) for x in pairs]
        for labels, ends, size in changes:
            at = (dict(_readings(problem, rounds.population, name, {factor: x})) for x in ends)
            first, second = at
            rows += [
                {"parameter": key}
                | labels
                | _row(rounds, name, first[key], second[key], size, level)
                for key in first
            ]
    order = list(dict.fromkeys(row["parameter"] for row in rows))
    return sorted(rows, key=lambda row: order.index(row["parameter"]))


def _crossed(problem: Problem, factor: str, is_score: bool, adjust: Sequence[str]) -> list[Formula]:
    """The fit's own terms stay, and those within units may differ with the factor."""
    own = {x.parameter: x for x in problem.formulas}
    within = {x.parameter: x.terms for x in problem.space.model_map.settings.modulations}
    formulas = []
    for name in problem.space.parameters:
        old = own.get(name, Formula(name, "", ()))
        new = (tuple(sorted({*x, y})) for x in within.get(name, [()]) for y in (factor, *adjust))
        labelled = dict([(factor, None)] * (not is_score)) | dict(old.labelled)
        terms = tuple(dict.fromkeys([*old.terms, *new]))
        formulas.append(Formula(name, factor, terms, labelled=tuple(labelled.items())))
    return formulas


def _readings(
    problem: Problem, population: Population, name: str, held: dict[str, float]
) -> Iterator[tuple[str, Contrast]]:
    """The typical value and the effects within units, by their names in the table of fits."""
    regression = population.regressions[name]
    yield name, Contrast(name, name, (), np.ones(1), regression.mean_row(held)[None], 1.0)
    for modulation in problem.space.model_map.settings.modulations:
        if modulation.parameter == name:
            each = {(x.term, x.label): x for x in regression.contrasts(held)}
            for key, (term, label) in modulation.effects.items():
                if held.keys().isdisjoint(term):
                    yield key, each[term, label]


def _labels(population: Population, name: str, factor: str, pair: Sequence[int]) -> dict[str, Any]:
    variable, coded = population.regressions[name].columns[factor]
    subject = population.trials.per_step(population.subject)
    first, second = (set(np.unique(subject[coded == x])) for x in pair)
    levels = dict(zip(("first", "second"), (variable.levels[x] for x in pair), strict=True))
    return levels | {"paired": bool(first & second), "n_first": len(first), "n_second": len(second)}


def _row(
    rounds: Rounds, name: str, first: Contrast, second: Contrast, size: float, level: float
) -> dict[str, Any]:
    """The effect size is on the link's scale, in the standard deviations of true values."""
    population, (between, within) = rounds.population, rounds.solved.spreads
    a, b = (functools.partial(population.effect, name, x) for x in (first, second))
    test = tested(rounds, name, lambda effects: (b(effects) - a(effects)) / size, level)
    linked, p = population.linked(name, first), population.parameters.index(name)
    own = linked[population.random] if first.term else np.eye(len(between))[p]
    spread = np.sqrt(own @ between @ own + within[p] * (not first.term)) or np.nan
    change = (population.linked(name, second) - linked) / spread
    standard: Callable[[np.ndarray], np.ndarray] = functools.partial(np.vecdot, change)
    sized = tested(rounds, name, standard, level)
    means = {"mean_first": a(rounds.solved.effects), "mean_second": b(rounds.solved.effects)}
    return means | {
        "difference": test["effect"],
        "low": test["low"],
        "high": test["high"],
        "effect_size": sized["effect"],
        "effect_low": sized["low"],
        "effect_high": sized["high"],
        "t": test["effect"] / test["se"],
        "df": freedom(population, name, FEWEST_FOR_JACKKNIFE),
        "p": test["p"],
    }
