"""One model's scores in a comparison, for each unit, and the subjects that all models share."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.analysis import candidates, crossvalidation
from rlmaps.builtin.models.network import Network
from rlmaps.data.files import load
from rlmaps.data.ordering import identities
from rlmaps.errors import DataError, RlmapsError, listing
from rlmaps.inference.estimates import Method
from rlmaps.inference.fit import Fit
from rlmaps.inference.reuse import record_behind
from rlmaps.inference.table import HELD_OUT
from rlmaps.problem.definition import Problem
from rlmaps.results.output import read_record
from rlmaps.results.result import Result
from rlmaps.results.trees import is_posterior

if TYPE_CHECKING:
    from rlmaps.inference.empirical.rounds import Rounds

_OF_FITS = ("n", "loglik", "aic", "bic")
_SUMMED = (*_OF_FITS, "log_evidence", "ibic", "cv_loglik", "cv_n")


def is_fit(given: Any) -> bool:
    return not is_posterior(given) and record_behind(given) is not None


@dataclasses.dataclass(frozen=True)
class Scores:
    """`table` has a row for each unit, with its subject first. Only a `fit` has the trials."""

    name: str
    table: pd.DataFrame
    response: str
    fingerprints: dict[str, str]
    fit: Fit | None = None
    has_population: bool = False
    rounds: "Rounds | None" = None

    @classmethod
    def of(cls, fit: Any) -> "Scores":
        if not is_fit(fit):
            raise RlmapsError(
                f"'{fit}' is not a saved fit, or lacks the .json file that was written beside it."
            )
        if isinstance(fit, Fit | Result):
            record, table = fit.record, fit.table
        else:
            saved, record = load(fit), read_record(Path(fit)) or {}
            subject = saved.frame.columns[0]
            columns = {name: saved.numbers(name) for name in _SUMMED if name in saved.frame.columns}
            if absent := set(_OF_FITS) - columns.keys():
                raise DataError(f"{fit} has lost its column {listing(absent)}. Fit it again.")
            table = pd.DataFrame({subject: identities(saved, subject), **columns})
        data, own = record["data"], fit if isinstance(fit, Fit) else None
        return cls(record["options"]["model"], table, data["response"], data["scored"], own)

    @property
    def usable(self) -> pd.DataFrame:
        needed = [x for x in ("loglik", "cv_loglik", "ibic") if x in self.table]
        return self.table.dropna(subset=needed)

    def with_population(self, rounds: "Rounds | None") -> Self:
        """With the evidence of a population that is fitted to the same trials."""
        from rlmaps.inference.empirical.estimates import evidence_columns

        assert self.fit is not None
        problem, size = self.fit.problem, 0
        if isinstance(problem.model, Network):
            return self
        usable = problem.trials.usable
        evidence = self.fit.estimates.loglik[usable]
        if rounds:
            evidence, size = (
                rounds.solved.log_evidence() + rounds.corrections,
                rounds.population.size,
            )
        table = self.table.copy()
        for name, values in evidence_columns(evidence, size, problem.trials.take(usable)).items():
            table[name] = np.where(table["n"].fillna(-1) == 0, 0, np.nan)
            table.loc[usable, name] = values
        return dataclasses.replace(self, table=table, has_population=True, rounds=rounds)

    def with_held_out(self, whole: Problem, settings: dict[str, Any]) -> Self:
        """A unit whose trials are all held out adds nothing to the other sums."""
        assert self.fit is not None
        held = crossvalidation.steps_held_out(whole, settings["hold_out"])
        # A network has been trained since.
        whole = dataclasses.replace(whole, model=self.fit.problem.model)
        values, fitting = self.fit.estimates.values, self._predicting(settings)
        table = self.table.assign(
            cv_loglik=crossvalidation.held_out_scores(whole, held, fitting, values, self.rounds),
            cv_n=whole.trials.per_unit(1 * held),
        )
        is_new = table["flags"].str.endswith(HELD_OUT)
        table.loc[is_new, [x for x in _SUMMED[:-2] if x in table]] = 0
        return dataclasses.replace(self, table=table)

    def cross_validated(self, subjects: list[str], settings: dict[str, Any]) -> Self:
        if self.fit is None:
            raise RlmapsError(
                "Cross-validation needs the trials. Give the table and the models' names."
            )
        table, over = self.table, settings["cross_validate"]
        units = np.flatnonzero(_subjects(table).isin(subjects) & table["loglik"].notna())
        logliks = np.full(len(table), np.nan)
        logliks[units] = crossvalidation.cross_validated(
            self.fit.problem, units, over, settings["folds"], self._predicting(settings)
        )
        return dataclasses.replace(self, table=table.assign(cv_loglik=logliks, cv_n=table["n"]))

    def _predicting(self, settings: dict[str, Any]) -> Method:
        assert self.fit is not None
        fitting = dataclasses.replace(self.fit.fitting, quiet=True)
        return fitting.pooled() if settings["pooled"] or fitting.method == "nuts" else fitting

    def summed(self, subjects: list[str]) -> pd.DataFrame:
        table = self.usable
        groups = table.groupby(_subjects(table).to_numpy())
        summed = groups[[name for name in _SUMMED if name in table]]
        sums = summed.sum().where(summed.count().eq(summed.size(), axis=0)).loc[subjects]
        sums = sums.astype(float).astype({x: int for x in ("n", "cv_n") if x in sums})
        sums.insert(0, "k", ((sums["aic"] + 2 * sums["loglik"]) / 2).round().astype(int))
        sums.insert(0, "model", self.name)
        sums.insert(0, "subject", groups[table.columns[0]].first())
        return sums


def _subjects(table: pd.DataFrame) -> pd.Series:
    return table.iloc[:, 0].astype(str)


def shared_subjects(scores: Sequence[Scores]) -> tuple[list[str], dict[str, list[str]]]:
    """The subjects that every model has scored alike, and the others by the reason."""
    counts = {}
    for each in scores:
        steps = each.usable.filter(["n", "cv_n"]).astype(float).sum(axis=1)
        steps = steps.reindex(each.table.index, fill_value=0)
        counts[each.name] = steps.groupby(_subjects(each.table), sort=False).sum()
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


def followed(scores: Sequence[Scores], subjects: list[str]) -> Float[np.ndarray, "model subject"]:
    """The probability that a subject follows each model; NaN for one who is wholly held out."""
    from rlmaps.inference.empirical.mixtures import Strategy, memberships

    sums = [each.summed(subjects) for each in scores]
    is_fitted, strategies = (sums[0]["n"] > 0).to_numpy(), []
    for each, own in zip(scores, sums, strict=True):
        labels = each.rounds.population.subjects.astype(str) if each.rounds else None
        places = None if labels is None else labels.get_indexer(own.index[is_fitted])
        strategies.append(Strategy(own["log_evidence"].to_numpy()[is_fitted], each.rounds, places))
    shares = np.full((len(scores), len(subjects)), np.nan)
    shares[:, is_fitted] = memberships(strategies)
    return shares
