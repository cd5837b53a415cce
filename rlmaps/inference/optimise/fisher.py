"""The default optimiser: Fisher scoring with Levenberg-Marquardt damping, within bounds."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from rlmaps.core.parameters import Scalar
from rlmaps.core.transition import select
from rlmaps.engine.protocol import MANY_PARAMETERS

Vector = Float[Array, " free"]
Matrix = Float[Array, "free free"]


class FisherState(NamedTuple):
    """The best point so far, with what is known about the loss around it."""

    point: Vector
    value: Scalar
    gradient: Vector
    curvature: Matrix
    damping: Scalar


def fisher_scoring(
    damping: float = 0.1, longest_step: float = 2.0
) -> optax.GradientTransformationExtraArgs:
    """Newton steps that take the Fisher information for the Hessian.

    Its `update(gradient, state, point, value=, information=, bounds=)` needs one evaluation per
    step and no line search, so a batch never waits for its slowest member. After a step that
    made the loss worse, the next starts again from the best point with more damping.
    """
    return _damped_newton(damping, longest_step, refine_below=1.0)


def quasi_newton() -> optax.GradientTransformationExtraArgs:
    """The same steps where there are only gradients, whose changes give the curvature (BFGS)."""
    return _damped_newton(1.0, 0.5, refine_below=jnp.inf)


def _damped_newton(
    damping: float, longest_step: float, refine_below: float
) -> optax.GradientTransformationExtraArgs:
    def init(point: Any) -> FisherState:
        return FisherState(
            point,
            jnp.asarray(jnp.inf),
            jnp.zeros_like(point),
            jnp.eye(point.size),
            jnp.asarray(damping),
        )

    def update(
        gradient: Any,
        state: Any,
        params: Any = None,
        *,
        value: Scalar,
        information: Matrix,
        bounds: tuple[Vector | float, Vector | float] = (-jnp.inf, jnp.inf),
        **_: Any,
    ) -> tuple[Vector, FisherState]:
        step, gain = params - state.point, state.value - value
        expected = -step @ (state.gradient + 0.5 * state.curvature @ step)
        factor = jnp.where(gain > 0.6 * expected, 0.2, jnp.where(gain > 0.2 * expected, 1.0, 2.0))
        # Near an optimum the information misses the true curvature by enough to slow the last
        # steps to a crawl, so from there the gradients' changes refine it (Fletcher & Xu 1987).
        refined = _bfgs(state.curvature, step, gradient - state.gradient, information)
        curvature = jnp.where(gain < refine_below, refined, information)
        accepted = FisherState(params, value, gradient, curvature, state.damping * factor)
        # Damping as strong as the curvature along the failed step shortens the next one at once.
        along = step @ state.curvature @ step / jnp.maximum(step @ step, 1e-300)
        retry = state._replace(damping=jnp.maximum(state.damping * 4.0, along * 0.5))
        state = select(gain > 0, accepted, retry)
        low, high = (bound - state.point for bound in bounds)
        damped = state.curvature + (state.damping + 1e-10) * jnp.eye(params.size)
        step = bounded_newton_step(state.gradient, damped, low, high)
        step = step * jnp.minimum(1, longest_step / jnp.max(jnp.abs(step), initial=1e-300))
        return state.point + step - params, state

    return optax.GradientTransformationExtraArgs(init, update)


def _bfgs(curvature: Matrix, step: Vector, change: Vector, otherwise: Matrix) -> Matrix:
    image = curvature @ step
    modelled, seen = step @ image, step @ change
    # Powell's damping keeps the matrix positive definite where the loss curves the wrong way.
    share = jnp.where(seen > 0.2 * modelled, 1.0, 0.8 * modelled / (modelled - seen))
    change = share * change + (1 - share) * image
    updated = (
        curvature + jnp.outer(change, change) / (step @ change) - jnp.outer(image, image) / modelled
    )
    return jnp.where(modelled > 1e-14, updated, otherwise)


def pressed_to_bound(gradient: Vector, low: Vector, high: Vector) -> Bool[Array, " free"]:
    """The coordinates that have no room to go downhill, given the room on each side."""
    return jnp.where(gradient > 0, low > -1e-9, high < 1e-9)


def bounded_newton_step(gradient: Vector, curvature: Matrix, low: Vector, high: Vector) -> Vector:
    """A Newton step between `low` and `high`, solved again for the rest if some reach a bound."""
    held = pressed_to_bound(gradient, low, high)
    step = newton_step(gradient, curvature, held)
    clipped = jnp.clip(step, low, high)
    held = held | (clipped != step)
    stopped = jnp.where(held, clipped, 0)
    return jnp.clip(
        stopped + newton_step(gradient + curvature @ stopped, curvature, held), low, high
    )


def newton_step(gradient: Vector, curvature: Matrix, held: Bool[Array, " free"]) -> Vector:
    """Minimise a quadratic over the coordinates not `held`.

    Gaussian elimination needs no pivoting on a positive definite matrix. Written out, it
    vectorises across lanes, where a LAPACK call for each would cost more than the likelihood.
    """
    matrix = jnp.where(held[:, None] | held[None, :], jnp.eye(gradient.size), curvature)
    right, rows = jnp.where(held, 0, -gradient), []
    if gradient.size > MANY_PARAMETERS:
        return jnp.linalg.solve(matrix, right)
    for _ in range(gradient.size):
        inverse = 1 / matrix[0, 0]
        row, part = matrix[0, 1:] * inverse, right[0] * inverse
        rows.append((row, part))
        matrix, right = (
            matrix[1:, 1:] - jnp.outer(matrix[1:, 0], row),
            right[1:] - matrix[1:, 0] * part,
        )
    step: list[Scalar] = []
    for row, part in reversed(rows):
        step.insert(0, part - sum(row[i] * x for i, x in enumerate(step)))
    return jnp.stack(step) if step else gradient
