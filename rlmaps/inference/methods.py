"""The ways to fit, by name."""

import dataclasses

from rlmaps.builtin.models.network import Network
from rlmaps.data.resident import Fittable
from rlmaps.data.table import Table
from rlmaps.data.trials import Trials
from rlmaps.engine.protocol import MANY_PARAMETERS
from rlmaps.errors import RlmapsError, unknown
from rlmaps.inference.copies import with_copies_in_order
from rlmaps.inference.estimates import Estimates, Method
from rlmaps.inference.optimise.driver import plan, run
from rlmaps.inference.optimise.least_squares import least_squares
from rlmaps.parameters.space import Space
from rlmaps.problem.definition import Problem

METHODS = {
    "mle": "maximum likelihood",
    "map": "maximum a posteriori",
    "wls": "weighted least squares",
    "em": "empirical Bayes",
    "nuts": "hierarchical posterior means",
}
POOLING = ("em", "nuts")
# These need no column on the host.
ON_DEVICE = ("mle", "map")


def estimate(
    space: Space, trials: Fittable, fitting: Method, table: Table | None = None
) -> Estimates:
    """Formulas read their columns from the user's `table`."""
    if fitting.method not in METHODS:
        raise unknown("method", fitting.method, METHODS)
    if fitting.priors and fitting.method not in ("map", *POOLING):
        name = METHODS[fitting.method].capitalize()
        raise RlmapsError(f"{name} uses no priors. Add --method map.")
    if fitting.correlations and fitting.method not in POOLING:
        raise RlmapsError("Correlations are of a population. Add --method em.")
    if isinstance(space.model_map.model, Network):
        from rlmaps.inference.network.training import estimates_of

        assert isinstance(trials, Trials)
        return estimates_of(space, trials, fitting)
    if fitting.method in POOLING and not space.free:
        found = estimate(
            space,
            trials,
            dataclasses.replace(fitting, method="mle", priors=None, correlations=False),
        )
        return dataclasses.replace(
            found, extra={"log_evidence": found.loglik, "ibic": -2 * found.loglik}
        )
    if fitting.method in ON_DEVICE:
        return with_copies_in_order(space, run(space, plan(space, trials, fitting), fitting))
    assert isinstance(trials, Trials)
    if fitting.method == "em":
        from rlmaps.inference.empirical.estimates import empirical_bayes

        return empirical_bayes(space, trials, fitting, table)
    if fitting.method == "nuts":
        from rlmaps.inference.nuts.cohorts import posterior_means

        return posterior_means(space, trials, fitting, table)
    return least_squares(space, trials, fitting)


def can_pool(space: Space) -> bool:
    """Whether a default may rest on a population. That of a network would take too long."""
    return len(space.free) <= MANY_PARAMETERS and not isinstance(space.model_map.model, Network)


def ready(problem: Problem, fitting: Method) -> Problem:
    """The same problem, unless its model is a network that has no weights yet."""
    if not isinstance(problem.model, Network) or problem.model.weights is not None:
        return problem
    from rlmaps.inference.network.training import with_weights

    return with_weights(problem, fitting)


def refuse_pooling(fitting: Method, analysis: str) -> None:
    if fitting.method in POOLING:
        raise RlmapsError(
            f"{analysis} fits each data set by itself, which --method {fitting.method} does not."
        )
