"""The hierarchical Gaussian filter as hBayesDM has it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rlmaps.builtin.models.volatility import Belief, BinaryHgf, TopLevel
from rlmaps.core.parameters import Scalar
from rlmaps.core.responses import Choice
from rlmaps.core.steps import Design, Step

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials


class ClassicTopLevel(TopLevel):
    """Here the update is the original one, under which T can turn negative. T' has D from v and no
    max, and takes the place of P in v'.
    """

    def revised(self, tonic: Scalar, before: Belief, after: Belief) -> Belief:
        predicted = jnp.exp(self.meta_volatility) + before.volatility_variance
        slope, curvature = self.evidence(tonic, before.volatility, before, after)
        variance = predicted / (1 + predicted * curvature)
        volatility = before.volatility + variance * slope
        return after._replace(volatility=volatility, volatility_variance=variance)


class LaggingHgf(BinaryHgf):
    """Here h is not limited, and a missed trial teaches nothing. A choice follows the belief from
    before the previous outcome, so the first choice is not scored.
    """

    top: TopLevel = ClassicTopLevel()

    cues = ()

    def log_odds(self, belief: Belief) -> Scalar:
        return belief.mean

    def init(self, design: Design, key: PRNGKeyArray | None) -> Any:
        return (super().init(design, key),) * 2

    def predict(self, state: Any, step: Step) -> Choice:
        return super().predict(state[0], step)

    def update(self, state: Any, step: Step) -> Any:
        return state[1], super().update(state[1], step)

    def latents(self, state: Any, step: Step) -> Mapping[str, Array]:
        return super().latents(state[1], step)

    def prepare(self, trials: "Trials") -> "Trials":
        taught = np.cumsum(trials.mark("teaches")) - trials.mark("teaches")
        at_start = np.maximum.accumulate(taught * trials.afresh)
        return (
            super().prepare(trials).with_columns(scored=trials.mark("scored") & (taught > at_start))
        )
