"""Responses beside a model's predictions given the real history, which needs no task.

Under the true model each response less its prediction has mean 0, whatever came before. So sums of
such residuals are normal, with a covariance that the model gives. A fit absorbs the part of each
unit's sums that goes with its scores. Here that part is taken out in full, so to first order it
does not matter how the parameters were estimated (Neyman's C(α) test).
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from rlmaps.analysis.behaviour import Tally
from rlmaps.analysis.forecasts import Forecast
from rlmaps.data.trials import Trials

PerCell = Float[np.ndarray, " cell"]
Covariance = Float[np.ndarray, "cell cell"]

_BLOCK = 1 << 20
_NULL_DRAWS = 10_000
# Beyond first order a fit biases a unit's sum by up to 0.8 sqrt(absorbed variance × parameters /
# steps), as simulated for value learners. Biases add up faster than noise, so they widen the range.
_LEFTOVER_BIAS = 0.6


class _Cells(NamedTuple):
    """The tallies side by side: the action that counts as 1, or -1 where a step does not count."""

    actions: Int[np.ndarray, "step cell"]
    is_numeric: Bool[np.ndarray, " cell"]
    numeric: str | None

    @classmethod
    def of(cls, tallies: Mapping[str, Tally], steps: int) -> "_Cells":
        sizes = [tally.size for tally in tallies.values()]
        names = [tally.of if isinstance(tally.of, str) else None for tally in tallies.values()]
        actions = np.full((steps, sum(sizes)), -1, np.int8)
        for tally, name, first in zip(
            tallies.values(), names, np.cumsum([0, *sizes]), strict=False
        ):
            actions[tally.rows, first + tally.cells] = 0 if name else tally.of
        is_numeric = np.repeat([bool(name) for name in names], sizes)
        return cls(actions, is_numeric, next(filter(None, names), None))

    def values(self, ahead: Forecast, steps: np.ndarray) -> Float[np.ndarray, "step possible cell"]:
        actions, responses = self.actions[steps, None], ahead.responses
        hits = (
            responses["choice"][steps, :, None] == actions
            if "choice" in responses
            else np.zeros(())
        )
        if self.numeric is None:
            return 1.0 * hits
        return np.where(
            self.is_numeric, (actions >= 0) * responses[self.numeric][steps, :, None], hits
        )


@dataclasses.dataclass
class Residuals:
    """Sums over the steps in each cell of the tallies, to which units are added in turn."""

    tallies: Mapping[str, Tally]
    counts: PerCell
    values: PerCell
    residuals: PerCell
    bias: PerCell
    covariance: Covariance
    absorbed: Covariance

    @classmethod
    def of(cls, tallies: Mapping[str, Tally]) -> "Residuals":
        size = sum(tally.size for tally in tallies.values())
        return cls(tallies, *np.zeros((4, size)), *np.zeros((2, size, size)))

    def add(self, trials: Trials, tallies: Mapping[str, Tally], ahead: Forecast) -> None:
        cells = _Cells.of(tallies, trials.starts[-1])
        scored = np.flatnonzero(trials.mark("scored") & trials.mark("responded"))
        self.counts += (cells.actions[scored] >= 0).sum(axis=0)
        for steps in np.split(scored, np.searchsorted(scored, trials.starts[1:-1])):
            if len(steps):
                self._add_unit(cells, ahead, steps)

    def _add_unit(self, cells: _Cells, ahead: Forecast, steps: np.ndarray) -> None:
        chances, size = ahead.chances[steps], len(self.counts)
        scores = _whitened(_centred(ahead.scores[steps], chances), chances)
        extras = np.dstack([scores, _recent_pull(scores, chances)])
        sums, moments = np.zeros(size + extras.shape[2]), np.zeros((size + extras.shape[2],) * 2)
        for block in _blocks(len(steps), extras.shape[1] * len(sums)):
            values = cells.values(ahead, steps[block])
            self.values += values[:, -1].sum(axis=0)
            terms = np.dstack([_centred(values, chances[block]), extras[block]])
            sums += terms[:, -1].sum(axis=0)
            moments += _moments(terms, chances[block])
        slopes, corrected = moments[:size, size:-1], sums + moments[-1]
        absorbed = slopes @ slopes.T
        self.residuals += corrected[:size] - slopes @ corrected[size:-1]
        self.covariance += ahead.inflation * (moments[:size, :size] - absorbed)
        self.absorbed += absorbed
        self.bias += _LEFTOVER_BIAS * np.sqrt(absorbed.diagonal() * scores.shape[2] / len(steps))

    def table(self, seed: int) -> tuple[pd.DataFrame, pd.Series]:
        """Each level's mean over all its trials, and each statistic's p, corrected for all."""
        tallies = self.tallies.values()
        share = np.diag(1 / np.maximum(self.counts, 1))
        parts = np.split(share, np.cumsum([tally.size for tally in tallies])[:-1])
        contrasts = np.vstack([x.by_level(part) for x, part in zip(tallies, parts, strict=True)])
        rows = [(name, level) for name, x in self.tallies.items() for level in x.levels]
        seen = (contrasts != 0) @ (self.counts == 0) == 0
        contrasts = contrasts[seen]
        table = pd.DataFrame(rows, columns=["statistic", "level"], dtype=object)[seen]
        data, misfit = contrasts @ self.values, contrasts @ self.residuals
        covariance = contrasts @ self._null_covariance() @ contrasts.T
        half = 1.96 * np.sqrt(covariance.diagonal())
        expected = data - misfit
        table = table.assign(
            data=data, simulated=expected, low=expected - half, high=expected + half
        )
        table["outside"] = np.abs(misfit) > half
        return table, _corrected_p(misfit, covariance, table["statistic"], seed)

    def _null_covariance(self) -> Covariance:
        scale = self.bias / np.sqrt(np.maximum(self.absorbed.diagonal(), 1e-300))
        # One more surprising choice keeps cells that expect very few from looking too certain.
        floors = [
            np.full(x.size, 0.0 if isinstance(x.of, str) else 1.0) for x in self.tallies.values()
        ]
        rounding = 1e-12 * (self.covariance + self.absorbed).diagonal() + 1e-200
        widening = np.outer(scale, scale) * self.absorbed
        return self.covariance + widening + np.diag(np.concatenate(floors) + rounding)


def _blocks(count: int, width: int) -> Iterator[slice]:
    size = max(_BLOCK // width, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def _centred(terms: np.ndarray, chances: np.ndarray) -> Float[np.ndarray, "step possible term"]:
    return terms - chances[:, None] @ terms[:, :-1]


def _moments(terms: np.ndarray, chances: np.ndarray) -> Float[np.ndarray, "term term"]:
    weighted = (terms[:, :-1] * np.sqrt(chances)[..., None]).reshape(chances.size, -1)
    return weighted.T @ weighted


def _whitened(scores: np.ndarray, chances: np.ndarray) -> Float[np.ndarray, "step possible free"]:
    """In coordinates whose information is the identity, without the directions that have none."""
    information = _moments(scores, chances)
    scale = 1 / np.sqrt(np.maximum(information.diagonal(), 1e-300))
    sizes, directions = np.linalg.eigh(information * scale * scale[:, None])
    kept = sizes > 1e-8
    return scores @ (scale[:, None] * directions[:, kept] / np.sqrt(sizes[kept]))


def _recent_pull(scores: np.ndarray, chances: np.ndarray) -> Float[np.ndarray, "step possible"]:
    """How far the preceding steps moved each log-likelihood by moving the estimates.

    Those steps also decide which cell a step is in, which would bias every unit's sums alike
    (Nickell's bias). They are taken from the last quarter of a unit's length.
    """
    count, total = len(scores), scores[:, -1].sum(axis=0)
    explained = (chances * (scores[:, :-1] @ total))[:, None] @ scores[:, :-1]
    before = np.cumsum(np.pad(scores[:, -1] - explained[:, 0], ((1, 0), (0, 0))), axis=0)[:-1]
    recent = before - before[np.maximum(np.arange(count) - count // 4, 0)]
    # Scores that sum to 0 hide a share w - w²/2 of the bias from a window of the share w.
    return (scores @ recent[..., None])[..., 0] / (1 - 1 / 4 + 1 / 32)


def _corrected_p(
    misfit: Float[np.ndarray, " level"], covariance: np.ndarray, statistics: pd.Series, seed: int
) -> pd.Series:
    """For each statistic, the chance that any one's squared z-scores are as extreme as its own."""
    codes, names = pd.factorize(statistics)
    member, errors = np.eye(len(names))[codes], np.sqrt(covariance.diagonal())
    correlation = covariance / errors / errors[:, None]
    sizes, directions = np.linalg.eigh(correlation)
    noise = np.random.default_rng(seed).standard_normal((_NULL_DRAWS, len(misfit)))
    z = np.vstack([misfit / errors, noise @ (directions * np.sqrt(np.maximum(sizes, 0))).T])
    # Cube roots of scaled chi-squares are near normal, which puts all statistics on one scale.
    levels = member.sum(axis=0)
    variance = 2 / 9 * (member * (correlation**2 @ member)).sum(axis=0) / levels**2
    extremes = (np.cbrt(z**2 @ member / levels) - 1 + variance) / np.sqrt(variance)
    largest = extremes.max(axis=1, initial=-np.inf)
    return pd.Series((largest[:, None] >= extremes[0]).mean(axis=0), names)
