"""Running a pure function of one unit's steps over all units, in padded batches."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Float

from rlmaps.core.scans import step_log_likelihoods
from rlmaps.core.steps import Steps
from rlmaps.data.trials import Trials, Units
from rlmaps.engine.compiling import CompiledOnce, Static
from rlmaps.parameters.parameter_map import ParameterMap, is_built_in
from rlmaps.parameters.space import Space
from rlmaps.runtime.chunks import power_of_two, run_chunks, thread_count

Coefficients = Float[np.ndarray, "unit coefficient"]

_BATCH_STEPS = 1 << 17


def over_steps(
    function: Callable[..., dict[str, Array]],
    model_map: ParameterMap,
    trials: Trials,
    coefficients: Coefficients,
    threads: int | None,
    quiet: bool,
    seed: int | None = None,
) -> dict[str, np.ndarray]:
    """`function(model, steps)` for each unit, end to end; with a `seed` it also gets a key.

    Floats are NaN for units that are refused or have no coefficients.
    """
    usable = ~np.isnan(coefficients).any(axis=1)
    usable[list(trials.refusals)] = False
    # Padding to a power of 4 wastes less time than compiling for more lengths would take.
    lengths = trials.lengths
    classes = np.ceil(np.log2(np.maximum(lengths, 256)) / 2)
    chunks, shapes = [], {}
    for size in np.unique(classes[usable]):
        alike = np.flatnonzero(usable & (classes == size))
        length = -(-int(lengths[alike].max()) // 64) * 64
        width = min(power_of_two(len(alike)), max(_BATCH_STEPS // length, 1))
        chunks += np.split(alike, range(width, len(alike), width))
        shapes[size] = width, length

    code = current_code(model_map, trials.columns, function, seed)

    def work(units: Units) -> dict[str, np.ndarray]:
        width, length = shapes[classes[units[0]]]
        lanes = np.resize(units, width)
        found = _batch(
            Static((function, model_map, code)),
            coefficients[lanes],
            trials.padded(lanes, length),
            lanes,
            seed,
        )
        real = np.arange(length) < lengths[units, None]
        return {name: np.asarray(x)[: len(units)][real] for name, x in found.items()}

    columns: dict[str, np.ndarray] = {}
    done = run_chunks(work, chunks, threads=thread_count(threads), doing="Replaying", quiet=quiet)
    for units, found in done:
        for name, values in found.items():
            if name not in columns:
                blank = np.nan if values.dtype.kind == "f" else 0
                columns[name] = np.full((trials.starts[-1], *values.shape[1:]), blank, values.dtype)
            columns[name][trials.steps_of(units)] = values
    return columns


def idle_parameters(function: Callable[..., Any], space: Space, trials: Trials) -> list[str]:
    """The free parameters that never reach the result of `function(model, steps)`."""
    steps = jax.tree.map(lambda x: x[0], trials.padded(np.arange(1), 1))
    names = space.model_map.names
    traced = jax.make_jaxpr(lambda values: function(space.model_map(values), steps))(
        [1.0] * len(names)
    )
    _, used = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals))
    return [name for name, on in zip(names, used, strict=True) if not on and name in space.free]


def step_logliks(
    model_map: ParameterMap, trials: Trials, coefficients: Coefficients, threads: int | None
) -> Float[np.ndarray, " step"]:
    found = over_steps(loglik_by_name, model_map, trials, coefficients, threads, True)
    return found.get("loglik", np.full(trials.starts[-1], np.nan))


def loglik_by_name(model: Any, steps: Steps) -> dict[str, Array]:
    return {"loglik": step_log_likelihoods(model, steps)}


@CompiledOnce
def _batch(
    static: Static, coefficients: Array, batch: Steps, units: Array, seed: Any
) -> dict[str, Array]:
    function, model_map, _ = static.value
    return jax.vmap(functools.partial(_of_unit, function, model_map, seed))(
        coefficients, batch, units
    )


def _of_unit(
    function: Any, model_map: ParameterMap, seed: Any, own: Array, steps: Steps, unit: Array
) -> dict[str, Array]:
    keys = () if seed is None else (jax.random.fold_in(jax.random.key(seed), unit),)
    return function(model_map(list(own)), steps, *keys)


def current_code(
    model_map: ParameterMap,
    columns: dict[str, Any],
    function: Callable[..., Any] = loglik_by_name,
    seed: int | None = None,
) -> str:
    """What tells a user's model from the same one before a global that it reads was changed."""
    if is_built_in(model_map.model):
        return ""
    kinds = {name: jax.ShapeDtypeStruct((2, *x.shape[1:]), x.dtype) for name, x in columns.items()}
    one = functools.partial(_of_unit, function, model_map, None if seed is None else 0)
    use = function.__name__, *sorted(kinds)
    return model_map.code_of(
        use, one, np.zeros(len(model_map.names)), Steps(kinds, model_map.design), 0
    )
