"""What happens in one lane after each evaluation, whichever optimiser proposes the steps.

The stepper owns the bounds, the best point so far and the test of convergence.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rlmaps.core.parameters import Scalar
from rlmaps.core.transition import select
from rlmaps.engine.protocol import Evaluation
from rlmaps.inference.optimise.fisher import (
    Vector,
    bounded_newton_step,
    newton_step,
    pressed_to_bound,
)
from rlmaps.parameters.priors import Prior


class Objective(NamedTuple):
    """What a lane fits: `length` steps from `first` on, with a point between `low` and `high`.

    A free coefficient is `scale * linear_width * sinh(point)`. That coordinate is linear near 0,
    so a bound there can be reached, and logarithmic beyond that width, which straightens the ridges
    where only a product of parameters matters.
    """

    first: Any
    length: Any
    coefficients: Any
    scale: Any
    linear_width: Any
    low: Any
    high: Any


class Best(NamedTuple):
    """A lane's best point. `remaining` is what a Newton step from there would gain.

    With priors, `of_data` is the diagonal of the information without them.
    """

    point: Any
    loss: Any
    loglik: Any
    remaining: Any
    gradient: Any
    information: Any
    of_data: Any


class Iterate(NamedTuple):
    objective: Objective
    best: Best
    point: Any
    iterations: Any
    status: Any
    optimizer: Any


RUNNING, DONE, STALLED = 0.0, 1.0, 2.0


class Stepper:
    """An optimiser whose `update` names `information` gets it, with `bounds`. Any other works in
    coordinates without bounds, and gets `value`, `grad` and `value_fn` for a line search."""

    def __init__(self, optimizer: optax.GradientTransformation, priors: tuple[Prior, ...]) -> None:
        self.uses_information = "information" in inspect.signature(optimizer.update).parameters
        self._optimizer, self.priors = optax.with_extra_args_support(optimizer), priors

    def init(self, objective: Objective, point: Vector) -> Any:
        if self.uses_information:
            return self._optimizer.init(point)
        free = _unfold(objective, point)
        return free, self._optimizer.init(free)

    def step(
        self, lane: Iterate, found: Evaluation, tolerance: Scalar, evaluate: Any = None
    ) -> Iterate:
        objective, fresh = lane.objective, lane.iterations == 0
        loss, gradient, information = self._objective(objective, lane.point, found)
        held = pressed_to_bound(gradient, objective.low - lane.point, objective.high - lane.point)
        ridge = 1e-8 * jnp.eye(gradient.size)
        remaining = jnp.abs(0.5 * gradient @ newton_step(gradient, information + ridge, held))
        if not self.uses_information:
            # Such an optimiser comes close to a bound, but never lands on it.
            room = objective.low - lane.point, objective.high - lane.point
            remaining = jnp.abs(
                0.5 * gradient @ bounded_newton_step(gradient, information + ridge, *room)
            )
        loss = jnp.where(jnp.isfinite(loss + remaining), loss, jnp.inf)
        improved = fresh | (loss < lane.best.loss)
        of_data = None
        if self.priors:
            slope = objective.scale * objective.linear_width * jnp.cosh(lane.point)
            of_data = jnp.sum(found.information * jnp.eye(slope.size), axis=0) * slope**2
        here = Best(lane.point, loss, -found.loss, remaining, gradient, information, of_data)
        best = select(improved, here, lane.best)

        state = select(fresh, self.init(objective, lane.point), lane.optimizer)
        status = jnp.where((best.remaining < tolerance) | jnp.isinf(best.loss), DONE, RUNNING)
        if self.uses_information:
            extra = {
                "value": loss,
                "information": information,
                "bounds": (objective.low, objective.high),
            }
            update, state = self._optimizer.update(gradient, state, lane.point, **extra)
            point = jnp.clip(lane.point + update, objective.low, objective.high)
            # At a kink, or in rounding noise, no step helps although the gradient is not 0.
            promised = jnp.abs(best.gradient @ (lane.point - best.point))
            status = jnp.where(~improved & (promised < 0.01 * tolerance), STALLED, status)
        else:
            state = self._unbounded_update(objective, state[0], state[1], loss, gradient, evaluate)
            point = _fold(objective, state[0])
        after = Iterate(objective, best, point, lane.iterations + 1, status, state)
        return select(lane.status == RUNNING, after, lane)._replace(objective=objective)

    def _objective(self, objective: Objective, point: Vector, found: Evaluation) -> Evaluation:
        """The loss, with the priors, and its derivatives in the search coordinates."""
        loss, gradient = found.loss, found.gradient * objective.scale
        information = found.information * jnp.outer(objective.scale, objective.scale)
        if self.priors:
            multiples, low, high = (
                objective.linear_width * jnp.sinh(x) for x in (point, objective.low, objective.high)
            )

            def penalty(x: Vector) -> Scalar:
                each = zip(self.priors, x, objective.scale, low, high, strict=True)
                return -sum((prior.log_density(*at) for prior, *at in each), jnp.zeros(()))

            # The priors are independent, so one product with the Hessian gives its diagonal.
            ones = jnp.ones_like(point)
            (value, change), (_, bend) = jax.jvp(jax.value_and_grad(penalty), (multiples,), (ones,))
            loss, gradient = loss + value, gradient + change
            information = information + jnp.eye(point.size) * jnp.maximum(bend, 0)
        slope = objective.linear_width * jnp.cosh(point)
        return Evaluation(loss, gradient * slope, information * jnp.outer(slope, slope))

    def _unbounded_update(
        self,
        objective: Objective,
        free: Vector,
        state: Any,
        loss: Scalar,
        gradient: Vector,
        evaluate: Callable[[Objective, Vector], Evaluation],
    ) -> tuple[Vector, Any]:
        @jax.custom_jvp
        def loss_at(objective: Objective, point: Vector) -> Scalar:
            return self._objective(objective, point, evaluate(objective, point)).loss

        @loss_at.defjvp
        def _(primals: Any, tangents: Any) -> Any:
            there = self._objective(primals[0], primals[1], evaluate(*primals))
            return there.loss, there.gradient @ tangents[1]

        (gradient,) = jax.vjp(lambda x: _fold(objective, x), free)[1](gradient)
        extra = {
            "value": loss,
            "grad": gradient,
            "value_fn": lambda x: loss_at(objective, _fold(objective, x)),
        }
        update, state = self._optimizer.update(gradient, state, free, **extra)
        return free + update, state


def _fold(objective: Objective, free: Vector) -> Vector:
    """A sine wave between the bounds: unlike a sigmoid it reaches them, with a smooth optimum."""
    middle, half = (objective.high + objective.low) / 2, (objective.high - objective.low) / 2
    return middle + half * jnp.sin(free / half)


def _unfold(objective: Objective, point: Vector) -> Vector:
    middle, half = (objective.high + objective.low) / 2, (objective.high - objective.low) / 2
    return half * jnp.arcsin(jnp.clip((point - middle) / half, -1, 1))
