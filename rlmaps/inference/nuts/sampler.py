"""NumPyro's NUTS on a hierarchy: one thread per chain, with a warm-up that all chains share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.infer import hmc_util

from rlmaps.engine.compiling import CompiledOnce
from rlmaps.errors import DataError
from rlmaps.inference.episodes import Episodes
from rlmaps.inference.nuts.frames import Site
from rlmaps.inference.nuts.hierarchy import Density, Hierarchy, Vector
from rlmaps.inference.nuts.metric import Metric
from rlmaps.runtime.chunks import run_chunks
from rlmaps.runtime.resuming import remembered

STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "diverging", "step_size")
_BLOCK = 100
_DEEPEST = 10
_MOST_FOR_TUNING = 500
# Each window's share of the warm-up, and its deepest tree: early ones need only find the bulk,
# and each retuning lets the next take far longer steps.
_EARLY = (0.05, 4), (0.05, 4), (0.05, 4), (0.075, 4), (0.1, 5), (0.1, 6)
_WINDOWS = (*_EARLY, (0.375, _DEEPEST), (0.2, _DEEPEST))


class Draws(NamedTuple):
    """`effects` are joined, and `slopes` are the log-likelihood's in the random ones among them."""

    effects: Float[np.ndarray, "chain draw position"]
    slopes: Float[np.ndarray, "chain draw position"]
    statistics: Float[np.ndarray, "chain draw statistic"]


class _Settings(NamedTuple):
    count: Any
    depth: Any
    adapts: Any
    target: Any
    step_size: Any
    metric: Metric


@CompiledOnce
def _advance(
    density: Density, settings: _Settings, position: Array, averaging: Any, seed: Array
) -> Any:
    """Up to a block of draws. A first step of size 0 finds the gradient, with the same code."""
    kinetic = hmc_util.euclidean_kinetic_energy
    _, leapfrog = hmc_util.velocity_verlet(lambda x: density(settings.metric(x, jnp)), kinetic)
    unit_mass = jnp.ones_like(position)
    _, average = hmc_util.dual_averaging()

    def transition(i: Array, carry: Any) -> Any:
        state, averaging, records = carry
        for_momentum, for_tree = jax.random.split(jax.random.fold_in(jax.random.key(seed), i))
        momentum = jax.random.normal(for_momentum, position.shape)
        is_real = i > 0
        step_size = is_real * jnp.where(
            settings.adapts & (averaging[3] > 0), jnp.exp(averaging[0]), settings.step_size
        )
        depths = jnp.where(is_real, settings.depth, 1), _DEEPEST
        tree = hmc_util.build_tree(
            leapfrog,
            kinetic,
            state._replace(r=momentum),
            unit_mass,
            step_size,
            for_tree,
            max_tree_depth=depths,
        )
        state = state._replace(
            z=tree.z_proposal, potential_energy=tree.z_proposal_pe, z_grad=tree.z_proposal_grad
        )
        accepted = tree.sum_accept_probs / tree.num_proposals
        updated = average(settings.target - accepted, averaging)
        averaging = jax.tree.map(lambda new, old: jnp.where(is_real, new, old), updated, averaging)
        statistics = [
            -state.potential_energy,
            tree.z_proposal_energy,
            accepted,
            tree.num_proposals,
            tree.diverging,
            step_size,
        ]
        row = jnp.concatenate([state.z, state.z_grad, jnp.array(statistics, float)])
        return state, averaging, jax.lax.dynamic_update_index_in_dim(records, row, i, 0)

    # Any point with a finite density is accepted in place of one that is infinitely bad.
    state = hmc_util.IntegratorState(
        position, position, jnp.asarray(jnp.inf), jnp.zeros_like(position)
    )
    records = jnp.zeros((_BLOCK + 1, 2 * len(position) + len(STATISTICS)))
    return jax.lax.fori_loop(0, settings.count + 1, transition, (state, averaging, records))[1:]


def _block(*arguments: Any) -> Sequence[np.ndarray]:
    return remembered(
        lambda: (_advance.digest(*arguments), arguments),
        lambda: jax.tree.leaves(jax.device_get(_advance(*arguments))),
    )


def _past_half_turn(step_size: float) -> float:
    """In these coordinates a path turns back after π. A tree that ends just short of that doubles
    to a whole orbit, where no turn shows, and goes round again and again."""
    for size in 1.04 * np.pi / (2.0 ** np.arange(4, _DEEPEST) - 1):
        if 0.9 * size < step_size < size:
            return float(size)
    return step_size


@dataclasses.dataclass
class Sampler:
    """Chains that can be warmed up again, and continued."""

    hierarchy: Hierarchy
    episodes: Episodes
    unit: np.ndarray | None
    weight: float
    chains: int
    seed: int
    threads: int
    advanced: Callable[[int], Any]

    def __post_init__(self) -> None:
        size, self._calls = sum(self.hierarchy.sizes), 0
        self._coordinates, self._step_size = self.hierarchy.coordinates(), 0.05
        self._metric = Metric.identity(self.hierarchy)
        start = self.hierarchy.split(
            np.random.default_rng(self.seed).uniform(-0.5, 0.5, (self.chains, size))
        )
        self._positions = self.hierarchy.join(
            start._replace(log_sds=[x - 1 for x in start.log_sds])
        )

    def warm_up(self, count: int, target: float) -> None:
        for index, (share, depth) in enumerate(_WINDOWS):
            draws = self._run(max(round(share * count), 4), depth, target)
            if np.isinf(draws.statistics[..., 0]).any():
                raise DataError(
                    "The likelihood is not finite at the starting values. Check the model with "
                    "`fit`."
                )
            if index < len(_WINDOWS) - 1:
                self.retune(Draws(*(x[:, x.shape[1] // 3 :] for x in draws)))
        self._step_size = _past_half_turn(self._step_size)

    def draw(self, count: int) -> Draws:
        return self._run(count, _DEEPEST, None)

    def retune(self, draws: Draws) -> None:
        """Fit the coordinates and the metric to these draws, which must be the latest."""
        hierarchy, stride = self.hierarchy, -(-draws.effects.shape[1] // _MOST_FOR_TUNING)
        joined, gradients = (x[:, ::-stride] for x in draws[:2])
        effects, slopes = (hierarchy.split(np.concatenate(x)) for x in (joined, gradients))
        if self._coordinates:
            pairs = enumerate(zip(effects.random, slopes.random, strict=True))
            sites = [Site.of(hierarchy.anchor(effects, i) + x, slope) for i, (x, slope) in pairs]
            self._coordinates = hierarchy.coordinates(sites)
        positions = np.array([hierarchy.position_of(x, self._coordinates) for x in joined])
        self._positions, self._metric = positions[:, 0], Metric.of(positions, hierarchy)

    def _run(self, count: int, depth: int, target: float | None) -> Draws:
        """With a `target` for acceptance, the step size adapts."""
        self._calls += 1
        with jax.enable_x64(True):
            density = jax.device_put(
                Density(
                    self.hierarchy,
                    self.episodes,
                    self.unit,
                    self._coordinates,
                    np.float64(self.weight),
                )
            )
        settings = _Settings(
            0,
            depth,
            target is not None,
            float(target or 0),
            float(self._step_size),
            self._metric,
        )
        chains = run_chunks(
            lambda own: self._chain(density, settings, count, int(own[0])),
            list(np.arange(self.chains)[:, None]),
            threads=self.threads,
            doing="",
            quiet=True,
        )
        draws, self._positions, log_steps = jax.tree.map(
            lambda *each: np.stack(each), *(found for _, found in chains)
        )
        if target is not None:
            self._step_size = np.exp(np.median(log_steps))
        return draws

    def _chain(
        self, density: Density, settings: _Settings, count: int, chain: int
    ) -> tuple[Draws, Vector, float]:
        """With its last position, and the log of its step size."""
        averaging: Any = (
            np.float64(0),
            np.float64(0),
            np.float64(0),
            np.int64(0),
            np.log(3 * settings.step_size),
        )
        inverse, blocks = self._metric.inverse(), []
        position = inverse(self._positions[chain], np)
        for start in range(0, count, _BLOCK):
            size = min(_BLOCK, count - start)
            seed = np.random.SeedSequence([self.seed, self._calls, chain, start]).generate_state(
                1, np.uint64
            )[0]
            *averaging, records = _block(
                density, settings._replace(count=size), position, tuple(averaging), seed
            )
            ends = len(position) * np.array([1, 2])
            moved, gradients, statistics = np.split(records[1 : size + 1], ends, axis=-1)
            found = self._in_effects(self._metric(moved, np), inverse.transpose()(gradients, np))
            blocks.append((*found, statistics.copy()))
            position = moved[-1]
            self.advanced(size)
        draws = Draws(*map(np.concatenate, zip(*blocks, strict=True)))
        return draws, self._metric(position, np), float(averaging[1])

    def _in_effects(self, positions: Vector, gradients: Vector) -> tuple[Vector, Vector]:
        effects, frames, _ = self.hierarchy.effects_at(positions, self._coordinates, np)
        slopes = self.hierarchy.split(gradients)
        for i, frame in enumerate(frames):
            slopes.random[i] = frame.slopes(effects.random[i], slopes.random[i])
        return self.hierarchy.join(effects), self.hierarchy.join(slopes)
