"""What a model expects on each step of the real history, and how its parameters move that."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from rlmaps.core import transition
from rlmaps.core.model import Model, State, responses_of
from rlmaps.core.scans import replay
from rlmaps.core.steps import Step, Steps
from rlmaps.data.trials import Trials
from rlmaps.engine.batches import Coefficients, over_steps
from rlmaps.parameters.space import Space

# Their noise is allowed for exactly, and widens a range by 3%.
_DRAWS = 16


class Forecast(NamedTuple):
    """The responses that each step might have had, with the real one last.

    They are all the actions where a model only chooses, and otherwise draws. `scores` are the
    slopes of their log-likelihoods. A real response varies around the mean of these with
    `inflation` times their variance. An action that has no reaction time gets the mean one.
    """

    responses: dict[str, Float[np.ndarray, "step possible+1"]]
    chances: Float[np.ndarray, "step possible"]
    scores: Float[np.ndarray, "step possible+1 free"]
    inflation: float


def possibilities(model: Model, trials: Trials) -> int:
    return trials.design.n_actions if responses_of(model) == ["choice"] else _DRAWS


def forecast(
    space: Space, trials: Trials, coefficients: Coefficients, threads: int | None, seed: int
) -> Forecast:
    model_map, count = space.model_map, possibilities(space.model_map.model, trials)
    is_drawn = responses_of(model_map.model) != ["choice"]
    if is_drawn:
        possible = over_steps(_draws, model_map, trials, coefficients, threads, True, seed)
    else:
        possible = {"choice": np.tile(np.arange(count, dtype="i4"), (trials.starts[-1], 1))}
    responses = {name: np.column_stack([x, trials.columns[name]]) for name, x in possible.items()}
    trials = trials.with_columns(**{f"_{name}": x for name, x in responses.items()})

    def logliks(at: Coefficients) -> np.ndarray:
        return over_steps(_logliks, model_map, trials, at, threads, True)["loglik"]

    # Differences need no second compilation, and work for any model. Only the span of the scores
    # is used, so they are not divided by the step. That goes toward 0, away from most bounds.
    here = logliks(coefficients)
    free = coefficients[:, [model_map.names.index(name) for name in space.free]]
    steps = np.where(free > 0, -1e-6, 1e-6) * np.maximum(np.abs(free), 1e-2)
    scores = np.empty((*here.shape, len(space.free)))
    for i, alone in enumerate(np.eye(len(space.free))):
        change = space.coefficients(free + steps * alone) - space.coefficients(free)
        with np.errstate(invalid="ignore"):
            scores[..., i] = logliks(coefficients + change) - here
    scores[~np.isfinite(scores)] = 0
    if "untimed" in trials.columns:
        is_untimed = trials.columns["untimed"][0][responses["choice"]]
        usual = trials.columns["rt"][trials.timed].mean()
        responses["rt"] = np.where(is_untimed, usual, responses["rt"])
    if is_drawn:
        chances = np.full((len(here), count), 1 / count)
        return Forecast(responses, chances, scores, (count + 1) / (count - 1))
    return Forecast(responses, np.exp(here[:, :-1]), scores, 1.0)


def _draws(model: Model, steps: Steps, key: PRNGKeyArray) -> dict[str, Array]:
    def report(model: Model, state: State, response: Any, step: Step) -> dict[str, Array]:
        keys = jax.random.split(jax.random.fold_in(key, step.columns["_index"]), _DRAWS)
        return jax.vmap(lambda own: transition.draw(model, response, own))(keys)

    index = jnp.arange(len(steps.columns["trial"]))
    return replay(model, Steps(steps.columns | {"_index": index}, steps.design), report)


def _logliks(model: Model, steps: Steps) -> dict[str, Array]:
    def report(model: Model, state: State, response: Any, step: Step) -> dict[str, Array]:
        def score(instead: dict[str, Array]) -> Array:
            return transition.score(model, response, Step({**step.columns, **instead}, step.design))

        possible = {name: step.columns[f"_{name}"] for name in responses_of(model)}
        return {"loglik": jax.vmap(score)(possible)}

    return replay(model, steps, report)
