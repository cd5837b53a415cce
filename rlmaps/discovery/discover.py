"""Finding the combination of a learning rule, parts and ties that explains the choices best."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlmaps.analysis import candidates, crossvalidation
from rlmaps.analysis.verdicts import CLEAR
from rlmaps.core.model import responses_of
from rlmaps.data.dataset import Data, Dataset, read
from rlmaps.data.options import Names, ReadOptions, as_tuple
from rlmaps.discovery.search import Search
from rlmaps.discovery.variants import PARTS, RULES, TIES, Menu, Variant
from rlmaps.errors import RlmapsError
from rlmaps.inference.empirical.estimates import fitted_population, population_for
from rlmaps.inference.empirical.rounds import all_behind
from rlmaps.inference.estimates import Method
from rlmaps.inference.methods import can_pool
from rlmaps.parameters.derived import base_of
from rlmaps.problem import describe
from rlmaps.problem.catalogue import find_model, find_part
from rlmaps.problem.definition import Problem
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, run_jobs, tell
from rlmaps.runtime.hardware import placed
from rlmaps.runtime.resuming import remembered

# The short list has so many of the best, and so many smaller ones.
_BEST, _SMALLER = 3, 4


@placed
def discover(
    data: Data,
    *,
    hold_out: Names | None = None,
    rules: Names = (),
    parts: Names = (),
    tie: Mapping[str, str] | None = None,
    only_named: bool = False,
    max_parameters: int = 12,
    budget: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    quiet: bool = False,
    device: str | None = None,
    client: Any = None,
    engine: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Result:
    """Search combinations of learning rules, parts and ties, each pooled over the subjects.

    The choice rests on the training trials alone. `table` is a short list, with the chosen model
    first and the held-out scores; `tables["ingredients"]` says what each piece of that model adds,
    and `tables["searched"]` has every variant. Other keywords are those of `read` and `using`.

    Args:
        hold_out: a condition for the trials to score; by default a quarter of each subject's.
        rules, parts: more to try, by name or as "my_file.py:Mine".
        tie: more to try, each between two parameters or to a number.
        only_named: try none of the usual rules, parts and ties.
        max_parameters: the most that a subject may have.
        budget: the seconds after which the search stops widening. The short list is fitted after.
    """
    fitting = Method("em", seed=at_least(0, seed, "seed"), threads=threads, quiet=quiet)
    if budget is not None and not budget > 0:
        raise RlmapsError(f"budget must be a number of seconds above 0, not {budget}.")
    dataset = read(data, **reading)
    menu, first = _menu(dataset, as_tuple(rules), as_tuple(parts), tie or {}, only_named, quiet)
    held = crossvalidation.steps_held_out(first, hold_out or crossvalidation.USUAL)
    rows = first.trials.table_rows[held]
    search = Search(menu, dataset, rows, at_least(1, max_parameters, "max_parameters"), fitting)
    is_complete = search.run(budget)
    models = _short_list(search, dataset, rows, fitting)
    chosen = next(x for x in search.scored if str(x) == models["model"][0])
    tables = {"models": models, "ingredients": _ingredients(search, chosen)}
    tables["searched"] = pd.DataFrame(
        [(str(x), len(search.scored[x].names), -2 * search.scored[x].score) for x in search.ranked],
        columns=["model", "k", "rough_ibic"],
    )
    options = {"data": dataset.path, **dataset.options, **vars(menu), "hold_out": hold_out}
    options |= {"max_parameters": max_parameters, "budget": budget, "seed": seed}
    words = _in_words(models, len(search.scored), is_complete, bool(hold_out))
    tell([words], quiet)
    text = f"{words}\n\n{describe.models(str(chosen))}"
    record = record_of("discover", options, first.trials)
    return Result(tables, record, text, functools.partial(_figures, models))


def _figures(models: pd.DataFrame) -> dict[str, Any]:
    from rlmaps.plots.prediction import tradeoff_figure

    return {"models": tradeoff_figure(models)}


def _menu(
    dataset: Dataset,
    rules: tuple[str, ...],
    parts: tuple[str, ...],
    tie: Mapping[str, str],
    only: bool,
    quiet: bool,
) -> tuple[Menu, Problem]:
    """With the first rule's problem. A usual rule that cannot read the table is left out."""
    for name in (*rules, *parts):
        if not isinstance(name, str):
            raise RlmapsError('Name rules and parts as text: "my_file.py:Mine" for your own.')
    ties = tuple(f"{name}={x}" for name, x in tie.items())
    for text in (x for x in ties if not re.fullmatch(r"\w+=(\w+|-?[\d.]+)", x)):
        raise RlmapsError(f"A search ties a parameter to another or to a number, unlike {text}.")
    if only and not rules:
        raise RlmapsError("With --only-named, name at least one --rule.")
    problems = {x: _own(x, dataset) for x in rules}
    for rule in () if only else RULES:
        try:
            problems.setdefault(rule, Problem.of(rule, dataset, {}))
        except RlmapsError as error:
            if not rules and rule == RULES[0]:
                raise
            tell([f"{rule} is left out. {error}"], quiet)
    candidates.refuse_other_trials(
        {x: y.trials.fingerprints("choice") for x, y in problems.items()}
    )
    first = candidates.richest(list(problems.values()))
    tell(first.trials.understood, quiet)
    for part in parts:
        if find_part(part, first.model).is_timed:
            raise RlmapsError(f"A search is of choices alone, unlike {part}.")
    usual = () if only else (x for x in PARTS if x not in parts)
    menu = Menu(tuple(problems), (*parts, *usual), tuple(dict.fromkeys(ties + TIES * (not only))))
    return menu, first


def _own(rule: str, dataset: Dataset) -> Problem:
    model = find_model(rule)
    if base_of(model) is not model or hasattr(model, "parts") or rule.endswith(")"):
        raise RlmapsError(f"Name the rule {rule} by itself, and use --part and --tie for the rest.")
    problem = Problem.of(rule, dataset, {})
    if responses_of(model) != ["choice"] or not can_pool(problem.space):
        raise RlmapsError(f"A search is of small models of choices alone, unlike {rule}.")
    return problem


def _short_list(
    search: Search, dataset: Dataset, rows: np.ndarray, fitting: Method
) -> pd.DataFrame:
    """The best few, and those smaller ones that no model of their size or less beats."""
    ranked, front = search.ranked, list[Variant]()
    for variant in ranked:
        if not front or len(search.scored[variant].names) < len(search.scored[front[-1]].names):
            front.append(variant)
    smaller = [x for x in front if x not in ranked[:_BEST]]
    places = np.unique(np.linspace(0, len(smaller) - 1, min(_SMALLER, len(smaller))).round())
    listed = ranked[:_BEST] + [smaller[int(i)] for i in places]
    problems = [Problem.of(str(x), dataset, {}) for x in listed]
    alone = dataclasses.replace(fitting, quiet=True, threads=1)
    done = run_jobs(
        lambda x: functools.partial(_in_full, problems[x[0]], rows, alone),
        list(np.arange(len(listed))[:, None]),
        threads=fitting.threads,
        doing="Fitting the short list",
        quiet=fitting.quiet,
    )
    table = pd.DataFrame([x for _, x in done], columns=["ibic", "cv_loglik", "cv_n"])
    table.insert(0, "k", [len(x.space.free) for x in problems])
    table.insert(0, "model", [x.name for x in problems])
    table.insert(2, "cv_likelihood", np.exp(table["cv_loglik"] / table["cv_n"]))
    return table.astype({"cv_n": int}).sort_values("ibic", kind="stable", ignore_index=True)


def _in_full(problem: Problem, rows: np.ndarray, fitting: Method) -> np.ndarray:
    """As `compare` would: the integrated BIC of the rest, and the held-out score and steps."""
    trials, space = problem.trials, problem.space
    held = np.isin(trials.table_rows, rows) & trials.mark("scored")
    rest = crossvalidation.without(trials, held)

    def fitted() -> list[np.ndarray]:
        if space.free:
            rounds = fitted_population(space, rest, fitting, None)
            evidence, size = (
                rounds.solved.log_evidence() + rounds.corrections,
                rounds.population.size,
            )
        else:
            rounds, size = None, 0
            evidence = crossvalidation.held_out_scores(problem, rest.mark("scored"), fitting)
        scores = crossvalidation.held_out_scores(problem, held, fitting, None, rounds)
        ibic = size * np.log(rest.n_scored.sum()) - 2 * np.nansum(evidence)
        return [np.array([ibic, np.nansum(scores), trials.per_unit(1 * held)[trials.usable].sum()])]

    if not space.free:
        return fitted()[0]
    population = population_for(space, trials, fitting, None)
    return remembered(lambda: (all_behind(population, fitting), held), fitted)[0]


def _ingredients(search: Search, chosen: Variant) -> pd.DataFrame:
    """What the training trials' log evidence loses without each, after the penalty for its size."""
    menu, (rule, parts, ties) = search.menu, chosen
    others = [*menu.smaller(chosen)]
    others += [(x, chosen._replace(ties=tuple(y for y in ties if y != x))) for x in ties]
    if rule != "chance" and "chance" in menu.rules:
        plain = (x for x in parts if not find_part(x, find_model(rule)).needs_values)
        others.insert(0, (rule, Variant("chance", tuple(plain))))
    search.screen([x for _, x in others], chosen, again=True)
    rows: dict[str, tuple[str, float]] = {}
    for name, other in (x for x in others if x[1] in search.scored):
        rows.setdefault(
            name, (str(other), search.scored[chosen].score - search.scored[other].score)
        )
    return pd.DataFrame(
        [(x, *y) for x, y in rows.items()], columns=["ingredient", "without", "gain"]
    )


def _in_words(models: pd.DataFrame, count: int, is_complete: bool, is_stated: bool) -> str:
    best, gaps = models.iloc[0], (models["ibic"] - models["ibic"][0]) / 2
    close = models["model"][1:][gaps[1:] < CLEAR]
    held = "held-out trials" if is_stated else f"{crossvalidation.USUAL}, which was held out,"
    return (
        f"Of {count:,} variants, the training trials choose {best['model']}, with {best['k']} "
        f"parameters for each subject. It predicts {held} with {best['cv_likelihood']:.4f} each."
        + f" They hardly tell it from {' or '.join(close)}." * bool(len(close))
        + " The budget ended the search early." * (not is_complete)
    )
