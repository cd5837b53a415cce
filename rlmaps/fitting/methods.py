"""The ways to fit, by name."""

from rlmaps.core.space import Space
from rlmaps.data.resident import Fittable
from rlmaps.data.table import Table
from rlmaps.data.trials import Trials
from rlmaps.errors import RlmapsError, unknown
from rlmaps.fitting.driver import Estimates, Method, plan, run
from rlmaps.fitting.least_squares import least_squares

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


def estimate(space: Space, trials: Fittable, how: Method, table: Table | None = None) -> Estimates:
    """Formulas read their columns from the user's `table`."""
    if how.method not in METHODS:
        raise unknown("method", how.method, METHODS)
    if how.priors and how.method not in ("map", "nuts"):
        raise RlmapsError(f"{METHODS[how.method].capitalize()} uses no priors. Add --method map.")
    if how.formula and how.method not in POOLING:
        raise RlmapsError("A formula needs a population. Add --method em, or use `sample`.")
    if how.method in ON_DEVICE:
        return run(space, plan(space, trials, how), how)
    assert isinstance(trials, Trials)
    if how.method == "em":
        from rlmaps.bayes.empirical import empirical_bayes

        return empirical_bayes(space, trials, how, table)
    if how.method == "nuts":
        from rlmaps.bayes.cohorts import posterior_means

        return posterior_means(space, trials, how, table)
    return least_squares(space, trials, how)


def refuse_pooling(how: Method, analysis: str) -> None:
    if how.method in POOLING:
        raise RlmapsError(
            f"{analysis} fits each data set by itself, which --method {how.method} does not."
        )
