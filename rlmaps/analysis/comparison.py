"""Which of several models explains the subjects best."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from rlmaps.analysis import candidates
from rlmaps.analysis.crossvalidation import held_out_logliks
from rlmaps.analysis.predictive_density import compare_posteriors
from rlmaps.analysis.selection import totals_by_model
from rlmaps.data.files import load
from rlmaps.data.options import as_tuple
from rlmaps.data.ordering import identities
from rlmaps.errors import DataError, RlmapsError, listing, unknown
from rlmaps.inference.estimates import Method
from rlmaps.inference.fit import Fit, FitOptions, split_options
from rlmaps.inference.nuts.cohorts import structure_of
from rlmaps.inference.nuts.posterior import Effort
from rlmaps.inference.nuts.sample import sample_problem, tree_of
from rlmaps.inference.reuse import record_behind
from rlmaps.problem.definition import Problem
from rlmaps.results.output import read_record, record_of
from rlmaps.results.result import Result
from rlmaps.results.trees import is_posterior
from rlmaps.runtime.chunks import tell
from rlmaps.runtime.hardware import placed

_SUMMED = ("n", "loglik", "aic", "bic", "log_evidence", "ibic", "cv_loglik")


class Evidence(NamedTuple):
    column: str
    to_log: float
    words: str


EVIDENCE = {
    "bic": Evidence("bic", -0.5, "BIC"),
    "aic": Evidence("aic", -0.5, "AIC"),
    "laplace": Evidence("log_evidence", 1.0, "Laplace evidence"),
    "cv": Evidence("cv_loglik", 1.0, "cross-validated likelihood"),
}


@dataclasses.dataclass(frozen=True)
class Scores:
    """A model's sums for each unit, with its subject first, and what they were scored on."""

    name: str
    table: pd.DataFrame
    response: str
    fingerprints: dict[str, str]

    @classmethod
    def of(cls, name: str, table: pd.DataFrame, record: dict[str, Any]) -> "Scores":
        return cls(name, table, record["data"]["response"], record["data"]["scored"])


@placed
def compare(
    *given: Any,
    evidence: str | None = None,
    cross_validate: str | None = None,
    folds: int | None = None,
    model: candidates.Models = (),
    **options: Unpack[FitOptions],
) -> Result:
    """Compare models, as `compare(data, "delta", "forgetting")`, or fits, as `compare(a, b)`.

    Fits are results of `fit` or of `sample`, or paths of saved ones. `table` has a row for each
    model, and `tables["subjects"]` one for each subject and model. Other keywords are those of
    `fit`; each parameter's options go to the models that have it.

    Args:
        evidence: what `pep` rests on: "bic" (the default), "aic", "laplace" or "cv".
        cross_validate: "sessions" or "subjects", which adds `cv_loglik`.
        folds: for cross-validation. By default one is left out at a time, up to 40; else 10.
        model: your own models, for posteriors that they made. No file runs unless it is named here.
    """
    given = candidates.flattened(given)
    constraints, fitting, reading = split_options(options)
    settings, fitting = comparison_settings(
        evidence, cross_validate, folds, fitting, "method" in options
    )
    effort = Effort(seed=fitting.seed, threads=fitting.threads, quiet=fitting.quiet)
    if given and is_posterior(given[0]):
        if (
            len(given) < 2
            or not all(map(is_posterior, given))
            or evidence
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
    if given and _is_fit(given[0]):
        if unused := options.keys() - {"quiet", "threads"}:
            raise RlmapsError(f"Fits are compared as they are, so {listing(unused)} cannot apply.")
        fits = given
    else:
        models = candidates.named(given[1:])
        if len(models) < 2:
            raise RlmapsError(
                "Compare takes a table and two or more models, or two or more saved fits, each "
                "with the .json file that was written beside it."
            )
        problems = candidates.problems_for(models, given[0], constraints, reading, fitting.quiet)
        if fitting.method == "nuts":
            return _told(_by_sampling(problems, fitting, settings, effort), fitting.quiet)
        fits = tuple(candidates.fit_all(problems, fitting))
    if len(fits) < 2:
        raise RlmapsError("A comparison needs two or more fits.")
    return _told(compare_fits(fits, settings), fitting.quiet)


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
) -> tuple[dict[str, Any], Method]:
    """The checked settings, and the method that they call for unless one `is_stated`."""
    evidence = evidence or ("laplace" if fitting.method == "em" else "bic")
    if evidence not in EVIDENCE:
        raise unknown("evidence", evidence, EVIDENCE)
    if (evidence == "cv" or folds is not None) and not cross_validate:
        raise RlmapsError("Say what to hold out, with --cross-validate sessions or subjects.")
    if evidence == "laplace" and not is_stated:
        fitting = dataclasses.replace(fitting, method="map")
    return {"evidence": evidence, "cross_validate": cross_validate, "folds": folds}, fitting


def compare_fits(fits: Sequence[Any], settings: dict[str, Any]) -> Result:
    scores = _with_distinct_names(fits, [_scores(fit) for fit in fits])
    candidates.refuse_other_responses({each.name: each.response for each in scores})
    subjects, left_out = _by_subject(scores)
    candidates.refuse_other_trials(
        {each.name: {key: each.fingerprints.get(key, "") for key in subjects} for each in scores}
    )
    if settings.get("cross_validate"):
        scores = [
            _cross_validated(fit, each, subjects, settings)
            for fit, each in zip(fits, scores, strict=True)
        ]
        subjects, left_out = _by_subject(scores)
    tell(
        [
            f"Left out of every model: {listing(names, 50)} ({why})."
            for why, names in left_out.items()
        ]
    )
    each_subject = pd.concat([_summed(each, subjects) for each in scores], ignore_index=True)
    each_subject = each_subject.dropna(axis=1)
    table = _totals(each_subject, settings["evidence"])
    origin = fits[0].options if isinstance(fits[0], Fit) else {}
    origin["fits"] = [os.fspath(fit) for fit in fits if isinstance(fit, str | os.PathLike)]
    options = origin | settings | {"model": [each.name for each in scores], "left_out": left_out}
    return Result(
        {"comparison": table, "subjects": each_subject},
        record_of("compare", options),
        _verdict(table, settings["evidence"]),
    )


def _is_fit(given: Any) -> bool:
    return not is_posterior(given) and record_behind(given) is not None


def _scores(fit: Any) -> Scores:
    if isinstance(fit, Fit | Result) and _is_fit(fit):
        record = fit.record
        return Scores.of(record["options"]["model"], fit.table, record)
    if not _is_fit(fit):
        raise RlmapsError(
            f"'{fit}' is not a saved fit, or lacks the .json file that was written beside it."
        )
    saved, record = load(fit), read_record(Path(fit)) or {}
    subject = saved.frame.columns[0]
    columns = {name: saved.numbers(name) for name in _SUMMED if name in saved.frame.columns}
    if absent := {"n", "loglik", "aic", "bic"} - columns.keys():
        raise DataError(f"{fit} has lost its column {listing(absent)}. Fit the model again.")
    table = pd.DataFrame({subject: identities(saved, subject), **columns})
    return Scores.of(record["options"]["model"], table, record)


def _with_distinct_names(fits: Sequence[Any], scores: list[Scores]) -> list[Scores]:
    names = candidates.told_apart([each.name for each in scores], fits)
    return [dataclasses.replace(x, name=name) for x, name in zip(scores, names, strict=True)]


def _by_subject(scores: Sequence[Scores]) -> tuple[list[str], dict[str, list[str]]]:
    """The subjects that every model has scored alike, and the others by the reason."""
    counts = {}
    for each in scores:
        usable = each.table.get("cv_loglik", each.table["loglik"]).notna()
        labels = each.table.iloc[:, 0].astype(str)
        counts[each.name] = (
            each.table["n"].where(usable, 0).astype(float).groupby(labels, sort=False).sum()
        )
    table = pd.DataFrame(counts).fillna(0)
    # A session that no model could fit costs its subject nothing; one that some could not does.
    lacking = table.lt(table.max(axis=1), axis=0) | (table == 0)
    if lacking.any(axis=1).all():
        candidates.refuse_other_trials({each.name: each.fingerprints for each in scores})
        raise DataError("These fits are not comparable: no subject has been fitted by all of them.")
    left_out: dict[str, list[str]] = {}
    for subject, row in lacking[lacking.any(axis=1)].iterrows():
        if (table.loc[subject] > 0).all():
            candidates.refuse_other_trials(
                {each.name: {subject: each.fingerprints.get(subject, "")} for each in scores}
            )
        reason = "no model has a score" if row.all() else f"no score from {listing(row.index[row])}"
        left_out.setdefault(reason, []).append(subject)
    return list(table.index[~lacking.any(axis=1)]), left_out


def _cross_validated(
    fit: Any, scores: Scores, subjects: list[str], settings: dict[str, Any]
) -> Scores:
    if not isinstance(fit, Fit):
        raise RlmapsError(
            "Cross-validation needs the trials. Give the table and the models' names."
        )
    table = scores.table
    units = np.flatnonzero(table.iloc[:, 0].astype(str).isin(subjects) & table["loglik"].notna())
    logliks = np.full(len(table), np.nan)
    logliks[units] = held_out_logliks(
        fit.problem, units, settings["cross_validate"], settings.get("folds"), fit.fitting
    )
    return dataclasses.replace(scores, table=table.assign(cv_loglik=logliks))


def _summed(scores: Scores, subjects: list[str]) -> pd.DataFrame:
    table = scores.table[scores.table.get("cv_loglik", scores.table["loglik"]).notna()]
    groups = table.groupby(table.iloc[:, 0].astype(str).to_numpy())
    summed = groups[[name for name in _SUMMED if name in table]]
    sums = summed.sum().where(summed.count().eq(summed.size(), axis=0)).loc[subjects]
    sums = sums.astype(float).astype({"n": int})
    sums.insert(0, "k", ((sums["aic"] + 2 * sums["loglik"]) / 2).round().astype(int))
    sums.insert(0, "model", scores.name)
    sums.insert(0, "subject", groups[table.columns[0]].first())
    return sums


def _totals(subjects: pd.DataFrame, evidence: str) -> pd.DataFrame:
    column, factor, _ = EVIDENCE[evidence]
    if column not in subjects:
        raise RlmapsError("Laplace evidence needs priors. Fit every model with --method map.")
    return totals_by_model(subjects, column, factor)[0]


def _verdict(table: pd.DataFrame, evidence: str) -> str:
    best = table.loc[table["pep"].idxmax()]
    lead = (
        f"{best['model']} wins"
        if best["pep"] >= 0.95
        else f"No model wins clearly. {best['model']} leads"
    )
    return (
        f"{lead}: by {EVIDENCE[evidence].words} it is best for {best['best_for']:,} of "
        f"{best['subjects']:,} subjects, with a protected exceedance probability of "
        f"{best['pep']:.3f}."
    )
