"""What every action would have paid on the trials of a real experiment."""

import dataclasses
from typing import Any, Protocol

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from rlmaps.core.model import Role
from rlmaps.data.dataset import with_options
from rlmaps.data.encoding import Encoder
from rlmaps.data.table import Codes, Table
from rlmaps.data.trials import Trials
from rlmaps.errors import DataError
from rlmaps.problem.definition import Problem
from rlmaps.problem.schedule import is_baited, per_action_columns, stated_payoffs

PerAction = Float[np.ndarray, "step action"]

# Few enough to follow a reversal, and enough that one outcome does not decide a stretch of trials.
NEIGHBOURS = 8


class Payoffs(Protocol):
    def draw(self, steps: Codes, random: np.random.Generator) -> PerAction: ...


@dataclasses.dataclass(frozen=True)
class Stated:
    rewards: PerAction
    chances: PerAction
    is_baited: bool = False

    def draw(self, steps: Codes, random: np.random.Generator) -> PerAction:
        chances = self.chances.take(steps, axis=0)
        return self.rewards.take(steps, axis=0) * (random.random(chances.shape) < chances)


@dataclasses.dataclass(frozen=True)
class Estimated:
    """An action pays what it paid on one of the `count` trials of the pool from `first` on."""

    pool: Float[np.ndarray, " outcome"]
    first: Int[np.ndarray, "step action"]
    count: Int[np.ndarray, "step action"]

    def draw(self, steps: Codes, random: np.random.Generator) -> PerAction:
        count = self.count.take(steps, axis=0)
        return self.pool.take(
            self.first.take(steps, axis=0)
            + (random.random(count.shape, np.float32) * count).astype(np.int32)
        )


def recorded_payoffs(problem: Problem) -> Stated | None:
    """The payoffs if the table has them, per action or as the reward of the other action."""
    table = steps_table(problem)
    trials = problem.trials
    per_action, actions = per_action_columns(table), trials.design.actions
    by_label = {str(label): columns for label, columns in per_action.items()}
    stated = {action: by_label.get(str(action), {}) for action in actions}
    chances = [columns.get("probability") for columns in stated.values()]
    if None not in chances and _are_of_choices(table, chances, trials):
        for columns in stated.values():
            del columns["probability"]
    if all(stated.values()):
        return Stated(*stated_payoffs(table, stated), is_baited(stated))
    if (column := table.column_for("unchosen_reward")) is None or len(actions) != 2:
        return None
    other = table.numbers(column)
    table.refuse(
        np.isnan(other) & trials.mark("teaches"),
        f"'{column}' is empty, so the payoffs are unknown.",
    )
    chosen = trials.columns["choice"][:, None] == [0, 1]
    rewards = np.where(chosen, trials.columns["reward"][:, None], np.nan_to_num(other)[:, None])
    return Stated(rewards, np.ones_like(rewards))


def _are_of_choices(table: Table, columns: list[Any], trials: Trials) -> bool:
    """Whether these are a model's probabilities of choosing, which `latents` gives the same names.

    Those sum to 1, and either match a `loglik` beside them or move with the subject's rewards.
    """
    chances = np.column_stack([table.numbers(column) for column in columns])
    if (np.abs(chances.sum(axis=1) - 1) > 0.01 * len(columns)).any():
        return False
    steps, choice = np.arange(len(chances)), trials.columns["choice"]
    for column in table.matching(["loglik", "model_loglik"]):
        gaps = np.abs(np.exp(np.minimum(table.numbers(column), 0)) - chances[steps, choice])
        if (gaps < 0.01).any() and not (gaps >= 0.01).any():
            return True
    stimulus = np.broadcast_to(trials.columns.get("stimulus", 0), len(steps))
    following = pd.DataFrame(chances).groupby([trials.runs, stimulus]).shift(-1).to_numpy()
    change = (following - chances)[steps, choice]
    known = ~np.isnan(change) & trials.mark("teaches")
    if known.sum() < 2 or "reward" not in trials.columns:
        return False
    pair = change[known], trials.columns["reward"][known]
    with np.errstate(invalid="ignore", divide="ignore"):
        return bool(np.corrcoef(*pair)[0, 1] > max(0.1, 4 / np.sqrt(known.sum())))


def estimated_payoffs(problem: Problem) -> Estimated:
    """Each action's outcomes on the nearest trials on which the subject took it.

    Those are trials with the same stimulus in the same run. Failing that, they come from the other
    runs and subjects, and last from other actions.
    """
    trials = problem.trials
    n, design, teaches = int(trials.starts[-1]), trials.design, trials.mark("teaches")
    stimulus = np.broadcast_to(trials.columns.get("stimulus", 0), n).astype(np.int64)
    pools: list[np.ndarray] = []
    first, count = np.zeros((2, n, design.n_actions), np.int32)
    for action in range(design.n_actions):
        took = teaches & (trials.columns["choice"] == action)
        fallbacks = (
            (trials.runs * design.n_stimuli + stimulus, took),
            (stimulus, took),
            (0 * stimulus, teaches),
        )
        for group, donors in fallbacks:
            wanted = np.flatnonzero(count[:, action] == 0)
            keys = group * n + np.arange(n)
            if not len(wanted):
                break
            known = np.sort(keys[donors])
            low, high = (np.searchsorted(known, (group[wanted] + i) * n) for i in (0, 1))
            centred = np.searchsorted(known, keys[wanted]) - NEIGHBOURS // 2
            start = np.clip(centred, low, np.maximum(high - NEIGHBOURS, low))
            first[wanted, action] = start + sum(map(len, pools))
            count[wanted, action] = np.minimum(high - low, NEIGHBOURS)
            pools.append(trials.columns["reward"][known % n])
    if not count.all():
        raise DataError("No trial has an outcome, so the payoffs cannot be estimated.")
    return Estimated(np.concatenate(pools), first, count)


def best_actions(problem: Problem) -> Codes | None:
    """The better action on each step, from a `best` column of actions or from stated chances."""
    table, actions = steps_table(problem), problem.trials.design.actions
    for column in table.matching(["best"])[:1]:
        encoder = Encoder(with_options(table, {"recode": table.reading.recode}), {"best": column})
        try:
            encoder.encode([Role("best", labels=actions)])
        except DataError:
            continue
        return np.where(encoder.absent["best"], -1, encoder.values["best"])
    stated = recorded_payoffs(problem)
    if stated is None or (stated.chances == 1).all():
        return None
    return np.argmax(stated.rewards * stated.chances, axis=1)


def steps_table(problem: Problem) -> Table:
    """The user's table with one row for each step, in the steps' order."""
    return dataclasses.replace(problem.dataset.table, kept=problem.trials.table_rows)
