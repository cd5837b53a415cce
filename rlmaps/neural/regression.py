"""Regressing a neural signal on latents, trial by trial, across subjects."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float
from scipy import special

from rlmaps.core.keywords import public
from rlmaps.data.dataset import Data, read
from rlmaps.data.options import as_tuple
from rlmaps.data.ordering import identities
from rlmaps.errors import DataError, listing
from rlmaps.neural.permutations import signs
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least


@public
def regress(
    signal: str | ArrayLike,
    trials: Data,
    on: str | Sequence[str],
    *,
    subject: str = "subject",
    by: str | None = None,
    random_slopes: bool = True,
    times: Sequence[float] | None = None,
    permutations: int = 10_000,
    seed: int = 0,
) -> Result:
    """Regress a signal on columns of a table, such as `latents` gives.

    One value per row gets a mixed model with an intercept for each subject. A time course per row
    gets each subject's slopes at each time, with `tables["clusters"]` from a cluster permutation
    test. Rows with a missing value are left out. `tables["slopes"]` has each subject's own.

    Args:
        signal: a column, or an array with the table's rows and perhaps a second axis of times.
        by: a column, such as the run, within which `slopes` are taken for a single value per row.
        random_slopes: let the slopes vary between subjects too. Without that, p is too small
            whenever they really do.
    """
    table, names = read(trials).table, list(as_tuple(on))
    values = (
        table.numbers(table.find(signal, "The signal"))
        if isinstance(signal, str)
        else np.asarray(signal, float)
    )
    if (
        values.ndim not in (1, 2)
        or len(values) != len(table)
        or (times is not None and values.shape[1:] != (len(times),))
    ):
        raise DataError(
            f"The signal has shape {values.shape}, but needs the table's {len(table):,} rows, and "
            "a column for each time."
        )
    design = pd.DataFrame(
        {
            "intercept": np.ones(len(table)),
            **{x: table.numbers(table.find(x, "The regression")) for x in names},
        }
    )
    keys = pd.DataFrame(index=design.index)
    for name in [subject] + [by] * (by is not None and values.ndim == 1):
        keys[name] = identities(table, table.find(name, "The regression"))
    complete = design.notna().all(axis=1).to_numpy() & np.isfinite(
        values.reshape(len(values), -1)
    ).all(axis=1)
    values, design, keys = values[complete], design[complete], keys[complete]
    if keys[subject].nunique() < 2 or np.linalg.matrix_rank(design) < design.shape[1]:
        raise DataError(
            f"The regression needs two or more subjects, and {listing(names)} must vary "
            "independently."
        )
    members = keys.groupby(list(keys), sort=False).indices
    slopes = np.stack(
        [_least_squares(design.to_numpy()[rows], values[rows])[1:] for rows in members.values()]
    )
    text = f"{complete.sum():,} rows; {(~complete).sum():,} others have a missing value."
    record = record_of(
        "regress",
        {
            "on": names,
            "by": by,
            "random_slopes": random_slopes,
            "permutations": permutations,
            "seed": seed,
        },
    )
    owners = keys.iloc[[rows[0] for rows in members.values()]].reset_index(drop=True)
    if values.ndim == 1:
        fitted = mixed_model(values, design, keys[subject], random_slopes)
        return Result(
            {
                "regression": fitted,
                "slopes": owners.assign(**dict(zip(names, slopes.T, strict=True))),
            },
            record,
            text,
        )
    at = np.arange(values.shape[1]) if times is None else np.asarray(times)
    tables = _time_course(
        slopes[~np.isnan(slopes).any(axis=(1, 2))],
        names,
        at,
        at_least(1, permutations, "permutations"),
        seed,
    )
    each = owners.loc[owners.index.repeat(len(at))].assign(time=np.tile(at, len(owners)))
    tables["slopes"] = each.assign(
        **{name: slopes[:, k].ravel() for k, name in enumerate(names)}
    ).reset_index(drop=True)

    def figures() -> dict[str, Any]:
        from rlmaps.plots.neural import time_course_figure

        return {"time_course": time_course_figure(tables["regression"], tables["clusters"])}

    return Result(tables, record, text, figures)


def _least_squares(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    weights, _, rank, _ = np.linalg.lstsq(design, values)
    return weights if rank == design.shape[1] else np.nan * weights


def mixed_model(
    values: Any, design: pd.DataFrame, subjects: pd.Series, random_slopes: bool = False
) -> pd.DataFrame:
    """The first column is the intercept. The degrees of freedom are the subjects less one."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    values = np.asarray(values, float)
    known, matrix = ~np.isnan(values), design.to_numpy()
    # Its optimiser needs numbers near 1.
    unit, scales = values[known].std() or 1.0, np.sqrt((matrix[known] ** 2).mean(axis=0))
    matrix = matrix[known] / scales
    with warnings.catch_warnings():
        # It warns of variances near 0, which leave the fixed effects sound.
        warnings.simplefilter("ignore")
        model = MixedLM(
            values[known] / unit,
            matrix,
            pd.factorize(subjects[known])[0],
            matrix if random_slopes else matrix[:, :1],
        )
        fitted = model.fit(method=["bfgs", "powell"])
        weight, error = (x * unit / scales for x in (fitted.fe_params, fitted.bse_fe))
    df = subjects[known].nunique() - 1
    columns = {"term": design.columns, "weight": weight, "se": error, "t": weight / error, "df": df}
    return pd.DataFrame(
        columns
        | {"p": 2 * special.stdtr(df, -np.abs(weight / error)), "converged": fitted.converged}
    )


def _time_course(
    slopes: Float[np.ndarray, "subject term time"],
    names: list[str],
    times: np.ndarray,
    permutations: int,
    seed: int,
) -> dict[str, pd.DataFrame]:
    """A cluster is a stretch with p < 0.05 and one sign; its mass is the sum of t (Maris &
    Oostenveld 2007)."""
    count = len(slopes)
    if count < 2:
        raise DataError("The regressors must vary within at least two subjects.")
    flips = np.vstack([np.ones(count), signs(count, permutations, seed)])
    threshold = special.stdtrit(count - 1, 0.975)
    courses, clusters = [], []
    for name, own in zip(names, slopes.swapaxes(0, 1), strict=True):
        means = flips @ own / count
        errors = np.sqrt(np.maximum((own**2).mean(axis=0) - means**2, 1e-300) / (count - 1))
        t = means / errors
        side = np.sign(t) * (np.abs(t) > threshold)
        mass = np.zeros((len(t), len(times) + 1))
        for i in range(len(times)):
            mass[:, i + 1] = (side[:, i] != 0) * (
                np.abs(t[:, i]) + (side[:, i] == side[:, i - 1]) * mass[:, i]
            )
        edges = np.flatnonzero(np.diff(side[0], prepend=0, append=0))
        largest = mass.max(axis=1)
        for start, end in itertools.pairwise(edges):
            if side[0, start]:
                p = np.mean(largest >= mass[0, end] * (1 - 1e-12))
                clusters.append(
                    (name, times[start], times[end - 1], side[0, start] * mass[0, end], p)
                )
        courses.append(
            pd.DataFrame(
                {"term": name, "time": times, "weight": means[0], "se": errors[0], "t": t[0]}
            )
        )
    return {
        "regression": pd.concat(courses, ignore_index=True),
        "clusters": pd.DataFrame(clusters, columns=["term", "start", "end", "mass", "p"]),
    }
