"""What every method of fitting is told, and what it finds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optax
import pandas as pd
from jaxtyping import Bool, Float

from rlmaps.data.trials import Units
from rlmaps.parameters.space import PerUnit

Starts = int | Sequence[Mapping[str, float]] | None


@dataclasses.dataclass(frozen=True)
class Method:
    """How to search; see `fit`."""

    method: str = "mle"
    priors: Mapping[str, Any] | None = None
    starts: Starts = None
    optimizer: optax.GradientTransformation | None = None
    max_iterations: int = 500
    seed: int = 0
    threads: int | None = None
    chunk_size: int | None = None
    quiet: bool = False
    correlations: bool = False
    cohort: int | None = None
    level: float = 0.95

    def pooled(self) -> "Method":
        """Empirical Bayes, with the settings that it shares. A prior for `map` is each unit's."""
        priors = self.priors if self.method in ("em", "nuts") else None
        return dataclasses.replace(self, method="em", priors=priors)


@dataclasses.dataclass
class Estimates:
    """What was found for each unit; NaN where it was not fitted. `extra` is the method's own.

    `ends` are those of the intervals. A search keeps the `covariance` only where ties or formulas
    need it. Empirical Bayes has a summary of the `population`.
    """

    values: PerUnit
    errors: PerUnit
    ends: Float[np.ndarray, "unit free 2"]
    loglik: Float[np.ndarray, " unit"]
    converged: Bool[np.ndarray, " unit"]
    flags: np.ndarray
    extra: dict[str, Float[np.ndarray, " unit"]]
    covariance: Float[np.ndarray, "unit free free"] | None = None
    population: pd.DataFrame | None = None

    @classmethod
    def blank(cls, units: int, free: int) -> "Estimates":
        shapes = (units, free), (units, free), (units, free, 2), (units,)
        values, errors, ends, loglik = (np.full(shape, np.nan) for shape in shapes)
        flags = np.full(units, "", object)
        return cls(values, errors, ends, loglik, np.zeros(units, bool), flags, {})

    def put(self, units: Units, found: "Estimates", rows: Any = slice(None)) -> None:
        for name in ("values", "errors", "ends", "loglik", "converged", "flags"):
            getattr(self, name)[units] = getattr(found, name)[rows]
        if found.covariance is not None:
            if self.covariance is None:
                self.covariance = np.full((len(self.loglik), *found.covariance.shape[1:]), np.nan)
            self.covariance[units] = found.covariance[rows]
        for name, values in found.extra.items():
            self.extra.setdefault(name, np.full(len(self.loglik), np.nan))[units] = values[rows]
