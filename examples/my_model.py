"""Your own learning rule: rlmaps fit examples/my_model.py:Fictive examples/simulated_mice.csv"""

import jax.numpy as jnp

import rlmaps as rl


class Fictive(rl.Model):
    """The chosen value moves toward the reward, and the others toward its opposite."""

    learning_rate: rl.Scalar = rl.parameter(0, 1)
    fictive_rate: rl.Scalar = rl.parameter(0, 1)
    inverse_temperature: rl.Scalar = rl.parameter(0, 100)

    def init(self, design, key):
        return jnp.zeros(design.n_actions)

    def predict(self, values, step):
        return rl.Choice(self.inverse_temperature * values)

    def update(self, values, step):
        actual = self.learning_rate * (step.reward - values)
        fictive = self.fictive_rate * (1 - step.reward - values)
        return values + jnp.where(step.chosen, actual, fictive)

    def latents(self, values, step):
        return {"value": values, "prediction_error": step.reward - values[step.choice]}
