"""A task given as a table of what each action would pay on each trial."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from rlmaps.core.baiting import collect
from rlmaps.core.labels import as_number
from rlmaps.core.model import Role
from rlmaps.core.steps import Design, Step
from rlmaps.core.task import Columns, Task
from rlmaps.data import ordering, roles
from rlmaps.data.dataset import read, select_rows, with_options
from rlmaps.data.encoding import Encoder
from rlmaps.data.files import Source
from rlmaps.data.layouts import with_derived
from rlmaps.data.options import TableOptions
from rlmaps.data.scales import shared, usual_range
from rlmaps.data.synonyms import names_for
from rlmaps.data.table import Table
from rlmaps.errors import DataError

_PER_ACTION = re.compile(r"(reward|probability|baiting(?:_probability)?)[_ ](.+)", re.IGNORECASE)
_CUES = [Role(name, optional=True) for name in ("stimulus", "available")]
_RECORDED = [Role(name, optional=True) for name in ("choice", "reward", "unchosen_reward")]


class Place(NamedTuple):
    row: Int[Array, ""]
    waiting: Float[Array, " action"]


class RowByRow(Task):
    """Each subject goes through their own rows of a table."""

    cues: dict[str, Array]
    starts: Int[Array, " subject+1"]
    subject: Int[Array, ""]
    layout: Design = eqx.field(static=True)
    names: tuple[Any, ...] = eqx.field(static=True)
    levels: tuple[tuple[str, tuple[Any, ...]], ...] = eqx.field(static=True)

    def design(self) -> Design:
        return self.layout

    def conditions(self) -> dict[str, tuple[Any, ...]]:
        return dict(self.levels)

    def default_trials(self) -> int:
        return int(np.diff(self.starts).max())

    def most_trials(self) -> int:
        return self.default_trials()

    def subjects(self) -> list[Any]:
        return list(self.names)

    def for_subject(self, subject: Int[Array, ""]) -> Self:
        return dataclasses.replace(self, subject=subject % (len(self.starts) - 1))

    def first_row(self) -> Int[Array, ""]:
        return jnp.asarray(self.starts)[self.subject]

    def is_last(self, row: Int[Array, ""]) -> Bool[Array, ""]:
        return row + 1 >= jnp.asarray(self.starts)[self.subject + 1]

    def cues_at(self, row: Int[Array, ""]) -> Columns:
        return {name: jnp.asarray(column)[row] for name, column in self.cues.items()}


class Schedule(RowByRow):
    """A table with one row per trial, which says what every action would pay.

    For each action it has `reward_<action>`, `probability_<action>` (of a reward of 1) or both.
    With `baiting_<action>` in place of the probability, a reward waits until it is collected, or
    the session ends.

    With two actions, a subject's own `choice`, `reward` and `unchosen_reward` serve as well, and
    for models without choices `reward` alone. `stimulus`, `available`, `session` and `run` are
    used if present, as is any column that a formula names. With a `subject` column, each subject
    has their own schedule.

    A model of conditioning that reads other columns, such as imprecise_map, takes the table that it
    would be fitted to. That needs no responses.
    """

    rewards: Float[Array, "row action"]
    chances: Float[Array, "row action"]
    waits: Bool[Array, " row"] | None

    def reward_scale(self) -> float:
        return shared(np.abs(self.rewards).ravel())

    def reward_range(self) -> tuple[float, float]:
        pays = np.random.default_rng(0).random(self.chances.shape) < self.chances
        return usual_range(np.ravel(self.rewards * pays))

    def init(self, key: PRNGKeyArray) -> Place:
        return Place(self.first_row(), jnp.zeros(self.layout.n_actions))

    def offer(self, place: Place, trial: Int[Array, ""], key: PRNGKeyArray) -> Columns:
        return self.cues_at(place.row)

    def answer(self, place: Place, step: Step, key: PRNGKeyArray) -> tuple[Place, Columns]:
        row, waiting = place
        action = step.choice if self.layout.actions else 0
        rewards, chances = jnp.asarray(self.rewards)[row], jnp.asarray(self.chances)[row]
        if self.waits is None:
            reward = rewards[action] * jax.random.bernoulli(key, chances[action])
        else:
            drawn = rewards * jax.random.bernoulli(key, chances)
            held, waiting = collect(waiting * jnp.asarray(self.waits)[row], drawn, step.chosen)
            reward = held[action]
        done = self.is_last(row)
        return Place(row + ~done, waiting), {"reward": reward, "done": done}


def read_schedule(
    source: Source, options: TableOptions, conditions: Sequence[str] = ()
) -> Schedule:
    source_table, given = read(source, **options).table, TableOptions(**options)
    if not source_table.matching(names_for("subject")):
        given["columns"] = {"subject": None, **options.get("columns", {})}
    if per_action := per_action_columns(with_derived(with_options(source_table, options))):
        given["actions"] = tuple(per_action)
        has_chances = any("probability" in each for each in per_action.values())
        if has_chances and source_table.matching(["loglik"]):
            raise DataError(
                "This table has a `loglik`, so its probabilities are a model's chances of "
                "choosing, from `latents`, and no payoffs. Name a task, or a real schedule."
            )
    table = select_rows(with_derived(with_options(source_table, given)))
    wanted = _CUES if per_action else _CUES + _RECORDED
    columns = roles.assign(table, wanted)
    encoder = Encoder(table, columns)
    encoder.encode(wanted)
    encoder.refuse_unused_options(reads_stimuli=True)
    rewards, chances = (
        stated_payoffs(table, per_action) if per_action else _recorded_payoffs(encoder)
    )
    order = ordering.arrange(table, columns, carries=False)
    if "stimulus" in columns:
        table.refuse(encoder.absent["stimulus"], f"'{columns['stimulus']}' is empty. Fill it in.")
    cues = {
        role.name: ordering.take(encoder.values[role.name], order.rows)
        for role in _CUES
        if role.name in columns
    }
    levels = {}
    for column in (x for x in table.matching(conditions) if x not in cues):
        codes, labels = ordering.identify(table, column)
        cues[str(column)], levels[str(column)] = ordering.take(codes, order.rows), tuple(labels)
    if order.resets_at and "session" not in levels:
        resets = np.cumsum(order.reset)
        cues["session"] = resets - np.repeat(resets[order.starts[:-1]], np.diff(order.starts)) + 1
    fields: dict[str, Any] = {
        "cues": cues,
        "starts": order.starts,
        "subject": np.zeros((), int),
        "rewards": ordering.take(rewards, order.rows),
        "chances": ordering.take(chances, order.rows),
        "waits": ~order.new_run if is_baited(per_action) else None,
    }
    names = names_of(order.labels) if "subject" in columns else ()
    return Schedule(layout=encoder.design, names=names, levels=tuple(levels.items()), **fields)


def names_of(labels: pd.DataFrame) -> tuple[Any, ...]:
    """Under `--by`, each share of a subject is a subject of its own."""
    is_shared = labels.shape[1] > 1
    return tuple(labels.astype(str).agg(" ".join, axis=1) if is_shared else labels.iloc[:, 0])


def per_action_columns(table: Table) -> dict[Any, dict[str, Any]]:
    found: dict[Any, dict[str, Any]] = {}
    for column in table.frame.columns:
        if match := _PER_ACTION.fullmatch(str(column)):
            found.setdefault(match[2], {})[match[1].lower().removesuffix("_probability")] = column
    numbered = all(as_number(action) is not None for action in found)
    order = sorted(
        found, key=lambda action: (as_number(action) or 0) if numbered else action.casefold()
    )
    return {action: found[action] for action in order} if len(found) > 1 else {}


def is_baited(per_action: dict[Any, dict[str, Any]]) -> bool:
    lacking = [action for action, columns in per_action.items() if "baiting" not in columns]
    if 0 < len(lacking) < len(per_action):
        raise DataError(f"Some actions are baited, so the table needs baiting_{lacking[0]} too.")
    return bool(per_action) and not lacking


def stated_payoffs(
    table: Table, per_action: dict[Any, dict[str, Any]]
) -> tuple[np.ndarray, np.ndarray]:
    def numbers(kind: str, column: Any) -> np.ndarray:
        if column is None:
            return np.ones(len(table))
        values = table.numbers(column)
        table.refuse(np.isnan(values), f"'{column}' is empty. Every action needs a payoff.")
        if kind != "reward":
            table.refuse((values < 0) | (values > 1), f"'{column}' must lie between 0 and 1.")
        return values

    rewards, chances = (
        np.column_stack([numbers(kind, columns.get(kind)) for columns in per_action.values()])
        for kind in ("reward", "baiting" if is_baited(per_action) else "probability")
    )
    return rewards, chances


def _recorded_payoffs(encoder: Encoder) -> tuple[np.ndarray, np.ndarray]:
    values, chooses = encoder.values, "choice" in encoder.values
    if "reward" not in values or (
        chooses and ("unchosen_reward" not in values or encoder.design.n_actions > 2)
    ):
        raise DataError(
            "The table does not say what every action would have paid, so no model can act in it. "
            "Add a reward_<action> or probability_<action> column for each action, or name a task "
            "such as reversal."
        )
    for name in values.keys() & {role.name for role in _RECORDED}:
        encoder.table.refuse(
            encoder.absent[name],
            f"'{encoder.columns[name]}' is empty, so the payoffs are unknown. Leave such rows out "
            "with --where.",
        )
    rewards = values["reward"][:, None]
    if chooses:
        rewards = np.where(
            values["choice"][:, None] == [0, 1], rewards, values["unchosen_reward"][:, None]
        )
    return rewards, np.ones_like(rewards)
