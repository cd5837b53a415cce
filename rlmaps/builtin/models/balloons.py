"""Models of the balloon analogue risk task."""

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rlmaps.core.model import Model
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.table import Table

_MOST_PUMPS = 1000


class Record(NamedTuple):
    """Of the balloons that are finished."""

    pumps: Scalar
    bursts: Scalar


class Pumping(Model):
    """A row is a balloon, with its number of `pumps` and whether it ended in an `explosion`. Each
    pump is a step with the choice 1, and cashing in one with the choice 0. The believed chance p
    that a pump bursts it changes only between balloons.
    """

    inverse_temperature: Scalar = parameter(0, 100)

    cues = ("step",)
    outcomes = ("explosion",)

    @abc.abstractmethod
    def risk(self, record: Record) -> Scalar: ...

    @abc.abstractmethod
    def urge(self, risk: Scalar, pump: Scalar) -> Scalar: ...

    def init(self, design: Design, key: PRNGKeyArray | None) -> Record:
        return Record(jnp.asarray(0.0), jnp.asarray(0.0))

    def predict(self, record: Record, step: Step) -> Choice:
        urge = self.urge(self.risk(record), step.step)
        return Choice(jnp.arange(2) * self.inverse_temperature * urge)

    def update(self, record: Record, step: Step) -> Record:
        pumps = jnp.where(step.choice == 0, step.step - 1, step.explosion * step.step)
        return Record(record.pumps + pumps, record.bursts + step.explosion)

    def latents(self, record: Record, step: Step) -> Mapping[str, Array]:
        return {"burst_chance": self.risk(record)}

    def tabulate(self, table: "Table") -> "Table":
        columns = [table.find(name, "The model of balloons") for name in ("pumps", "explosion")]
        pumps, burst = map(table.numbers, columns)
        is_miss = np.isnan(pumps + burst)
        table.refuse(
            ~is_miss & ~(np.isin(burst, (0, 1)) & np.isin(pumps - burst, range(_MOST_PUMPS))),
            f"explosion must be 0 or 1, and pumps a whole number from that to {_MOST_PUMPS:,}.",
        )
        counts = np.where(is_miss, 1, pumps + 1 - burst).astype(int)
        step = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts) + 1
        is_pump = np.where(is_miss.repeat(counts), np.nan, step <= pumps.repeat(counts))
        bursts = burst.repeat(counts) * (step == counts.repeat(counts))
        return table.repeat(counts).assign({"step": step, "choice": is_pump, columns[1]: bursts})


class PumpTarget(Pumping):
    """After Wallsten et al. (2005), with the pumps and bursts of the earlier balloons:

    1 - p = (prior_safety + updating * (pumps - bursts)) / (1 + updating * pumps)
    P(pump) = σ(inverse_temperature * (-risk_taking / log(1 - p) - step))
    """

    prior_safety: Scalar = parameter(0, 1)
    updating: Scalar = parameter(0)
    risk_taking: Scalar = parameter(0)

    def risk(self, record: Record) -> Scalar:
        unsafe = 1 - self.prior_safety + self.updating * record.bursts
        return unsafe / (1 + self.updating * record.pumps)

    def urge(self, risk: Scalar, pump: Scalar) -> Scalar:
        # Certainty either way would give a target that is not finite, or has no slope.
        return -self.risk_taking / jnp.log1p(-jnp.clip(risk, 1e-12, 1 - 1e-7)) - pump


class MeanVariance(Pumping):
    """After Park et al. (2021). With the stake loss_aversion * (step - 1):

    p = prior_risk + (1 - exp(-updating * pumps)) * (bursts / pumps - prior_risk)
    U = 1 - p - p * stake + risk_preference * p * (1 - p) * (1 + stake)²
    P(pump) = σ(inverse_temperature * U)
    """

    prior_risk: Scalar = parameter(0, 1)
    updating: Scalar = parameter(0, 1)
    risk_preference: Scalar = parameter(-0.5, 0.5)
    loss_aversion: Scalar = parameter(0)

    def risk(self, record: Record) -> Scalar:
        surprise = record.bursts / jnp.maximum(record.pumps, 1) - self.prior_risk
        return self.prior_risk + (1 - jnp.exp(-self.updating * record.pumps)) * surprise

    def urge(self, risk: Scalar, pump: Scalar) -> Scalar:
        stake = self.loss_aversion * (pump - 1)
        return 1 - risk - risk * stake + self.risk_preference * risk * (1 - risk) * (1 + stake) ** 2
