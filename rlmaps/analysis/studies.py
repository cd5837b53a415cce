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
from rlmaps.data.trials import Trials, Units
from rlmaps.engine.batches import Coefficients
from rlmaps.errors import RlmapsError
from rlmaps.inference.empirical.estimates import population_for, tested
from rlmaps.inference.empirical.rounds import Rounds, all_behind
from rlmaps.inference.estimates import Method
from rlmaps.inference.population import Population
from rlmaps.inference.reuse import Parameters, table_in
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Space
from rlmaps.parameters.tables import read_parameters
from rlmaps.runtime.chunks import tell
from rlmaps.runtime.resuming import remembered
from rlmaps.simulation.experiments import InTask
from rlmaps.simulation.population import draw, drawn_ranges

# The column that tells a study's two groups or conditions apart.
SIDE = "_side"

Truth = Float[np.ndarray, "study side subject session coefficient"]
# The estimated effect, and its p.
Tests = Float[np.ndarray, "size study name 2"]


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
        population = population_for(self.space, trials, self.fitting, table)
        return remembered(
            lambda: (self.names, all_behind(population, self.fitting)),
            lambda: [self._tested(population)],
        )[0]

    def _tested(self, population: Population) -> Float[np.ndarray, "name 2"]:
        rounds, found = Rounds(population, self.fitting), []
        for name in self.names:
            contrast = population.contrasts[name][0]
            test = tested(rounds, name, functools.partial(population.effect, name, contrast))
            found.append([test["effect"], test["p"]])
        return np.array(found)


@dataclasses.dataclass(frozen=True)
class PooledStudies:
    """Simulates studies, and tests the first subjects of each side, in each of the `sizes`.

    `labels` are those of one study's units, and `places` say which subject of their side they are.
    """

    experiment: InTask
    model_map: ParameterMap
    test: PooledTest
    labels: pd.DataFrame
    places: Units
    sizes: list[int]
    seed: int

    def __call__(self, truth: Truth, first: int) -> Tests:
        pairs = enumerate(truth.reshape(len(truth), len(self.places), -1), first)
        return np.stack([self._one(values, number) for number, values in pairs], axis=1)

    def _one(self, values: Coefficients, number: int) -> Float[np.ndarray, "size name 2"]:
        units = number * len(values) + np.arange(len(values))
        simulated = self.experiment.simulate(
            self.model_map, values, units, self.test.fitting, self.seed, int(units[0])
        )
        trials = self.experiment.as_read_by(self.test.model, simulated, units)
        each = (np.flatnonzero(self.places < size) for size in self.sizes)
        return np.array(
            [self.test(trials.take(x), self.labels.iloc[x].reset_index(drop=True)) for x in each]
        )
