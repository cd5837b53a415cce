"""The unbounded scale on which subjects vary normally, and its way back to a parameter's own."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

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

    def bend(self, u: Any) -> Any:
        """The second derivative over the first."""
        if math.isfinite(self.high - self.low):
            return -self.width * np.tanh((self.centre + self.width * u) / 2)
        return self.width * (math.isfinite(self.low) - math.isfinite(self.high)) * np.ones_like(u)

    def inverse(self, value: Any, xp: Any = math, margin: float = 0.0) -> Any:
        """A `margin` keeps it finite on the bounds."""
        if math.isinf(self.low) and math.isinf(self.high):
            return (value - self.centre) / self.width
        above = xp.log(value - self.low + margin) if math.isfinite(self.low) else 0
        below = xp.log(self.high - value + margin) if math.isfinite(self.high) else 0
        return (above - below - self.centre) / self.width
