"""Pure functions of a model and one subject's steps, for use under `jit`, `vmap` and `grad`."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rlmaps.core import transition
from rlmaps.core.checks import call, method_name
from rlmaps.core.dependencies import dependencies
from rlmaps.core.model import Model, State, outcomes_of, response_of
from rlmaps.core.parameters import Scalar
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Step, Steps
from rlmaps.errors import ModelError


def replay(model: Model, steps: Steps, report: Callable[[Model, State, Any, Step], Any]) -> Any:
    """`report(model, state, response, step)` for each step, given the real history."""

    def body(state: State, columns: dict[str, Array]) -> tuple[State, Any]:
        step = Step(columns, steps.design)
        state = transition.restart(model, state, step)
        response = transition.predict(model, state, step)
        return transition.learn(model, state, step), report(model, state, response, step)

    return jax.lax.scan(body, transition.initial_state(model, steps.design), steps.columns)[1]


def step_log_likelihoods(model: Model, steps: Steps) -> Float[Array, " step"]:
    """The log-likelihood of each response, and 0 where a step is not scored."""

    def report(model: Model, state: State, response: Any, step: Step) -> Scalar:
        return transition.select(step.scored, transition.score(model, response, step), 0.0)

    return replay(model, steps, report)


def log_likelihood(model: Model, steps: Steps) -> Scalar:
    """The log-likelihood of one subject's responses.

    >>> import rlmaps as rl
    >>> model = rl.model("delta", learning_rate=0.5, inverse_temperature=2.0)
    >>> steps = rl.Steps.of(actions=2, choice=[0, 0], reward=[1.0, 0.0])
    >>> round(float(rl.log_likelihood(model, steps)), 4)
    -1.0064
    """
    return step_log_likelihoods(model, steps).sum()


def expected_responses(model: Model, steps: Steps) -> dict[str, Float[Array, " step"]]:
    """`expected` is the chance of the first action, or the mean of a response that has one."""

    def report(model: Model, state: State, response: Any, step: Step) -> dict[str, Array]:
        response = getattr(response, "choice", response)
        if isinstance(response, Choice):
            return {"expected": response.probabilities[0]}
        return {"expected": jnp.asarray(getattr(response, "mean", jnp.nan))}

    return replay(model, steps, report)


def step_latents(model: Model, steps: Steps) -> dict[str, Float[Array, "step ..."]]:
    """The model's latents at each step, with `loglik` and, for choices, `probability`.

    `loglik` is NaN where a step is not scored. So is a latent on a step that lacks the response
    or outcome which it is computed from.
    """

    def report(model: Model, state: State, response: Any, step: Step) -> dict[str, Array]:
        latents = call(model, "latents", state, step)
        if not isinstance(latents, Mapping):
            raise ModelError(f"{method_name(model, 'latents')} must return a dict of arrays.")
        log_prob = transition.score(model, response, step)
        reported = {name: jnp.asarray(value, log_prob.dtype) for name, value in latents.items()}
        for name, needs in _needs(model, state, step).items():
            for mark in needs:
                reported[name] = transition.select(getattr(step, mark), reported[name], jnp.nan)
        if isinstance(response, Choice):
            reported.setdefault("probability", response.probabilities)
        reported["loglik"] = transition.select(step.scored, log_prob, jnp.nan)
        # JAX would sort the keys of a plain dict.
        return collections.OrderedDict(reported)

    return replay(model, steps, report)


def _needs(model: Model, state: State, step: Step) -> dict[str, list[str]]:
    """For each latent, the marks that must hold for its inputs to be real and not fillers."""
    marks = dict.fromkeys(outcomes_of(model), "teaches") | {response_of(model): "responded"}

    def latents(columns: dict[str, Array]) -> dict[str, Array]:
        return dict(model.latents(state, Step({**step.columns, **columns}, step.design)))

    late = {name: step.columns[name] for name in sorted(marks) if name in step.columns}
    traced, shapes = jax.make_jaxpr(latents, return_shape=True)(late)
    sources = dependencies(traced.jaxpr, [{marks[name]} for name in late])
    return {name: sorted(found) for name, found in zip(sorted(shapes), sources, strict=True)}
