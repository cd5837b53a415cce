"""The group's effects. They come from a population, whichever method fits the subjects.

If a group or a condition changes one parameter and the formula names it only for another, that
other takes the blame. So the effects are estimated with every term on every parameter. That larger
model serves nothing else.
"""

import contextlib
import dataclasses
from collections.abc import Iterator

import pandas as pd

from rlmaps.engine.protocol import MANY_PARAMETERS
from rlmaps.errors import DataError
from rlmaps.inference.estimates import Method
from rlmaps.parameters.formulas import Formula
from rlmaps.parameters.space import Space
from rlmaps.problem.definition import Problem


def with_terms_added(space: Space) -> Iterator[list[Formula]]:
    """The formulas with all terms added, and then with only those that are constant in a unit.

    A parameter whose formula is `~ 1` gets none. Where nothing is added, nothing comes.
    """
    settings = space.model_map.settings
    own = {x.parameter: x for x in settings.formulas}
    terms = list(dict.fromkeys(term for x in own.values() for term in x.terms))
    within = {x.column for each in settings.modulations for x in each.variables}
    for kept in (terms, [term for term in terms if within.isdisjoint(term)]):
        formulas = dict(own)
        for name in space.parameters:
            formula = own.get(name, Formula(name, "1", ()))
            added = tuple(term for term in kept if term not in formula.terms)
            if added and (formula.terms or name not in own):
                formulas[name] = dataclasses.replace(formula, added=added)
        if formulas != own:
            yield list(formulas.values())


def is_affordable(larger: Space, space: Space) -> bool:
    """Each term within units adds coefficients, of which the fast engine takes only so many."""
    return len(larger.free) <= max(MANY_PARAMETERS, len(space.free))


def adjusted(problem: Problem) -> Problem:
    """With the terms added; or the same, if there are none to add."""
    for formulas in with_terms_added(problem.space):
        with contextlib.suppress(DataError):
            if is_affordable((larger := problem.with_formulas(formulas)).space, problem.space):
                return larger
    return problem


def group_effects(problem: Problem, fitting: Method) -> pd.DataFrame | None:
    if not any(formula.terms for formula in problem.formulas):
        return None
    larger = adjusted(problem)
    if fitting.method == "nuts":
        from rlmaps.inference.nuts import cohorts, posterior, quantities, sample

        effort = posterior.Effort(seed=fitting.seed, threads=fitting.threads, quiet=fitting.quiet)
        sampled = sample.sample_problem(larger, cohorts.structure_of(fitting), effort)
        return quantities.effects_of(sampled.population, sampled.effects)
    from rlmaps.inference.empirical.estimates import effects_of, fitted_population

    fitting = fitting.pooled()
    return effects_of(fitted_population(larger.space, larger.trials, fitting, larger.dataset.table))
