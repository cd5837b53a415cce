"""Telling whether a model is the one that made a result, without running what the result names.

A built-in model is known by its name. Any other is known by what it computes: its likelihood on a
few made-up trials. Unlike a hash of code, that sees imports and globals, and outlasts an edited
comment, a moved file and a new JAX.
"""

import dataclasses
import functools
import json
import re
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.builtin.models import MODELS, PARTS
from rlmaps.builtin.models.network import Network
from rlmaps.core.model import OF_FORMULA, Model
from rlmaps.core.parameters import declarations, with_values
from rlmaps.core.parts import Learner, WithParts
from rlmaps.core.steps import MARKS, OF_PARAMETER, Design
from rlmaps.data.trials import Trials
from rlmaps.engine.batches import current_code, step_logliks
from rlmaps.errors import RlmapsError
from rlmaps.parameters.derived import Derived, base_of, derive, settings_of
from rlmaps.parameters.modulation import Modulation
from rlmaps.parameters.parameter_map import ParameterMap, fingerprint
from rlmaps.parameters.settings import Settings
from rlmaps.parameters.space import Space
from rlmaps.problem.defaults import as_stored

Record = dict[str, Any]

_POINTS, _STEPS, _VALUES = 3, 60, 8


def identity_of(space: Space, trials: Trials) -> Record:
    """What a record keeps of the model: its equations, and the settings that it had."""
    model_map, settings = space.model_map, space.model_map.settings
    defaults = {
        name: None if OF_PARAMETER + name in trials.columns else value
        for name, value in space.fixed.items()
        if model_map.declared[name].from_rewards
    }
    defaults = {name: value for name, value in defaults.items() if value != 0}
    if isinstance(model_map.model, Derived):
        space = Space(ParameterMap(model_map.model.base, model_map.design), {})
    modulations = [dataclasses.asdict(x) for x in settings.modulations]
    kept = (
        {"settings": settings.items(), "modulations": modulations}
        if settings.items() or modulations
        else {}
    )
    return _of_equations(space, trials) | kept | ({"defaults": defaults} if defaults else {})


def settings_in(record: Record) -> Settings:
    return Settings.of(record.get("model", {}).get("settings", ()))


def with_defaults(model: Model, record: Record) -> Model:
    return as_stored(model, record.get("model", {}).get("defaults", {}))


def as_fitted(model: Model, record: Record) -> Model:
    """With the record's defaults, ties and formulas, where the model has no settings of its own.

    A formula keeps the levels and anchors that it had, whatever trials it meets now.
    """
    model = with_defaults(model, record)
    if isinstance(model, Network):
        return model.restored(record["model"]["network"])
    if "settings" not in record.get("model", {}):
        return model
    own, stored = settings_of(model), settings_in(record)
    modulations = tuple(map(Modulation.from_record, record["model"]["modulations"]))
    served = tuple(map(str, stored.formulas))
    kept = Settings((), stored.bounds, stored.ties, stored.formulas, modulations, served)
    return derive(model, own.over(kept))


def _of_equations(space: Space, trials: Trials) -> Record:
    if isinstance(network := space.model_map.model, Network):
        return {"name": "network", "network": network.stored()}
    if (name := built_in_name(space.model_map.model)) is not None:
        return {"name": name}
    ranges = space.ranges(trials, len(trials.labels)).take(slice(1))
    shares = np.random.default_rng(0).random((_POINTS, len(space.free)))
    low, high = ranges.typical_low, ranges.typical_high
    points = space.coefficients((low + (high - low) * shares) * ranges.scale)
    probe = {
        "design": [
            [x if isinstance(x, int | float) else str(x) for x in labels]
            for labels in (trials.design.actions, trials.design.stimuli)
        ],
        "points": {x: points[:, space.model_map.names.index(x)].tolist() for x in space.reported},
        "columns": {
            name: {"type": column.dtype.name, "values": _some_of(column)}
            for name, column in trials.columns.items()
            if (name not in MARKS and name[0] != OF_FORMULA) or name in ("first", "terminal")
        },
    }
    code = current_code(space.model_map, trials.columns)
    return {"probe": probe, "loglik": _remembered(space.model_map, code, json.dumps(probe))}


@functools.lru_cache(maxsize=32)
def _remembered(model_map: ParameterMap, code: str, probe: str) -> list[float]:
    return _logliks(model_map.model, json.loads(probe))


def has_made(model: Model, record: Record) -> bool:
    """Format 1 has only the name that the model was given by."""
    model = base_of(model)
    if "model" not in record:
        return _is_named(model, record["options"]["model"])
    identity = record["model"]
    if isinstance(model, Network):
        return "network" in identity and (
            model.weights is None or model.stored() == identity["network"]
        )
    if "name" in identity:
        return built_in_name(model) == identity["name"]
    try:
        found = _logliks(model, identity["probe"])
    except (KeyError, RlmapsError):
        return False
    return bool(np.allclose(found, identity["loglik"], rtol=1e-7, atol=0))


def refuse_other_model(model: Model, record: Record, source: Any) -> None:
    if not has_made(model, record):
        raise RlmapsError(
            f"{source} is of the model {record['options']['model']} as it was then, and this one "
            "is another or has been edited. Use that model, or fit this one. To borrow only the "
            "values, give them as a plain table, without a .json file beside it."
        )


def built_in_in(record: Record) -> str | None:
    """The name of the record's model, if that needs no code of the user's."""
    name = record["model"].get("name") if "model" in record else record["options"]["model"]
    base, *parts = (piece.strip() for piece in str(name).split("+"))
    return name if base in MODELS and set(parts) <= {*PARTS, *MODELS} else None


def built_in_name(model: Model) -> str | None:
    base, *parts = _names(model)
    if base is None or None in parts:
        return None
    # The order of further learners decides whose parameters are numbered.
    return "+".join([base, *sorted(map(str, parts), key=lambda x: x if x in PARTS else "")])


def _pieces(model: Model) -> list[Any]:
    if type(model) is not WithParts:
        return [model]
    return [model.base, *(x.model if isinstance(x, Learner) else x for x in model.parts)]


def _names(model: Model) -> list[str | None]:
    """Of the base and each part; None for those that are not built in."""

    def key(piece: Any) -> Any:
        return fingerprint(with_values(piece, dict.fromkeys(declarations(piece))))

    known = (*MODELS.items(), *PARTS.items())
    return [
        next((name for name, (x, _) in known if type(x) is type(own) and key(x) == key(own)), None)
        for own in _pieces(model)
    ]


def _is_named(model: Model, recorded: str) -> bool:
    """A class counts as the same in any file, and an object was recorded by its class."""
    if recorded == type(model).__name__:
        return True
    # A plus sign may be part of a file's path, but not after its name.
    pieces = re.sub(r"^.+?\.py:|(?<=\+)[^+]+?\.py:", "", recorded).split("+")
    own = [name or type(x).__name__ for name, x in zip(_names(model), _pieces(model), strict=True)]
    return sorted(own) == sorted(piece.strip() for piece in pieces)


def _some_of(column: np.ndarray) -> list[Any]:
    distinct = np.unique(column[:: max(len(column) // 5003, 1)][:5003], axis=0)
    places = np.linspace(0, len(distinct) - 1, min(len(distinct), _VALUES)).astype(int)
    return np.nan_to_num(distinct[places]).tolist()


def _logliks(model: Model, probe: Record) -> list[float]:
    model_map = ParameterMap(model, Design(*probe["design"]))
    if probe["points"].keys() - set(model_map.names):
        raise KeyError("The model lacks a parameter.")
    defaults = {
        x: [each.fixed] * _POINTS
        for x, each in model_map.declared.items()
        if each.fixed is not None
    }
    coefficients = np.reshape(
        [(defaults | probe["points"])[x] for x in model_map.names], (-1, _POINTS)
    ).T
    # NumPy keeps the numbers of RandomState the same in all versions.
    random, count = np.random.RandomState(0), _POINTS * _STEPS
    columns = {
        name: np.array(x["values"], x["type"])[
            random.randint(len(x["values"]), size=count, dtype="i8")
        ]
        for name, x in sorted(probe["columns"].items())
    }
    labels, starts = pd.DataFrame(index=range(_POINTS)), _STEPS * np.arange(_POINTS + 1)
    trials = Trials(columns, model_map.design, starts, labels, np.zeros(count, bool), None, {}, ())
    found = np.nan_to_num(
        step_logliks(model_map, trials, coefficients, 1), nan=1, posinf=2, neginf=3
    )
    return trials.per_unit(found).tolist()
