"""Running a sweep's agents to their end, with the totals kept on the device."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rlmaps.core.steps import MOST_STEPS
from rlmaps.engine.compiling import CompiledOnce
from rlmaps.errors import RlmapsError
from rlmaps.runtime import hardware
from rlmaps.simulation.agents import Agents, Cohort
from rlmaps.simulation.in_task import endless, in_chunks
from rlmaps.simulation.population import MOST_ROWS
from rlmaps.simulation.recorders import Recording


def refuse_large(numbers: int) -> None:
    if numbers > MOST_ROWS:
        raise RlmapsError(
            f"That sweep would give over {MOST_ROWS:,} numbers. Use fewer runs, values or bins."
        )


def totals_of(agents: Agents, lanes: Cohort, threads: int | None, quiet: bool) -> list[Any]:
    count, recording = len(lanes.number), cast(Recording, agents.observe)
    numbers = recording.bins * sum(x.size for x in agents.observed()["values"])
    refuse_large(count * numbers)
    totals = in_chunks(_job, agents, lanes, threads, quiet, 16 * numbers)
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *totals)


def _job(agents: Agents, lanes: Cohort, width: int) -> list[Any]:
    count, bins = len(lanes.number), cast(Recording, agents.observe).bins
    padded = lanes.take(np.resize(np.arange(count), width))
    totals, highest, done = jax.device_get(_recorded(agents, padded))
    if not done.all():
        raise endless(agents.task, "a trial")
    if highest.max() >= bins:
        raise RlmapsError(f"`by` reaches {highest.max():,}, so `bins` must be above that.")
    return jax.tree.map(lambda x: np.moveaxis(x, -1, 0)[:count].reshape(-1, *x.shape[1:-1]), totals)


@CompiledOnce
def _recorded(agents: Agents, lanes: Cohort) -> Any:
    return hardware.current().sharded(_record, lanes, agents, axis=-1)


def _record(lanes: Cohort, agents: Agents) -> Any:
    """The totals by bin and lane, each lane's highest bin, and whether it came to its end."""
    recording, count = cast(Recording, agents.observe), len(lanes.number)
    kinds = agents.observed()["values"]
    length = int(np.clip((1 << 16) // (count * sum(x.size for x in kinds)), 16, 128))

    def goes_on(carry: Any) -> Any:
        # Keys count steps in 32 bits.
        is_sound = (carry[0].steps_in_trial < MOST_STEPS) & (carry[0].steps < 1 << 29)
        return (~carry[0].done).any() & (carry[0].done | is_sound).all()

    def block(carry: Any) -> Any:
        episodes, seen = agents.advance(lanes, carry[0], length)
        return episodes, recording.add(carry[1], seen), jnp.maximum(carry[2], seen["bin"].max(0))

    start = agents.begin(lanes), recording.blank(kinds, count), jnp.zeros(count, np.int32)
    episodes, totals, highest = lax.while_loop(goes_on, block, start)
    by_bin = jax.tree.map(lambda x: jnp.moveaxis(x.reshape(count, -1, *x.shape[1:]), 0, -1), totals)
    return by_bin, highest, episodes.done
