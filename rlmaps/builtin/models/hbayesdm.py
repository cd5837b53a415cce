"""The models of hBayesDM, which `hbayesdm.toml` defines over our own rules."""

import dataclasses
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from rlmaps.builtin.models import balloons, card_sorting, parts, preferences, punishment, ultimatum
from rlmaps.builtin.models.classic_hgf import LaggingHgf
from rlmaps.builtin.models.values import OutcomeRate, ValueLearner
from rlmaps.core.model import Model, Roles, as_role
from rlmaps.core.parameters import declaration, values_of, with_values
from rlmaps.core.parts import Part, WithParts
from rlmaps.core.reparametrised import Reparametrised
from rlmaps.core.steps import Step
from rlmaps.core.ties import Tie

if TYPE_CHECKING:
    from rlmaps.data.table import Table

PREFIX = "hbayesdm:"
# Rules that have no name of their own outside these definitions.
_RULES: dict[str, Model] = {
    "outcome_rate": ValueLearner(OutcomeRate()),
    "lagging_hgf": LaggingHgf(),
    "gains_and_losses": punishment.GainsAndLosses(),
    "coupled_threats": punishment.CoupledThreats(),
    "remembered_threats": punishment.RememberedThreats(),
    "delta_norm": ultimatum.DeltaNorm(),
    "mean_norm": ultimatum.MeanNorm(),
    "pump_target": balloons.PumpTarget(),
    "mean_variance": balloons.MeanVariance(),
    "card_sorting": card_sorting.CardSorting(),
    "hyperbolic": preferences.Hyperbolic(),
    "exponential": preferences.Exponential(),
    "even_gamble": preferences.EvenGamble(),
    "weighted_gambles": preferences.WeightedGambles(),
}
_PARTS = {"sign": parts.Sign(), "mirror": parts.Mirror(), "sensitivities": parts.Sensitivities()}
_UNREAD = ("session", "run", "trial", "stimulus", "available", "forced")
_RESPONSES = ("choice", "level1_choice", "level2_choice", "pumps")


@dataclasses.dataclass(frozen=True)
class Layout:
    """A task's files: the column of each role, the actions, and columns that are always 0."""

    task: str
    columns: tuple[tuple[str, str], ...]
    actions: tuple[int, ...]
    zeros: tuple[str, ...]


class Port(Reparametrised):
    """As hBayesDM has it. Its parameters give those of the rules below, in this way:"""

    name: str = eqx.field(static=True)
    rules: str = eqx.field(static=True)
    ties: tuple[Tie, ...] = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)

    @property
    def definition(self) -> str:
        return f"{self.rules}({', '.join(f'{x.parameter}={x.expression}' for x in self.ties)})"

    @property
    def _tied_columns(self) -> list[str]:
        return sorted({x for tie in self.ties for x in tie.sources} - dict(self.declared).keys())

    @property
    def file_columns(self) -> list[str]:
        return [*dict(self.layout.columns).values(), *self._tied_columns]

    @property
    def cues(self) -> Roles:  # type: ignore[override]
        return (*self.base.cues, *self._tied_columns)

    def at(self, step: Step | None) -> Model:
        columns = {x: 1.0 if step is None else step.columns[x] for x in self._tied_columns}
        known = values_of(self) | columns
        return with_values(self.base, {x.parameter: x.value(known, jnp) for x in self.ties})

    def _default_options(self, table: "Table") -> dict[str, Any]:
        """hBayesDM takes the rows in their order, and reads no columns but its own."""
        own, reading = dict(self.layout.columns), table.reading
        stated = {*reading.columns, *reading.derive}
        found = {role: x for role, x in own.items() if role not in stated and table.matching([x])}
        options = {"columns": found, "derive": dict.fromkeys(self.layout.zeros, "0")}
        if own.keys() - found.keys() - stated:
            # A table in another layout, such as a simulated one, is read as any other.
            return options
        needed = {role.name for role in map(as_role, self.cues) if not role.optional}
        unread = (role for role in _UNREAD if role not in {*own, *stated, *needed})
        return options | {
            "columns": dict.fromkeys(unread) | found,
            "reset_at": "session" if "session" in own else "none",
            "actions": self.layout.actions,
        }

    def tabulate(self, table: "Table") -> "Table":
        """hBayesDM drops a row that has an empty cell, which comes to the same as a miss."""
        found = {role: x for role, _ in self.layout.columns for x in table.matching([role])[:1]}
        lacks = np.any([table.labels(column)[0] < 0 for column in found.values()], axis=0)
        if lacks.any():
            responses = (found[role] for role in _RESPONSES if role in found)
            table = table.assign({x: table.cells(x).mask(lacks) for x in responses})
        return super().tabulate(table)


def _definitions() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("hbayesdm.toml").read_text("utf-8"))


def ports(
    models: Mapping[str, tuple[Model, str]], known_parts: Mapping[str, tuple[Part, str]]
) -> dict[str, Port]:
    bases = {name: x for name, (x, _) in models.items()} | _RULES
    additions = {name: x for name, (x, _) in known_parts.items()} | _PARTS
    found: dict[str, Port] = {}
    for task in _definitions()["tasks"]:
        columns = (x.partition("=")[::2] if "=" in x else (x, x) for x in task["columns"])
        layout = Layout(
            task["name"], tuple(columns), *(tuple(task.get(x, ())) for x in ("actions", "zeros"))
        )
        for name, text in task["models"].items():
            if same := found.get(PREFIX + text):
                port = dataclasses.replace(same, name=PREFIX + name, layout=layout)
            else:
                rules, _, settings = text.removesuffix(")").partition("(")
                first, *added = rules.split("+")
                base = bases[first]
                base = WithParts(base, tuple(additions[x] for x in added)) if added else base
                ties = tuple(Tie.of(*x.split("=")) for x in re.split(r", (?=\w+=)", settings))
                declared = _declared(task, {x for tie in ties for x in tie.sources})
                port = Port(
                    base=base,
                    declared=declared,
                    values=tuple(x.fixed for _, x in declared),
                    name=PREFIX + name,
                    rules=rules,
                    ties=ties,
                    layout=layout,
                )
            found[port.name] = port
    return found


def _declared(task: Mapping[str, Any], used: set[str]) -> tuple[tuple[str, Any], ...]:
    fixed = task.get("fixed", {})
    return tuple(
        (name, declaration(low, high, tuple(typical) or None, fixed=fixed.get(name)))
        for name, (low, high, *typical) in task["parameters"].items()
        if name in used
    )
