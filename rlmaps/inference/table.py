"""The table of fits, and what the user is told about it."""

from typing import Any

import numpy as np
import pandas as pd

from rlmaps.data.trials import Trials
from rlmaps.errors import DataError, listing
from rlmaps.inference.estimates import Estimates
from rlmaps.parameters.space import Space
from rlmaps.runtime.chunks import tell


def table_of(space: Space, trials: Trials, found: Estimates) -> pd.DataFrame:
    loglik, flags, k = found.loglik, found.flags.copy(), len(space.free)
    fitted = ~np.isnan(loglik)
    flags[~fitted] = "not fitted: the likelihood is not finite at any starting point"
    for unit, reason in trials.refusals.items():
        flags[unit] = f"not fitted: {reason}"
    columns: dict[str, Any] = {}
    value: Any
    error: Any
    for name in space.reported:
        if name in space.fixed:
            value, error = space.fixed[name], np.nan
        else:
            value, error = (x[:, space.free.index(name)] for x in (found.values, found.errors))
        columns |= {
            name: np.where(fitted, value, np.nan),
            f"{name}_se": np.where(fitted, error, np.nan),
        }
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
    tell(lines)
