"""Baiting: a reward that was drawn for an action waits until that action is chosen."""

import jax.numpy as jnp
from jaxtyping import Array, Float

PerAction = Float[Array, " action"]


def collect(waiting: PerAction, drawn: PerAction, chosen: PerAction) -> tuple[PerAction, PerAction]:
    """What each action holds on this trial, and what is left waiting after it."""
    held = jnp.where(waiting != 0, waiting, drawn)
    return held, jnp.where(chosen > 0, 0, held)
