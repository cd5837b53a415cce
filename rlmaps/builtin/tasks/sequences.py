"""Tasks whose trials can have several steps."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from rlmaps.builtin.models.conditioning import LONGEST_TRIAL
from rlmaps.builtin.tasks.settings import Checked, setting
from rlmaps.builtin.tasks.tabular import Tabular
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Columns
from rlmaps.errors import unknown

Trial = Int[Array, ""]

# The stimuli of the first and the second half of training, with their rewards.
_PARADIGMS = {
    "discrimination": ({"A": 1, "B": 0}, {"A": 0, "B": 1}),
    "blocking": ({"A": 1}, {"A+B": 1}),
    "overshadowing": ({"A+B": 1, "C": 1}, {"A+B": 1, "C": 1}),
    "inhibition": ({"A": 1, "A+B": 0}, {"A": 1, "A+B": 0}),
}


class Revaluation(Tabular):
    """Rewards or transitions change out of sight of the first choice (Momennejad et al. 2017).

    In phase 1, state 1 leads by its actions to 2 or 3, and those to 4, which pays 1, and 5, which
    pays 0.1. Phase 2 starts in 2 or 3, with the rewards or those transitions swapped. Phase 3
    starts in 1 again.
    """

    change: str = setting("reward", "what is swapped: reward or transition")
    phase_length: int = setting(30, "trials in each phase", 1)

    def __check_init__(self) -> None:
        if self.change not in ("reward", "transition"):
            raise unknown("change", self.change, ("reward", "transition"))

    def default_trials(self) -> int:
        return 3 * self.phase_length

    def fewest_trials(self) -> int:
        return 2 * self.phase_length + 1

    def phase(self, trial: Trial) -> Array:
        return jnp.minimum(trial // self.phase_length, 2)

    def tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        following = np.tile([[1, 2], [3, 3], [4, 4], [5, 5], [5, 5]], (3, 1, 1))
        rewards = np.tile(np.array([0, 0, 0, 1, 0.1])[:, None], (3, 1, 2))
        if self.change == "reward":
            rewards[1:, [3, 4]] = rewards[1:, [4, 3]]
        else:
            following[1:, [1, 2]] = following[1:, [2, 1]]
        return (
            np.array([[1, 0, 0, 0, 0], [0, 0.5, 0.5, 0, 0], [1, 0, 0, 0, 0]]),
            np.eye(6)[following],
            rewards,
        )


class Conditioning(Checked):
    """Pavlovian conditioning in two halves. A reward comes on a trial's last step.

    discrimination rewards A and not B, then the reverse. blocking rewards A, then A+B.
    overshadowing rewards A+B and C. inhibition rewards A and not A+B.
    """

    paradigm: str = setting("discrimination", "or blocking, overshadowing, inhibition")
    half: int = setting(40, "trials in each half", 1)
    steps: int = setting(1, "steps in each trial", 1, LONGEST_TRIAL)

    def __check_init__(self) -> None:
        if self.paradigm not in _PARADIGMS:
            raise unknown("paradigm", self.paradigm, _PARADIGMS)

    def design(self) -> Design:
        return Design(
            stimuli=tuple(sorted({x for half in _PARADIGMS[self.paradigm] for x in half}))
        )

    def default_trials(self) -> int:
        return 2 * self.half

    def fewest_trials(self) -> int:
        return self.half + 1

    def _planned(self, trial: Trial) -> Array:
        stimuli = self.design().stimuli
        plan = [
            ([(stimuli.index(x), reward) for x, reward in half.items()] * 2)[:2]
            for half in _PARADIGMS[self.paradigm]
        ]
        return jnp.asarray(plan)[jnp.minimum(trial // self.half, 1), trial % 2]

    def offer(self, state: tuple[()], trial: Trial, key: PRNGKeyArray) -> Columns:
        return {"stimulus": self._planned(trial)[0]}

    def answer(self, state: tuple[()], step: Step, key: PRNGKeyArray) -> tuple[tuple[()], Columns]:
        is_last = step.step == self.steps
        return state, {"reward": is_last * self._planned(step.trial)[1], "terminal": is_last}
