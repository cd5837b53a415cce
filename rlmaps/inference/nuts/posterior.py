"""Sampling a population until it converges, and what can be computed from its draws."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from rlmaps.data.trials import Trials
from rlmaps.engine.batches import over_steps
from rlmaps.errors import RlmapsError
from rlmaps.inference.episodes import Episodes, split_at_resets
from rlmaps.inference.nuts.construction import hierarchy_of
from rlmaps.inference.nuts.diagnostics import convergence
from rlmaps.inference.nuts.hierarchy import Effects, Hierarchy
from rlmaps.inference.nuts.quantities import Quantity, quantities_of
from rlmaps.inference.population import Population
from rlmaps.parameters.space import Space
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
    """Draws of the free coefficients, for the units of `trials`."""

    space: Space
    trials: Trials
    values: Float[np.ndarray, "chain draw unit free"]

    def stride(self, most: int) -> int:
        return -(-self.values.shape[0] * self.values.shape[1] // most)

    def thinned(self, most: int) -> "Posterior":
        return dataclasses.replace(self, values=self.values[:, :: self.stride(most)])

    def over_draws(
        self, function: Callable[..., Any], threads: int | None, seed: int | None = None
    ) -> Iterator[dict[str, np.ndarray]]:
        """A pure function of each episode's steps, by draw and step, a chunk of draws at a time."""
        values, steps = np.concatenate(self.values), int(self.trials.starts[-1])
        (episodes, unit), size = split_at_resets(self.trials), _STEPS_AT_ONCE // steps
        size = min(max(size, 1), len(values))
        repeated = episodes.take(np.tile(np.arange(len(unit)), size))
        for start in range(0, len(values), size):
            some = values[start : start + size]
            own = np.resize(some, (size, *some.shape[1:]))[:, unit]
            coefficients = self.space.coefficients(np.concatenate(own))
            own_seed = None if seed is None else seed + start
            found = over_steps(
                function, self.space.model_map, repeated, coefficients, threads, True, own_seed
            )
            yield {
                name: x.reshape(size, steps, *x.shape[1:])[: len(some)] for name, x in found.items()
            }


@dataclasses.dataclass(frozen=True)
class Sampled:
    """`effects` are the draws themselves, whatever coordinates they were sampled in."""

    population: Population
    effects: Effects
    posterior: Posterior
    quantities: dict[str, Quantity]
    statistics: dict[str, np.ndarray]
    verdict: Verdict


def sample_population(
    population: Population, effort: Effort, scored: np.ndarray | None = None
) -> Sampled:
    """Each retry either draws as much again, or starts over with a better warm-up and smaller
    steps."""
    from rlmaps.inference.nuts.sampler import STATISTICS, Draws, Sampler

    chains = at_least(1, effort.chains, "chains")
    count = at_least(8, effort.draws, "draws")
    warmup, target = at_least(20, effort.warmup, "warmup"), effort.target_accept
    hierarchy = hierarchy_of(population)
    if not 0 < target < 1:
        raise RlmapsError(f"target_accept must lie between 0 and 1, not {target}.")
    if chains * count * sum(hierarchy.sizes) > MOST_VALUES:
        raise RlmapsError(
            f"That is over {MOST_VALUES:,} values to keep. Lower --draws, or fit with --method em."
        )
    episodes, unit = episodes_of(population, scored)
    with progress(chains * (warmup + count), "Sampling", effort.quiet) as bar:
        seed, threads = at_least(0, effort.seed, "seed"), thread_count(effort.threads)
        sampler = Sampler(
            hierarchy,
            episodes,
            unit,
            float(not effort.prior_only),
            chains,
            seed,
            threads,
            bar.update,
        )
        sampler.warm_up(warmup, target)
        draws, retries = sampler.draw(count), at_least(0, effort.retries, "retries")
        while True:
            statistics = dict(zip(STATISTICS, np.moveaxis(draws.statistics, -1, 0), strict=True))
            effects = hierarchy.split(draws.effects)
            sampled = _judged(population, hierarchy, effects, statistics)
            verdict = sampled.verdict
            if verdict.converged or not retries or 2 * draws.effects.size > MOST_VALUES:
                return sampled
            retries, count = retries - 1, draws.effects.shape[1]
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


@jax.enable_x64(True)
def episodes_of(population: Population, scored: np.ndarray | None = None) -> tuple[Episodes, Any]:
    """With the unit of each, or None if they are the same."""
    space, trials = population.space, population.trials
    pieces, unit = split_at_resets(trials if scored is None else trials.with_columns(scored=scored))
    episodes = Episodes.of(space.model_map, space.free, space.fixed, pieces)
    return episodes, unit if len(unit) > len(trials.labels) else None


def _judged(
    population: Population, hierarchy: Hierarchy, effects: Effects, statistics: dict[str, Any]
) -> Sampled:
    values = hierarchy.coefficients(effects, np).mT
    quantities = quantities_of(population, hierarchy, effects, values)
    each = np.concatenate([x.values.reshape(*values.shape[:2], -1) for x in quantities.values()], 2)
    # What a tie holds still has nothing to converge to.
    r_hat, size = convergence(each[..., np.ptp(each, axis=(0, 1)) > 0])
    divergences, needed = int(statistics["diverging"].sum()), LEAST_SIZE_PER_CHAIN * len(values)
    verdict = Verdict(divergences, float(r_hat.max()), float(size.min()), needed)
    posterior = Posterior(population.space, population.trials, values)
    return Sampled(population, effects, posterior, quantities, statistics, verdict)
