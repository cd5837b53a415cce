"""Weighted least squares for continuous responses, by the same search as a likelihood.

A step's `weight` multiplies its squared error. It is not a precision, so standard errors are
sandwich estimates, and noise levels and `loglik` come from the unweighted likelihood afterwards.
"""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from rlmaps.core import transition
from rlmaps.core.model import State, response_of
from rlmaps.core.parameters import Scalar, parameter
from rlmaps.core.parts import Wrapper
from rlmaps.core.responses import Information, Normal, Response
from rlmaps.core.scans import expected_responses
from rlmaps.core.steps import Step
from rlmaps.data.trials import Trials
from rlmaps.engine.batches import idle_parameters
from rlmaps.errors import RlmapsError
from rlmaps.inference.estimates import Estimates, Method
from rlmaps.inference.optimise.driver import plan, run
from rlmaps.inference.optimise.search import Optima, Search
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Space


class _Squared(Response):
    mean: Scalar
    weight: Scalar
    curvature: Scalar

    def log_prob(self, value: Scalar) -> Scalar:
        return -0.5 * self.weight * (value - self.mean) ** 2

    def sample(self, key: PRNGKeyArray) -> Array:
        raise NotImplementedError("a loss has no samples")

    def information(self) -> Information:
        return [(self.mean, self.curvature)]


class _Squares(Wrapper):
    """At `of_scores` = 1 its information is the sandwich's filling, from the same compiled code."""

    of_scores: Scalar = parameter(0, 1, fixed=0.0)

    def predict(self, state: State, step: Step) -> _Squared:
        response = transition.predict(self.base, state, step)
        if not isinstance(response, Normal):
            raise RlmapsError("Least squares needs a continuous response, with rl.Normal noise.")
        weight = step.scaled_weight
        filling = (weight * (step.observed - response.mean)) ** 2
        return _Squared(response.mean, weight, jnp.where(self.of_scores > 0, filling, weight))


def _with_sandwich(switch: np.ndarray, search: Search, optima: Optima) -> Optima:
    scores = dataclasses.replace(search, coefficients=search.coefficients + switch)
    # The ridge keeps a flat direction flat, where both matrices are singular.
    ridge = 1e-10 * np.eye(optima.values.shape[1])
    bread, filling = (
        np.nan_to_num(x) + ridge for x in (optima.curvature, scores.information(optima.values))
    )
    filling += 1e-13 * filling * np.eye(len(ridge))
    return optima._replace(curvature=bread @ np.linalg.solve(filling, bread))


def least_squares(space: Space, trials: Trials, fitting: Method) -> Estimates:
    observed = trials.columns[response_of(space.model_map.model)]
    if observed.dtype.kind != "f":
        raise RlmapsError("Least squares needs a continuous response. Fit choices by mle or map.")
    scored = trials.mark("scored")
    weights = trials.columns.get("weight", 1.0) * scored
    total = np.maximum(trials.per_unit(weights), 1e-300)
    count = np.maximum(trials.n_scored, 1)
    centred = observed - trials.per_step(trials.per_unit(observed * scored) / count)
    variance = trials.per_unit(centred**2 * scored) / count
    # This makes the loss about as large as a log-likelihood, which the tolerances assume.
    factor = count / total / np.where(variance > 0, variance, 1)
    weighted = trials.with_columns(
        observed=observed, scaled_weight=weights * trials.per_step(factor)
    )

    noises = idle_parameters(expected_responses, space, trials)
    wrapped = ParameterMap(_Squares(space.model_map.model), trials.design)
    of_means = space.holding(noises, wrapped)
    sandwich = functools.partial(_with_sandwich, np.array(wrapped.names) == "of_scores")
    means = run(of_means, plan(of_means, weighted, fitting), fitting, amend=sandwich)
    of_noises = space.holding(of_means.free)
    fitted = np.flatnonzero(~np.isnan(means.loglik))
    rest = plan(of_noises, trials, dataclasses.replace(fitting, starts=1))
    rest.coefficients[:, [space.model_map.names.index(name) for name in of_means.free]] = (
        means.values
    )
    noise = run(of_noises, rest, fitting, fitted)
    order = [(*of_means.free, *noises).index(name) for name in space.free]
    return dataclasses.replace(
        noise,
        values=np.hstack([means.values, noise.values])[:, order],
        errors=np.hstack([means.errors, noise.errors])[:, order],
        ends=np.hstack([means.ends, noise.ends])[:, order],
        converged=means.converged & noise.converged,
        flags=np.array(
            ["; ".join(filter(None, x)) for x in zip(means.flags, noise.flags, strict=True)], object
        ),
        extra={"loss": -2 * means.loglik / factor / total},
    )
