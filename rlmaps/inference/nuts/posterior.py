"""Sampling a population until it converges, and what can be computed from its draws."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from rlmaps.engine.batches import over_steps
from rlmaps.errors import RlmapsError
from rlmaps.inference.hierarchy import Effects
from rlmaps.inference.nuts.diagnostics import convergence
from rlmaps.inference.population import Population
from rlmaps.runtime.chunks import at_least, progress, tell, thread_count

HIGHEST_R_HAT = 1.01
LEAST_SIZE_PER_CHAIN = 100
MOST_VALUES = 500_000_000
_STEPS_AT_ONCE = 1 << 21


@dataclasses.dataclass(frozen=True)
class Effort:
    """How to sample; see `sample`."""

    chains: int = 4
    draws: int = 1000
    warmup: int = 400
    target_accept: float = 0.8
    retries: int = 3
    prior_only: bool = False
    seed: int = 0
    threads: int | None = None
    quiet: bool = False


class Verdict(NamedTuple):
    divergences: int
    r_hat: float
    smallest_size: float
    needed_size: int

    @property
    def has_mixed(self) -> bool:
        return self.r_hat <= HIGHEST_R_HAT and self.smallest_size >= self.needed_size

    @property
    def converged(self) -> bool:
        return self.has_mixed and not self.divergences

    def __str__(self) -> str:
        return (
            f"{self.divergences:,} divergences, largest R-hat {self.r_hat:.3f}, smallest effective "
            f"sample size {self.smallest_size:,.0f}"
        )


@dataclasses.dataclass(frozen=True)
class Posterior:
    """`vectors` hold the effects themselves, whatever coordinates they were sampled in."""

    population: Population
    vectors: Float[np.ndarray, "chain draw position"]
    statistics: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    verdict: Verdict | None = None

    @property
    def converged(self) -> bool:
        return bool(self.verdict and self.verdict.converged)

    @property
    def effects(self) -> Effects:
        return self.population.hierarchy.split(self.vectors)

    def stride(self, most: int) -> int:
        return -(-self.vectors.shape[0] * self.vectors.shape[1] // most)

    def thinned(self, most: int) -> "Posterior":
        return Posterior(self.population, self.vectors[:, :: self.stride(most)])

    def over_draws(
        self, function: Callable[..., Any], threads: int | None, seed: int | None = None
    ) -> Iterator[dict[str, np.ndarray]]:
        """A pure function of each episode's steps, by draw and step, a chunk of draws at a time."""
        population = self.population
        vectors = self.vectors.reshape(-1, self.vectors.shape[-1])
        trials, steps = population.episode_trials, int(population.trials.starts[-1])
        size = min(max(_STEPS_AT_ONCE // steps, 1), len(vectors))
        repeated = trials.take(np.tile(np.arange(len(trials.labels)), size))
        for start in range(0, len(vectors), size):
            some = vectors[start : start + size]
            coefficients = population.coefficients(
                population.hierarchy.split(np.resize(some, (size, some.shape[1])))
            )
            own_seed = None if seed is None else seed + start
            found = over_steps(
                function,
                population.model_map,
                repeated,
                coefficients.reshape(-1, coefficients.shape[-1]),
                threads,
                True,
                own_seed,
            )
            yield {
                name: x.reshape(size, steps, *x.shape[1:])[: len(some)] for name, x in found.items()
            }


def sample_population(
    population: Population, effort: Effort, scored: np.ndarray | None = None
) -> Posterior:
    """Each retry either draws as much again, or starts over with a better warm-up and smaller
    steps."""
    from rlmaps.inference.nuts.sampler import STATISTICS, Draws, Sampler

    chains = at_least(1, effort.chains, "chains")
    count = at_least(8, effort.draws, "draws")
    warmup, target = at_least(20, effort.warmup, "warmup"), effort.target_accept
    hierarchy = population.hierarchy
    if not 0 < target < 1:
        raise RlmapsError(f"target_accept must lie between 0 and 1, not {target}.")
    if chains * count * sum(hierarchy.sizes) > MOST_VALUES:
        raise RlmapsError(
            f"That is over {MOST_VALUES:,} values to keep. Lower --draws, or fit with --method em."
        )
    with jax.enable_x64(True):
        episodes = population.episodes(scored)
    with progress(chains * (warmup + count), "Sampling", effort.quiet) as bar:
        seed, threads = at_least(0, effort.seed, "seed"), thread_count(effort.threads)
        sampler = Sampler(
            hierarchy, episodes, float(not effort.prior_only), chains, seed, threads, bar.update
        )
        sampler.warm_up(warmup, target)
        draws, retries = sampler.draw(count), at_least(0, effort.retries, "retries")
        while True:
            vectors = hierarchy.join(hierarchy.effects_at(draws.positions, sampler.sites, np))
            statistics = dict(zip(STATISTICS, np.moveaxis(draws.statistics, -1, 0), strict=True))
            verdict = _judge(population, vectors, statistics["diverging"])
            if verdict.converged or not retries or 2 * vectors.size > MOST_VALUES:
                return Posterior(population, vectors, statistics, verdict)
            retries, count = retries - 1, vectors.shape[1]
            starts_over = verdict.divergences or not verdict.r_hat < 1.05
            tell(
                [
                    f"\rNot converged yet: {verdict}. "
                    f"{'Starting over' if starts_over else 'Drawing on'}."
                ],
                effort.quiet,
            )
            if starts_over:
                target = 1 - (1 - target) / 4 if verdict.divergences else target
                count *= 1 if verdict.has_mixed else 2
                bar.reset(chains * (warmup + count))
                sampler.retune(draws)
                sampler.warm_up(warmup, target)
                draws = sampler.draw(count)
            else:
                bar.reset(chains * count)
                draws = Draws(
                    *(
                        np.concatenate(pair, axis=1)
                        for pair in zip(draws, sampler.draw(count), strict=True)
                    )
                )


def _judge(population: Population, vectors: np.ndarray, diverging: np.ndarray) -> Verdict:
    quantities = population.quantities(population.hierarchy.split(vectors)).values()
    r_hat, size = convergence(
        np.concatenate([x.values.reshape(*vectors.shape[:2], -1) for x in quantities], axis=2)
    )
    return Verdict(
        int(diverging.sum()),
        float(r_hat.max()),
        float(size.min()),
        LEAST_SIZE_PER_CHAIN * len(vectors),
    )
