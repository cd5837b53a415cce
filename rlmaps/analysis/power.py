"""The chance that a study detects an effect, from simulating and refitting whole studies."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlmaps.analysis.contrasts import TESTS, contrast
from rlmaps.analysis.refitting import Rival, refits
from rlmaps.engine.batches import Coefficients
from rlmaps.errors import RlmapsError, unknown
from rlmaps.inference.fit import TableFitOptions, split_options
from rlmaps.inference.methods import refuse_pooling
from rlmaps.inference.reuse import Parameters, origin_of, table_in
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Space
from rlmaps.parameters.tables import read_parameters
from rlmaps.problem.catalogue import ModelLike, TaskLike, find_model, name_of
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, tell
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.experiments import InTask
from rlmaps.simulation.population import draw, drawn_ranges

DESIGNS = ("between", "within")
MOST_FITS = 20_000_000


@placed
def power(
    model: ModelLike,
    task: TaskLike,
    *,
    effect: Mapping[str, float] | None = None,
    subjects: int | Sequence[int] = (10, 20, 40),
    trials: int | Sequence[int] | None = None,
    sessions: int = 1,
    design: str = "between",
    studies: int = 200,
    test: str = "t",
    alpha: float = 0.05,
    settings: Mapping[str, Any] | None = None,
    parameters: Parameters | None = None,
    **options: Unpack[TableFitOptions],
) -> Result:
    """The share of simulated studies in which `groups` finds an effect on a parameter.

    Args:
        effect: what is added to each named parameter in the second group or condition.
        subjects: the numbers to try, in each group.
        trials: the numbers to try, in each session; by default the task's own.
        sessions: how many each subject has in a condition. They are fitted apart and averaged.
        design: "between" two groups, or "within" subjects who take both conditions.
        studies: how many to simulate for each number of trials.
        test, alpha: the two-sided test, "t" or "rank", and its level.
        parameters: fits to draw subjects from, in place of the typical ranges.

    Other keywords are those of `fit`. `bounds` also set the range that subjects are drawn from.
    """
    constraints, fitting, reading = split_options(options)
    refuse_pooling(fitting, "`power`")
    for kind, value, known in (("design", design, DESIGNS), ("test", test, TESTS)):
        if value not in known:
            raise unknown(kind, value, known)
    if not effect or not 0 < alpha < 1:
        raise RlmapsError(
            "State an effect, as in --effect learning_rate=0.1, and an alpha below 1."
        )
    sizes = sorted({at_least(2, size, "subjects") for size in np.ravel(subjects).tolist()})
    lengths = np.ravel(trials).tolist() if trials is not None else [None]
    experiments = [InTask.of(task, length, settings, reading) for length in dict.fromkeys(lengths)]
    shape = at_least(1, studies, "studies"), 2, max(sizes, default=0)
    if not 0 < np.prod(shape, dtype=float) * at_least(1, sessions, "sessions") <= MOST_FITS:
        raise RlmapsError(
            f"That needs over {MOST_FITS:,} fits, or none. Change --studies or --subjects."
        )
    found = find_model(model)
    model_map = ParameterMap(found, experiments[0].design(found, name_of(model)))
    space = Space(model_map, constraints)
    drawn = Space(model_map, constraints, keep_given=True)
    effect = space.by_entry(effect)
    for name in effect.keys() - set(space.free):
        raise RlmapsError(f"'{name}' is fixed, so no effect on it can be found. Add --free {name}.")
    truth = _subjects(
        drawn,
        experiments[0],
        effect,
        parameters,
        shape,
        design == "within",
        at_least(0, fitting.seed, "seed"),
    )
    rows = []
    for experiment in experiments:
        values = _estimates(Rival(found, space, fitting), experiment, truth, sessions)
        for name, size in itertools.product(effect, sizes):
            first, second = np.moveaxis(values[:, :, :size, space.free.index(name)], 1, 0)
            tested = contrast(first, second, design == "within", test)
            row = {"parameter": name, "effect": effect[name], "subjects": size}
            row |= {"trials": experiment.trials, **_share(tested.p < alpha)}
            rows.append(row | {"estimated_effect": np.nanmedian(tested.difference)})
    table = pd.DataFrame(rows)
    text = (
        f"Each power is the share of {studies:,} simulated studies with p < {alpha:g} in a "
        f"two-sided {test} test {design} subjects."
    )
    tell([text], fitting.quiet)

    def figures() -> dict[str, Any]:
        from rlmaps.plots.power import power_figure

        return {"power": power_figure(table, design, alpha)}

    origin = {"model": name_of(model), "task": name_of(task), "settings": settings, **options}
    origin |= {
        "effect": effect,
        "sessions": sessions,
        "design": design,
        "studies": studies,
        "test": test,
        "alpha": alpha,
    }
    origin["parameters"] = origin_of(parameters)
    return Result({"power": table}, record_of("power", origin), text, figures)


def _subjects(
    space: Space,
    experiment: InTask,
    effect: Mapping[str, float],
    parameters: Parameters | None,
    shape: tuple[int, int, int],
    within: bool,
    seed: int,
) -> Coefficients:
    """True coefficients by study, group and subject. The effect moves no one past a bound."""
    names = space.model_map.names
    count = int(np.prod(shape))
    summary = experiment.summary(np.arange(1))
    shift = np.array([effect.get(name, 0.0) for name in names])
    if parameters is None:
        pool = draw(space, summary, count, seed)
        for i, name in enumerate(space.free):
            low, high = (float(x[0, i]) for x in drawn_ranges(space, summary, 1))
            ranges, k = space.ranges(summary, 1), names.index(name)
            floor, ceiling = (float((x * ranges.scale)[0, i]) for x in (ranges.low, ranges.high))
            start, end = max(low, floor - shift[k]), min(high, ceiling - shift[k])
            if not start < end:
                raise RlmapsError(f"An effect of {shift[k]:g} would move '{name}' past its bounds.")
            pool[:, k] = start + (pool[:, k] - low) * (end - start) / (high - low)
    else:
        table = read_parameters(table_in(parameters, space.model_map.model), space)
        ranges = space.ranges(summary, 1)
        moved = (table.coefficients + shift)[:, [names.index(name) for name in space.free]]
        is_moved = np.isin(space.free, list(effect))
        past = (
            (moved < ranges.low * ranges.scale) | (moved > ranges.high * ranges.scale)
        ) & is_moved
        usable = table.complete & ~past.any(axis=1)
        if not usable.any():
            raise RlmapsError("The effect would move every subject of the parameters past a bound.")
        tell(
            [f"Leaving out {(~usable).sum():,} fits that are empty or too near a bound."],
            bool(usable.all()),
        )
        pool = np.random.default_rng(seed).choice(table.coefficients[usable], count)
    truth = pool.reshape(*shape, len(names))
    truth[:, 1] = truth[:, 0 if within else 1] + shift
    return truth


def _estimates(rival: Rival, experiment: InTask, truth: Coefficients, sessions: int) -> np.ndarray:
    """Each subject's estimates, averaged over their sessions."""
    flat = np.repeat(truth.reshape(-1, truth.shape[-1]), sessions, axis=0)
    values = np.empty((len(flat) // sessions, len(rival.space.free)))
    seeds, doing = (
        (rival.fitting.seed, experiment.trials),
        f"Simulating {experiment.trials:,} trials",
    )
    done = refits(
        experiment,
        rival.space.model_map,
        flat,
        np.arange(len(flat)),
        [rival],
        seeds,
        doing,
        sessions,
    )
    for batch, (found,) in done:
        subject = batch // sessions
        values[subject[::sessions]] = pd.DataFrame(found.estimates.values).groupby(subject).mean()
    return values.reshape(*truth.shape[:-1], -1)


def _share(detected: np.ndarray) -> dict[str, Any]:
    """With Wilson's 95% interval, for the chance in the simulation itself."""
    share, pull = detected.mean(), 1.96**2 / len(detected)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return {"power": share, "low": low, "high": high}
