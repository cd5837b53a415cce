"""Tasks that are given by tables of transitions and rewards."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rlmaps.builtin.tasks.settings import Checked
from rlmaps.core.checks import call, method_name
from rlmaps.core.responses import draw_index
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Columns
from rlmaps.errors import ModelError

Trial = Int[Array, ""]
Tables = tuple[
    Float[np.ndarray, "*phase state"],
    Float[np.ndarray, "*phase state action state+1"],
    Float[np.ndarray, "*phase state action"],
]


class Tabular(Checked):
    """A task from tables, which may change from phase to phase. The stimulus is the state.

    A subclass gives `tables`, and may give `phase`.
    """

    @abc.abstractmethod
    def tables(self) -> Tables:
        """The chances of starting in each state, those of the next state or else the end, and
        rewards. Without phases, they need no axis for them."""

    def phase(self, trial: Trial) -> Array:
        return jnp.asarray(0)

    def design(self) -> Design:
        _, states, actions = self._checked()[2].shape
        # A subclass with steps of its own may go where the tables do not.
        is_own = any(getattr(type(self), x) is not getattr(Tabular, x) for x in ("offer", "answer"))
        recur = is_own or _has_cycle(self._checked()[1][..., :-1].any(axis=(0, 2)))
        return Design(tuple(range(1, actions + 1)), tuple(range(1, states + 1)), recur)

    def reward_scale(self) -> float:
        return float(np.abs(self._checked()[2]).max()) or 1.0

    def init(self, key: PRNGKeyArray) -> Any:
        return jnp.int32(self.design().n_stimuli)

    def offer(self, state: Any, trial: Trial, key: PRNGKeyArray) -> Columns:
        starts, phase = self._checked()[0], self.phase(trial)
        stimulus = jnp.where(state == starts.shape[1], _draw(starts, (phase,), key), state)
        return {"phase": phase + 1, "stimulus": stimulus}

    def answer(self, state: Any, step: Step, key: PRNGKeyArray) -> tuple[Any, Columns]:
        return self.move(step.phase - 1, step, key)

    def move(self, phase: Array, step: Step, key: PRNGKeyArray) -> tuple[Array, Columns]:
        """The next state, which is one past the last at a trial's end, and the outcomes."""
        _, chances, rewards = self._checked()
        at = phase, step.stimulus, step.choice
        following = _draw(chances, at, key)
        return following, {"reward": _entry(rewards, at), "terminal": following == rewards.shape[1]}

    def _checked(self) -> Tables:
        with jax.ensure_compile_time_eval():
            given = [np.asarray(table, float) for table in call(self, "tables")]
        starts, chances, rewards = (x[None] if given[0].ndim == 1 else x for x in given)
        name = method_name(self, "tables")
        if chances.shape != (*rewards.shape, starts.shape[-1] + 1) or (
            rewards.shape[:-1] != starts.shape or starts.ndim != 2
        ):
            raise ModelError(
                f"{name} must give shapes (states,), (states, actions, states + 1) and (states, "
                f"actions), all with or all without phases first; not {[x.shape for x in given]}."
            )
        for kind, table in (("starting", starts), ("next", chances)):
            if (wrong := np.argwhere(~(abs(table.sum(-1) - 1) < 1e-6) | (table < 0).any(-1))).size:
                place = zip(("phase", "state", "action"), wrong[0] + 1, strict=False)
                raise ModelError(
                    f"In {name}, the chances of the {kind} state must sum to 1 and not be "
                    f"negative, which fails at {', '.join(f'{x} {i}' for x, i in place)}."
                )
        if not np.isfinite(rewards).all():
            raise ModelError(f"In {name}, every reward must be a finite number.")
        return starts, chances, rewards


def _has_cycle(leads_to: Any) -> bool:
    """Dropping the states that lead nowhere, again and again, leaves only those before a cycle."""
    while len(leads_to) and not (goes_on := leads_to.any(axis=1)).all():
        leads_to = leads_to[goes_on][:, goes_on]
    return bool(len(leads_to))


def _entry(table: np.ndarray, at: tuple[Array, ...]) -> Array:
    flat = jnp.ravel_multi_index(at, table.shape[: len(at)], mode="clip")
    return jnp.asarray(table.reshape(-1, *table.shape[len(at) :]))[flat]


def _draw(chances: np.ndarray, at: tuple[Array, ...], key: PRNGKeyArray) -> Array:
    """Only possible outcomes are weighed, so one that is certain costs no random number."""
    count = np.count_nonzero(chances, axis=-1).max()
    possible = np.argsort(-chances, axis=-1, kind="stable")[..., :count].astype(np.int32)
    weights = _entry(np.take_along_axis(chances, possible, -1), at)
    return _entry(possible, (*at, draw_index(weights, key)))
