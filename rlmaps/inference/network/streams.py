"""What a network sees of each step, laid out for training.

Episodes are cut into windows of equal length, and each lane goes through its windows in order. So
nothing waits for a long episode, and the recurrent state carries from one update to the next.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rlmaps.builtin.models.network import START, Memory, Network
from rlmaps.core.model import Model
from rlmaps.core.responses import Choice
from rlmaps.core.scans import replay
from rlmaps.core.steps import Design, Step, Steps
from rlmaps.data.table import Rows
from rlmaps.data.trials import Trials
from rlmaps.engine.batches import over_steps
from rlmaps.inference.episodes import split_at_resets
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.runtime.chunks import power_of_two

_LONGEST, _MOST_LANES = 32, 64
# The logit of an action that is not on offer.
_NEVER = -1e4


class Streams(NamedTuple):
    """`share` is a window's part of all that its unit is trained on."""

    inputs: Float[Array, "batch step input lane"]
    features: Float[Array, "batch step feature action lane"]
    start: Float[Array, "batch step action lane"]
    chosen: Bool[Array, "batch step action lane"]
    responded: Bool[Array, "batch step lane"]
    trained: Bool[Array, "batch step lane"]
    checked: Bool[Array, "batch step lane"]
    carries: Bool[Array, "batch lane"]
    unit: Int[Array, "batch lane"]
    share: Float[Array, "batch lane"]


class _Observer(Model):
    """Only the memory, which training does not change."""

    network: Network

    def init(self, design: Design, key: PRNGKeyArray | None) -> Memory:
        return self.network.blank_memory(design)

    def predict(self, memory: Memory, step: Step) -> Choice:
        return Choice(jnp.zeros(step.design.n_actions))

    def update(self, memory: Memory, step: Step) -> Memory:
        return memory

    def remember(self, memory: Memory, step: Step) -> Memory:
        return self.network.remembered(memory, step)


def _seen(model: _Observer, steps: Steps) -> dict[str, Array]:
    inputs, features = replay(model, steps, lambda _, memory, __, x: model.network.seen(memory, x))
    return {"inputs": inputs.astype("f4"), "features": features.astype("f4")}


@dataclasses.dataclass(frozen=True)
class Seen:
    """For trials in which no unit is refused."""

    trials: Trials
    inputs: Float[np.ndarray, "step input"]
    features: Float[np.ndarray, "step feature action"]

    @classmethod
    def of(cls, network: Network, trials: Trials, threads: int | None) -> "Seen":
        model_map = ParameterMap(
            _Observer(dataclasses.replace(network, weights=None)), trials.design
        )
        episodes = split_at_resets(trials)[0]
        blank = np.zeros((len(episodes.labels), len(model_map.names)))
        return cls(trials, **over_steps(_seen, model_map, episodes, blank, threads, True))

    def streams(self, checked: Rows, seed: int) -> Streams:
        """The `checked` steps are scored, and the other scored ones are trained on."""
        trials, columns = self.trials, self.trials.columns
        scored, actions = trials.mark("scored"), np.arange(trials.design.n_actions)
        steps, is_real, carries = _windows(trials, np.random.default_rng(seed))

        def laid(column: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(np.moveaxis(column[steps], 2, -1))

        trained = laid(scored & ~checked) & is_real
        unit = laid(trials.per_step(np.arange(len(trials.labels), dtype="i4")))[:, 0]
        counts = np.maximum(trials.per_unit(1 * (scored & ~checked)), 1)
        start = columns.get(START, np.zeros((len(scored), len(actions))))
        arrays = (
            laid(self.inputs),
            laid(self.features),
            laid(np.where(columns.get("available", True), start, _NEVER).astype("f4")),
            laid(columns["choice"][:, None] == actions),
            laid(trials.mark("responded")),
            trained,
            laid(checked) & is_real,
            carries,
            unit,
            (trained.sum(axis=1) / counts[unit]).astype("f4"),
        )
        return Streams(*jax.device_put(arrays))


def _windows(
    trials: Trials, random: np.random.Generator
) -> tuple[Int[np.ndarray, "batch step lane"], np.ndarray, Bool[np.ndarray, "batch lane"]]:
    """The steps, those that are no padding, and the windows that go on with an episode."""
    firsts, scored = np.flatnonzero(trials.afresh), trials.mark("scored")
    lasts = np.maximum.reduceat(np.where(scored, np.arange(len(scored)), -1), firsts)
    order = random.permutation(np.flatnonzero(lasts >= 0))
    firsts, ends = firsts[order], lasts[order] + 1
    length = min(power_of_two(int(np.median(ends - firsts))), _LONGEST)
    counts = -(-(ends - firsts) // length)
    places = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    wanted = (np.repeat(firsts, counts) + length * places)[:, None] + np.arange(length)
    lanes = min(power_of_two(max(len(places) // 4, 8)), _MOST_LANES)

    def laid(windows: np.ndarray) -> np.ndarray:
        padded = np.pad(windows, [(0, -len(windows) % lanes)] + [(0, 0)] * (windows.ndim - 1))
        return np.moveaxis(padded.reshape(lanes, -1, *windows.shape[1:]), 0, -1)

    ends = np.repeat(ends, counts)[:, None]
    return laid(np.minimum(wanted, ends - 1)), laid(wanted < ends), laid(places > 0)
