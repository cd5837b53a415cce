"""Finding models and tasks by name, among the built-in ones or in a user's file."""

import dataclasses
import os
import re
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from rlmaps.builtin.models import MODELS, PARTS
from rlmaps.builtin.tasks import TASKS
from rlmaps.builtin.tasks.conditions import Conditioned
from rlmaps.core.labels import as_number
from rlmaps.core.model import Model, response_of
from rlmaps.core.parameters import declarations
from rlmaps.core.parts import Learner, Part, WithParts
from rlmaps.core.task import Task
from rlmaps.data.options import TableOptions
from rlmaps.errors import ModelError, RlmapsError, listing, unknown
from rlmaps.parameters.derived import base_of, derive, has_parameter, settings_of
from rlmaps.parameters.settings import Settings, split_items
from rlmaps.problem.design_table import needs_design_table, read_design
from rlmaps.problem.schedule import read_schedule
from rlmaps.problem.user_files import run_file

ModelLike = str | Model | type[Model]
TaskLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Task | type[Task]
Kind = TypeVar("Kind")

_IN_FILE = re.compile(r"(.+\.py)(?::(\w*))?")


def model(name: ModelLike, **values: Any) -> Model:
    """A model as an object, with these values for its parameters.

    >>> model("delta+lapse", learning_rate=0.3).replace(lapse=0.1).parts[0].lapse
    0.1
    """
    return find_model(name).replace(**values)


def task(name: TaskLike, **settings: Any) -> Task:
    """A task as an object, with these settings."""
    return find_task(name, settings, {})


def name_of(given: ModelLike | TaskLike) -> str:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    return given.__name__ if isinstance(given, type) else type(given).__name__


def find_model(given: ModelLike) -> Model:
    if not isinstance(given, str):
        return _instance(given, Model)
    # A plus sign or a bracket may be part of a file's path, but not after its name.
    path = re.match(r"[^`'\"]+?\.py(?=:|$)", given)
    is_part = path and given.partition("+")[0].strip() in MODELS and not Path(path[0]).exists()
    split = path.end() if path and not is_part else 0
    bracket = re.search(r"\((?![^+=~<]*\.py:)", given[split:])
    end = split + bracket.start() if bracket else len(given)
    first, *added = (piece.strip() for piece in given[split:end].split("+"))
    found = _named(given[:split] + first, MODELS, Model)  # type: ignore[type-abstract]
    if added and response_of(found) != "choice":
        raise RlmapsError(
            f"Parts such as '{added[0]}' change choices, which {first} does not make."
        )
    parts = tuple(find_part(name, found) for name in added)
    if not bracket:
        return _with_parts(found, parts)
    if not given.rstrip().endswith(")"):
        raise RlmapsError(
            f"Cannot read the model '{given}'. Its settings come last, in one pair of brackets, "
            "as in delta+lapse(learning_rate=0.3)."
        )
    found, items = _with_fields(found, list(split_items(given.rstrip()[end + 1 : -1])))
    found, settings = _with_parts(found, parts), Settings.of(items)
    found = derive(found, settings_of(found).over(settings))
    for name in (*settings.targets, *dict(settings.bounds)):
        if not has_parameter(found, name):
            raise unknown("parameter", name, declarations(found))
    return found


def _with_parts(base: Model, parts: tuple[Part, ...]) -> Model:
    if not parts:
        return base
    return derive(WithParts(base_of(base), parts), settings_of(base))


def find_part(name: str, base: Model) -> Part:
    """A part; or a further learner, which must read the same trials."""
    found = _from_file(name, Part) if _IN_FILE.fullmatch(name) else None
    found = MODELS[name][0] if name in MODELS.keys() - PARTS.keys() else found
    if not issubclass(found if isinstance(found, type) else type(found), Model):
        return _named(name, PARTS, Part)
    model = _instance(found, Model)
    if response_of(model) != "choice" or set(model.cues) - set(base.cues) or model.is_timed:
        raise RlmapsError(f"{name} reads other columns than the first model, so it cannot join it.")
    return Learner(model)


def _with_fields(model: Model, items: list[str]) -> tuple[Model, list[str]]:
    """Settings for the model's plain fields are applied, and the others returned."""
    fields = {x.name for x in dataclasses.fields(model)} - declarations(model).keys()
    changes, rest = {}, []
    for item in items:
        name, _, value = (piece.strip() for piece in item.partition("="))
        if name in fields and isinstance(old := getattr(model, name), int | float | str):
            changes[name] = _like(old, name, value.strip("'\""))
        else:
            rest.append(item)
    return dataclasses.replace(model, **changes) if changes else model, rest


def _named(name: str, built_in: Mapping[str, tuple[Kind, str]], kind: type[Kind]) -> Kind:
    if _IN_FILE.fullmatch(name):
        return _instance(_from_file(name, kind), kind)
    if name not in built_in:
        raise unknown(kind.__name__.lower(), name, built_in)
    return built_in[name][0]


def is_task(given: Any) -> bool:
    """Whether something is a task for certain. A table may be a schedule, or data."""
    if isinstance(given, str):
        is_name = not Path(given).suffix and not Path(given).exists()
        return given in TASKS or is_name or bool(_IN_FILE.fullmatch(given))
    return isinstance(given, Task | type)


def find_function(given: Any) -> Any:
    """A function as it is, or from `my_file.py:name`."""
    if isinstance(given, str) and _IN_FILE.fullmatch(given):
        given = _from_file(given, types.FunctionType)
    if not callable(given):
        raise RlmapsError(f"{given!r} is not a function. Name one as in my_file.py:my_function.")
    return given


def find_task(
    given: TaskLike,
    settings: Mapping[str, Any],
    reading: TableOptions,
    conditions: Sequence[str] = (),
    model: Model | None = None,
) -> Task:
    """A table offers those of its columns that are named as `conditions`, or that `model` reads."""
    defaults = {x.name: x.default for x in dataclasses.fields(Conditioned) if x.name != "base"}
    added = {x: _like(defaults[x], x, settings[x]) for x in defaults if x in settings}
    if added.keys() == {"condition"} and hasattr(_task(given, {}, reading, (), model), "condition"):
        # It is a setting of the user's own task.
        added = {}
    rest = {name: value for name, value in settings.items() if name not in added}
    found = _task(given, rest, reading, conditions, model)
    return Conditioned(found, **added) if added else found


def _task(
    given: TaskLike,
    settings: Mapping[str, Any],
    reading: TableOptions,
    conditions: Sequence[str],
    model: Model | None,
) -> Task:
    named: Any = given
    if isinstance(given, str) and (given in TASKS or _IN_FILE.fullmatch(given)):
        named = TASKS.get(given) or _from_file(given, Task)
    elif isinstance(given, str) and not Path(given).suffix and not Path(given).exists():
        raise unknown("task", given, TASKS)
    elif isinstance(given, str | os.PathLike | pd.DataFrame):
        if settings:
            raise RlmapsError("A schedule table has no settings: edit the table instead.")
        if model is not None and needs_design_table(model):
            return read_design(given, reading, base_of(model), conditions)
        return read_schedule(given, reading, conditions)
    if reading:
        raise RlmapsError(
            f"{listing(reading)} applies to a schedule table, not to {name_of(given)}."
        )
    if not dataclasses.is_dataclass(named):
        return _instance(named, Task)
    defaults = {field.name: field.default for field in dataclasses.fields(named)}
    for name in settings.keys() - defaults.keys():
        raise unknown("setting", name, defaults)
    typed = {name: _like(defaults[name], name, value) for name, value in settings.items()}
    if isinstance(named, Task):
        return dataclasses.replace(named, **typed) if typed else named
    return _instance(named, Task, **typed)


def _like(default: Any, name: str, value: Any) -> Any:
    """A setting's value, perhaps text from the command line, in the type of its default."""
    if isinstance(default, tuple):
        items = (
            value.strip("[]()").split(",") if isinstance(value, str) else np.ravel(value).tolist()
        )
        return tuple(_like(default[0] if default else 0.0, name, item) for item in items)
    if isinstance(default, bool) and str(value).lower() in ("true", "false"):
        return str(value).lower() == "true"
    number = as_number(value)
    if not isinstance(default, int | float):
        return (
            number
            if isinstance(value, str) and not isinstance(default, str) and number is not None
            else value
        )
    if number is None or (isinstance(default, int) and not number.is_integer()):
        raise RlmapsError(
            f"{name} must be a {type(default).__name__}, such as {default}, not '{value}'."
        )
    return type(default)(number)


def _instance(given: Any, kind: Any, **fields: Any) -> Any:
    if isinstance(given, type) and issubclass(given, kind):
        try:
            return given(**fields)
        except TypeError as error:
            raise ModelError(
                f"Cannot create {given.__name__}: {error}. It needs every method of "
                f"rl.{kind.__name__}, and a default or rl.parameter(...) for every field."
            ) from error
    if not isinstance(given, kind):
        raise ModelError(
            f"{name_of(given)} is not a {kind.__name__.lower()}: subclass rl.{kind.__name__}."
        )
    return given


def file_of(name: str) -> Path:
    """The file that a name of a model or task would be read from."""
    in_file = re.match(r"(.+?\.py)(:|$)", name)
    return Path(in_file[1] if in_file else name)


def _from_file(name: str, kind: type) -> Any:
    path, attribute = file_of(name), name.rpartition(".py")[2].removeprefix(":")
    try:
        module = run_file(str(path.resolve()), path.read_bytes())
    except RlmapsError:
        raise
    except (OSError, ValueError) as error:
        raise RlmapsError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    if not hasattr(module, attribute):
        own = [
            key
            for key, value in vars(module).items()
            if issubclass(value if isinstance(value, type) else type(value), kind)
            and value.__module__ == module.__name__
        ]
        raise RlmapsError(
            f"Name a {kind.__name__.lower()} of {path}, as in {path}:{own[0] if own else 'Name'}. "
            f"It defines: {listing(own) or 'none'}."
        )
    return getattr(module, attribute)
