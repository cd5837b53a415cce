"""Finding the subjects whose choices a fitted model predicts no better than guessing does."""

from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float

from rlmaps.core.model import Model, State, response_of
from rlmaps.core.scans import replay
from rlmaps.core.steps import Step, Steps
from rlmaps.data.trials import Trials
from rlmaps.engine.batches import over_steps
from rlmaps.inference.estimates import Estimates
from rlmaps.parameters.space import Space

AT_CHANCE = "no better than chance"
# The normal quantile for p = 0.001.
_Z = 3.09


def is_at_chance(space: Space, trials: Trials, found: Estimates) -> Bool[np.ndarray, " unit"]:
    """By BIC, unless a likelihood-ratio test rejects chance: BIC asks too much of large models."""
    model, k = space.model_map.model, len(space.free)
    if response_of(model) != "choice" or not k:
        return np.zeros(len(found.loglik), bool)
    loglik, n = found.loglik, trials.n_scored
    chosen = trials.mark("scored") & trials.mark("responded") if model.is_timed else None
    if chosen is not None:
        coefficients = space.coefficients(found.values)
        own = over_steps(_of_choices, space.model_map, trials, coefficients, 1, True)
        loglik = trials.per_unit(np.where(chosen, own.get("loglik", np.nan), 0))
        n = trials.per_unit(1 * chosen)
    if "available" in trials.columns:
        offered = np.log(trials.columns["available"].sum(axis=1))
        guessing = -trials.per_unit(offered * (trials.mark("scored") if chosen is None else chosen))
    else:
        guessing = -n * np.log(trials.design.n_actions)
    # The chi-squared quantile of Wilson & Hilferty (1931), which spares importing SciPy.
    critical = k * (1 - 2 / (9 * k) + _Z * np.sqrt(2 / (9 * k))) ** 3
    return 2 * (loglik - guessing) <= np.minimum(k * np.log(np.maximum(n, 1)), critical)


def _of_choices(model: Model, steps: Steps) -> dict[str, Float[Array, " step"]]:
    """Leaving their times aside. A response that cannot do so gives nothing."""

    def report(model: Model, state: State, response: Any, step: Step) -> dict[str, Array]:
        if hasattr(response, "log_prob_untimed"):
            return {"loglik": response.log_prob_untimed(step.choice)}
        return (
            {"loglik": response.choice.log_prob(step.choice)} if hasattr(response, "choice") else {}
        )

    return replay(model, steps, report)
