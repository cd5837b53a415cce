"""The three tasks of Song et al. (2025)."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from rlmaps.builtin.tasks.settings import setting
from rlmaps.builtin.tasks.tabular import Tables, Tabular, Trial
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Columns

ACTIONS = 10
# States and actions count from 0 here, and from 1 in tables of trials.
LEFT, RIGHT, MAGAZINE = range(3)
LICK, BLINK = range(2)
POKED = 10
REWARD_CUE, NEUTRAL_CUE, AVERSIVE_CUE = 10, 13, 16


class Progress(NamedTuple):
    """`steps` and `rewards` are the session's, and `block_steps` count since the last reversal."""

    place: Int[Array, ""]
    session: Int[Array, ""]
    steps: Int[Array, ""]
    rewards: Int[Array, ""]
    block_steps: Int[Array, ""]
    trial_steps: Int[Array, ""]


class Poking(Tabular):
    """A trial starts in state 1. The correct poke, action 1 or 2, leads to state 11, from where a
    magazine entry, action 3, pays 1 and ends it. Any other action leads to the next state, and
    after states 10 and 19 to the end. Actions 4 to 10 never help.

    A session ends with the trial that brings it to session_rewards or to session_steps. Steps
    beyond those still teach, and are marked as not counted.
    """

    session_rewards: int = setting(100, "rewards that end a session", 1)
    session_steps: int = setting(1000, "steps that end a session", 1)

    @abc.abstractmethod
    def pokes(self) -> list[int]:
        """The correct action in each block."""

    @abc.abstractmethod
    def block_ends(self) -> list[float]:
        """The number of sessions up to the end of each block."""

    @abc.abstractmethod
    def gain_factor(self, now: Progress, trial: Trial) -> Array | None: ...

    def tables(self) -> Tables:
        end, pokes = 19, self.pokes()
        following = np.tile(np.arange(1, end + 1)[:, None], (len(pokes), 1, ACTIONS))
        following[:, POKED - 1], following[:, POKED:, MAGAZINE] = end, end
        following[np.arange(len(pokes)), :POKED, pokes] = POKED
        rewards = np.zeros(following.shape)
        rewards[:, POKED:, MAGAZINE] = 1
        return np.eye(end)[[0] * len(pokes)], np.eye(end + 1)[following], rewards

    def design(self) -> Design:
        is_ours = type(self) in (Instrumental, SerialReversal)
        return dataclasses.replace(super().design(), states_recur=not is_ours)

    def steps_per_trial(self) -> float:
        return 6

    def most_session_trials(self) -> int:
        """A trial without a reward takes ten steps or more."""
        return self.session_rewards + -(-self.session_steps // 10)

    def block(self, session: Array) -> Array:
        return sum((session >= end for end in self.block_ends()[:-1]), jnp.int32(0))

    def init(self, key: PRNGKeyArray) -> Progress:
        return Progress(*[jnp.int32(0)] * len(Progress._fields))

    def offer(self, now: Progress, trial: Trial, key: PRNGKeyArray) -> Columns:
        columns = {"session": now.session + 1, "stimulus": now.place}
        if len(self.pokes()) > 1:
            columns["block"] = self.block(now.session) + 1
            columns["block_step"] = now.block_steps + 1
        if (factor := self.gain_factor(now, trial)) is not None:
            columns["gain_factor"] = factor
        return columns | {"counted": now.steps < self.session_steps}

    def answer(self, now: Progress, step: Step, key: PRNGKeyArray) -> tuple[Any, Columns]:
        following, outcomes = self.move(self.block(now.session), step, key)
        steps, rewards = now.steps + 1, now.rewards + (outcomes["reward"] > 0)
        ends = outcomes["terminal"]
        closes = ends & ((rewards >= self.session_rewards) | (steps >= self.session_steps))
        session = now.session + closes
        after = Progress(
            jnp.where(ends, 0, following),
            session,
            jnp.where(closes, 0, steps),
            jnp.where(closes, 0, rewards),
            jnp.where(self.block(session) > self.block(now.session), 0, now.block_steps + 1),
            jnp.where(ends, 0, now.trial_steps + 1),
        )
        return after, {**outcomes, "done": session >= self.block_ends()[-1]}


class Instrumental(Poking):
    """Poke, then enter the magazine, among ten actions (Song et al. 2025).

    gain_step is the gain_factor from the first update of gain_step_trial on. The paper's is 1.5.
    """

    poke: int = setting(1, "the correct poke", 1, 2)
    sessions: int = setting(0, "end after this many sessions; 0 for no such limit", 0, 5000)
    gain_step: float = setting(1.0, "the gain_factor after the step")
    gain_step_trial: int = setting(1500, "the trial in which the gain steps", 1)

    def pokes(self) -> list[int]:
        return [self.poke - 1]

    def block_ends(self) -> list[float]:
        return [self.sessions or np.iinfo(np.int32).max]

    def default_trials(self) -> int:
        return self.sessions * self.most_session_trials() or 1500

    def gain_factor(self, now: Progress, trial: Trial) -> Array | None:
        # The second action of a trial is drawn before its first update.
        stepped = trial + (now.trial_steps > 1) >= self.gain_step_trial
        return None if self.gain_step == 1 else jnp.where(stepped, self.gain_step, 1.0)


class SerialReversal(Poking):
    """The instrumental task, with the correct poke reversed between blocks (Song et al. 2025).

    In the second block, gain_factor = 1 + boost * max(0, 1 - updates / boost_steps).
    """

    blocks: tuple[int, ...] = setting((29, 17, 4, 4), "sessions in each block", 1, 1000)
    boost: float = setting(1.0, "added to the gain_factor at the first reversal; 0 is the control")
    boost_steps: int = setting(2000, "updates over which the boost fades", 1)
    later_gain: float = setting(1.0, "multiplies the gain_factor after the first block")

    def pokes(self) -> list[int]:
        return [block % 2 for block in range(len(self.blocks))]

    def block_ends(self) -> list[float]:
        return np.cumsum(self.blocks).tolist()

    def default_trials(self) -> int:
        return sum(self.blocks) * self.most_session_trials()

    def steps_per_trial(self) -> float:
        return 3

    def gain_factor(self, now: Progress, trial: Trial) -> Array:
        # Within a trial, an action is drawn before the update of the step before it.
        updates, block = now.block_steps - (now.trial_steps > 0), self.block(now.session)
        boost = self.boost * jnp.maximum(1 - updates.astype(float) / self.boost_steps, 0)
        return (1 + (block == 1) * boost) * jnp.where(block > 0, self.later_gain, 1)


class ThreeCue(Tabular):
    """A reward, neutral or aversive cue follows ten steps of baseline (Song et al. 2025).

    Each cue is a state, 11, 14 or 17, and the next state is its outcome. Licking, action 1, pays
    0.5 in 11 and 1 in 12. In 18, anything but blinking, action 2, costs 1. The paper runs daeb here
    with --fix temperature=0.05.
    """

    def tables(self) -> Tables:
        end, cues = 18, [REWARD_CUE, NEUTRAL_CUE, AVERSIVE_CUE]
        chances = np.eye(end + 1)[[s + 1 if s < 9 or s in cues else end for s in range(end)]]
        chances[9] = np.eye(end + 1)[cues].mean(axis=0)
        rewards = np.zeros((end, ACTIONS))
        rewards[[REWARD_CUE, REWARD_CUE + 1], LICK] = 0.5, 1
        rewards[AVERSIVE_CUE + 1] = np.where(np.arange(ACTIONS) == BLINK, 0, -1)
        return np.eye(end)[0], np.repeat(chances[:, None], ACTIONS, axis=1), rewards

    def default_trials(self) -> int:
        return 1600

    def steps_per_trial(self) -> float:
        return 12
