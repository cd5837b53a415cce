"""One step of one subject. Likelihoods, latents, fits and simulations all go through here."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from rlmaps.core.checks import call, conform, is_float, method_name
from rlmaps.core.model import Model, State, outcomes_of, responses_of
from rlmaps.core.parameters import Scalar, values_of, with_values
from rlmaps.core.responses import Choice
from rlmaps.core.steps import DEADLINE, OF_PARAMETER, Design, Step
from rlmaps.errors import ModelError, listing


def select(condition: Any, if_true: State, if_false: State) -> State:
    """`jnp.where` over a state, which costs nothing when the condition is a constant."""
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def initial_state(model: Model, design: Design, key: PRNGKeyArray | None = None) -> State:
    """The model's starting state, in the precision of its parameters."""
    values = values_of(model)
    if unset := [name for name, value in values.items() if value is None]:
        raise ModelError(f"The model has no value for {listing(unset)}. Use model.replace(...).")
    dtype = jnp.result_type(float, *values.values())
    try:
        state = call(model, "init", design, key)
    except ModelError:
        if key is not None:
            raise
        # A model that always draws its start is fitted from one such draw.
        state = call(model, "init", design, jax.random.key(0))
    try:
        return jax.tree.map(lambda x: jnp.asarray(x, dtype if is_float(x) else None), state)
    except TypeError as error:
        name = method_name(model, "init")
        raise ModelError(f"{name} must return arrays, or a tuple or dict of them.") from error


def _with_columns(model: Model, step: Step) -> Model:
    """With the values of those parameters that the step has a column for."""
    names = (name for name in step.columns if name.startswith(OF_PARAMETER))
    values = {name.removeprefix(OF_PARAMETER): step.columns[name] for name in names}
    return with_values(model, values) if values else model


def restart(model: Model, state: State, step: Step, key: PRNGKeyArray | None = None) -> State:
    """The state that the step begins with."""
    own = _with_columns(model, step)
    if (starting := own._starting_at(step)) is not None or own is not model:
        is_afresh = (step.trial == 0) & step.first
        return select(is_afresh, initial_state(starting or own, step.design, key), state)
    if step.reset is False:
        return state
    return select(step.reset, initial_state(model, step.design, key), state)


def predict(model: Model, state: State, step: Step) -> Any:
    """The distribution of the response, among the actions on offer."""
    unseen = {*responses_of(model), *outcomes_of(model)}
    response = call(model, "predict", state, step.without(unseen))
    name = method_name(model, "predict")
    if not hasattr(response, "log_prob"):
        raise ModelError(
            f"{name} must return a distribution, such as rl.Choice(logits) or rl.Normal(mean, sd)."
        )
    if not isinstance(response, Choice):
        return response
    if response.weights.shape != (step.design.n_actions,):
        raise ModelError(
            f"{name} must give Choice one number for each action, shape "
            f"({step.design.n_actions},), but gave shape {response.weights.shape}."
        )
    return response.among(step.available) if "available" in step.columns else response


def score(model: Model, response: Any, step: Step) -> Scalar:
    """The log-likelihood of the response, whether or not the step is scored."""
    values = tuple(getattr(step, name) for name in responses_of(model))
    log_prob = call(response, "log_prob", values if model.is_timed else values[0])
    if jnp.shape(log_prob) != ():
        raise ModelError(
            f"{method_name(model, 'predict')} must describe one response, "
            f"but its log_prob has shape {jnp.shape(log_prob)}."
        )
    if DEADLINE in step.columns:
        return _with_deadline(response, step, log_prob)
    if "untimed" not in step.columns:
        return log_prob
    if not hasattr(response, "log_prob_untimed"):
        raise ModelError(
            f"An action has no reaction times, so {type(response).__name__} needs a method "
            'log_prob_untimed(choice). Or say --unscored "missing(rt)" to leave such trials out.'
        )
    untimed = call(response, "log_prob_untimed", step.choice)
    return jnp.where(step.untimed[step.choice], untimed, log_prob)


def _with_deadline(response: Any, step: Step, log_prob: Scalar) -> Scalar:
    """Without a press, the subject was too slow, or had chosen an action that needs none."""
    if not hasattr(response, "log_prob_no_press"):
        raise ModelError(
            f"With a deadline, {type(response).__name__} needs a method "
            "log_prob_no_press(deadline, untimed). Or say --deadline none."
        )
    untimed = step.columns.get("untimed")
    has_press = step.responded if untimed is None else step.responded & ~untimed[step.choice]
    no_press = call(response, "log_prob_no_press", step.columns[DEADLINE], untimed)
    return select(has_press, log_prob, no_press)


def draw(model: Model, response: Any, key: PRNGKeyArray) -> dict[str, Any]:
    """A sample of the response, by its columns."""
    drawn = call(response, "sample", key)
    return dict(zip(responses_of(model), drawn if model.is_timed else [drawn], strict=True))


def learn(model: Model, state: State, step: Step) -> State:
    """The state that the step leaves."""
    model = _with_columns(model, step)
    for method, applies in (("update", step.teaches), ("remember", step.responded)):
        after = call(model, method, state, step)
        if after is not state:
            state = select(applies, conform(after, state, model, method), state)
    return state
