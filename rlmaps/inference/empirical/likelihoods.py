"""Every unit's likelihood at several points on the links' scales."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from rlmaps.data.trials import Trials
from rlmaps.engine.compiling import CompiledOnce
from rlmaps.inference.episodes import Episodes, split_at_resets
from rlmaps.inference.optimise.starts import default_starts
from rlmaps.inference.population import Population
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import power_of_two

Points = Float[np.ndarray, "point unit free"]

_LANES = 2048
# Steps times points, below which threads cost more than they save.
_FOR_THREADS = 200_000
_evaluate = CompiledOnce(Episodes.at_points)


class Found(NamedTuple):
    """Where the likelihood is not finite, the loss is infinite and its derivatives are 0.

    The information includes the links' own curvature, where that adds to it.
    """

    loss: Float[np.ndarray, "point unit"]
    gradient: Points
    information: Float[np.ndarray, "point unit free free"]


class Likelihoods:
    """`trials` are the population's own, perhaps with other steps scored."""

    def __init__(self, population: Population, trials: Trials, threads: int) -> None:
        self._population, self._threads = population, threads
        self._trials, self._unit = split_at_resets(trials)
        # Few units would leave the vector registers empty, and the time would go to the calls.
        self._together = min(power_of_two(-(-_LANES // len(self._unit))), 32)
        self._firsts = np.unique(self._unit, return_index=True)[1]

    def _episodes(self, differentiated: bool) -> Episodes:
        space = self._population.space
        with jax.enable_x64(True):
            return Episodes.of(
                space.model_map,
                space.free,
                space.fixed,
                self._trials,
                differentiated,
                differentiated,
            )

    @functools.cached_property
    def _full(self) -> Episodes:
        return self._episodes(True)

    @functools.cached_property
    def _plain(self) -> Episodes:
        return self._episodes(False)

    def __call__(self, points: Points) -> Found:
        links = list(enumerate(self._population.coefficient_links))
        with np.errstate(all="ignore"):
            slopes = np.stack([link.slope(points[..., i], np) for i, link in links], axis=-1)
            loss, gradient, information = self._run(
                self._full, points, self._starts_together(points.shape[-1])
            )
            gradient = gradient * slopes
            information = information * slopes[..., None] * slopes[..., None, :]
            bends = np.stack([x.bend(points[..., i]) for i, x in links], axis=-1) * gradient
            information += np.maximum(bends, 0)[..., None] * np.eye(points.shape[-1])
            is_bad = ~np.isfinite(loss + gradient.sum(axis=-1) + information.sum(axis=(-1, -2)))
        loss[is_bad], gradient[is_bad], information[is_bad] = np.inf, 0, 0
        return Found(loss, gradient, information)

    def _starts_together(self, size: int) -> int:
        return min(default_starts(size), self._together)

    def _at(self, episodes: Episodes, values: Points, outputs: int) -> list[np.ndarray]:
        """With values on the parameters' own scales."""
        found = _evaluate(episodes, values[:, self._unit].T)[:outputs]
        return [np.add.reduceat(np.asarray(x).T, self._firsts, axis=1) for x in found]

    def losses(self, points: Points) -> Float[np.ndarray, "point unit"]:
        loss = self._run(self._plain, points, self._together, 1)[0]
        return np.where(np.isfinite(loss), loss, np.inf)

    def _run(
        self, episodes: Episodes, points: Points, together: int, outputs: int = 3
    ) -> list[np.ndarray]:
        def some(start: int) -> list[np.ndarray]:
            taken = np.minimum(start + np.arange(together), len(points) - 1)
            with np.errstate(over="ignore"):
                values = self._population.values(points[taken])
            return self._at(episodes, values, outputs)

        starts, work = range(0, len(points), together), hardware.for_threads(some)
        pieces: Any = map(work, starts)
        if self._threads > 1 and self._trials.starts[-1] * len(points) > _FOR_THREADS:
            with ThreadPoolExecutor(self._threads) as pool:
                pieces = list(pool.map(work, starts))
        return [np.concatenate(each)[: len(points)] for each in zip(*pieces, strict=True)]
