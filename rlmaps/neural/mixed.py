"""A linear mixed model that also has an answer when subjects do not differ."""

import contextlib
import warnings
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from rlmaps.neural.shares import pooled_shares, t_tests

Matrix = Float[np.ndarray, "row column"]


def mixed_model(
    values: Any, design: pd.DataFrame, subjects: pd.Series, random_slopes: bool = False
) -> pd.DataFrame:
    """The first column is the intercept. The degrees of freedom are the subjects less one.

    Where the fit breaks down, the result is least squares with errors clustered by subject.
    """
    from statsmodels.regression.mixed_linear_model import MixedLM

    values = np.asarray(values, float)
    known = ~np.isnan(values)
    values, design, groups = values[known], design[known], pd.factorize(subjects[known])[0]
    # Its optimiser needs numbers near 1.
    unit, scales = values.std() or 1.0, np.sqrt((design.to_numpy() ** 2).mean(axis=0))
    matrix = design.to_numpy() / scales
    pieces = [matrix[groups == group] for group in range(groups.max() + 1)]
    varying = _varying_within(pieces) if random_slopes else [0]
    # It warns of variances near 0, and at 0 it may raise or reach an infinite likelihood.
    with warnings.catch_warnings(), contextlib.suppress(np.linalg.LinAlgError):
        warnings.simplefilter("ignore")
        model = MixedLM(values / unit, matrix, groups, matrix[:, varying])
        fitted = model.fit(method=["bfgs", "powell"])
        weight, error = (
            np.array([fitted.fe_params, _errors(fitted, pieces, varying)]) * unit / scales
        )
        if np.isfinite(fitted.llf) and (error > 0).all():
            t, df = weight / error, len(pieces) - 1
            table = pd.DataFrame({"term": design.columns, "weight": weight, "se": error, "t": t})
            return table.assign(df=df, p=2 * special.stdtr(df, -abs(t)), converged=fitted.converged)
    return t_tests(pooled_shares(values[:, None], design, groups))


def _errors(fitted: Any, pieces: list[Matrix], varying: list[int]) -> Float[np.ndarray, " column"]:
    """Those from the Hessian should be a little above those at known variances. Near a variance
    of 0 they can be anything, and then the latter serve."""
    relative = np.zeros((pieces[0].shape[1],) * 2)
    relative[np.ix_(varying, varying)] = fitted.cov_re / fitted.scale
    products = np.array([x.T @ x for x in pieces])
    information = np.linalg.solve(np.eye(len(relative)) + products @ relative, products).sum(axis=0)
    least = np.sqrt(fitted.scale * np.linalg.inv(information).diagonal())
    return np.where((fitted.bse_fe > least) & (fitted.bse_fe < 1.5 * least), fitted.bse_fe, least)


def _varying_within(pieces: list[Matrix]) -> list[int]:
    """The columns that, in some subject, add to those before them. Only these have own slopes."""
    found = [0]
    for column in range(1, pieces[0].shape[1]):
        if any(rank(x[:, [*found, column]]) > rank(x[:, found]) for x in pieces):
            found.append(column)
    return found


def rank(matrix: Matrix) -> int:
    """Whatever the columns' units."""
    sizes = np.linalg.norm(matrix, axis=0)
    return int(np.linalg.matrix_rank(matrix / np.where(sizes > 0, sizes, 1), 1e-10))
