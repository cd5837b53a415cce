"""Several models on one table: shared options, comparability, and their fits."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.builtin.models.network import Network
from rlmaps.core.model import Model, response_of, responses_of
from rlmaps.core.parameters import declarations
from rlmaps.data.dataset import Data
from rlmaps.data.options import ReadOptions, as_tuple
from rlmaps.data.trials import Units
from rlmaps.engine.batches import Coefficients
from rlmaps.errors import RlmapsError, listing, unknown
from rlmaps.inference.estimates import Method
from rlmaps.inference.fit import Fit
from rlmaps.inference.methods import can_pool, estimate, ready
from rlmaps.inference.optimise.driver import plan, run
from rlmaps.inference.reuse import Parameters, model_for, read_as_before, record_behind
from rlmaps.parameters.derived import has_parameter, settings_of
from rlmaps.parameters.settings import from_options
from rlmaps.parameters.space import Constraints
from rlmaps.problem.binding import with_options
from rlmaps.problem.catalogue import ModelLike, find_model, name_of
from rlmaps.problem.definition import Problem
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import side_by_side, tell

if TYPE_CHECKING:
    from rlmaps.inference.empirical.rounds import Rounds

Found = TypeVar("Found")
Models: TypeAlias = ModelLike | Sequence[ModelLike]
Populations: TypeAlias = Sequence["Rounds | None"]

_MOST_GUESSES = 256
# Fitting so few takes less time than compiling.
_FEW_STEPS = 100_000


def named(models: Any) -> dict[str, ModelLike]:
    """Models by distinct names. They may come alone, in lists, or in a dict that names them."""
    if isinstance(models, Mapping):
        return dict(models)
    found: dict[str, ModelLike] = {}
    for model in as_tuple(models):
        nested = isinstance(model, list | tuple | Mapping)
        for name, each in (named(model) if nested else {name_of(model): model}).items():
            if name in found:
                raise RlmapsError(
                    f"Two models are named '{name}'. List each once; in Python, a dict names them."
                )
            found[name] = each
    return found


def flattened(given: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(x for each in given for x in (each if isinstance(each, list | tuple) else [each]))


def told_apart(names: Sequence[str], given: Sequence[Any]) -> list[str]:
    """Two fits of one model, with other options, also get their files or else their places."""
    paths = [os.fspath(x) if isinstance(x, str | os.PathLike) else None for x in given]
    return [
        name
        if names.count(name) == 1
        else f"{name} ({path if path and paths.count(path) == 1 else i + 1})"
        for i, (name, path) in enumerate(zip(names, paths, strict=True))
    ]


def share_out(models: Mapping[str, ModelLike], options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Options about parameters, each given to the models that have them and leave them open."""
    found = [find_model(model) for model in models.values()]
    shares: list[dict[str, Any]] = [dict.fromkeys(options) for _ in found]
    # Ties and formulas come first, since other options may name the coefficients that they make.
    for option, given in sorted(options.items(), key=lambda x: x[0] not in ("tie", "formula")):
        if option not in ("tie", "formula"):
            found = [
                with_options(x, cast(Constraints, s)) for x, s in zip(found, shares, strict=True)
            ]
        for item, names in _about(option, given, found):
            takers = [all(has_parameter(x, name) for name in names) for x in found]
            if not any(takers):
                known = dict.fromkeys(itertools.chain(*map(declarations, found)))
                for name in (x for x in names if not any(has_parameter(m, x) for m in found)):
                    raise unknown("parameter", name, known)
                raise RlmapsError(f"No model has all of {listing(names)}.")
            for model, share in itertools.compress(zip(found, shares, strict=True), takers):
                if names[0] not in settings_of(model).decided:
                    share[option] = (
                        (share[option] or {}) | {item: given[item]}
                        if isinstance(given, Mapping)
                        else [*(share[option] or ()), item]
                    )
    return shares


def _about(option: str, given: Any, models: Sequence[Model]) -> list[tuple[str, list[str]]]:
    """An option's items, each with the parameters that a model needs for it."""
    if option == "formula":
        return [(str(x), [x.parameter]) for x in from_options(None, as_tuple(given)).formulas]
    if option == "tie":
        sources = {tie.parameter: tie.sources for tie in from_options(given, ()).ties}
        return [
            (
                name,
                [
                    name,
                    *(x for x in sources.get(name, ()) if any(has_parameter(m, x) for m in models)),
                ],
            )
            for name in given or ()
        ]
    return [(name, [name]) for name in (given if isinstance(given, Mapping) else as_tuple(given))]


def problems_for(
    models: Mapping[str, ModelLike],
    data: Data,
    constraints: Constraints,
    reading: ReadOptions,
    quiet: bool,
    parameters: Parameters | None = None,
) -> list[Problem]:
    """The table is read as it was for the first model's `parameters`."""
    if not models:
        raise RlmapsError("Name at least one model.")
    responses = {
        name: " and ".join(responses_of(find_model(model))) for name, model in models.items()
    }
    refuse_other_responses(responses)
    first = next(iter(models.values()))
    dataset = read_as_before(first, data, record_behind(parameters), reading, quiet)
    models = {**models, next(iter(models)): model_for(first, parameters)}
    problems = [
        dataclasses.replace(Problem.of(model, dataset, cast(Constraints, share)), name=name)
        for (name, model), share in zip(models.items(), share_out(models, constraints), strict=True)
    ]
    tell(richest(problems).trials.understood, quiet)
    if len(problems) > 1:
        refuse_other_trials({p.name: _of_usable(p) for p in problems})
    return problems


def richest(problems: Sequence[Problem]) -> Problem:
    """The one that reads the most columns."""
    return max(problems, key=lambda problem: len(problem.trials.columns))


def shared_units(problems: Sequence[Problem], fitted: Sequence[Coefficients]) -> Units:
    """The units for which every model has parameters."""
    complete = ~np.isnan(np.hstack(fitted)).any(axis=1)
    complete[[unit for problem in problems for unit in problem.trials.refusals]] = False
    if not complete.any():
        raise RlmapsError("No subject has parameters under every model.")
    return np.flatnonzero(complete)


def _of_usable(problem: Problem) -> dict[str, str]:
    trials = problem.trials
    refused = {str(trials.labels.iloc[unit, 0]) for unit in trials.refusals}
    prints = trials.fingerprints(response_of(problem.model))
    return {subject: mark for subject, mark in prints.items() if subject not in refused}


def refuse_other_responses(responses: Mapping[str, str]) -> None:
    if len(set(responses.values())) > 1:
        each = listing(f"{name} scores {response}" for name, response in responses.items())
        raise RlmapsError(f"These models are not comparable, as their responses differ: {each}.")


def refuse_other_trials(fingerprints: Mapping[str, Mapping[str, str]]) -> None:
    for (first, own), (second, other) in itertools.combinations(fingerprints.items(), 2):
        if differing := [
            subject for subject in own if other.get(subject, own[subject]) != own[subject]
        ]:
            raise RlmapsError(
                f"{first} and {second} are not comparable: they are scored on different trials of "
                f"{listing(differing, 5)}. Fit both to the same table, with the same --where, "
                "--unscored and --missing."
            )


def all_can_pool(problems: Iterable[Problem]) -> bool:
    """A network pools its subjects in its own way."""
    return all(can_pool(x.space) or isinstance(x.model, Network) for x in problems)


def pooled_by_default(
    problems: Sequence[Problem], fitting: Method, options: Mapping[str, Any]
) -> Method:
    is_pooled = not options.get("method") and all_can_pool(problems)
    return fitting.pooled() if is_pooled and not fitting.priors else fitting


def methods_for(problems: Sequence[Problem], fitting: Method) -> list[Method]:
    shares = share_out({p.name: p.model for p in problems}, {"priors": fitting.priors})
    return [dataclasses.replace(fitting, **share) for share in shares]


def populations_of(pairs: Sequence[tuple[Problem, Method]]) -> Populations:
    """None for a model with nothing free, and for a network."""
    from rlmaps.inference.empirical.estimates import fitted_population

    def one(problem: Problem, fitting: Method) -> "Rounds | None":
        space, table = problem.space, problem.dataset.table
        return (
            fitted_population(space, problem.trials, fitting.pooled(), table)
            if space.free and not isinstance(problem.model, Network)
            else None
        )

    works, fitting = [functools.partial(one, *pair) for pair in pairs], pairs[0][1]
    return side_by_side(works, fitting.threads, "Pooling", fitting.quiet)


def for_each_model(
    works: Sequence[Callable[[], Found]], steps: int, fitting: Method
) -> Iterable[Found]:
    """Side by side if each has few `steps` to fit, and otherwise in turn with all cores."""
    is_local = fitting.method != "nuts" and hardware.current().client is None
    if steps <= _FEW_STEPS and len(works) > 1 and is_local:
        return side_by_side(works, fitting.threads, "", True)
    return (work() for work in works)


def fit_all(problems: Sequence[Problem], fitting: Method) -> list[Fit]:
    """Fits in which no model falls below one that it contains."""
    problems = [ready(x, fitting) for x in problems]
    methods, fits = methods_for(problems, fitting), []
    works = [
        functools.partial(estimate, x.space, x.trials, own, x.dataset.table)
        for x, own in zip(problems, methods, strict=True)
    ]
    found = for_each_model(works, int(problems[0].trials.starts[-1]), fitting)
    for problem, own, estimates in zip(problems, methods, found, strict=True):
        tell([f"{problem.name}:"], fitting.quiet or len(problems) == 1)
        fits.append(Fit.of(problem, own, estimates))
    if fitting.method == "mle":
        searched = (i for i, x in enumerate(problems) if not isinstance(x.model, Network))
        by_size = sorted(searched, key=lambda i: len(problems[i].space.free))
        for large in by_size:
            for small in by_size:
                if len(problems[small].space.free) < len(problems[large].space.free):
                    fits[large] = _restarted(fits[large], fits[small])
    return fits


def _restarted(large: Fit, small: Fit) -> Fit:
    """Where the smaller model is ahead, search again from its optimum."""
    behind = np.flatnonzero(small.estimates.loglik > large.estimates.loglik)
    if not len(behind):
        return large
    space, trials = large.problem.space, large.problem.trials.take(behind)
    fitting = dataclasses.replace(large.fitting, quiet=True)
    own = small.problem.space
    known = dict(zip(own.model_map.names, small.coefficients.T, strict=True))
    known |= own.summaries(small.estimates.values, small.problem.trials)
    for name, anchors in space.parameters.items():
        known |= {x: known[name] for x in anchors if name in known and x not in known}
    guesses = _embeddings(
        space.free,
        list(known),
        pd.DataFrame(known, range(len(small.coefficients))).to_numpy()[behind],
    )
    search = dataclasses.replace(plan(space, trials, fitting), starts=0, guesses=guesses)
    found = run(space, search, fitting)
    better = found.loglik > large.estimates.loglik[behind]
    large.estimates.put(behind[better], found, better)
    return dataclasses.replace(large)


def _embeddings(
    free: Sequence[str], names: Sequence[str], values: Float[np.ndarray, "unit coefficient"]
) -> Float[np.ndarray, "unit guess free"]:
    """The ways in which a larger model might equal a smaller one, with no word from either.

    Shared parameters keep their values. Each of the others is switched off by 0 or by 1, or
    stands in for one that only the smaller model has, as two rates do for one.
    """
    padded = np.column_stack([values, np.zeros(len(values)), np.ones(len(values))])
    zero = len(names)
    replaced = [i for i, name in enumerate(names) if name not in free]
    options = [
        [names.index(name)] if name in names else [zero, *replaced, zero + 1] for name in free
    ]
    ways = sorted(
        itertools.islice(itertools.product(*options), 100_000),
        key=lambda way: (len(set(way) - set(range(zero + 1))), len(set(replaced) - set(way))),
    )
    return padded[:, ways[:_MOST_GUESSES]]
