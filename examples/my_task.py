"""A task of your own: rlmaps simulate forgetting examples/my_task.py:Baited --set left=0.1"""

import jax
import jax.numpy as jnp

import rlmaps as rl


class Baited(rl.Task):
    """Each port is baited at random, and the bait waits there until it is collected."""

    left: float = 0.4
    right: float = 0.1

    def design(self):
        return rl.Design(actions=("left", "right"))

    def init(self, key):
        return jnp.zeros(2, bool)

    def answer(self, baited, step, key):
        baited |= jax.random.bernoulli(key, jnp.array([self.left, self.right]))
        return baited.at[step.choice].set(False), {"reward": baited[step.choice]}
