"""Simulating data sets and fitting models to them, a batch at a time and with no table between."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rlmaps.core.model import Model
from rlmaps.core.parameters import Summary
from rlmaps.core.parts import prepares
from rlmaps.data.trials import Units
from rlmaps.engine.batches import Coefficients
from rlmaps.inference.estimates import Estimates, Method
from rlmaps.inference.methods import ON_DEVICE, POOLING, estimate
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Constraints, Space
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import jobs_at_once, progress, run_jobs
from rlmaps.simulation.experiments import Experiment, InTask, batches, seed_of

# For each step on an accelerator: its columns, in the several copies that arranging them takes.
_STEP_BYTES = 64


class Rival(NamedTuple):
    model: Model
    space: Space
    fitting: Method


class Refit(NamedTuple):
    estimates: Estimates
    n_scored: Units


def space_for_refits(model_map: ParameterMap, constraints: Constraints, summary: Summary) -> Space:
    """The range that subjects are drawn from widens the model's own bounds, and never narrows them.

    Fits that knew that range would do better than those of real data can.
    """
    stated, space = (
        Space(model_map, constraints).bounds,
        Space(model_map, {**constraints, "bounds": None}),
    )
    ranges = space.ranges(summary, 1)
    lows, highs = (
        dict(zip(space.free, (x * ranges.scale)[0], strict=True)) for x in (ranges.low, ranges.high)
    )
    wider = {
        name: (min(low, lows[name]), max(high, highs[name]))
        for name, (low, high) in stated.items()
        if low < lows[name] or high > highs[name]
    }
    return Space(model_map, {**constraints, "bounds": wider})


def refits(
    experiment: Experiment,
    model_map: ParameterMap,
    truth: Coefficients,
    units: Units,
    rivals: Sequence[Rival],
    seeds: tuple[int, ...],
    doing: str,
    together: int = 1,
) -> Iterator[tuple[Units, list[Refit]]]:
    """Batches of data sets, in multiples of `together`, with every rival's fit to them.

    Data set i is simulated with `truth[i]`, on the trials of `units[i]`. A population takes those
    that are `together` for one subject's sessions.
    """
    fitting, count = rivals[0].fitting, len(units)
    is_whole = isinstance(experiment, InTask) and fitting.method not in POOLING
    changes: Any = {"quiet": True} | ({"threads": 1} if is_whole else {})
    rivals = [x._replace(fitting=dataclasses.replace(x.fitting, **changes)) for x in rivals]

    def job_for(batch: Units) -> Any:
        # In a task, a data set's random numbers follow from its number and not from its batch.
        first = int(batch[0])
        seed = seed_of(*seeds, 0 if isinstance(experiment, InTask) else first)
        return functools.partial(
            _refit, experiment, model_map, truth[batch], units[batch], rivals, seed, first, together
        )

    if is_whole:
        chunks = _even_batches(experiment, count, together, jobs_at_once(fitting.threads))
        yield from run_jobs(
            job_for, chunks, threads=fitting.threads, doing=doing, quiet=fitting.quiet
        )
        return
    with progress(count, doing, fitting.quiet) as bar:
        for batch in batches(experiment, count, together):
            yield batch, job_for(batch)()
            bar.update(len(batch))


def _even_batches(experiment: Experiment, count: int, together: int, jobs: int) -> list[Units]:
    """As many for each job, and each small enough to be fitted as one chunk."""
    steps, groups = hardware.current().steps_at_once(_STEP_BYTES), count // together
    size = max(steps // (experiment.length() * together), 1)
    pieces = np.array_split(np.arange(groups), min(jobs * -(-groups // (size * jobs)), groups))
    return [np.arange(x[0] * together, (x[-1] + 1) * together) for x in pieces]


def _refit(
    experiment: Experiment,
    model_map: ParameterMap,
    truth: Coefficients,
    units: Units,
    rivals: Sequence[Rival],
    seed: int,
    first: int,
    together: int,
) -> list[Refit]:
    views: Sequence[Any]
    fitting = rivals[0].fitting
    needs_host = fitting.method not in ON_DEVICE or any(prepares(x.model) for x in rivals)
    if isinstance(experiment, InTask) and not (hardware.current().is_cpu or needs_host):
        views = experiment.on_device(
            model_map, truth, units, seed, first, [x.model for x in rivals]
        )
    else:
        simulated = experiment.simulate(model_map, truth, units, fitting, seed, first)
        views = [experiment.as_read_by(x.model, simulated, units) for x in rivals]
    if fitting.method in POOLING:
        # Data sets on one subject's trials are different subjects.
        subject, session = np.divmod(np.arange(len(units)), together)
        labels = pd.DataFrame({"subject": subject, "session": session})
        views = [dataclasses.replace(x, labels=labels) for x in views]
    return [
        Refit(estimate(rival.space, trials, rival.fitting), trials.n_scored)
        for rival, trials in zip(rivals, views, strict=True)
    ]
