"""A condition, such as a laser or a drug, added to any task."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from rlmaps.builtin.tasks.settings import Checked, setting
from rlmaps.core.checks import call
from rlmaps.core.model import State
from rlmaps.core.steps import MARKS, Design, Step
from rlmaps.core.task import Columns, Task
from rlmaps.errors import RlmapsError

_TAKEN = ("subject", "session", "run", "trial", "step", "stimulus", "choice", "reward", *MARKS)


class Conditioned(Checked):
    """The task has a further column, for formulas to name. It changes no payoff.

    Its level is drawn anew on each step. Or else the levels take turns in blocks, and each
    subject's first level is drawn.
    """

    base: Task
    condition: str = setting("condition", "the name of the column")
    condition_levels: tuple[str, ...] = dataclasses.field(
        default=("off", "on"), metadata={"about": "its levels"}
    )
    condition_shares: tuple[float, ...] = setting((), "how often each is drawn; equal if empty")
    condition_every: int = setting(1, "trials in a block; 1 for no blocks", 1)
    condition_resets: bool = setting(False, "each block is a session, in which learning restarts")

    def __check_init__(self) -> None:
        levels, shares = self.condition_levels, self.condition_shares
        if not self.condition.isidentifier() or self.condition in _TAKEN:
            raise RlmapsError(f"A condition needs a name of its own, not '{self.condition}'.")
        if len(set(levels)) < max(len(levels), 2):
            raise RlmapsError("condition_levels must be two or more different labels.")
        if shares and (len(shares) != len(levels) or not np.isclose(sum(shares), 1)):
            raise RlmapsError("condition_shares needs a share for each level, and a sum of 1.")
        if shares if self.condition_every > 1 else self.condition_resets:
            raise RlmapsError(
                "condition_resets goes with blocks, from condition_every, and condition_shares "
                "without them."
            )

    def conditions(self) -> Mapping[str, Sequence[Any]]:
        return {**self.base.conditions(), self.condition: self.condition_levels}

    def init(self, key: PRNGKeyArray) -> State:
        first = jax.random.randint(jax.random.fold_in(key, 7), (), 0, len(self.condition_levels))
        return call(self.base, "init", key), first

    def offer(self, state: State, trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        cues, count = (
            dict(call(self.base, "offer", state[0], trial, key)),
            len(self.condition_levels),
        )
        if self.condition_every == 1:
            ends = np.cumsum(self.condition_shares or [1 / count] * count)[:-1]
            drawn = jax.random.uniform(jax.random.fold_in(key, 7))
            return cues | {self.condition: sum(jnp.int32(drawn >= end) for end in ends.tolist())}
        block = trial // self.condition_every
        sessions = {"session": block + 1} if self.condition_resets else {}
        return cues | sessions | {self.condition: (state[1] + block) % count}

    def answer(self, state: State, step: Step, key: PRNGKeyArray) -> tuple[State, Columns]:
        after, outcomes = call(self.base, "answer", state[0], step, key)
        return (after, state[1]), outcomes

    def default_trials(self) -> int:
        once = self.condition_every * len(self.condition_levels)
        return (
            min(once, self.most_trials()) if self.condition_resets else self.base.default_trials()
        )

    def for_subject(self, subject: Int[Array, ""]) -> Self:
        return dataclasses.replace(self, base=self.base.for_subject(subject))

    def design(self) -> Design:
        return self.base.design()

    def fewest_trials(self) -> int:
        return self.base.fewest_trials()

    def most_trials(self) -> int:
        return self.base.most_trials()

    def steps_per_trial(self) -> float:
        return self.base.steps_per_trial()

    def reward_scale(self) -> float:
        return self.base.reward_scale()

    def reward_range(self) -> tuple[float, float] | None:
        return self.base.reward_range()

    def subjects(self) -> list[Any]:
        return self.base.subjects()
