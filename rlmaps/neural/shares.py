"""Tests of a weight that is a sum of independent shares, such as subjects' slopes."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import special

from rlmaps.neural.permutations import all_or_some_signs

_STRETCHES = 48


class Shares(NamedTuple):
    """Each part is expected to hold its fraction of the weight, and is fitted by its leverage."""

    parts: Float[np.ndarray, "part time"]
    fractions: Float[np.ndarray, " part"]
    leverages: Float[np.ndarray, " part"]

    @classmethod
    def of_slopes(cls, slopes: Float[np.ndarray, "subject time"]) -> "Shares":
        equal = np.full(len(slopes), 1 / len(slopes))
        return cls(slopes / len(slopes), equal, equal)

    @property
    def df(self) -> float:
        df = float(self.fractions @ (1 - self.leverages) / (self.fractions @ self.fractions))
        return df if df > 0.5 else np.nan

    def flipped(self, signs: Float[np.ndarray, "flip part"]) -> tuple[np.ndarray, np.ndarray]:
        """The weight and its standard error, for each flip and time."""
        parts, fractions = self.parts, self.fractions
        weights, inflation = signs @ parts, 1 / np.maximum(1 - self.leverages, 1e-8)
        variances = (
            inflation @ parts**2
            - 2 * weights * ((signs * (inflation * fractions)) @ parts)
            + weights**2 * (inflation @ fractions**2)
        )
        return weights, np.sqrt(np.maximum(variances, 1e-300)) + 0 * self.df

    def estimate(self) -> dict[str, Float[np.ndarray, " time"]]:
        (weight,), (error,) = self.flipped(np.ones((1, len(self.parts))))
        return {"weight": weight, "se": error, "t": weight / error}


def pooled_shares(
    values: Float[np.ndarray, "row time"],
    design: pd.DataFrame,
    groups: Int[np.ndarray, " row"] | None,
) -> dict[str, Shares]:
    """Of one regression on all rows. Without `groups` the rows must be independent, and the parts
    are stretches of them that are equally informative."""
    matrix = design.to_numpy()
    scales = np.linalg.norm(matrix, axis=0)
    influences = np.linalg.pinv(matrix / scales) / scales[:, None]
    weights, leverage = influences @ values, np.einsum("ij,ji->i", matrix, influences)
    errors, found = values - matrix @ weights, {}
    for name, influence, weight in zip(design, influences, weights, strict=True):
        information = influence**2 / (influence @ influence)
        middles = np.cumsum(information) - information / 2
        rows = pd.DataFrame(
            np.column_stack([information, information * leverage, influence[:, None] * errors])
        )
        sums = rows.groupby((middles * _STRETCHES).astype(int) if groups is None else groups).sum()
        sums = sums[sums[0] > 1e-12].to_numpy()
        fractions, leverages = sums[:, 0], np.maximum(sums[:, 1] / sums[:, 0], sums[:, 0])
        found[name] = Shares(sums[:, 2:] + np.outer(fractions, weight), fractions, leverages)
    return found


def t_tests(terms: Mapping[str, Shares]) -> pd.DataFrame:
    """For a single time."""
    table = pd.concat(
        [pd.DataFrame({"term": name, **x.estimate(), "df": x.df}) for name, x in terms.items()],
        ignore_index=True,
    )
    return table.assign(p=2 * special.stdtr(table["df"], -table["t"].abs()), converged=True)


def cluster_tests(
    terms: Mapping[str, Shares], times: np.ndarray, permutations: int, seed: int
) -> pd.DataFrame:
    """A cluster is a stretch with p < 0.05 and one sign; its mass is the sum of t (Maris &
    Oostenveld 2007)."""
    clusters = []
    for name, shares in terms.items():
        t = np.divide(*shares.flipped(all_or_some_signs(len(shares.parts), permutations, seed)))
        side = np.where(np.abs(t) > special.stdtrit(shares.df, 0.975), np.sign(t), 0)
        mass = np.zeros((len(t), len(times) + 1))
        for i in range(len(times)):
            grown = np.abs(t[:, i]) + (side[:, i] == side[:, i - 1]) * mass[:, i]
            mass[:, i + 1] = np.where(side[:, i] != 0, grown, 0)
        edges = np.flatnonzero(np.diff(side[0], prepend=0, append=0))
        largest = mass.max(axis=1)
        for start, end in itertools.pairwise(edges):
            if side[0, start]:
                p = np.mean(largest >= mass[0, end] * (1 - 1e-12))
                clusters.append(
                    (name, times[start], times[end - 1], side[0, start] * mass[0, end], p)
                )
    return pd.DataFrame(clusters, columns=["term", "start", "end", "mass", "p"])
