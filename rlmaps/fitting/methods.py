"""The ways to fit, by name."""

from rlmaps.core.space import Space
from rlmaps.data.trials import Trials
from rlmaps.errors import RlmapsError, unknown
from rlmaps.fitting.driver import Estimates, Method, plan, run
from rlmaps.fitting.least_squares import least_squares

METHODS = {
    "mle": "maximum likelihood",
    "map": "maximum a posteriori",
    "wls": "weighted least squares",
}


def estimate(space: Space, trials: Trials, how: Method) -> Estimates:
    if how.method not in METHODS:
        raise unknown("method", how.method, METHODS)
    if how.priors and how.method != "map":
        raise RlmapsError(f"{METHODS[how.method].capitalize()} uses no priors. Add --method map.")
    if how.method == "wls":
        return least_squares(space, trials, how)
    return run(space, plan(space, trials, how), how)
