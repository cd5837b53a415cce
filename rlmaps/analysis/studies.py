"""Simulated studies for `power`: who is in them, and the test that each gets."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import special

from rlmaps.core.model import Model
from rlmaps.data.table import Table
from rlmaps.data.trials import Trials
from rlmaps.engine.batches import Coefficients
from rlmaps.errors import RlmapsError
from rlmaps.inference.empirical.estimates import fitted_population, tested
from rlmaps.inference.estimates import Method
from rlmaps.inference.reuse import Parameters, table_in
from rlmaps.parameters.space import Space
from rlmaps.parameters.tables import read_parameters
from rlmaps.runtime.chunks import tell
from rlmaps.simulation.experiments import InTask
from rlmaps.simulation.population import draw, drawn_ranges

# The column that tells a study's two groups or conditions apart.
SIDE = "_side"


def pool_of(
    space: Space,
    limits: Space,
    experiment: InTask,
    shift: np.ndarray,
    parameters: Parameters | None,
    count: int,
    seed: int,
) -> Coefficients:
    """Subjects to draw from, none of whom the `shift` moves past the `limits`."""
    names, summary = space.model_map.names, experiment.summary(np.arange(1))
    ranges = limits.ranges(summary, 1)
    floors, ceilings = (
        dict(zip(limits.free, (x * ranges.scale)[0], strict=True))
        for x in (ranges.low, ranges.high)
    )
    moved = {name: k for k, name in enumerate(names) if shift[k]}
    if parameters is None:
        pool, drawn = draw(space, summary, count, seed), drawn_ranges(space, summary, 1)[:, 0]
        for name, k in moved.items():
            low, high = drawn[:, space.free.index(name)] if name in space.free else pool[[0, 0], k]
            start, end = max(low, floors[name] - shift[k]), min(high, ceilings[name] - shift[k])
            if not (start < end or start == end == low == high):
                raise RlmapsError(f"An effect of {shift[k]:g} would move '{name}' past its bounds.")
            pool[:, k] = np.interp(pool[:, k], (low, high), (start, end))
        return pool
    table = read_parameters(table_in(parameters, space.model_map.model), space)
    usable = table.complete
    for name, k in moved.items():
        values = table.coefficients[:, k] + shift[k]
        usable &= (floors[name] <= values) & (values <= ceilings[name])
    if not usable.any():
        raise RlmapsError("The effect would move every subject of the parameters past a bound.")
    tell(
        [f"Leaving out {(~usable).sum():,} fits that are empty or too near a bound."],
        bool(usable.all()),
    )
    return np.random.default_rng(seed).choice(table.coefficients[usable], count)


def repeated(
    pool: Coefficients, times: int, reliability: float, random: np.random.Generator
) -> Float[np.ndarray, "subject time coefficient"]:
    """Each subject's values on several occasions, which have the pool's distribution.

    Their normal scores correlate by the `reliability`.
    """
    each = np.repeat(pool[:, None], times, axis=1)
    for k in range(pool.shape[1]) if times > 1 and reliability < 1 else ():
        order = np.argsort(pool[:, k])
        shares = (np.arange(len(pool)) + 0.5) / len(pool)
        own = np.sqrt(reliability) * special.ndtri(shares[np.argsort(order)])[:, None]
        scores = own + np.sqrt(1 - reliability) * random.normal(size=(len(pool), times))
        each[..., k] = np.interp(special.ndtr(scores), shares, pool[order, k])
    return each


@dataclasses.dataclass(frozen=True)
class PooledTest:
    """What `groups`, or a fit's effects, would say of each of the `names`."""

    model: Model
    space: Space
    names: Sequence[str]
    fitting: Method

    def __call__(self, trials: Trials, labels: pd.DataFrame) -> Float[np.ndarray, "name 2"]:
        """The effect and its p. `labels` are each unit's subject and side."""
        table = Table.of_frame(pd.DataFrame({SIDE: trials.per_step(labels[SIDE].to_numpy())}))
        trials = dataclasses.replace(trials, labels=labels, rows=None)
        rounds = fitted_population(self.space, trials, self.fitting, table)
        population, found = rounds.population, []
        for name in self.names:
            contrast = population.contrasts[name][0]
            test = tested(rounds, name, functools.partial(population.effect, name, contrast))
            found.append([test["effect"], test["p"]])
        return np.array(found)
