"""The unbounded scale on which subjects vary normally, and its way back to a parameter's own."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from rlmaps.core.model import Model
from rlmaps.core.parameters import Scalar
from rlmaps.core.steps import Step
from rlmaps.data.trials import Trials
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Space

# A wider normal on a logit or log scale would pile its mass up at the extremes.
_WIDEST = 1.5


@dataclasses.dataclass(frozen=True)
class Link:
    """A logit between two bounds, a log beyond one, and otherwise the identity.

    Its argument u is in widths from the centre, so the default prior is a standard normal.
    Functions take `xp`, NumPy or jax.numpy, so that draws are converted without compiling.
    """

    low: float
    high: float
    centre: float = 0.0
    width: float = 1.0

    @classmethod
    def around(cls, low: float, high: float, typical: Sequence[float]) -> "Link":
        margin = 0.02 * (typical[1] - typical[0])
        inside = max(typical[0], low + margin), min(typical[1], high - margin)
        start, end = (cls(low, high).inverse(x) for x in inside)
        bounds = math.isfinite(low) + math.isfinite(high)
        width = end - start if bounds == 0 else min(max(end - start, float(bounds == 1)), _WIDEST)
        return cls(low, high, (start + end) / 2, width)

    def __call__(self, u: Any, xp: Any = jnp) -> Any:
        x = self.centre + self.width * u
        if math.isfinite(self.high - self.low):
            # Exactly on a bound a model may divide by 0.
            return self.low + (self.high - self.low) / (1 + xp.exp(-xp.clip(x, -30, 30)))
        if math.isfinite(self.low):
            return self.low + xp.exp(x)
        return self.high - xp.exp(-x) if math.isfinite(self.high) else x

    def slope(self, u: Any, xp: Any = jnp) -> Any:
        value = self(u, xp)
        above, below = (
            gap if math.isfinite(bound) else 1
            for gap, bound in ((value - self.low, self.low), (self.high - value, self.high))
        )
        span = self.high - self.low if math.isfinite(self.high - self.low) else 1
        return self.width * above * below / span * xp.ones_like(u)

    def inverse(self, value: float) -> float:
        if math.isinf(self.low) and math.isinf(self.high):
            return (value - self.centre) / self.width
        above = math.log(value - self.low) if math.isfinite(self.low) else 0
        below = math.log(self.high - value) if math.isfinite(self.high) else 0
        return (above - below - self.centre) / self.width


@dataclasses.dataclass(frozen=True)
class _Pooled:
    trials: Trials

    def largest(self, role: str) -> Any:
        # A subject with no rewards at all has the stand-in 1, which must not set the scale.
        return np.abs(self.trials.columns.get(role, 0)).max() or 1.0


def links_for(space: Space, trials: Trials) -> tuple[Link, ...]:
    """One for each free coefficient, in units from all subjects' data together."""
    ranges = space.ranges(_Pooled(trials), 1)
    ends = (
        np.array([ranges.low, ranges.high, ranges.typical_low, ranges.typical_high])[:, 0]
        * ranges.scale[0]
    )
    return tuple(Link.around(low, high, typical) for low, high, *typical in ends.T.tolist())


class Modulated(ParameterMap):
    """A map in which parameters follow covariates from step to step.

    Such a parameter's coefficient is on its link's scale. Each slope is a further coefficient,
    with the name of the column that it multiplies.
    """

    is_stepwise = True

    def __init__(self, base: ParameterMap, slopes: dict[str, tuple[Link, tuple[str, ...]]]) -> None:
        vars(self).update(vars(base))
        self._base, self._slopes = base, slopes
        self.names = (*base.names, *(name for _, names in slopes.values() for name in names))
        self._key = base, tuple(slopes.items())
        self._codes = {}

    def __call__(self, coefficients: Sequence[Scalar], step: Step | None = None) -> Model:
        values = dict(zip(self.names, coefficients, strict=True))
        for name, (link, columns) in self._slopes.items():
            shifts = (
                []
                if step is None
                else [values[column] * step.columns[column] for column in columns]
            )
            values[name] = link(sum(shifts, values[name]))
        return self._base([values[name] for name in self._base.names])
