"""Analysis of variance with repeated measures and one factor between subjects."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import linalg, special

from rlmaps.core.keywords import public
from rlmaps.errors import DataError


@public
def anova(
    table: pd.DataFrame,
    measure: str,
    within: Sequence[str],
    between: str | None = None,
    subject: str = "subject",
) -> pd.DataFrame:
    """F tests of all effects, indexed by names such as `group × cue`.

    Rows are averaged within each subject's cells, and subjects with an empty cell are left out.
    Sums of squares are of type III, with no correction for sphericity.
    """
    keys = [subject, *([between] if between else [])]
    cells = table.pivot_table(measure, keys, list(within), observed=True)
    sizes = [cells.columns.get_level_values(i).nunique() for i in range(len(within))]
    cells = cells.dropna()
    group = (
        pd.factorize(cells.index.get_level_values(-1))[0] if between else np.zeros(len(cells), int)
    )
    counts = np.bincount(group)
    if cells.shape[1] != np.prod(sizes) or len(cells) <= len(counts):
        raise DataError(
            f"Too few subjects have '{measure}' at every level of {' and '.join(within)}."
        )
    rows = {}
    for used in sorted(
        itertools.product((False, True), repeat=len(within)), key=lambda x: (sum(x), x[::-1])
    ):
        bases = [
            linalg.helmert(size).T if on else np.full((size, 1), size**-0.5)
            for size, on in zip(sizes, used, strict=True)
        ]
        scores = cells.to_numpy() @ functools.reduce(np.kron, bases)
        means = np.stack([scores[group == g].mean(axis=0) for g in range(len(counts))])
        df, error_df = scores.shape[1], scores.shape[1] * (len(cells) - len(counts))
        error = ((scores - means[group]) ** 2).sum() / error_df
        names, effects = list(itertools.compress(within, used)), {}
        if names:
            effects[" × ".join(names)] = (means.sum(axis=0) ** 2).sum() / (1 / counts).sum(), df
        if between and len(counts) > 1:
            squares = counts @ ((means - scores.mean(axis=0)) ** 2).sum(axis=1)
            effects[" × ".join([between, *names])] = squares, df * (len(counts) - 1)
        for name, (squares, own_df) in effects.items():
            if own_df:
                f = squares / own_df / error if error else np.nan
                rows[name] = f, own_df, error_df, special.fdtrc(own_df, error_df, f)
    return pd.DataFrame.from_dict(rows, "index", columns=["F", "df", "error_df", "p"]).rename_axis(
        "effect"
    )
