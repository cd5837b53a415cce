"""Two-step tasks, for people and for rodents."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from rlmaps.builtin.tasks.bandits import reflected
from rlmaps.builtin.tasks.settings import Checked, setting
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Columns

Trial = Int[Array, ""]


def _swap_sides() -> Any:
    return setting(False, "the first options change sides at random, as `swapped` records")


def _swapped(swaps: bool, key: PRNGKeyArray) -> Columns:
    return {"swapped": jnp.int32(jax.random.bernoulli(key))} if swaps else {}


class TwoStep(Checked):
    """A first choice leads to one of two states, where a second may pay (Daw et al. 2011).

    The four chances of reward drift between 0.25 and 0.75.
    """

    common: float = setting(0.7, "chance that action 1 leads to state 2, and action 2 to 3", 0, 1)
    drift: float = setting(0.025, "standard deviation of a chance's change per trial", 0, 0.25)
    swap_sides: bool = _swap_sides()

    def design(self) -> Design:
        return Design((1, 2))

    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def init(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        return jnp.asarray(0), jax.random.uniform(key, (2, 2), minval=0.25, maxval=0.75)

    def offer(self, state: tuple[Array, Array], trial: Trial, key: PRNGKeyArray) -> Columns:
        return {"state": state[0], **_swapped(self.swap_sides, key)}

    def answer(
        self, state: tuple[Array, Array], step: Step, key: PRNGKeyArray
    ) -> tuple[Any, Columns]:
        (place, chances), (for_outcome, for_drift) = state, jax.random.split(key)
        draw, is_last = jax.random.uniform(for_outcome), place > 0
        reached = jnp.where(draw < self.common, 1 + step.choice, 2 - step.choice)
        moved = chances + is_last * self.drift * jax.random.normal(for_drift, (2, 2))
        following = jnp.where(is_last, 0, reached), reflected(moved, 0.25, 0.75)
        return following, {
            "reward": is_last & (draw < chances[place - 1, step.choice]),
            "terminal": is_last,
        }


class TwoStarts(Checked):
    """One choice in one of two start states leads for certain to a second state, which pays points.

    From Kool, Cushman & Gershman (2016). In both start states, action 1 leads to the first second
    state. The points are whole, and drift between -4 and 5.
    """

    drift: float = setting(2.0, "standard deviation of the points' change per trial")
    swap_sides: bool = _swap_sides()

    def design(self) -> Design:
        return Design((1, 2))

    def reward_scale(self) -> float:
        return 5.0

    def reward_range(self) -> tuple[float, float]:
        return -4.0, 5.0

    def init(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (2,), minval=-4, maxval=5)

    def offer(self, points: Array, trial: Trial, key: PRNGKeyArray) -> Columns:
        for_start, for_sides = jax.random.split(key)
        start = jnp.int32(jax.random.bernoulli(for_start))
        return {"start_state": start, **_swapped(self.swap_sides, for_sides)}

    def answer(self, points: Array, step: Step, key: PRNGKeyArray) -> tuple[Array, Columns]:
        moved = reflected(points + self.drift * jax.random.normal(key, (2,)), -4, 5)
        return moved, {"second_state": step.choice, "reward": jnp.round(points[step.choice]) + 0.0}


class Block(NamedTuple):
    better: Int[Array, ""]
    trials: Int[Array, ""]


class RodentTwoStep(Checked):
    """A choice leads to one of two reward ports, of which the better changes now and then.

    From Miller, Botvinick & Brody (2017). There is no second choice. The `best` column is the
    action that commonly leads to the better port.
    """

    common: float = setting(0.8, "chance that an action leads to its usual port", 0.5, 1)
    crossed: bool = setting(False, "the usual port of action 1 is the second")
    high: float = setting(0.8, "probability that the better port pays 1", 0, 1)
    low: float = setting(0.2, "probability that the other does", 0, 1)
    shortest_block: int = setting(10, "trials before the ports can change", 1)
    hazard: float = setting(0.02, "chance of a change after each trial from then on", 0, 1)

    def design(self) -> Design:
        return Design((1, 2))

    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def default_trials(self) -> int:
        return 600

    def init(self, key: PRNGKeyArray) -> Block:
        return Block(jnp.int32(jax.random.bernoulli(key)), jnp.int32(0))

    def offer(self, block: Block, trial: Trial, key: PRNGKeyArray) -> Columns:
        return {"crossed": 1} if self.crossed else {}

    def answer(self, block: Block, step: Step, key: PRNGKeyArray) -> tuple[Block, Columns]:
        for_port, for_reward, for_change = jax.random.uniform(key, (3,))
        port = jnp.where((for_port < self.common) != self.crossed, step.choice, 1 - step.choice)
        changes = (block.trials + 1 >= self.shortest_block) & (for_change < self.hazard)
        after = Block(
            jnp.where(changes, 1 - block.better, block.better),
            jnp.where(changes, 0, block.trials + 1),
        )
        return after, {
            "second_state": port,
            "reward": for_reward < jnp.where(port == block.better, self.high, self.low),
            "best": 1 - block.better if self.crossed else block.better,
        }
