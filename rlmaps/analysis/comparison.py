"""Which of several models explains the subjects best."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any, Unpack

import pandas as pd

from rlmaps.analysis import candidates
from rlmaps.analysis.ceiling import refuse_for_ceiling, with_ceiling
from rlmaps.analysis.crossvalidation import USUAL, steps_held_out, without
from rlmaps.analysis.predictive_density import compare_posteriors
from rlmaps.analysis.scores import Scores, followed, is_fit, shared_subjects
from rlmaps.analysis.verdicts import EVIDENCE, figures_of, judged, with_likelihood
from rlmaps.builtin.models.network import Network
from rlmaps.data.options import Names, as_tuple
from rlmaps.errors import RlmapsError, listing, unknown
from rlmaps.inference.estimates import Method
from rlmaps.inference.fit import Fit, FitOptions, split_options
from rlmaps.inference.nuts.cohorts import structure_of
from rlmaps.inference.nuts.posterior import Effort
from rlmaps.inference.nuts.sample import sample_problem, tree_of
from rlmaps.inference.reuse import record_behind
from rlmaps.problem.definition import Problem
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.results.trees import is_posterior
from rlmaps.runtime.chunks import tell
from rlmaps.runtime.hardware import placed


@placed
def compare(
    *given: Any,
    evidence: str | None = None,
    cross_validate: str | None = None,
    folds: int | None = None,
    hold_out: Names | None = None,
    ceiling: bool = False,
    model: candidates.Models = (),
    **options: Unpack[FitOptions],
) -> Result:
    """Compare models, as `compare(data, "delta", "forgetting")`, or fits, as `compare(a, b)`.

    Fits are results of `fit` or of `sample`, or paths of saved ones. `table` has a row for each
    model, and `tables["subjects"]` one for each subject and model. Other keywords are those of
    `fit`; each parameter's options go to the models that have it.

    Args:
        evidence: what `pep` and `verdict` rest on. By default it is "ibic", from each model's
            population; "cv" with `hold_out`; and "aic" for saved or stated separate fits. The
            others are "bic" and "laplace".
        cross_validate: "sessions" or "subjects", which adds `cv_loglik`, `cv_n` and
            `cv_likelihood`.
        folds: for cross-validation; 10, but separate fits leave one out at a time up to 40.
        hold_out: a condition for trials that are scored in the same way, and never fitted.
        ceiling: adds the rows `chance` and `network`, and `explained`: the share of the held-out
            log-likelihood between the two that a model reaches. `tables["histories"]` has those
            after which the best model and the network disagree most.
        model: your own models, for posteriors that they made. No file runs unless it is named here.
    """
    given = candidates.flattened(given)
    constraints, fitting, reading = split_options(options)
    settings, fitting = comparison_settings(
        evidence, cross_validate, folds, fitting, "method" in options, hold_out
    )
    effort = Effort(seed=fitting.seed, threads=fitting.threads, quiet=fitting.quiet)
    if (
        ceiling
        and given
        and (is_posterior(given[0]) or is_fit(given[0]) or fitting.method == "nuts")
    ):
        raise RlmapsError("--ceiling takes a table and the models' names, and does not sample.")
    if given and is_posterior(given[0]):
        if (
            len(given) < 2
            or not all(map(is_posterior, given))
            or evidence
            or hold_out
            or options.keys() - {"quiet", "threads", "seed"}
        ):
            raise RlmapsError(
                "Compare two or more posteriors as they are, with no other fits or options."
            )
        return _told(
            compare_posteriors(given, settings, effort, models=as_tuple(model)), fitting.quiet
        )
    if model:
        raise RlmapsError("--model goes with posteriors. Name models after the table.")
    if given and is_fit(given[0]):
        if unused := {*options, *["hold_out"] * bool(hold_out)} - {"quiet", "threads"}:
            raise RlmapsError(f"Fits are compared as they are, so {listing(unused)} cannot apply.")
        if len(given) < 2:
            raise RlmapsError("A comparison needs two or more fits.")
        if any("network" in (record_behind(x) or {}).get("model", {}) for x in given):
            raise RlmapsError("A network is judged by held-out trials. Give the table and names.")
        return _told(compare_fits(given, settings), fitting.quiet)
    models = candidates.named(given[1:])
    if len(models) < (1 if hold_out or cross_validate or ceiling else 2):
        raise RlmapsError(
            "Compare takes a table and two or more models, or two or more saved fits, each "
            "with the .json file that was written beside it."
        )
    problems = candidates.problems_for(models, given[0], constraints, reading, fitting.quiet)
    settings = suited_to(problems, settings, ceiling)
    if fitting.method == "nuts":
        return _told(_by_sampling(problems, fitting, settings, effort), fitting.quiet)
    fits = candidates.fit_all(for_fitting(problems, settings), fitting)
    return _told(compare_fits(fits, settings, problems), fitting.quiet)


def _told(result: Result, quiet: bool) -> Result:
    tell(result.text.splitlines(), quiet)
    return result


def _by_sampling(
    problems: Sequence[Problem], fitting: Method, settings: dict[str, Any], effort: Effort
) -> Result:
    pairs = zip(problems, candidates.methods_for(problems, fitting), strict=True)
    each = [(p, sample_problem(p, structure_of(own), effort)) for p, own in pairs]
    known = [(problem, sampled.posterior) for problem, sampled in each]
    return compare_posteriors([tree_of(*pair, effort) for pair in each], settings, effort, known)


def comparison_settings(
    evidence: str | None,
    cross_validate: str | None,
    folds: int | None,
    fitting: Method,
    is_stated: bool,
    hold_out: Names | None = None,
) -> tuple[dict[str, Any], Method]:
    """The checked settings, and the method that they call for unless one `is_stated`."""
    if evidence not in (None, *EVIDENCE):
        raise unknown("evidence", evidence, EVIDENCE)
    if hold_out and (cross_validate or fitting.method == "nuts"):
        raise RlmapsError("--hold-out goes with neither --cross-validate nor --method nuts.")
    if not cross_validate and (folds is not None or (evidence == "cv" and not hold_out)):
        raise RlmapsError("Say what to hold out, with --cross-validate sessions or subjects.")
    if evidence == "laplace" and not is_stated:
        fitting = dataclasses.replace(fitting, method="map")
    is_pooled = evidence == "ibic" or (evidence in (None, "cv") and not is_stated)
    settings = {"evidence": evidence or (hold_out and "cv"), "pooled": is_pooled}
    return settings | {
        "cross_validate": cross_validate,
        "folds": folds,
        "hold_out": hold_out,
    }, fitting


def suited_to(
    problems: Sequence[Problem], settings: dict[str, Any], ceiling: bool
) -> dict[str, Any]:
    """A network can be judged only on trials that it was not trained on."""
    if ceiling:
        refuse_for_ceiling(problems)
        return settings | {"ceiling": True}
    if not any(isinstance(x.model, Network) for x in problems):
        return settings
    if settings["evidence"] not in (None, "cv"):
        raise RlmapsError("A network is judged by held-out trials. Leave --evidence out.")
    hold_out = settings["hold_out"] or (None if settings["cross_validate"] else USUAL)
    return settings | {"evidence": "cv", "hold_out": hold_out}


def for_fitting(problems: Sequence[Problem], settings: dict[str, Any]) -> Sequence[Problem]:
    """Without the trials that are held out."""
    if not settings["hold_out"]:
        return problems
    each = (without(x.trials, steps_held_out(x, settings["hold_out"])) for x in problems)
    return [dataclasses.replace(x, trials=rest) for x, rest in zip(problems, each, strict=True)]


def compare_fits(
    fits: Sequence[Any],
    settings: dict[str, Any],
    wholes: Sequence[Problem] = (),
    populations: candidates.Populations = (),
) -> Result:
    """`wholes` are the problems with any held-out trials; `populations` are given if known."""
    scores = [Scores.of(fit) for fit in fits]
    names = candidates.told_apart([each.name for each in scores], fits)
    scores = [dataclasses.replace(x, name=name) for x, name in zip(scores, names, strict=True)]
    candidates.refuse_other_responses({each.name: each.response for each in scores})
    problems = [x.fit.problem for x in scores if x.fit]
    if settings["evidence"] != "ibic" and not (
        len(problems) == len(scores) and candidates.all_can_pool(problems)
    ):
        settings = settings | {"pooled": False}
    if all(x.fit and (settings["pooled"] or x.fit.fitting.method == "em") for x in scores):
        pairs = [(x.fit.problem, x.fit.fitting) for x in scores if x.fit]
        populations = populations or candidates.populations_of(pairs)
        scores = [x.with_population(own) for x, own in zip(scores, populations, strict=True)]
    if settings["hold_out"]:
        scores = [x.with_held_out(whole, settings) for x, whole in zip(scores, wholes, strict=True)]
    subjects, left_out = shared_subjects(scores)
    candidates.refuse_other_trials(
        {each.name: {key: each.fingerprints.get(key, "") for key in subjects} for each in scores}
    )
    if settings["cross_validate"]:
        scores = [each.cross_validated(subjects, settings) for each in scores]
    subjects, left_out = shared_subjects(scores)
    tell([f"Left out of every model: {listing(x, 50)} ({why})." for why, x in left_out.items()])
    each_subject = pd.concat([each.summed(subjects) for each in scores], ignore_index=True)
    each_subject = each_subject.dropna(axis=1)
    evidence = settings["evidence"] or ("ibic" if "ibic" in each_subject else "aic")
    table, text = judged(each_subject, evidence)
    if all(x.has_population for x in scores):
        each_subject["probability"] = followed(scores, subjects).ravel()
        table.insert(
            table.columns.get_loc("best_for") + 1,
            "followers",
            each_subject.groupby("model", sort=False)["probability"].sum().to_numpy(),
        )
    origin = fits[0].options if isinstance(fits[0], Fit) else {}
    origin["fits"] = [os.fspath(fit) for fit in fits if isinstance(fit, str | os.PathLike)]
    options = origin | settings | {"evidence": evidence, "model": names, "left_out": left_out}
    tables = {"comparison": table, "subjects": with_likelihood(each_subject)}
    text += f" Held out: {USUAL}." * (settings["hold_out"] == USUAL)
    draw = functools.partial(figures_of, table, each_subject, EVIDENCE[evidence].column)
    result = Result(tables, record_of("compare", options), text, draw)
    if settings.get("ceiling"):
        return with_ceiling(result, wholes, settings, [x.fitting for x in fits], populations)
    return result
