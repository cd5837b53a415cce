"""The rules of a race: its rounds, where lanes start, and which are dropped after each round.

Functions take `xp`, NumPy or jax.numpy, so that the host and an accelerator follow the same rules.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from rlmaps.inference.optimise.stepper import Iterate

# In log-likelihood.
ROUGH, FINE = 1e-4, 1e-9
# In search coordinates.
FOLLOWING = 0.4
_LEADERS = 96
_MANY_PARAMETERS = 6


class Round(NamedTuple):
    """Each unit's best `lanes` take `steps`. Then any within `apart` of a better one stops."""

    lanes: int
    steps: int
    apart: float


def schedule(
    count: int, finalists: int, dimensions: int, most_steps: int, apart: float | None
) -> list[Round]:
    """With many parameters, early losses say little about late ones, so candidates get more steps.

    Their early steps are long too, so they then count as followers from farther `apart`.
    """
    rounds: list[Round] = []
    taken, size = 0, min(max(dimensions, 1), _MANY_PARAMETERS)
    while taken < most_steps:
        share = 0.5 ** ((0.75 * taken / size) ** 1.4)
        lanes = max(int(count * share), min(finalists, count))
        least = min(size, 3 if taken else 4) if lanes > finalists else 2
        steps = steps_after(taken, least, most_steps)
        taken += steps
        rounds.append(Round(lanes, steps, apart or max(FOLLOWING, size**2 / 9 / taken)))
    return rounds


def steps_after(taken: int, least: int, most_steps: int) -> int:
    """Rounds lengthen as a search drags on, which saves trips to the host."""
    return min(max(least, taken // 4), most_steps - taken)


def within(
    at: Iterate, objectives: Float[Any, "unit field"], points: Float[Any, "unit lane free"], xp: Any
) -> Float[Any, "unit lane free"]:
    return xp.clip(
        points, objectives[:, None, at.objective.low], objectives[:, None, at.objective.high]
    )


def ranking(
    at: Iterate, read: Callable[[Int[Any, "unit lane"], Any], Any], lanes: Any, apart: Any, xp: Any
) -> tuple[Int[Any, "unit lane"], Bool[Any, "unit lane"]]:
    """The lanes best first, but with those last that cannot win; and which those are.

    `read(lanes, field)` gives a field of their rows.
    """

    def ordered(keys: Any, values: Any) -> Any:
        return xp.take_along_axis(values, xp.argsort(keys, axis=1, stable=True), axis=1)

    lanes = ordered(read(lanes, at.best.loss), lanes)
    loss = read(lanes, at.best.loss)
    lags = loss > loss[:, :1] + 3 + 4 * read(lanes, at.best.remaining)
    dropped = lags | _followers(read(lanes, at.best.point), apart, xp)
    return ordered(dropped, lanes), xp.sort(dropped, axis=1)


def _followers(points: Float[Any, "unit lane free"], apart: Any, xp: Any) -> Bool[Any, "unit lane"]:
    """A lane close behind a better one would only find the same optimum again."""
    ranked = points.T.astype(np.float32).copy()
    rest, behind = xp.zeros(ranked.shape[1:], bool), []
    for k in range(min(_LEADERS, len(rest) - 1)):
        behind.append(rest[:1])
        rest = rest[1:] | (((ranked[:, k + 1 :] - ranked[:, k, None]) ** 2).sum(axis=0) < apart**2)
    return xp.concatenate([*behind, rest]).T
