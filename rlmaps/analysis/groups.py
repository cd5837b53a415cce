"""Whether parameters differ between groups or conditions, or go with a score."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.analysis.contrasts import TESTS, adjusted_contrast, centre_of, contrast
from rlmaps.analysis.factors import as_numbers, is_score, look_up, text_of
from rlmaps.core.keywords import public
from rlmaps.core.labels import natural_key
from rlmaps.data.dataset import Data, read
from rlmaps.data.files import load
from rlmaps.data.options import Names, as_tuple
from rlmaps.data.table import Table
from rlmaps.errors import DataError, RlmapsError, listing, unknown
from rlmaps.inference.fit import Fit
from rlmaps.inference.methods import can_pool
from rlmaps.inference.restoring import problem_behind
from rlmaps.inference.reuse import Parameters, record_behind
from rlmaps.inference.table import for_each_subject, rows_of
from rlmaps.problem.definition import Problem
from rlmaps.results.output import paths_among, record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import tell

MOST_LEVELS = 50
# The bias of separate estimates shrinks with the trials, so groups must have about as many.
_UNEQUAL_TRIALS = 1.5


@public
def groups(
    fits: Parameters,
    factor: str,
    *,
    data: Data | None = None,
    covariates: Data | None = None,
    adjust: Names | None = None,
    only: Names | None = None,
    test: str | None = None,
    level: float = 0.95,
    quiet: bool = False,
) -> Result:
    """Test each parameter for a difference between each pair of a factor's levels, or for a slope.

    Each subject counts once. `p_holm` corrects for all rows of the table.

    Args:
        factor: a column of the fits, of the trials that were fitted, or of another table. Over
            five different numbers are a score, unless it is written `C(column)`.
        data, covariates: the trials, or tables that have the subjects and the columns.
        adjust: columns to hold constant, such as age.
        only: the parameters to test; all fitted ones by default.
        test: "pooled" fits the population again with the factor, and is the default if the trials
            are at hand. The others test the estimates: "trimmed" means, the default for fits
            without their trials; "t", the default for other tables; or "rank".
        level: of the intervals.
    """
    if not 0 < level < 1:
        raise RlmapsError(f"level must lie between 0 and 1, not {level}.")
    if test not in (None, *TESTS):
        raise unknown("test", test, TESTS)
    table = load(fits.table if isinstance(fits, Fit | Result) else fits)
    fitted = [c for c in table.frame.columns if f"{c}_se" in table.frame.columns]
    if not fitted:
        raise DataError("The first argument must be a table of fits, as `rlmaps fit` writes it.")
    for name in set(as_tuple(only)) - set(fitted):
        raise unknown("parameter", name, fitted)
    keys = list(table.frame.columns[: list(table.frame.columns).index(fitted[0])])
    labelled = re.fullmatch(r"C\((.+)\)", factor)
    question = _Question(
        table, keys, labelled[1] if labelled else factor, bool(labelled), as_tuple(adjust), level
    )
    others = [read(x).table for x in (covariates, data) if x is not None]
    problem = fits.problem if isinstance(fits, Fit) else _problem_of(fits, table, data)
    if problem is not None and (test == "pooled" or (test is None and can_pool(problem.space))):
        test, (rows, text) = "pooled", question.pooled(problem, others)
        rows = [row for row in rows if row["parameter"] in (as_tuple(only) or [row["parameter"]])]
    elif test == "pooled":
        raise DataError("The pooled test needs the trials that were fitted. Name them with --data.")
    else:
        others += [problem.dataset.table] if problem else []
        values = pd.DataFrame({name: table.numbers(name) for name in as_tuple(only) or fitted})
        values = values if only else values.loc[:, values.nunique() > 1]
        is_default, test = test is None, test or ("trimmed" if "loglik" in table.frame else "t")
        rows, text = question.of_estimates(values, others, test, is_default)
    if not rows:
        raise DataError("No such parameter varies between the fits. For a tied one, say --test t.")
    result = pd.DataFrame(rows)
    if "score" in result:
        result = result.drop(columns=["mean_first", "mean_second"], errors="ignore")
        result = result.rename(columns={"difference": "slope"})
    result["p_holm"] = _holm(result["p"].to_numpy())
    tell([text], quiet and result["p"].notna().any())
    options = {"factor": factor, "adjust": adjust, "test": test, "level": level}
    paths = paths_among(fits=fits, data=data, covariates=covariates)
    dots = question.dots(result, others + ([problem.dataset.table] if problem else []))
    draw = functools.partial(_figures, result, dots, level)
    return Result({"groups": result}, record_of("groups", paths | options), text, draw)


def _figures(rows: pd.DataFrame, dots: dict[str, pd.DataFrame], level: float) -> dict[str, Any]:
    from rlmaps.plots.estimates import estimates_figure, forest_figure

    kind = "slope" if "slope" in rows else "difference"
    pairs = (
        rows["score"]
        if kind == "slope"
        else rows["second"].astype(str) + " − " + rows["first"].astype(str)
    )
    shown = rows.assign(label=pairs, value=rows[kind])
    figures = {"tests": forest_figure(shown, f"{kind}, with its {100 * level:g}% interval")}
    return ({"estimates": estimates_figure(dots)} if dots else {}) | figures


def _problem_of(fits: Parameters, table: Table, data: Data | None) -> Problem | None:
    """From `data`, or from where the trials were. A model of the user's own is not run."""
    record = record_behind(fits)
    if record is None or record["command"] != "fit":
        return None
    path = record["options"].get("data")
    for source in (
        x for x in (data, path if path and Path(path).exists() else None) if x is not None
    ):
        with contextlib.suppress(RlmapsError):
            problem = problem_behind(record, (), source)
            # A model object may have held parameters, which its record does not list.
            counts = table.numbers("aic") / 2 + table.numbers("loglik")
            return problem if round(np.nanmax(counts)) == len(problem.space.free) else None
    return None


@dataclasses.dataclass(frozen=True)
class _Question:
    fits: Table
    keys: list[Any]
    factor: str
    is_labelled: bool
    adjust: tuple[str, ...]
    level: float

    def pooled(self, problem: Problem, others: Sequence[Table]) -> tuple[list[dict[str, Any]], str]:
        from rlmaps.analysis.pooled_groups import pooled_rows

        problem = self._of_listed_units(problem)
        trials, table, names = problem.trials, problem.dataset.table, []
        for name in (self.factor, *self.adjust):
            if not (table.matching([name]) or name in table.joined):
                labels, cells = Table.of_frame(trials.labels), np.full(len(table), None)
                cells[trials.table_rows] = trials.per_step(
                    look_up(labels, self.keys, name, [*others, table])
                )
                table = dataclasses.replace(
                    table.assign({name: cells}), joined=(*table.joined, name)
                )
            names.append(str(table.find(name, "The test")))
        codes, distinct = dataclasses.replace(table, kept=trials.table_rows).labels(names[0])
        levels, subjects = np.array(distinct, object)[codes], trials.per_step(trials.subjects[0])
        score = self._is_score(levels, subjects)
        problem = dataclasses.replace(
            problem, dataset=dataclasses.replace(problem.dataset, table=table)
        )
        rows = pooled_rows(problem, names[0], score, names[1:], self.level)
        if not score and min(min(row["n_first"], row["n_second"]) for row in rows) < 2:
            raise DataError("A test needs at least two subjects at each level.")
        return (
            rows,
            f"{self._meaning(score)}, in the typical subject of a population fitted to all.",
        )

    def dots(self, tests: pd.DataFrame, others: Sequence[Table]) -> dict[str, pd.DataFrame]:
        """Each subject's estimates at each level; none if the factor changes within a fit."""
        try:
            levels: Any = look_up(self.fits, self.keys, self.factor, others)
        except DataError:
            return {}
        ranks = {x: i for i, x in enumerate(sorted(set(levels), key=natural_key))}
        order = np.argsort([ranks[x] for x in levels], kind="stable")
        levels = as_numbers(levels).astype(float) if "score" in tests else levels  # type: ignore[union-attr]
        table = pd.DataFrame({"subject": text_of(self.fits, self.keys[0])})
        table["flags"] = self.fits.frame["flags"].to_numpy() if "flags" in self.fits.frame else ""
        found = {}
        for name in (x for x in tests["parameter"].unique() if x in self.fits.frame):
            rows = rows_of(table.assign(**{name: self.fits.numbers(name)}), name).assign(
                level=levels
            )
            found[name] = for_each_subject(rows.iloc[order], "level").rename_axis(self.factor)
        return found

    def _of_listed_units(self, problem: Problem) -> Problem:
        """A row that was taken out of the fits stays out."""
        trials = problem.trials
        own, listed = (
            pd.MultiIndex.from_arrays([text_of(x, key) for key in self.keys])
            for x in (Table.of_frame(trials.labels), self.fits)
        )
        return dataclasses.replace(
            problem,
            trials=trials.take(np.intersect1d(np.flatnonzero(own.isin(listed)), trials.usable)),
        )

    def of_estimates(
        self, values: pd.DataFrame, others: Sequence[Table], test: str, is_default: bool
    ) -> tuple[list[dict[str, Any]], str]:
        """A subject's fits at one level are averaged first."""
        if "shrunk_toward" in self.fits.frame.columns:
            raise DataError(
                "These estimates were shrunk toward a formula's groups, which would make any "
                "difference look surer than it is. Name the trials with --data, or use the fit's "
                "own effects (--effects FILE)."
            )
        levels, *held = (
            look_up(self.fits, self.keys, x, others) for x in (self.factor, *self.adjust)
        )
        subjects = text_of(self.fits, self.keys[0])
        score, means = self._is_score(levels, subjects), values.groupby([levels, subjects]).mean()
        design = (
            pd.concat([_columns(x) for x in held] or [values[[]]], axis=1)
            .groupby([levels, subjects])
            .mean()
        )
        if (score or held) and means.index.get_level_values(1).has_duplicates:
            raise DataError(
                f"'{self.factor}' varies within subjects, so this test needs the trials. "
                "Name them with --data."
            )
        pairs = list(itertools.combinations(sorted(means.index.unique(0), key=natural_key), 2))
        rows = [
            {"parameter": name} | row
            for name, own in means.items()
            for row in (
                [self._slope(own, design, test)]
                if score
                else [self._pair(own, design, x, test) for x in pairs]
            )
        ]
        text = f"{self._meaning(score)}. Each subject counts once."
        if (
            is_default
            and "n" in self.fits.frame
            and _are_unequal(self.fits.numbers("n"), levels, score)
        ):
            rows = [row | dict.fromkeys(["low", "high", "p"], np.nan) for row in rows]
            text += (
                f" There is no test: the number of trials differs with {self.factor}, and so does "
                "the bias of separate estimates. Name the trials with --data."
            )
        return rows, text

    def _is_score(self, levels: np.ndarray, subjects: np.ndarray) -> bool:
        score, count = not self.is_labelled and is_score(levels, subjects), len(set(levels))
        if not score and not 2 <= count <= MOST_LEVELS:
            raise DataError(
                f"'{self.factor}' needs 2 to {MOST_LEVELS} levels among the fits, but has {count}."
            )
        return score

    def _meaning(self, score: bool) -> str:
        held = f", adjusted for {listing(self.adjust)}" * bool(self.adjust)
        if score:
            return f"Slopes are for one unit of {self.factor}{held}"
        return f"Differences are the second {self.factor} less the first{held}"

    def _slope(self, values: pd.Series, design: pd.DataFrame, test: str) -> dict[str, Any]:
        scores = as_numbers(values.index.get_level_values(0).to_numpy())
        assert scores is not None
        found = adjusted_contrast(values.to_numpy(), scores, design.to_numpy(), test, self.level)
        return {"score": self.factor} | found._asdict()

    def _pair(
        self, values: pd.Series, design: pd.DataFrame, pair: tuple[str, str], test: str
    ) -> dict[str, Any]:
        first, second = (values[x].dropna() for x in pair)
        both = first.index.intersection(second.index)
        # Subjects with both levels are not independent, so they are paired or else left out.
        paired = len(both) >= max(min(len(first), len(second)) / 2, 1)
        first, second = (x.loc[both] if paired else x.drop(both) for x in (first, second))
        if min(len(first), len(second)) < 2:
            raise DataError("A test needs at least two subjects at each level.")
        if self.adjust:
            own = values.loc[list(pair)]
            is_second = 1.0 * (own.index.get_level_values(0) == pair[1])
            found = adjusted_contrast(
                own.to_numpy(), is_second, design.loc[own.index].to_numpy(), test, self.level
            )
        else:
            found = contrast(first.to_numpy(), second.to_numpy(), paired, test, self.level)
        row = {"first": pair[0], "second": pair[1], "paired": paired}
        row |= {"n_first": len(first), "n_second": len(second)}
        row |= {
            "mean_first": centre_of(first.to_numpy(), test),
            "mean_second": centre_of(second.to_numpy(), test),
        }
        return row | {name: float(value) for name, value in found._asdict().items()}


def _columns(levels: np.ndarray) -> pd.DataFrame:
    numbers = as_numbers(levels)
    return pd.get_dummies(levels, dtype=float) if numbers is None else pd.DataFrame(numbers)


def _are_unequal(counts: np.ndarray, levels: np.ndarray, score: bool) -> bool:
    halves = pd.Series(as_numbers(levels)).rank(pct=True) > 0.5 if score else levels
    typical = pd.Series(counts).groupby(halves).median()
    return bool(typical.max() > _UNEQUAL_TRIALS * typical.min())


def _holm(p: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p))))
    return np.minimum(adjusted, 1)
