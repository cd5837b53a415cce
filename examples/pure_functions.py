"""The engine's pure functions under your own jit, vmap and grad, on simulated data."""

import jax
import jax.numpy as jnp

import rlmaps as rl

delta = rl.model("delta", inverse_temperature=5.0)
steps = rl.rollout(delta.replace(learning_rate=0.3), rl.task("reversal"), jax.random.key(0), 1000)


def loglik(rate):
    return rl.log_likelihood(delta.replace(learning_rate=rate), steps)


rates = jnp.linspace(0.01, 1, 100)
curve = jax.jit(jax.vmap(loglik))(rates)
print(f"The likelihood peaks at a learning rate of {rates[curve.argmax()]:.2f}.")
print(f"Its slope at 0.1 is {jax.grad(loglik)(0.1):.1f}.")
