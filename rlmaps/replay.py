"""Running a model over real trials: its latents, and the arrays for the pure functions."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from rlmaps.catalogue import ModelLike, find_model, name_of
from rlmaps.core.parameter_map import ParameterMap
from rlmaps.core.scans import step_latents
from rlmaps.core.space import Constraints, Space
from rlmaps.core.steps import Design, Steps
from rlmaps.data.dataset import Data, read, trials_for
from rlmaps.data.files import Source
from rlmaps.data.options import ReadOptions
from rlmaps.data.parameter_table import read_parameters
from rlmaps.data.trials import Trials, Units
from rlmaps.errors import DataError, listing
from rlmaps.execution.chunks import power_of_two, run_chunks, tell, thread_count
from rlmaps.fitting.fit import Fit, Method, fit_trials
from rlmaps.output import record_of

Coefficients = Float[np.ndarray, "unit coefficient"]

_BATCH_STEPS = 1 << 17


def steps(
    model: ModelLike, data: Data, **reading: Unpack[ReadOptions]
) -> tuple[Steps, pd.DataFrame]:
    """Every subject's steps side by side, for the pure functions, and the subjects' labels.

    Subjects that `fit` would refuse are left out.

    >>> import rlmaps as rl
    >>> batch, labels = rl.steps("delta", rl.simulate("delta", "bandit", subjects=5))
    >>> model = rl.model("delta", learning_rate=0.3, inverse_temperature=4.0)
    >>> jax.vmap(rl.log_likelihood, (None, 0))(model, batch).shape
    (5,)
    """
    trials = trials_for(find_model(model), read(data, **reading))
    units = np.setdiff1d(np.arange(len(trials.labels)), list(trials.refusals))
    return trials.padded(units, trials.lengths[units].max(initial=0)), trials.labels.iloc[units]


def latents(
    model: ModelLike,
    data: Data,
    *,
    parameters: Fit | Source | None = None,
    method: str = "mle",
    starts: int | None = None,
    fix: Mapping[str, float] | None = None,
    free: str | Sequence[str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    priors: Mapping[str, Any] | None = None,
    seed: int = 0,
    threads: int | None = None,
    quiet: bool = False,
    **reading: Unpack[ReadOptions],
) -> pd.DataFrame:
    """The input's rows, in their order, with the model's latents and `loglik` beside them.

    Values are those before each outcome. They are computed at `parameters`; without it, whatever
    has no value from `fix` or from the model object is fitted first, with `fit`'s keywords.
    """
    found, dataset = find_model(model), read(data, **reading)
    trials = trials_for(found, dataset)
    constraints = Constraints(fix=fix, free=free, bounds=bounds)
    space = Space(ParameterMap(found, trials.design), constraints, keep_given=True)
    tell(trials.understood, quiet)
    options = {"model": name_of(model), "data": dataset.path, **dataset.options, **constraints}
    if parameters is not None:
        source = parameters.table if isinstance(parameters, Fit) else parameters
        options["parameters"] = name_of(source)
        coefficients = read_parameters(source, space).for_units(trials.labels)
    elif space.free:
        options |= {"method": method, "starts": starts, "priors": priors, "seed": seed}
        how = Method(method, priors, starts, seed=seed, threads=threads, quiet=quiet)
        coefficients = space.coefficients(
            fit_trials(space, trials, how)[list(space.free)].to_numpy()
        )
    else:
        coefficients = space.coefficients(np.zeros((len(trials.labels), 0)))
    columns = _replay(
        space.build, trials, coefficients, len(dataset.frame), thread_count(threads), quiet
    )
    frame = dataset.frame
    result = frame.assign(**{_unused(name, frame): values for name, values in columns.items()})
    result.attrs["rlmaps"] = record_of("latents", options, trials)
    return result


def _replay(
    build: ParameterMap,
    trials: Trials,
    coefficients: Coefficients,
    n_rows: int,
    threads: int,
    quiet: bool,
) -> dict[str, np.ndarray]:
    """Each latent column, in the rows of the user's table."""
    usable = ~np.isnan(coefficients).any(axis=1)
    usable[list(trials.refusals)] = False
    # Padding to a power of 4 wastes less time than compiling for more lengths would take.
    classes = np.ceil(np.log2(np.maximum(trials.lengths, 256)) / 2)
    chunks, shapes = [], {}
    for size in np.unique(classes[usable]):
        alike = np.flatnonzero(usable & (classes == size))
        length = -(-int(trials.lengths[alike].max()) // 64) * 64
        width = min(power_of_two(len(alike)), max(_BATCH_STEPS // length, 1))
        chunks += np.split(alike, range(width, len(alike), width))
        shapes[size] = width, length

    def work(units: Units) -> dict[str, np.ndarray]:
        width, length = shapes[classes[units[0]]]
        lanes = np.resize(units, width)
        found = _batch_latents(build, coefficients[lanes], trials.padded(lanes, length))
        real = np.arange(length) < trials.lengths[units, None]
        return _flatten(
            {name: np.asarray(x)[: len(units)][real] for name, x in found.items()}, trials.design
        )

    columns: dict[str, np.ndarray] = {}
    for units, found in run_chunks(work, chunks, threads=threads, doing="Replaying", quiet=quiet):
        positions = trials.steps_of(units)
        for name, values in found.items():
            if name not in columns:
                columns[name] = np.full(n_rows, np.nan)
            columns[name][positions if trials.rows is None else trials.rows[positions]] = values
    if not columns:
        raise DataError(
            f"No subject has latents: {listing(set(trials.refusals.values())) or 'no parameters'}."
        )
    return columns


@functools.partial(jax.jit, static_argnums=0)
def _batch_latents(build: ParameterMap, coefficients: Array, batch: Steps) -> dict[str, Array]:
    return jax.vmap(lambda own, steps: step_latents(build(list(own)), steps))(coefficients, batch)


def _flatten(latents: Mapping[str, np.ndarray], design: Design) -> dict[str, np.ndarray]:
    """One column per number. An axis as long as the actions is labelled by them."""
    columns = {}
    for name, values in latents.items():
        labelled = [design.actions, design.stimuli, design.features]
        axes = [
            next((x for x in labelled if len(x) == n), range(1, n + 1)) for n in values.shape[1:]
        ]
        for index in np.ndindex(values.shape[1:]):
            suffix = "".join(f"_{axis[i]}" for axis, i in zip(axes, index, strict=True))
            columns[name + suffix] = values[(slice(None), *index)]
    return columns


def _unused(name: str, frame: pd.DataFrame) -> str:
    """A name for a new column that leaves the user's own untouched."""
    return _unused(f"model_{name}", frame) if name in frame.columns else name
