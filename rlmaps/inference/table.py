"""The table of fits, and what the user is told about it."""

import re
from typing import Any

import jax
import numpy as np
import pandas as pd

from rlmaps.builtin.models.network import Network
from rlmaps.core.steps import OF_PARAMETER
from rlmaps.data.trials import Trials
from rlmaps.errors import DataError, listing
from rlmaps.inference.chance import AT_CHANCE, is_at_chance
from rlmaps.inference.estimates import Estimates
from rlmaps.parameters.space import Space
from rlmaps.runtime.chunks import tell

HELD_OUT = "all its trials are held out"
_STEP = 1e-7


def table_of(space: Space, trials: Trials, found: Estimates) -> pd.DataFrame:
    loglik, flags, k = found.loglik, found.flags.copy(), len(space.free)
    fitted = ~np.isnan(loglik)
    if isinstance(network := space.model_map.model, Network):
        shared = sum(x.size for x in jax.tree.leaves(network.weights))
        k += -(-shared // max(int(fitted.sum()), 1))
    guessing = is_at_chance(space, trials, found)
    flags[guessing] = [f"{x}; {AT_CHANCE}" if x else AT_CHANCE for x in flags[guessing]]
    flags[~fitted] = "not fitted: the likelihood is not finite at any starting point"
    for unit, reason in trials.refusals.items():
        flags[unit] = f"not fitted: {reason}"
    columns: dict[str, Any] = {}

    def described(name: str, *each: np.ndarray) -> dict[str, np.ndarray]:
        pairs = zip(("", "_se", "_low", "_high"), each, strict=True)
        return {name + suffix: np.where(fitted, x, np.nan) for suffix, x in pairs}

    for name in space.reported:
        if name in space.fixed:
            columns |= {name: np.where(fitted, space.fixed[name], np.nan), f"{name}_se": np.nan}
        else:
            i = space.free.index(name)
            columns |= described(name, found.values[:, i], found.errors[:, i], *found.ends[:, i].T)
    for key in (key for key in trials.columns if key.startswith(OF_PARAMETER)):
        name, first = key.removeprefix(OF_PARAMETER), trials.columns[key][trials.firsts]
        columns |= {name: np.where(fitted, first, np.nan), f"{name}_se": np.nan}
    for name, each in _summaries(space, trials, found).items():
        columns |= described(name, *each)
    n, converged = trials.n_scored, found.converged
    columns |= {
        "loglik": loglik,
        "n": n if fitted.all() else pd.Series(n, dtype="Int64").where(fitted),
        "aic": 2 * k - 2 * loglik,
        "bic": k * np.log(np.maximum(n, 1)) - 2 * loglik,
        "converged": converged
        if fitted.all()
        else pd.Series(converged, dtype="boolean").where(fitted),
        "flags": flags,
    }
    columns |= found.extra
    if clashes := columns.keys() & set(trials.labels.columns):
        raise DataError(
            f"Rename the column {listing(clashes)}: the fits need that name themselves."
        )
    return pd.concat([trials.labels, pd.DataFrame(columns, trials.labels.index)], axis=1)


def _summaries(space: Space, trials: Trials, found: Estimates) -> dict[str, tuple[Any, ...]]:
    """Tied parameters, and each unit's own effects, with errors by the delta method.

    One that rests on a coefficient without an error has none, and on one that the unit's trials
    say nothing of, no value either.
    """
    if not (values := space.summaries(found.values, trials)):
        return {}
    sizes = np.nanmax(np.abs(found.values), axis=0, initial=0) + 1e-3
    moved = space.summaries(found.values + np.diag(_STEP * sizes)[:, None], trials)
    blank = np.full((*found.values.shape, len(sizes)), np.nan)
    covariance = blank if found.covariance is None else found.covariance
    is_open = np.diagonal(covariance, axis1=1, axis2=2) > (1e3 * sizes) ** 2
    summaries, tied = {}, {x.parameter: x.expression for x in space.model_map.settings.ties}
    for name, value in values.items():
        changes = np.nan_to_num(moved[name] - value).T
        is_read = np.abs(changes) > 1e-6 * np.abs(changes).max(axis=1, keepdims=True, initial=0)
        slopes = is_read * changes / (_STEP * sizes)
        error = np.sqrt(np.abs(np.vecdot(slopes, np.matvec(covariance, slopes))))
        error[~is_read.any(axis=1) | (is_read & np.isnan(found.errors)).any(axis=1)] = np.nan
        value = np.where((is_read & is_open).any(axis=1) & (name not in tied), np.nan, value)
        ends = value + np.multiply.outer([-1.96, 1.96], error)
        if tied.get(name) in space.free:
            ends = found.ends[:, space.free.index(tied[name])].T
        summaries[name] = value, error, *ends
    return summaries


def announce(table: pd.DataFrame, trials: Trials, quiet: bool) -> None:
    failed = table[table["loglik"].isna()]
    names = (
        failed[trials.labels.columns].astype(str).agg(" ".join, axis=1)
        if len(failed)
        else failed["flags"]
    )
    lines = [f"{listing(group)}: {reason}" for reason, group in names.groupby(failed["flags"])]
    if len(failed) == len(table):
        raise DataError("No subject could be fitted.\n" + "\n".join(lines))
    flagged = int((table["flags"] != "").sum()) - len(failed)
    tell([f"Fitted {len(table) - len(failed):,} of {len(table):,}; {flagged:,} with flags."], quiet)
    tell([line for line in lines if not line.endswith(HELD_OUT)])


def rows_of(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """One coefficient's estimates in a table of fits."""
    flags = (
        table["flags"].fillna("").astype(str) if "flags" in table else pd.Series("", table.index)
    )
    at_bound = flags.str.contains(rf"(?:^| ){re.escape(name)} at (?:lower|upper) bound")
    ends = {x: table[f"{name}_{x}"] for x in ("low", "high") if f"{name}_{x}" in table}
    own = {"subject": table.iloc[:, 0], "value": table[name].astype(float)}
    return pd.DataFrame(own | {"at_bound": at_bound.astype(bool)} | ends)


def for_each_subject(rows: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """The median of a subject's fits, which is at a bound if most of them are."""
    each = rows.groupby(["subject", *keys], sort=False, observed=True)[["value", "at_bound"]]
    medians = each.median().reset_index()
    return medians.assign(at_bound=medians["at_bound"] > 0.5)
