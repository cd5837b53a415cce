"""The protocol for tasks."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, Self

import equinox as eqx
from jaxtyping import Array, Int, PRNGKeyArray

from rlmaps.core.model import State
from rlmaps.core.steps import MOST_STEPS, Design, Step

Columns = Mapping[str, Any]


class Task(eqx.Module):
    """An experiment, written for one step of one subject. Its fields are its settings.

    Whatever `offer` and `answer` return becomes a column of the simulated table.
    """

    @abc.abstractmethod
    def design(self) -> Design:
        """The labels of the actions and stimuli."""

    def init(self, key: PRNGKeyArray) -> State:
        """The task's state before the first trial."""
        return ()

    def offer(self, state: State, trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        """What the subject knows before responding, such as `stimulus`. `trial` counts from 0.

        Learning starts afresh where a `session` or `run` changes, as it does in a fit.
        """
        return {}

    @abc.abstractmethod
    def answer(self, state: State, step: Step, key: PRNGKeyArray) -> tuple[State, Columns]:
        """The next state, and the outcomes of the response, such as `reward`.

        Four outcomes steer the simulation: `responded` is False where the response is not
        recorded, `teaches` where there is no feedback, `terminal` is False where the trial has more
        steps, and `done` ends it early.
        """

    def conditions(self) -> Mapping[str, Sequence[Any]]:
        """The levels of each column that a formula may name. `offer` numbers them from 0."""
        return {}

    def default_trials(self) -> int:
        return 200

    def fewest_trials(self) -> int:
        """With fewer, a phase would be lost. Then no study is planned or recovered in it."""
        return 1

    def most_trials(self) -> int:
        return MOST_STEPS

    def steps_per_trial(self) -> float:
        """About how many, so that analyses can size their batches."""
        return 1

    def reward_scale(self) -> float:
        """The size of a large reward, for drawing parameters whose unit depends on it."""
        return 1.0

    def reward_range(self) -> tuple[float, float] | None:
        """The lowest and highest usual reward. If None, it is found by choosing at random."""
        return None

    def subjects(self) -> list[Any]:
        """The labels of its subjects, if each has a schedule of their own."""
        return []

    def for_subject(self, subject: Int[Array, ""]) -> Self:
        """The task as one of `subjects` meets it."""
        return self
