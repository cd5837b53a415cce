"""Keeping a signal's slow drift out of a regression.

Drift that sessions share, such as bleaching, goes with whatever else they share, such as values
that rise with learning. So a regressor counts only where it departs from its usual course. Drift
of a session's own adds noise at low frequencies, which get less weight.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import fft, interpolate, optimize, sparse

Matrix = Float[np.ndarray, "row column"]
PerRow = Int[np.ndarray, " row"]

_TRIALS_PER_KNOT, _MOST_KNOTS = 4, 500
_LEAST_LEFT = 1e-4


class Steadied(NamedTuple):
    """A session's rows now hold its frequencies, each with noise of the same size.

    `left` is the share of each regressor's variance that drift cannot mimic. Those with none are
    not in the `design`, whose first column is the intercept.
    """

    values: Float[np.ndarray, "row time"]
    design: pd.DataFrame
    left: pd.Series


def steadied(
    values: Matrix, design: pd.DataFrame, subject: PerRow, session: PerRow, position: PerRow
) -> Steadied:
    """Rows come in order of time. Sessions count from 0 over all subjects."""
    sizes, regressors = np.bincount(session), design.to_numpy()[:, 1:]
    within = regressors - _means(regressors, session)
    varies = np.abs(within).max(axis=0) > 1e-10 * np.abs(regressors).max(axis=0)
    kinds = regressors[:, ~varies]
    kinds = (kinds - kinds.mean(axis=0)) / kinds.std(axis=0)
    # One session has no others to tell its usual course, so it loses only a smooth trend.
    own = within - _course(within, session, position, kinds, is_detailed=len(sizes) > 1)
    left = np.where(varies, own.var(axis=0) / np.where(varies, within.var(axis=0), 1), 1)
    kept = left > _LEAST_LEFT
    values = values - _course(values, session, position, kinds, is_detailed=False)

    # Sessions' means may drift too. They are adjusted by the slopes, but do not inform them.
    moving, centre = varies & kept, regressors.mean(axis=0)
    slopes = np.linalg.lstsq(own[:, moving], values)[0]
    values -= (regressors - within - centre)[:, moving] @ slopes
    regressors = np.where(varies, own + centre, regressors)[:, kept]

    both = np.column_stack([values, np.ones(len(values)), regressors])
    pieces = np.split(both, np.cumsum(sizes)[:-1])
    both = np.vstack([fft.dct(piece, norm="ortho", axis=0) for piece in pieces])
    frequency = np.concatenate([np.arange(size) / size for size in sizes])
    values, matrix = np.hsplit(both, [values.shape[1]])
    weights = np.ones((len(values), 1))
    for _ in range(2):
        errors = values - matrix @ np.linalg.lstsq(weights * matrix, weights * values)[0]
        weights = _noise(errors, frequency, subject, sizes)[:, None] ** -0.5
    return Steadied(
        weights * values,
        pd.DataFrame(weights * matrix, columns=design.columns[np.append(True, kept)]),
        pd.Series(left * kept, design.columns[1:]),
    )


def _means(columns: Matrix, group: PerRow) -> Matrix:
    return pd.DataFrame(columns).groupby(group).transform("mean").to_numpy()


def _course(
    columns: Matrix, session: PerRow, position: PerRow, kinds: Matrix, is_detailed: bool
) -> Matrix:
    """One spline of position for all sessions, less its mean in each.

    It may differ with the `kinds`: the regressors, such as a group, that are constant in a session.
    It is a spline of the position's root, because signals and values change fastest at the start.
    """
    last = position.max()
    if last < 2:
        return np.zeros_like(columns)
    degree, knots = int(np.clip(last // 4, 1, 3)), np.linspace(0, 1, 2 + min(last // 50, 2))
    if is_detailed:
        count = min(last // _TRIALS_PER_KNOT, _MOST_KNOTS // (1 + kinds.shape[1]))
        knots = np.union1d(knots, np.sqrt(np.linspace(0, 1, count + 1)))
    basis = interpolate.BSpline.design_matrix(
        np.sqrt(position / last), np.pad(knots, degree, "edge"), degree
    )
    basis = sparse.hstack([basis, *(basis * x[:, None] for x in kinds.T)], format="csr")
    sums = sparse.csr_array((np.ones(len(session)), (session, np.arange(len(session))))) @ basis
    products = basis.T @ basis - sums.T @ sparse.diags_array(1 / np.bincount(session)) @ sums
    centred = columns - _means(columns, session)
    course = basis @ np.linalg.lstsq(products.toarray(), basis.T @ centred, rcond=1e-10)[0]
    return course - _means(course, session)


def _noise(
    errors: Matrix, frequency: Float[np.ndarray, " row"], subject: PerRow, sizes: np.ndarray
) -> Float[np.ndarray, " row"]:
    """The relative variance in each octave, which may only rise toward the lower ones."""
    is_mean, noise = frequency == 0, np.ones(len(errors))
    if is_mean.all() or not errors[~is_mean].any():
        return noise
    spread = errors[~is_mean].std(axis=0)
    errors = errors[:, spread > 0] / spread[spread > 0]
    octave = np.unique(np.ceil(-np.log2(frequency[~is_mean])), return_inverse=True)[1]
    counts = np.bincount(octave)
    power = np.bincount(octave, (errors[~is_mean] ** 2).mean(axis=1)) / counts
    power = np.maximum(optimize.isotonic_regression(power, weights=counts).x, 1e-8)
    noise[~is_mean] = power[octave]
    # What a subject's sessions have in common is left to the regression.
    offsets, owner = errors[is_mean] / np.sqrt(sizes)[:, None], subject[is_mean]
    squares = ((offsets - _means(offsets, owner)) ** 2).mean(axis=1).sum()
    between = squares / max(len(sizes) - len(np.unique(owner)), 1)
    noise[is_mean] = np.maximum(between * sizes, power[-1])
    return noise
