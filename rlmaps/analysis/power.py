"""The chance that a study detects an effect, from simulating and refitting whole studies."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlmaps.analysis.contrasts import TESTS, contrast
from rlmaps.analysis.refitting import Rival, refits, space_for_refits
from rlmaps.analysis.studies import SIDE, PooledStudies, PooledTest, Tests, Truth, pool_of, repeated
from rlmaps.errors import RlmapsError, unknown
from rlmaps.inference.effects import is_affordable, with_terms_added
from rlmaps.inference.fit import TableFitOptions, split_options
from rlmaps.inference.methods import POOLING
from rlmaps.inference.reuse import Parameters, model_for, origin_of
from rlmaps.parameters.derived import derive, settings_of
from rlmaps.parameters.formulas import Formula
from rlmaps.parameters.modulation import Modulation
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.parameters.space import Constraints, Space
from rlmaps.problem.binding import with_options
from rlmaps.problem.catalogue import ModelLike, TaskLike, name_of
from rlmaps.results.output import record_of
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import at_least, run_jobs, tell
from rlmaps.runtime.hardware import placed
from rlmaps.simulation.experiments import InTask, seed_of
from rlmaps.simulation.setup import bound_to, experiment_in, refuse_cut_short

DESIGNS = ("between", "within")
MOST_FITS = 20_000_000
_STUDIES_PER_JOB = 4


@placed
def power(
    model: ModelLike,
    task: TaskLike,
    *,
    effect: Mapping[str, float] | None = None,
    subjects: int | Sequence[int] = (10, 20, 40),
    trials: int | Sequence[int] | None = None,
    sessions: int = 1,
    design: str | None = None,
    reliability: float = 0.7,
    studies: int = 200,
    test: str | None = None,
    alpha: float = 0.05,
    settings: Mapping[str, Any] | None = None,
    parameters: Parameters | None = None,
    **options: Unpack[TableFitOptions],
) -> Result:
    """The share of simulated studies in which `groups`, or a formula, finds an effect.

    Args:
        effect: what is added to each named parameter in the second group or condition. If a
            formula lets it follow a condition of the task, it is added off that one's baseline.
        subjects: the numbers to try, in each group.
        trials: the numbers to try, in each session; by default the task's own.
        sessions: how many each subject has in a condition. Each gets its own parameters.
        design: "between" two groups, or "within" subjects who take both conditions.
        reliability: how well a subject's true values agree between sessions and conditions.
        studies: how many to simulate for each number of trials.
        test, alpha: the two-sided test, as in `groups`, and its level. It is "pooled", unless a
            `method` of separate fits is stated: then it is "t".
        parameters: fits to draw subjects from, in place of the typical ranges.

    Other keywords are those of `fit`, but `bounds` give the range that subjects are drawn from.
    """
    constraints, fitting, reading = split_options(options)
    test = test or ("pooled" if options.get("method") in (None, *POOLING) else "t")
    for kind, value, known in (("design", design or "between", DESIGNS), ("test", test, TESTS)):
        if value not in known:
            raise unknown(kind, value, known)
    if fitting.method == "nuts" or (fitting.method == "em" and test != "pooled"):
        raise RlmapsError("`power` pools by empirical Bayes, with --test pooled, or not at all.")
    if not effect or not 0 < alpha < 1 or not 0 <= reliability <= 1:
        raise RlmapsError(
            "State an effect, as in --effect learning_rate=0.1. Alpha and the reliability lie "
            "between 0 and 1."
        )
    sizes = sorted({at_least(2, size, "subjects") for size in np.ravel(subjects).tolist()})
    shape = (
        at_least(1, studies, "studies"),
        max(sizes, default=0),
        at_least(1, sessions, "sessions"),
    )
    if not 0 < 2 * np.prod(shape, dtype=float) <= MOST_FITS:
        raise RlmapsError(
            f"That needs over {MOST_FITS:,} fits, or none. Change --studies or --subjects."
        )
    found = with_options(model_for(model, parameters), constraints)
    lengths = dict.fromkeys(np.ravel(trials).tolist() if trials is not None else [None])
    experiments = [experiment_in(task, length, settings, reading, [found]) for length in lengths]
    for experiment in experiments:
        refuse_cut_short(experiment)
    found, model_map = bound_to(experiments[0], found, name_of(model), constraints)
    summary = experiments[0].summary(np.arange(1))
    plan = _Plan.of(
        Rival(found, space_for_refits(model_map, constraints, summary), fitting), effect, design
    )
    drawn = Space(model_map, constraints, keep_given=True)
    truth = plan.truth(drawn, experiments[0], parameters, shape, reliability)
    rows = []
    for experiment in experiments:
        tests = (
            plan.pooled(experiment, truth, sizes, constraints)
            if test == "pooled"
            else plan.separate(experiment, truth, sizes, test)
        )
        for (k, (name, amount)), (i, size) in itertools.product(
            enumerate(plan.effect.items()), enumerate(sizes)
        ):
            row = {"parameter": name, "effect": amount, "subjects": size}
            row |= {"trials": experiment.trials, **_share(tests[i, :, k, 1] < alpha)}
            rows.append(row | {"estimated_effect": np.nanmedian(tests[i, :, k, 0])})
    table = pd.DataFrame(rows)
    text = (
        f"Each power is the share of {studies:,} simulated studies with p < {alpha:g} in a "
        f"two-sided {test} test {plan.design} subjects."
    )
    tell([text], fitting.quiet)

    def figures() -> dict[str, Any]:
        from rlmaps.plots.power import power_figure

        return {"power": power_figure(table, plan.design, alpha)}

    origin = {"model": name_of(model), "task": name_of(task), "settings": settings, **options}
    origin |= {"effect": plan.effect, "sessions": sessions, "design": plan.design, "test": test}
    origin |= {"studies": studies, "alpha": alpha, "reliability": reliability}
    origin["parameters"] = origin_of(parameters)
    return Result({"power": table}, record_of("power", origin), text, figures)


@dataclasses.dataclass(frozen=True)
class _Plan:
    """A study has two sides; or one, if the effects are of `conditions` in the task."""

    rival: Rival
    effect: dict[str, float]
    design: str
    conditions: dict[str, Modulation]

    @classmethod
    def of(cls, rival: Rival, effect: Mapping[str, float], design: str | None) -> "_Plan":
        space, changing = (
            rival.space,
            {x.parameter: x for x in settings_of(rival.model).modulations},
        )
        owners = {x: name for name, each in space.parameters.items() for x in each}
        for name in space.by_entry(effect).keys() - owners.keys():
            raise RlmapsError(
                f"'{name}' is fixed, so no effect on it can be found. Add --free {name}."
            )
        effect = {owners[name]: x for name, x in space.by_entry(effect).items()}
        conditions = {
            name: changing[name] for name in effect if name in changing and design != "between"
        }
        if conditions and (
            len(conditions) < len(effect)
            or any(
                len(x.variables) > 1 or x.variables[0].is_continuous for x in conditions.values()
            )
        ):
            raise RlmapsError(
                "To plan a condition's effect, give each parameter with an --effect a formula of "
                "that one condition. For two groups, say --design between."
            )
        return cls(rival, effect, "within" if conditions else design or "between", conditions)

    def truth(
        self,
        space: Space,
        experiment: InTask,
        parameters: Parameters | None,
        shape: tuple[int, int, int],
        reliability: float,
    ) -> Truth:
        (studies, size, sessions), names = shape, space.model_map.names
        seed = at_least(0, self.rival.fitting.seed, "seed")
        by_entry, random = space.by_entry(self.effect), np.random.default_rng([seed, 1])
        shift = np.array([by_entry.get(name, 0.0) for name in names])
        sides = 1 if self.conditions else 2
        groups = sides if self.design == "between" else 1
        pool = pool_of(
            space, self.rival.space, experiment, shift, parameters, studies * groups * size, seed
        )
        for x in self.conditions.values():
            places, baseline = [names.index(name) for name in x.names], x.variables[0].baseline
            pool[:, places] = repeated(
                pool[:, [places[baseline]]], len(places), reliability, random
            )[..., 0]
            shift[places[baseline]] = 0
        each = repeated(pool, sessions * sides // groups, reliability, random)
        each = each.reshape(studies, groups, size, -1, sessions, len(names)).swapaxes(2, 3)
        truth = each.reshape(studies, sides, size, sessions, len(names)).copy()
        truth[:, -1] += shift
        return truth

    def separate(self, experiment: InTask, truth: Truth, sizes: list[int], test: str) -> Tests:
        """A subject's estimates are averaged over their sessions."""
        rival, flat = self.rival, truth.reshape(-1, truth.shape[-1])
        values = np.empty((len(flat), len(rival.space.free)))
        seeds, doing = (
            (rival.fitting.seed, experiment.trials),
            f"Simulating {experiment.trials:,} trials",
        )
        for batch, (found,) in refits(
            experiment, rival.space.model_map, flat, np.arange(len(flat)), [rival], seeds, doing
        ):
            values[batch] = found.estimates.values
        means = pd.DataFrame(values).groupby(np.arange(len(flat)) // truth.shape[3]).mean()
        values, pairs = means.to_numpy().reshape(*truth.shape[:3], -1), []
        for name in self.effect:
            own = values[..., [rival.space.free.index(x) for x in rival.space.parameters[name]]]
            if name in self.conditions:
                pairs.append(
                    [own[:, 0, :, x] for x in self.conditions[name].variables[0].changes()[0][:2]]
                )
            else:
                pairs.append([own[:, side].mean(axis=-1) for side in (0, 1)])
        first, second = np.moveaxis(np.array(pairs), 0, 2)
        each = (
            contrast(first[..., :n], second[..., :n], self.design == "within", test) for n in sizes
        )
        return np.array([np.stack([x.difference, x.p], axis=-1) for x in each])

    def pooled(
        self, experiment: InTask, truth: Truth, sizes: list[int], constraints: Constraints
    ) -> Tests:
        fitting, model_map = self.rival.fitting, self.rival.space.model_map
        test = self._test(experiment, constraints)
        side, subject, session = np.indices(truth.shape[1:4]).reshape(3, -1)
        labels = pd.DataFrame({"subject": subject + side * (self.design == "between") * sizes[-1]})
        labels = labels.assign(**{SIDE: side}, session=session)
        seed = seed_of(fitting.seed, experiment.trials, 0)
        studies = PooledStudies(experiment, model_map, test, labels, subject, sizes, seed)
        found = run_jobs(
            lambda own: functools.partial(studies, truth[own], int(own[0])),
            np.array_split(np.arange(len(truth)), -(-len(truth) // _STUDIES_PER_JOB)),
            threads=fitting.threads,
            doing=f"Studies of {experiment.trials:,} trials",
            quiet=fitting.quiet,
        )
        return np.concatenate([tests for _, tests in found], axis=1)

    def _test(self, experiment: InTask, constraints: Constraints) -> PooledTest:
        model, space, fitting = self.rival
        settings, summary = settings_of(model), experiment.summary(np.arange(1))
        if not self.conditions:
            own = {x.parameter: x.terms[1:] for x in settings.modulations}
            formulas = tuple(Formula(x, "", ((SIDE,), *own.get(x, ()))) for x in space.parameters)
            model = derive(
                model, dataclasses.replace(settings, formulas=formulas), space.model_map.design
            )
            space = space_for_refits(
                ParameterMap(model, space.model_map.design), constraints, summary
            )
        for added in with_terms_added(space) if self.conditions else ():
            changed = dataclasses.replace(
                settings, formulas=tuple(added), modulations=(), served=()
            )
            larger, model_map = bound_to(experiment, derive(model, changed), "", constraints)
            if is_affordable(own_space := space_for_refits(model_map, constraints, summary), space):
                model, space = larger, own_space
                break
        return PooledTest(
            model, space, list(self.effect), dataclasses.replace(fitting.pooled(), threads=1)
        )


def _share(detected: np.ndarray) -> dict[str, Any]:
    """With Wilson's 95% interval, for the chance in the simulation itself."""
    share, pull = detected.mean(), 1.96**2 / len(detected)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return {"power": share, "low": low, "high": high}
