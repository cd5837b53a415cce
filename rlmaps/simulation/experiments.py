"""Where analyses simulate their subjects: in a task, or on the trials of the user's experiment.

Either way the result is prepared trials, which are fitted without a table in between.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from rlmaps.core.checks import call
from rlmaps.core.model import Model, outcomes_of, response_of, responses_of
from rlmaps.core.parameters import Summary
from rlmaps.core.rollout import respond_again
from rlmaps.core.steps import MARKS, Design
from rlmaps.core.task import Task
from rlmaps.data.options import TableOptions
from rlmaps.data.resident import Resident
from rlmaps.data.roles import roles_of
from rlmaps.data.trials import Trials, Units
from rlmaps.engine.batches import Coefficients, over_steps
from rlmaps.errors import DataError, RlmapsError
from rlmaps.inference.estimates import Method
from rlmaps.parameters.parameter_map import ParameterMap
from rlmaps.problem.catalogue import TaskLike, find_task, name_of
from rlmaps.problem.definition import Problem
from rlmaps.runtime import hardware
from rlmaps.runtime.chunks import at_least, power_of_two
from rlmaps.simulation.agents import Agents, Cohort
from rlmaps.simulation.cues import dependent_cues
from rlmaps.simulation.in_task import design_for, padded_steps, simulate_steps
from rlmaps.simulation.payoffs import (
    NEIGHBOURS,
    Estimated,
    Payoffs,
    Stated,
    estimated_payoffs,
    recorded_payoffs,
)
from rlmaps.simulation.population import Expected

ESTIMATED = "estimated"
# Steps simulated at a time, which bounds the memory of any analysis.
_BATCH_STEPS = 1 << 22
_NAME_A_TASK = "so no model can act on the table's own trials. Name a task with --simulate-in TASK."


class CannotReplay(DataError):
    """The table does not say what would have followed other choices."""


class Experiment(Protocol):
    """`units` say whose trials each simulated subject gets, where subjects have their own.

    In a task, they are numbered from `first`.
    """

    @property
    def about(self) -> str: ...

    def length(self) -> int:
        """The usual number of steps for one subject."""

    def summary(self, units: Units) -> Summary: ...

    def simulate(
        self,
        model_map: ParameterMap,
        coefficients: Coefficients,
        units: Units,
        fitting: Method,
        seed: int,
        first: int = 0,
    ) -> Trials: ...

    def as_read_by(self, model: Model, simulated: Trials, units: Units) -> Trials: ...


def batches(
    experiment: Experiment, count: int, together: int = 1, steps: int | None = None
) -> list[Units]:
    """Ranges of simulated subjects that fit in memory, in multiples of `together`."""
    size = max((steps or _BATCH_STEPS) // (experiment.length() * together), 1) * together
    return np.split(np.arange(count), range(size, count, size))


def seed_of(*parts: int) -> int:
    """Unrelated seeds for the parts of one analysis."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


@dataclasses.dataclass(frozen=True)
class InTask:
    name: str
    task: Task
    trials: int

    @classmethod
    def of(
        cls,
        task: TaskLike,
        trials: int | None,
        settings: Mapping[str, Any] | None,
        reading: TableOptions,
    ) -> "InTask":
        found = find_task(task, settings or {}, reading)
        trials = at_least(1, found.default_trials() if trials is None else trials, "trials")
        if trials > found.most_trials():
            raise RlmapsError(f"{name_of(task)} has at most {found.most_trials():,} trials.")
        return cls(name_of(task), found, trials)

    @property
    def about(self) -> str:
        return f"in the task {self.name}, with {self.trials:,} trials each"

    def design(self, model: Model, name: str) -> Design:
        return design_for(model, self.task, name, self.name)

    def length(self) -> int:
        return int(self.trials * self.task.steps_per_trial())

    def summary(self, units: Units) -> Summary:
        return Expected(self.task)

    def simulate(
        self,
        model_map: ParameterMap,
        coefficients: Coefficients,
        units: Units,
        fitting: Method,
        seed: int,
        first: int = 0,
    ) -> Trials:
        lanes = Cohort.of(coefficients, units, first + np.arange(len(units)), seed, self.trials)
        columns, lengths = simulate_steps(
            Agents.of(model_map, self.task), lanes, fitting.threads, True
        )
        starts = np.append(0, np.cumsum(lengths))
        new_run = columns["reset"].copy() if "reset" in columns else np.zeros(starts[-1], bool)
        new_run[starts[:-1]] = True
        labels = pd.DataFrame({"subject": np.arange(1, len(units) + 1)})
        return Trials({}, model_map.design, starts, labels, new_run, None, {}, ()).with_columns(
            **columns
        )

    def on_device(
        self,
        model_map: ParameterMap,
        coefficients: Coefficients,
        units: Units,
        seed: int,
        first: int,
        readers: Sequence[Model],
    ) -> list[Resident]:
        """The same trials as each of the models reads them, without leaving the device."""
        lanes = Cohort.of(coefficients, units, first + np.arange(len(units)), seed, self.trials)
        devices = len(hardware.current().devices)
        width = devices * power_of_two(-(-len(units) // devices))
        padded = padded_steps(Agents.of(model_map, self.task), lanes, width)
        simulated = Resident.of(padded, model_map.design, len(units))
        return [simulated.keeping(_read_by(model)) for model in readers]

    def as_read_by(self, model: Model, simulated: Trials, units: Units) -> Trials:
        wanted = _read_by(model)
        # The types that a table would give, so that both share compiled code.
        columns = {
            name: column.astype(np.int32, copy=False) if column.dtype.kind == "i" else column
            for name, column in simulated.columns.items()
            if name in wanted
        }
        return call(model, "prepare", dataclasses.replace(simulated, columns=columns))


def _read_by(model: Model) -> set[str]:
    return {"trial", *MARKS, *(role.name for role in roles_of(model))}


@dataclasses.dataclass(frozen=True)
class OwnTrials:
    """The stimuli, misses and resets of real subjects, as each of the `problems` reads them."""

    problems: Sequence[Problem]
    payoffs: Payoffs | None
    about: str

    @classmethod
    def of(cls, problems: Sequence[Problem], estimate: bool) -> "OwnTrials":
        """Unless it may `estimate` them, the table must say what the other actions would pay."""
        first, about = problems[0], "on the subjects' own trials"
        if response_of(first.model) != "choice":
            return cls(problems, None, about)
        outcomes = {name for problem in problems for name in outcomes_of(problem.model)}
        if outcomes - {"reward", "unchosen_reward"} or (
            outcomes and not first.trials.mark("first").all()
        ):
            raise CannotReplay(f"What follows a choice here is more than a reward, {_NAME_A_TASK}")
        if dependent := [name for problem in problems for name in dependent_cues(problem)]:
            raise CannotReplay(f"The {dependent[0]} depends on the choices, {_NAME_A_TASK}")
        if not outcomes:
            return cls(problems, None, about)
        if (recorded := recorded_payoffs(first)) is not None:
            return cls(problems, recorded, about + ", with baiting" * recorded.is_baited)
        if not estimate:
            raise CannotReplay(
                "The table does not say what the other actions would have paid, so no model can "
                "act on its trials. Name a task with --simulate-in TASK, add a "
                "probability_<action> or reward_<action> column for each action, or say "
                f"--simulate-in {ESTIMATED} to draw each outcome from the nearest trials with the "
                "same choice."
            )
        about += (
            ", with estimated outcomes: the table does not say what the other actions would have "
            f"paid, so each outcome is drawn from the {NEIGHBOURS} nearest trials on which the "
            "subject made that choice"
        )
        return cls(problems, estimated_payoffs(first), about)

    def length(self) -> int:
        return int(self.problems[0].trials.lengths.mean())

    def summary(self, units: Units) -> Summary:
        return _OfUnits(self.problems[0].trials, units)

    def simulate(
        self,
        model_map: ParameterMap,
        coefficients: Coefficients,
        units: Units,
        fitting: Method,
        seed: int,
        first: int = 0,
    ) -> Trials:
        real = next(p.trials for p in self.problems if p.space.model_map == model_map)
        trials = offered = real.take(units)
        if self.payoffs is not None:
            payoffs = self.payoffs.draw(np.r_[real.steps_of(units)], np.random.default_rng(seed))
            offered = trials.with_columns(payoffs=payoffs)
            if isinstance(self.payoffs, Stated) and self.payoffs.is_baited:
                offered = offered.with_columns(waits=~trials.new_run)
        new = over_steps(
            respond_again, model_map, offered, coefficients, fitting.threads, True, seed
        )
        return trials.with_columns(**new)

    def as_read_by(self, model: Model, simulated: Trials, units: Units) -> Trials:
        real = next(p.trials for p in self.problems if p.model is model)
        if real.columns.keys() == simulated.columns.keys() and real.design == simulated.design:
            return simulated
        changed = (*responses_of(model), *outcomes_of(model))
        return real.take(units).with_columns(
            **{name: simulated.columns[name] for name in changed if name in simulated.columns}
        )


@dataclasses.dataclass(frozen=True)
class _OfUnits:
    trials: Trials
    units: Units

    def largest(self, role: str) -> np.ndarray:
        return self.trials.largest(role)[self.units]


def experiment_for(
    problems: Sequence[Problem], simulate_in: TaskLike | None, settings: Mapping[str, Any] | None
) -> Experiment:
    """The experiment in which to simulate the subjects of a table."""
    if simulate_in is None or (isinstance(simulate_in, str) and simulate_in == ESTIMATED):
        if settings:
            raise RlmapsError("--set changes a task. Name one with --simulate-in TASK.")
        return OwnTrials.of(problems, estimate=simulate_in is not None)
    real = problems[0].trials
    counts = real.per_unit(real.mark("first").astype(int))
    experiment = InTask.of(simulate_in, int(np.median(counts)), settings, {})
    for problem in problems:
        design = experiment.design(problem.model, problem.name)
        if design.n_actions != real.design.n_actions:
            raise RlmapsError(
                f"{experiment.name} has {design.n_actions} actions and the table "
                f"{real.design.n_actions}. Change the task with --set."
            )
    return experiment


def is_estimated(experiment: Experiment | None) -> bool:
    return isinstance(experiment, OwnTrials) and isinstance(experiment.payoffs, Estimated)


def model_map_on(experiment: Experiment, problem: Problem) -> ParameterMap:
    """A problem's map of coefficients, for the experiment's own actions and stimuli."""
    if isinstance(experiment, InTask):
        return ParameterMap(problem.model, experiment.design(problem.model, problem.name))
    return problem.space.model_map
