"""Choosing a network's size and penalty, and training it. Only scored steps count."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.builtin.models.network import TRAITS, Network, Weights
from rlmaps.core.model import Model, as_role
from rlmaps.data.quarters import usual_split
from rlmaps.data.trials import Trials
from rlmaps.engine.batches import step_logliks
from rlmaps.errors import DataError, RlmapsError
from rlmaps.inference.estimates import Estimates, Method
from rlmaps.inference.network.descent import Learned, blank, descend
from rlmaps.inference.network.streams import Seen, Streams
from rlmaps.inference.nuts.posterior import Posterior
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Space
from rlmaps.problem.definition import Problem
from rlmaps.runtime.chunks import at_least, side_by_side, tell

# The first size chooses the penalty, which is the precision of a normal prior on each weight.
SIZES, PENALTIES = (16, 8, 32), (4.0, 15.0, 60.0, 250.0, 2000.0)
_FEWEST_STEPS = 20


def with_weights(problem: Problem, fitting: Method) -> Problem:
    assert isinstance(problem.model, Network)
    _refuse_constraints(problem.space)
    network = trained(problem.model, problem.trials, fitting)[0]
    space = Space(ParameterMap(network, problem.trials.design), {})
    return dataclasses.replace(problem, model=network, space=space)


def _refuse_constraints(space: Space) -> None:
    if len(space.free) < TRAITS or space.bounds:
        raise RlmapsError("A network's traits cannot be fixed or bounded.")


def trained(
    network: Network, trials: Trials, fitting: Method, reader: Model | None = None
) -> tuple[Network, float]:
    """It reads the cues of the `reader`, or else its own. With it comes the log-likelihood that
    chose its settings, which is of the trials' `usual_split`."""
    checked = usual_split(trials)[trials.steps_of(trials.usable)]
    trials, seed = trials.take(trials.usable), at_least(0, fitting.seed, "seed")
    if trials.n_scored.sum() < _FEWEST_STEPS or not checked.any():
        raise DataError("There are too few scored trials to train a network.")
    network = dataclasses.replace(network, scales=_scales(reader or network, trials), weights=None)
    seen = Seen.of(network, trials, fitting.threads)

    def fitted(streams: Streams, size: int, penalty: float) -> tuple[Learned, float]:
        return descend(blank(streams, size, seed), streams, len(trials.labels), penalty, seed)

    trying, scores = seen.streams(checked, seed), dict[tuple[int, float], float]()

    def best_with(settings: list[tuple[int, float]]) -> tuple[int, float]:
        works = [functools.partial(fitted, trying, *each) for each in settings]
        found = side_by_side(works, fitting.threads, "Training", fitting.quiet)
        scores.update(
            {x: np.nan_to_num(y[1], nan=-np.inf) for x, y in zip(settings, found, strict=True)}
        )
        return max(scores, key=scores.__getitem__)

    _, penalty = best_with([(SIZES[0], x) for x in PENALTIES])
    size, penalty = best_with([(x, penalty) for x in SIZES[1:]])
    tell([f"The network has {size} units, and a penalty of {penalty:g}."], fitting.quiet)
    weights = fitted(seen.streams(np.zeros_like(checked), seed), size, penalty)[0].weights
    return dataclasses.replace(network, weights=weights), scores[size, penalty]


def _scales(reader: Model, trials: Trials) -> tuple[tuple[str, float, float], ...]:
    names = [as_role(x).name for x in reader.cues] + ["reward"]
    scales = []
    for name in (x for x in names if x in trials.columns and x != "stimulus"):
        counts = trials.mark("scored") & (trials.mark("teaches") | (name != "reward"))
        if (values := trials.columns[name][counts].astype(float)).ndim == 1 and len(values):
            # One jackpot must not shrink all other rewards to nothing.
            usual = np.clip(values, *np.quantile(values, [0.005, 0.995]))
            scales.append((name, float(usual.mean()), float(usual.std() or values.std() or 1)))
    return tuple(scales)


def traits_of(network: Network, trials: Trials, fitting: Method) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's posterior means and standard deviations; those of the prior if it is refused."""
    assert isinstance(network.weights, Weights)
    usable, seed = trials.usable, at_least(0, fitting.seed, "seed")
    seen = Seen.of(network, trials.take(usable), fitting.threads)
    network.require_fit(seen.inputs.shape[1], trials.design)
    streams = seen.streams(np.zeros(len(seen.inputs), bool), seed)
    learned, _ = descend(network.weights, streams, len(usable), None, seed)
    means, log_sds = np.zeros((2, len(trials.labels), TRAITS))
    means[usable], log_sds[usable] = learned.means, learned.log_sds
    return means, np.exp(log_sds)


def estimates_of(space: Space, trials: Trials, fitting: Method) -> Estimates:
    network = space.model_map.model
    assert isinstance(network, Network)
    network.require_weights()
    _refuse_constraints(space)
    means, sds = traits_of(network, trials, fitting)
    loglik = trials.per_unit(step_logliks(space.model_map, trials, means, fitting.threads))
    ends = means[..., None] + np.multiply.outer(sds, special.ndtri([0.025, 0.975]))
    return Estimates(
        means, sds, ends, loglik, np.isfinite(loglik), np.full(len(means), "", object), {}
    )


def posterior_of(network: Network, trials: Trials, fitting: Method) -> Posterior:
    """A few draws of the traits, and more if some unit's are still to be learned."""
    means, sds = traits_of(network, trials, fitting)
    half: Float[np.ndarray, "draw unit trait"] = np.random.default_rng(fitting.seed).normal(
        size=(32 if trials.refusals else 4, *means.shape)
    )
    space = Space(ParameterMap(network, trials.design), {})
    return Posterior(space, trials, (means + sds * np.concatenate([half, -half]))[None])
