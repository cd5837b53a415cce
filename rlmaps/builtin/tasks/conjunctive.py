"""The speeded detection task of Ballard, Wagner & McClure (2019)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from rlmaps.builtin.tasks.settings import Checked, setting
from rlmaps.core.parameters import Scalar
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Columns

STIMULI = ("A+B", "A+C", "B", "C")
_PREDICTS_TARGET = (True, False, False, True)
_ORDERS = 32


class Progress(NamedTuple):
    trial: Int[Array, ""]
    deadline: Scalar


class Conjunctive(Checked):
    """Press fast at a target that whole stimuli predict and no single feature does.

    From Ballard, Wagner & McClure (2019). A+B and C are usually followed by the target
    (reward 1), B and A+C rarely. There is a press only when it appears. The deadline shortens
    after a press inside it (a `hit`) and lengthens after a slow one. It starts at median_rt,
    where a calibration staircase would leave it. All subjects share one order of trials, with
    Poisson intervals of mean 5 s cut to 2-12 s. A model's rt_z becomes
    rt = median_rt * exp(log_rt_sd * rt_z), in milliseconds.
    """

    showings: int = setting(10, "times that each of the four stimuli is shown in a run", 1, 10_000)
    high: float = setting(0.7, "share of A+B and C trials with a target", 0, 1)
    low: float = setting(0.3, "share of B and A+C trials with a target", 0, 1)
    median_rt: float = setting(840.0, "the typical reaction time in ms", 1)
    log_rt_sd: float = setting(0.15, "standard deviation of the log reaction time", 0.001)
    staircase: float = setting(10.0, "change in the deadline after each press, in ms")
    order: int = setting(0, "seed of the order of trials")

    def design(self) -> Design:
        return Design(stimuli=STIMULI)

    def default_trials(self) -> int:
        return 3 * self._run_length

    @property
    def _run_length(self) -> int:
        return len(STIMULI) * self.showings

    def _planned(self, trial: Int[Array, ""]) -> tuple[Array, Array, Array]:
        """The stimulus, target and onset of a trial. The orders repeat after `_ORDERS` runs."""
        random = np.random.default_rng(self.order)
        targets = np.round(np.where(_PREDICTS_TARGET, self.high, self.low) * self.showings)
        cells = np.concatenate([random.permutation(self._run_length) for _ in range(_ORDERS)])
        stimulus, showing = np.divmod(cells, self.showings)
        intervals = random.poisson(5, (_ORDERS, self._run_length)).clip(2, 12)
        plan = stimulus, showing < targets[stimulus], intervals.cumsum(axis=1).ravel()
        shown, target, onset = (jnp.asarray(column)[trial % len(cells)] for column in plan)
        return shown, target, onset

    def init(self, key: PRNGKeyArray) -> Progress:
        return Progress(jnp.asarray(0), jnp.asarray(self.median_rt, float))

    def offer(self, state: Progress, trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        stimulus, _, onset = self._planned(trial)
        return {"run": trial // self._run_length + 1, "onset": onset, "stimulus": stimulus}

    def answer(self, state: Progress, step: Step, key: PRNGKeyArray) -> tuple[Progress, Columns]:
        _, target, _ = self._planned(state.trial)
        rt = (
            step.rt
            if "rt" in step.columns
            else self.median_rt * jnp.exp(self.log_rt_sd * step.rt_z)
        )
        hit = rt <= state.deadline
        change = jnp.where(hit, -self.staircase, self.staircase) * target
        return Progress(state.trial + 1, state.deadline + change), {
            "reward": target,
            "responded": target,
            "rt": rt,
            "deadline": state.deadline,
            "hit": jnp.where(target, hit, jnp.nan),
        }
