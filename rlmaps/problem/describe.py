"""Lists of the built-in models and tasks, and a page about any one."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

import equinox as eqx

from rlmaps.builtin.models import HBAYESDM, MODELS, PARTS
from rlmaps.builtin.models.hbayesdm import Port
from rlmaps.builtin.presets import PRESETS
from rlmaps.builtin.tasks import TASKS
from rlmaps.builtin.tasks.conditions import Conditioned
from rlmaps.builtin.tasks.tabular import Tabular
from rlmaps.core.parameters import Parameter, declarations, in_rewards, per_reward
from rlmaps.core.task import Task
from rlmaps.data.roles import roles_of
from rlmaps.errors import listing
from rlmaps.parameters.derived import base_of, settings_of
from rlmaps.problem.catalogue import ModelLike, TaskLike, find_model, find_task, name_of
from rlmaps.problem.schedule import Schedule

_UNITS: dict[Any, str] = {None: "", per_reward: "/ reward scale", in_rewards: "* reward scale"}


class Text(str):
    """Text that a notebook or prompt shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def models(model: ModelLike | None = None) -> Text:
    """The built-in models and parts; or one model's equations, parameters and columns."""
    if model is None:
        return _page(
            "Models\n" + _aligned([[x, MODELS[x][1]] for x in MODELS if x not in HBAYESDM]),
            "Those of hBayesDM, under its parameters' names\n"
            + _aligned([[name, port.rules] for name, port in HBAYESDM.items()]),
            "Parts, added as in delta+lapse+stickiness\n"
            + _aligned([[name, about] for name, (_, about) in PARTS.items()]),
            "Your own model is my_file.py:MyModel. `rlmaps models NAME` describes one.",
        )
    if isinstance(model, str) and model in PARTS.keys() - MODELS.keys():
        return _page(model, *docs_of(PARTS[model][0]), _parameters(PARTS[model][0]))
    found = find_model(model)
    columns = [
        "subject",
        *(() if found.order else ("session or run (optional)", "trial (optional)")),
    ] + [
        f"{role.source} or {role.name}"
        if role.source
        else role.name
        + " (optional)" * role.optional
        + f": {listing(role.labels)}" * bool(role.labels)
        for role in roles_of(base_of(found))
    ]
    carries = found.learns_across_sessions
    if isinstance(port := base_of(found), Port):
        columns, carries = ["subjID", *port.file_columns], "block" not in port.file_columns
    sessions = "carries across" if carries else "starts afresh in each of the"
    return _page(
        name_of(model),
        *docs_of(found),
        _parameters(found),
        "Settings\n" + _aligned([[x] for x in items])
        if (items := settings_of(found).items())
        else "",
        "Columns\n" + _aligned([[column] for column in columns]),
        f"Learning {sessions} sessions.",
        f"Its usual task is {usual_task(model)}."
        if isinstance(model, str) and model in PRESETS
        else "",
    )


def usual_task(name: str) -> str:
    task, settings = PRESETS[name]
    return " --set ".join([task, *(f"{key}={value}" for key, value in settings.items())])


def tasks(task: TaskLike | None = None) -> Text:
    """The built-in tasks; or one task's description and settings."""
    if task is None:
        kinds = TASKS | {"schedule": Schedule}
        return _page(
            "Tasks\n"
            + _aligned([[name, str(kind.__doc__).splitlines()[0]] for name, kind in kinds.items()]),
            "Any task takes a condition for formulas to name\n"
            + _settings(Conditioned(TASKS["bandit"]())),
            "A schedule is given by its path, and your own task as my_file.py:MyTask. "
            "`rlmaps tasks NAME` describes one.",
        )
    if isinstance(task, str) and task == "schedule":
        return _page(task, inspect.cleandoc(str(Schedule.__doc__)))
    found = find_task(task, {}, {})
    settings = "" if isinstance(found, Schedule) else _settings(found)
    return _page(
        name_of(task),
        *docs_of(found),
        "Settings, changed with --set NAME=VALUE\n" + settings if settings else "",
        f"It has {found.default_trials():,} trials unless --trials says otherwise.",
    )


def _settings(task: Task) -> str:
    fields = (field for field in dataclasses.fields(task) if field.name != "base")
    return _aligned(
        [[x.name, str(getattr(task, x.name)), x.metadata.get("about", "")] for x in fields]
    )


def docs_of(node: Any) -> Iterator[str]:
    """The docstrings of a module's classes and of the modules in it: they hold the equations."""
    if isinstance(node, tuple):
        for child in node:
            yield from docs_of(child)
    elif isinstance(node, eqx.Module):
        for kind in reversed(type(node).__mro__):
            generic = kind.__module__.startswith(
                (
                    "rlmaps.core",
                    "rlmaps.parameters",
                    Tabular.__module__,
                    "equinox",
                    "builtins",
                    "abc",
                    "typing",
                )
            )
            if kind.__doc__ and not generic and not kind.__doc__.startswith(f"{kind.__name__}("):
                yield inspect.cleandoc(kind.__doc__)
        if isinstance(node, Port):
            yield node.definition
        for field in dataclasses.fields(node):
            yield from docs_of(getattr(node, field.name))


def _parameters(model: Any) -> str:
    def row(name: str, declared: Parameter) -> list[str]:
        fixed = "" if declared.fixed is None else f" (fixed at {declared.fixed:g})"
        fixed = " (fixed to suit the rewards)" if declared.from_rewards else fixed
        return [
            name,
            f"{declared.low:g} to {declared.high:g}",
            "{:g} to {:g}".format(*declared.typical),
            declared.prior or "default",
            _UNITS.get(declared.unit, "from the data"),
            declared.about + fixed,
        ]

    header = ["", "bounds", "typical", "prior", "unit", ""]
    return "Parameters\n" + _aligned(
        [header, *(row(*item) for item in declarations(model).items())]
    )


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(w) for cell, w in zip(row, widths, strict=True)) for row in rows)
    return "\n".join(f"  {line}".rstrip() for line in lines)


def _page(*paragraphs: str) -> Text:
    return Text("\n\n".join(paragraph for paragraph in paragraphs if paragraph))
