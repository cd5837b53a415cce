"""The go/no-go, probabilistic selection, working-memory and Iowa gambling tasks."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from rlmaps.builtin.tasks.settings import Checked, setting
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Columns

Trial = Int[Array, ""]


class GoNoGo(Checked):
    """Press or hold back, to win 1 or to avoid losing 1 (Guitart-Masip et al. 2012)."""

    reliability: float = setting(0.8, "chance that the right action has the better outcome", 0, 1)

    def design(self) -> Design:
        return Design((0, 1), ("go to avoid", "go to win", "nogo to avoid", "nogo to win"))

    def reward_range(self) -> tuple[float, float]:
        return -1.0, 1.0

    def default_trials(self) -> int:
        return 240

    def offer(self, state: tuple[()], trial: Trial, key: PRNGKeyArray) -> Columns:
        stimulus = jax.random.randint(key, (), 0, 4)
        return {"stimulus": stimulus, "best": 1 - stimulus // 2}

    def answer(self, state: tuple[()], step: Step, key: PRNGKeyArray) -> tuple[tuple[()], Columns]:
        is_better = jax.random.bernoulli(key, self.reliability) == (step.choice == step.best)
        return state, {"reward": is_better - (1 - step.stimulus % 2)}


class Selection(Checked):
    """Three pairs of symbols with feedback, then all pairs without (Frank et al. 2004).

    A to F pay with the probabilities 0.8 and 0.2, 0.7 and 0.3, and 0.6 and 0.4.
    """

    learning_trials: int = setting(180, "trials before the transfer phase", 1)

    def design(self) -> Design:
        return Design(tuple("ABCDEF"))

    def reward_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def default_trials(self) -> int:
        return self.learning_trials + 90

    def fewest_trials(self) -> int:
        return self.learning_trials + 1

    def offer(self, state: tuple[()], trial: Trial, key: PRNGKeyArray) -> Columns:
        pairs = sorted(itertools.combinations(range(6), 2), key=lambda x: x[0] // 2 != x[1] // 2)
        index = jax.random.randint(
            key, (), 0, jnp.where(trial < self.learning_trials, 3, len(pairs))
        )
        shown = jnp.asarray([np.isin(range(6), pair) for pair in pairs])[index]
        return {"available": shown, "transfer": trial >= self.learning_trials}

    def answer(self, state: tuple[()], step: Step, key: PRNGKeyArray) -> tuple[tuple[()], Columns]:
        pays = jax.random.bernoulli(key, jnp.array([0.8, 0.2, 0.7, 0.3, 0.6, 0.4])[step.choice])
        return state, {"reward": pays & ~step.transfer, "teaches": ~step.transfer}


class WorkingMemory(Checked):
    """Learn which of three actions is right for each of 2 to 6 stimuli (Collins & Frank 2012).

    Each session has new stimuli, which come in a random order in every round.
    """

    rounds: int = setting(12, "times that each stimulus is shown", 1, 1000)

    def design(self) -> Design:
        return Design((1, 2, 3), tuple(range(1, 7)))

    def default_trials(self) -> int:
        return 60 * self.rounds

    def init(self, key: PRNGKeyArray) -> Array:
        return jax.random.bits(key, dtype=jnp.uint32)

    def offer(self, seed: Array, trial: Trial, key: PRNGKeyArray) -> Columns:
        sizes = np.array([2, 5, 3, 6, 4])
        block = np.repeat(range(5), sizes * self.rounds)
        cycle, at = jnp.divmod(trial, len(block))
        within = np.concatenate([np.arange(size * self.rounds) for size in sizes])
        size = jnp.asarray(sizes[block])[at]
        session = 5 * cycle + jnp.asarray(block)[at]
        place, own = jnp.asarray(within)[at] % size, jax.random.key(seed)
        draws = jax.random.uniform(jax.random.fold_in(own, 2 * (trial - place)), (6,))
        stimulus = jnp.argsort(jnp.where(jnp.arange(6) < size, draws, 2))[place]
        best = jax.random.randint(jax.random.fold_in(own, 2 * session + 1), (6,), 0, 3)[stimulus]
        return {"session": session + 1, "set_size": 1.0 * size, "stimulus": stimulus, "best": best}

    def answer(self, seed: Array, step: Step, key: PRNGKeyArray) -> tuple[Array, Columns]:
        return seed, {"reward": step.choice == step.best}


class Iowa(Checked):
    """The Iowa gambling task (Bechara et al. 1994), with losses drawn at random.

    A and B pay 100 and lose 250 half the time, or 1250 a tenth of it. C and D pay 50 and lose 50
    or 250 as often.
    """

    def design(self) -> Design:
        return Design(tuple("ABCD"))

    def default_trials(self) -> int:
        return 100

    def reward_scale(self) -> float:
        return 200.0

    def answer(self, state: tuple[()], step: Step, key: PRNGKeyArray) -> tuple[tuple[()], Columns]:
        gain, loss, chance = jnp.array(
            [[100, 250, 0.5], [100, 1250, 0.1], [50, 50, 0.5], [50, 250, 0.1]]
        )[step.choice]
        return state, {"reward": gain - loss * jax.random.bernoulli(key, chance)}
