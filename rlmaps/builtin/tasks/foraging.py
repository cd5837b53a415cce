"""Dynamic foraging at two ports."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rlmaps.builtin.tasks.settings import Checked, setting
from rlmaps.core.baiting import collect
from rlmaps.core.parameters import Scalar
from rlmaps.core.steps import MOST_STEPS, Design, Step
from rlmaps.core.task import Columns
from rlmaps.core.transition import select
from rlmaps.errors import RlmapsError

PerPort = Int[Array, " 2"]


class Ports(NamedTuple):
    """`levels` are places among the sorted probabilities, and `left` counts trials to a change."""

    levels: PerPort
    left: PerPort
    waiting: Float[Array, " 2"]
    performance: Scalar
    trials: Int[Array, ""]


class Foraging(Checked):
    """Two ports whose chances of reward change in blocks, with or without baiting.

    With baiting, a reward that was drawn for a port waits there until it is collected. Coupled
    ports change together: the better side switches, and the highest probability is paired with the
    lowest, the second highest with the second lowest, and so on. Otherwise each port has its own
    blocks, and takes another probability in each.

    A block's length is drawn evenly from shortest_block to longest_block. With a criterion it then
    goes on until the share of choices of the better port reaches that. The share starts each block
    at 0.5, and moves by 1 / criterion_window toward each choice. Each session starts anew.
    """

    probabilities: tuple[float, ...] = setting((0.1, 0.4), "those that a port can have", 0, 1)
    baiting: bool = setting(True, "a reward waits until it is collected")
    coupled: bool = setting(True, "the ports change together")
    shortest_block: int = setting(40, "trials", 1, MOST_STEPS)
    longest_block: int = setting(80, "trials; the same number for fixed blocks", 1, MOST_STEPS)
    criterion: float = setting(
        0.0, "share of better choices that ends a block; 0 for none", 0, 0.99
    )
    criterion_window: int = setting(10, "about how many trials that share covers", 1)
    session_length: int = setting(500, "trials in a session", 1, MOST_STEPS)
    sessions: int = setting(1, "number of sessions, unless --trials says otherwise", 1)

    def __check_init__(self) -> None:
        if len(set(self.probabilities)) < max(len(self.probabilities), 2):
            raise RlmapsError("probabilities must be two or more different numbers.")
        if self.shortest_block > self.longest_block:
            raise RlmapsError("shortest_block cannot exceed longest_block. Set both.")
        if self.criterion and not self.coupled:
            raise RlmapsError("A criterion ends a block of both ports, so it needs coupled=true.")

    def design(self) -> Design:
        return Design((1, 2))

    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def default_trials(self) -> int:
        return self.sessions * self.session_length

    def _chances(self, ports: Ports) -> Float[Array, " 2"]:
        return jnp.asarray(np.sort(self.probabilities))[ports.levels]

    def _next_block(self, levels: PerPort, key: PRNGKeyArray) -> tuple[PerPort, PerPort]:
        """The levels and lengths that the ports would take on now."""
        draws, count = jax.random.uniform(key, (2, 2)), len(self.probabilities)
        if self.coupled:
            draws = jnp.broadcast_to(draws[:, :1], (2, 2))
            low = (draws[0] * (count // 2)).astype(levels.dtype)
            new = jnp.where(levels > levels[::-1], low, count - 1 - low)
        else:
            new = (levels + 1 + (draws[0] * (count - 1)).astype(levels.dtype)) % count
        spread = self.longest_block - self.shortest_block + 1
        return new, self.shortest_block + (draws[1] * spread).astype(levels.dtype)

    def init(self, key: PRNGKeyArray) -> Ports:
        first, second = jax.random.split(key)
        draws = jax.random.uniform(first, (2,))
        before = draws > draws[::-1] if self.coupled else draws * len(self.probabilities)
        levels, left = self._next_block(before.astype(jnp.int32), second)
        return Ports(levels, left, jnp.zeros(2), jnp.asarray(0.5), jnp.int32(0))

    def offer(self, ports: Ports, trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        return {"session": trial // self.session_length + 1}

    def answer(self, ports: Ports, step: Step, key: PRNGKeyArray) -> tuple[Ports, Columns]:
        for_reward, for_block = jax.random.split(key)
        chances = self._chances(ports)
        drawn = 1.0 * (jax.random.uniform(for_reward, (2,)) < chances)
        held, waiting = collect(ports.waiting * self.baiting, drawn, step.chosen)
        best = jnp.where(chances[0] == chances[1], -1, chances[1] > chances[0])
        change = (step.choice == best) - ports.performance
        performance = ports.performance + change / self.criterion_window
        ends = (ports.left <= 1) & (performance >= self.criterion)
        levels, left = self._next_block(ports.levels, for_block)
        after = Ports(
            jnp.where(ends, levels, ports.levels),
            jnp.where(ends, left, ports.left - 1),
            waiting,
            jnp.where(ends[0], 0.5, performance),
            ports.trials + 1,
        )
        after = select(after.trials == self.session_length, self.init(for_block), after)
        kind = "baiting" if self.baiting else "probability"
        stated = {f"{kind}_{port}": chances[i] for i, port in enumerate(self.design().actions)}
        return after, {"reward": held[step.choice], "best": best, **stated}
