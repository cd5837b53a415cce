"""A part of your own: rlmaps fit delta+examples/my_part.py:Nostalgia examples/simulated_mice.csv"""

import jax.numpy as jnp

import rlmaps as rl


class Nostalgia(rl.Part):
    """logit(a) += nostalgia if a is the last action that paid"""

    nostalgia: rl.Scalar = rl.parameter(-10, 10, typical=(0, 1.5))

    def init(self, design):
        return jnp.zeros(design.n_actions)

    def adjust(self, choice, last_paid, step):
        return rl.Choice(choice.logits + self.nostalgia * last_paid, available=choice.available)

    def update(self, last_paid, step):
        return jnp.where(step.reward > 0, step.chosen, last_paid)
