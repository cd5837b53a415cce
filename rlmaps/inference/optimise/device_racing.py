"""A race as one program on an accelerator, which the host could not keep fed with lanes.

Lanes lie by rank and unit, so that each round takes the first few blocks. The program ends when
few units are left, since it cannot pack those together as the host does.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from rlmaps.engine.compiling import CompiledOnce, Static
from rlmaps.inference.optimise.descent import Descent, Packed
from rlmaps.inference.optimise.rounds import ROUGH, Round, ranking, within
from rlmaps.inference.optimise.starts import Candidates
from rlmaps.inference.optimise.stepper import DONE, RUNNING
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import power_of_two

# Fewer units are not worth a further compilation.
FEWEST_UNITS = 4096
# The host finishes one unit in so many, at most.
_LEFT = 16


def pays(units: int) -> bool:
    return not hardware.current().is_cpu and units >= FEWEST_UNITS


def units_at_once(descent: Descent, units: int, count: int) -> int:
    """For `count` lanes each, which a round holds in about four copies."""
    here = hardware.current()
    each = min(power_of_two(-(-units // len(here.devices))), descent.widest_block)
    return len(here.devices) * max(here.room_for(32 * descent.width * count, each), _LEFT)


def race(
    descent: Descent,
    columns: dict[str, Array],
    objectives: Packed,
    starts: Candidates,
    size: int,
    rounds: list[Round],
    finalists: int,
    single: bool,
) -> tuple[np.ndarray, ...]:
    """The winners so far. Then the unfinished units, their finalists, and the rounds they had."""
    padded = [x[np.arange(size) % len(objectives)] for x in (objectives, starts)]
    given = np.array(rounds, float), np.float64(single)
    found = _race(Static((descent, finalists)), padded, columns, *given)
    winners, units, is_racing, *rest = map(np.array, found)
    wanted = is_racing & (units < len(objectives))
    return winners[: len(objectives)], *(x[wanted] for x in (units, *rest))


@CompiledOnce
def _race(static: Static, entries: Any, columns: Any, rounds: Array, single: Array) -> Any:
    field, is_racing, done = hardware.current().sharded(
        functools.partial(_rounds, *static.value), entries, columns, rounds, single, axis=0
    )
    units = jnp.argsort(~is_racing)[: len(field) // _LEFT]
    return field[:, 0], units, is_racing[units], field[units], done[units]


def _rounds(
    descent: Descent, finalists: int, entries: Any, columns: Any, rounds: Array, single: Array
) -> tuple[Array, Array, Array]:
    (objectives, starts), at = entries, descent.at
    units, count = starts.shape[:2]
    per_block = min(max(descent.widest_block // units, 1), count)
    ranks = jnp.arange(-(-count // per_block) * per_block)
    field = jnp.broadcast_to(objectives, (len(ranks), *objectives.shape))
    field = field.at[:count, :, at.point].set(within(at, objectives, starts, jnp).swapaxes(0, 1))

    def stopped(field: Array, marks: Array) -> Array:
        return field.at[..., at.status].set(jnp.where(marks, DONE, field[..., at.status]))

    def racing(field: Array) -> Array:
        return (field[: min(count, finalists), :, at.status] == RUNNING).any(axis=0)

    def goes_on(carry: tuple[Array, Array]) -> Array:
        done, field = carry
        is_screening = rounds[done, 0] > finalists
        return (done < len(rounds)) & (is_screening | (racing(field).sum() > units // _LEFT))

    def one_round(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        lanes, steps, apart = rounds[carry[0]]
        is_out = (ranks >= lanes)[:, None]
        field = stopped(carry[1], is_out)
        field = field.at[..., at.best.loss].set(
            jnp.where(is_out, jnp.inf, field[..., at.best.loss])
        )
        settings = jnp.stack([jnp.ceil(lanes / per_block), steps, ROUGH, single])
        blocks = field.reshape(-1, per_block * units, descent.width)
        field = descent.on_device(blocks, columns, settings).reshape(field.shape)

        def read(lanes: Array, part: Any) -> Array:
            return field[..., part][lanes, jnp.arange(units)[:, None]]

        order, dropped = ranking(at, read, jnp.tile(ranks, (units, 1)), apart, jnp)
        return carry[0] + 1, stopped(read(order, slice(None)).swapaxes(0, 1), dropped.T)

    done, field = lax.while_loop(goes_on, one_round, (jnp.int32(0), field))
    best = field[: min(count, finalists)].swapaxes(0, 1)
    return best, racing(field), jnp.full(units, done)
