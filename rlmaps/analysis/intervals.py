"""Intervals that hold near a bound, where standard errors do not."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from jaxtyping import Float
from scipy import special

from rlmaps.analysis.profiles import profile_ends
from rlmaps.analysis.refitting import Rival, refits
from rlmaps.data.dataset import Data, read
from rlmaps.data.options import as_tuple
from rlmaps.errors import RlmapsError, unknown
from rlmaps.inference.fit import Fit, FitOptions, split_options
from rlmaps.inference.methods import refuse_pooling
from rlmaps.parameters.space import PerUnit, Space
from rlmaps.problem.catalogue import ModelLike, TaskLike
from rlmaps.problem.definition import Problem
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, tell
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.experiments import Experiment, experiment_for, model_map_on

KINDS = ("profile", "bootstrap")


@placed
def intervals(
    model: ModelLike,
    data: Data,
    *,
    kind: str = "profile",
    level: float = 0.95,
    only: str | Sequence[str] | None = None,
    simulations: int = 200,
    simulate_in: TaskLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[FitOptions],
) -> Result:
    """Fit the model, and give each parameter with `<parameter>_low` and `<parameter>_high`.

    Args:
        kind: "profile", for the outermost values that a likelihood-ratio test does not reject;
            or "bootstrap", for bias-corrected quantiles of refits to `simulations` from each fit.
        level: the share of true values that the intervals should cover.
        only: the parameters that get an interval; all free ones by default.
        simulate_in, settings: for the bootstrap, as in `check`.

    Other keywords are those of `fit`.
    """
    constraints, fitting, reading = split_options(options)
    refuse_pooling(fitting, "`intervals`")
    if kind not in KINDS:
        raise unknown("kind of interval", kind, KINDS)
    if not 0 < level < 1:
        raise RlmapsError(f"level must lie between 0 and 1, not {level}.")
    if kind == "profile" and fitting.method != "mle":
        raise RlmapsError(
            "A profile is of the likelihood alone. Use --method mle, or --kind bootstrap."
        )
    problem = Problem.of(model, read(data, **reading), constraints)
    free = problem.space.free
    for name in set(as_tuple(only)) - set(free):
        raise unknown("free parameter", name, free)
    names = as_tuple(only) or free
    experiment = experiment_for([problem], simulate_in, settings) if kind == "bootstrap" else None
    tell(problem.trials.understood, fitting.quiet)
    fit = Fit.of(problem, dataclasses.replace(fitting, level=level))
    if experiment is None:
        ends = profile_ends(fit, [free.index(name) for name in names])
    else:
        ends = _bootstrap(fit, experiment, at_least(2, simulations, "simulations"), level)
    columns: dict[str, Any] = {}
    for name in names:
        low, high = ends[:, :, free.index(name)]
        columns |= {name: fit.table[name], f"{name}_low": low, f"{name}_high": high}
    table = problem.trials.labels.assign(**columns, flags=fit.table["flags"])
    origin = fit.options | {"kind": kind, "level": level, "simulate_in": simulate_in}
    return Result({"intervals": table}, record_of("intervals", origin, problem.trials))


def _bootstrap(fit: Fit, experiment: Experiment, count: int, level: float) -> np.ndarray:
    problem, fitting = fit.problem, fit.fitting
    space = Space(model_map_on(experiment, problem), problem.constraints)
    units = np.repeat(np.flatnonzero(~np.isnan(fit.estimates.loglik)), count)
    ends = np.full((2, *fit.estimates.values.shape), np.nan)
    truth, rivals = fit.coefficients[units], [Rival(problem.model, space, fitting)]
    for batch, (found,) in refits(
        experiment, space.model_map, truth, units, rivals, (fitting.seed,), "Resampling", count
    ):
        own, values = units[batch][::count], found.estimates.values
        refitted = values.reshape(len(own), count, -1)
        ends[:, own] = _corrected(refitted, fit.estimates.values[own], level)
    return ends


def _corrected(
    refitted: Float[np.ndarray, "unit simulation free"], values: PerUnit, level: float
) -> Float[np.ndarray, "2 unit free"]:
    """Quantiles that are moved against the refits' bias (Efron 1981), which plain ones double."""
    ordered, count = np.sort(refitted, axis=1), (~np.isnan(refitted)).sum(axis=1)
    below = (
        (refitted < values[:, None]).sum(axis=1) + (refitted <= values[:, None]).sum(axis=1) + 1
    ) / 2
    bias = special.ndtri(below / (count + 1))
    shares = special.ndtr(
        2 * bias + np.multiply.outer([-1, 1], special.ndtri((1 + level) / 2))[:, None, None]
    )
    places = np.stack([np.floor(shares[0] * (count - 1)), np.ceil(shares[1] * (count - 1))]).astype(
        int
    )
    return np.array([np.take_along_axis(ordered, x[:, None], axis=1)[:, 0] for x in places])
