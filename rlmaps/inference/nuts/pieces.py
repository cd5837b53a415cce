"""The fast likelihood and the default hierarchy, for use inside one's own NumPyro model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float

from rlmaps.core.keywords import public
from rlmaps.data.dataset import Data, read
from rlmaps.data.options import ReadOptions
from rlmaps.data.trials import Units
from rlmaps.errors import RlmapsError, listing
from rlmaps.inference.episodes import Episodes, split_at_resets
from rlmaps.inference.nuts.hierarchy import Stated
from rlmaps.inference.population import SPREAD
from rlmaps.parameters.links import Link
from rlmaps.parameters.priors import declared_prior
from rlmaps.parameters.space import Constraints, Pooled
from rlmaps.problem.catalogue import ModelLike
from rlmaps.problem.definition import Problem


@dataclasses.dataclass(frozen=True)
class SubjectLikelihood:
    """Call it with each free parameter, as one value or one for each row of `subjects`."""

    subjects: pd.DataFrame
    links: dict[str, Link]
    _episodes: Episodes
    _unit_of_episode: Units
    _priors: dict[str, Stated]

    def __call__(self, **parameters: ArrayLike) -> Float[Array, " subject"]:
        if jnp.zeros(()).dtype != np.float64:
            raise RlmapsError("The likelihood needs 64 bits. Call numpyro.enable_x64() first.")
        if parameters.keys() != self.links.keys():
            raise RlmapsError(
                f"The likelihood takes {listing(self.links)}, not {listing(parameters)}."
            )
        count, unit = len(self.subjects), self._unit_of_episode
        values = jnp.stack(
            [jnp.broadcast_to(jnp.asarray(parameters[name], float), count) for name in self.links]
        )
        # Here the data would be constants, and XLA aborts on a constant passed to a fused loop.
        never = jnp.isnan(values[0, 0]) & (values[0, 0] > 0)
        episodes = jax.tree.map(lambda x: jnp.where(never, jnp.ones_like(x), x), self._episodes)
        return jax.ops.segment_sum(episodes(values[:, unit]), unit, count, indices_are_sorted=True)

    def hierarchy(self, name: str, shift: ArrayLike = 0.0) -> Float[Array, " subject"]:
        """Declare the default non-centred hierarchy for a parameter, and return subjects' values.

        Args:
            shift: added to each subject on the link's scale, for effects of one's own.
        """
        import numpyro
        from numpyro.distributions import HalfNormal, Normal

        link = self.links[name]
        mean = numpyro.sample(f"{name}_mean", Normal())
        if name in self._priors:
            declared = self._priors[name].log_density(mean[None]) - Normal().log_prob(mean)
            numpyro.factor(f"{name}_prior", declared)
        sd = numpyro.sample(f"{name}_sd", HalfNormal(SPREAD * link.width))
        z = numpyro.sample(f"{name}_z", Normal().expand([len(self.subjects)]).to_event())
        numpyro.deterministic(f"{name}_group", link(mean))
        return numpyro.deterministic(name, link(mean + (sd * z + shift) / link.width))


@public
def likelihood(
    model: ModelLike,
    data: Data,
    *,
    fix: Mapping[str, float] | None = None,
    free: str | Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    **reading: Unpack[ReadOptions],
) -> SubjectLikelihood:
    """Each subject's log-likelihood as a JAX function, with its gradient from one forward pass.

    It works under `jit`, `vmap` and one `grad`. Subjects that `fit` would refuse are left out.
    """
    problem = Problem.of(
        model, read(data, **reading), Constraints(fix=fix, free=free, bounds=bounds)
    )
    space, trials = problem.space, problem.trials.take(problem.trials.usable)
    pieces, unit = split_at_resets(trials)
    with jax.enable_x64(True):
        episodes: Any = Episodes.of(space.model_map, space.free, space.fixed, pieces)
    links = dict(zip(space.free, space.links(Pooled(trials)), strict=True))
    priors = {
        name: Stated(declared, (0,), np.array([1 / scale]), links[name])
        for name, scale in zip(space.free, space.ranges(Pooled(trials), 1).scale[0], strict=True)
        if (declared := declared_prior(space, name)) is not None
    }
    return SubjectLikelihood(trials.labels, links, episodes, unit, priors)
