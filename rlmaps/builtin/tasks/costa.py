"""The experiments that Costa et al. (2023) model."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from rlmaps.builtin.models import costa, costa_transfer
from rlmaps.builtin.tasks.settings import Checked, setting
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Columns


class Devaluation(Checked):
    """Two cues are paired with two flavours, one flavour is made aversive, and the cues are tested.

    From Costa et al. (2023). The phases are cond (A gives O1 and B gives O2), pref1 (both flavours
    are eaten), dev (O2 with LiCl and O1 without, on alternate days), probe (cues without food) and
    pref2. Responses are cut to -100 to 100 percent with a cue, and to 0 to 100 for eating.
    """

    sessions: int = setting(8, "days of conditioning", 1, 1000)
    trials_per_cue: int = setting(8, "trials of each cue on such a day", 1, 400)
    pairings: int = setting(3, "days on which O2 is followed by LiCl", 0, 100)
    probe_trials: int = setting(8, "trials of each cue in the probe", 0, 1000)
    shuffle: bool = setting(True, "give each rat its own order within a session, in place of ABAB")

    def design(self) -> Design:
        return Design()

    def default_trials(self) -> int:
        return len(self._plan())

    def fewest_trials(self) -> int:
        return self.default_trials()

    def most_trials(self) -> int:
        return self.default_trials()

    def _plan(self) -> Int[np.ndarray, "event 3"]:
        """Each event's phase, session, and cue or flavour."""
        days = [(costa.COND, day + 1, [0, 1] * self.trials_per_cue) for day in range(self.sessions)]
        days += [(costa.PREF1, 1, [0, 1])]
        days += [(costa.DEV, day + 1, [1 - day % 2]) for day in range(2 * self.pairings)]
        days += [(costa.PROBE, 1, [0, 1] * self.probe_trials), (costa.PREF2, 1, [0, 1])]
        return np.array([(phase, day, kind) for phase, day, kinds in days for kind in kinds])

    def init(self, key: PRNGKeyArray) -> Int[Array, " event"]:
        phase, session, kind = self._plan().T
        day = np.cumsum(np.diff(phase * 10_000 + session, prepend=0) != 0)
        shuffled = np.isin(phase, (costa.COND, costa.PROBE)) & self.shuffle
        return jnp.asarray(kind)[jnp.lexsort((shuffled * jax.random.uniform(key, day.shape), day))]

    def offer(self, kinds: Array, trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        (phase, session, _), kind = jnp.asarray(self._plan())[trial], kinds[trial]
        return {
            "event": trial + 1,
            "phase": phase,
            "session": session,
            "cue": jnp.where((phase == costa.COND) | (phase == costa.PROBE), kind, -1),
            "outcome": jnp.where(phase == costa.PROBE, -1, kind),
        }

    def answer(self, kinds: Array, step: Step, key: PRNGKeyArray) -> tuple[Array, Columns]:
        return kinds, {
            "devalued": 1.0 * ((step.phase == costa.DEV) & (step.outcome == 1)),
            "response": jnp.clip(step.response, *costa.response_limits(step.cue)),
        }


class Transfer(Checked):
    """Cues and then levers are paired with two outcomes, and each cue is tested on both levers.

    After Sias et al. (2021). A row is a session. Responses are ratios from 0 to 1, recorded on
    the Pavlovian days and, for the lever with the cue's own outcome, in the test.
    """

    pavlovian_sessions: int = setting(8, "days of Pavlovian training", 1, 1000)
    instrumental_sessions: int = setting(11, "days of instrumental training", 1, 1000)
    trials_per_cue: int = setting(4, "trials of each cue in a day", 1, costa_transfer.MOST_PAIRINGS)
    presses: int = setting(
        30, "rewarded presses of each lever in a day", 1, costa_transfer.MOST_PAIRINGS
    )

    def design(self) -> Design:
        return Design()

    def default_trials(self) -> int:
        return self.pavlovian_sessions + self.instrumental_sessions + 1

    def fewest_trials(self) -> int:
        return self.default_trials()

    def most_trials(self) -> int:
        return self.default_trials()

    def offer(self, state: tuple[()], trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        firsts = jnp.array([0, self.pavlovian_sessions, self.default_trials() - 1])
        phase = jnp.sum(trial >= firsts[1:])
        columns = {"phase": phase, "session": trial - firsts[phase] + 1, "measure": phase // 2}
        counts = self.trials_per_cue, self.presses
        if counts != costa_transfer.USUAL_PAIRINGS:
            columns["pairings"] = jnp.where(phase == costa_transfer.PAVLOVIAN, *counts)
        return columns

    def answer(self, state: tuple[()], step: Step, key: PRNGKeyArray) -> tuple[tuple[()], Columns]:
        recorded = step.phase != costa_transfer.INSTRUMENTAL
        return state, {
            "response": jnp.clip(step.response, *costa_transfer.RATIOS),
            "responded": recorded,
        }
