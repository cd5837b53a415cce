"""Differences in fitted parameters between groups and conditions."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.analysis.contrasts import contrast
from rlmaps.core.keywords import public
from rlmaps.core.labels import natural_key
from rlmaps.data.dataset import Data, read
from rlmaps.data.files import load
from rlmaps.data.options import as_tuple
from rlmaps.data.ordering import identify
from rlmaps.data.synonyms import names_for
from rlmaps.data.table import Table
from rlmaps.errors import DataError, RlmapsError, listing, unknown
from rlmaps.inference.fit import Fit
from rlmaps.inference.reuse import Parameters
from rlmaps.results.output import paths_among, record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import tell

MOST_LEVELS = 50


@public
def groups(
    fits: Parameters,
    factor: str,
    *,
    data: Data | None = None,
    only: str | Sequence[str] | None = None,
    test: str = "t",
    level: float = 0.95,
    quiet: bool = False,
) -> Result:
    """Test each parameter for a difference between each pair of a factor's levels.

    A subject's fits at one level are averaged first, so each subject counts once. The test is
    paired where subjects have both levels. `p_holm` corrects for all rows of the table.

    Args:
        factor: a column of the fits (from `by`), or of `data`, or of the trials that were fitted.
        data: a table that has the subjects and the factor.
        only: the parameters to test; all fitted ones by default.
        test: "t", or "rank" for a `p` that a few extreme estimates cannot sway.
        level: of the intervals.
    """
    if not 0 < level < 1:
        raise RlmapsError(f"level must lie between 0 and 1, not {level}.")
    table = load(fits.table if isinstance(fits, Fit | Result) else fits)
    fitted = [c for c in table.frame.columns if f"{c}_se" in table.frame.columns]
    if not fitted:
        raise DataError("The first argument must be a table of fits, as `rlmaps fit` writes it.")
    if "shrunk_toward" in table.frame.columns:
        raise DataError(
            "These estimates were shrunk toward a formula's groups, which would make any "
            "difference look surer than it is. Use the fit's own effects (--effects FILE), or "
            "fit without the formula."
        )
    keys = list(table.frame.columns[: list(table.frame.columns).index(fitted[0])])
    for name in set(as_tuple(only)) - set(fitted):
        raise unknown("parameter", name, fitted)
    values = pd.DataFrame({name: table.numbers(name) for name in as_tuple(only) or fitted})
    values = values.loc[:, values.nunique() > 1] if not only else values
    if data is None and isinstance(fits, Fit):
        data = fits.problem.dataset
    levels = _text(table, factor) if factor in keys[1:] else _look_up(table, keys, factor, data)
    means = values.groupby([levels, _text(table, keys[0])]).mean().dropna(how="all")
    names = sorted(means.index.unique(0), key=natural_key)
    if not 2 <= len(names) <= MOST_LEVELS:
        raise DataError(
            f"'{factor}' needs 2 to {MOST_LEVELS} levels among the fits, but has {len(names)}."
        )
    rows = [
        {"parameter": name, "first": a, "second": b}
        | _row(means[name][a], means[name][b], test, level)
        for name in means
        for a, b in itertools.combinations(names, 2)
    ]
    if not rows:
        raise DataError("No parameter varies between the fits.")
    result = pd.DataFrame(rows)
    result["p_holm"] = _holm(result["p"].to_numpy())
    text = f"Differences are the second {factor} less the first. Each subject counts once."
    tell([text], quiet)
    paths = paths_among(fits=fits, data=data)
    record = record_of("groups", paths | {"factor": factor, "test": test, "level": level})
    return Result({"groups": result}, record, text)


def _text(table: Table, column: Any) -> np.ndarray:
    codes, labels = identify(table, column)
    return labels.astype(str).to_numpy()[codes]


def _look_up(fits: Table, keys: list[Any], factor: str, data: Data | None) -> np.ndarray:
    """The factor's level for each fit, from a table that shares their labels."""
    if data is None:
        raise DataError(
            f"The fits have no column '{factor}'. Fit with --by {factor}, or name a table that has "
            "it with --data."
        )
    table = read(data).table
    column = table.find(factor, "The factor")
    subject = table.matching([keys[0]]) or table.matching(names_for("subject"))
    if not subject:
        raise DataError(f"The table with '{factor}' needs the column '{keys[0]}' too.")
    shared = {keys[0]: subject[0]} | {key: key for key in keys[1:] if key in table.frame.columns}
    table = table.only((table.labels(column)[0] >= 0) & (table.labels(subject[0], {""})[0] >= 0))
    known = pd.DataFrame({key: _text(table, own) for key, own in shared.items()})
    known = known.assign(_level=_text(table, column)).drop_duplicates()
    if (twice := known.duplicated(list(shared))).any():
        raise DataError(
            f"'{factor}' changes within the fit of {known[twice].iloc[0, 0]}. Fit with --by "
            f"{factor}."
        )
    wanted = pd.DataFrame({key: _text(fits, key) for key in shared})
    levels = wanted.merge(known, how="left")["_level"]
    if levels.isna().any():
        raise DataError(
            f"No '{factor}' is given for {listing(wanted[keys[0]][levels.isna()].unique())}."
        )
    return levels.to_numpy()


def _row(first: pd.Series, second: pd.Series, test: str, level: float) -> dict[str, Any]:
    both = first.index.intersection(second.index)
    # Subjects with both levels are not independent, so they are paired or else left out.
    paired = len(both) >= max(min(len(first), len(second)) / 2, 1)
    first, second = (x.loc[both] if paired else x.drop(both) for x in (first, second))
    row = {"paired": paired, "n_first": len(first), "n_second": len(second)}
    if min(len(first), len(second)) < 2:
        raise DataError("A test needs at least two subjects at each level.")
    found = contrast(first.to_numpy(), second.to_numpy(), paired, test, level)
    means = {"mean_first": first.mean(), "mean_second": second.mean()}
    return row | means | {name: float(value) for name, value in found._asdict().items()}


def _holm(p: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * (np.isfinite(p).sum() - np.arange(len(p))))
    return np.minimum(adjusted, 1)
