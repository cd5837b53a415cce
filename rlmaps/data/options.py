"""The options that say how to understand a table."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, get_origin

import pandas as pd

Names = str | Sequence[str]

# Among the options of a result from 0.2.1, whose table is to be read as it was then.
AS_FORMAT_1 = "as_format_1"


class TableOptions(TypedDict, total=False):
    """The keywords of `read` that apply to a single table."""

    columns: Mapping[str, str | None]
    by: Names
    reset_at: Names
    missing: Mapping[str, Any]
    recode: Mapping[Any, Any]
    derive: Mapping[str, str]
    actions: Sequence[Any]
    offered: Names
    session_order: Any
    where: Names
    unscored: Names
    no_feedback: Names
    sheet: Names
    file_names: str


class ReadOptions(TableOptions, total=False):
    """The keywords of `read`, which every function that takes data accepts too."""

    task: str
    covariates: Any
    separate_learners: bool
    deadline: float | str


def as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)


def is_none(value: Any) -> bool:
    return value is None or value == "none"


@dataclasses.dataclass(frozen=True)
class Reading:
    """`ReadOptions` in one regular form. An empty `reset_at` leaves the choice to the model.

    Unless it `infers`, nothing is read from columns that no option or role names, or asked of them.
    """

    columns: dict[str, Any]
    missing: dict[str, tuple[str, ...]]
    recode: dict[str, Any]
    derive: dict[str, str]
    infers: bool
    separate_learners: bool
    deadline: Any
    by: tuple[str, ...]
    reset_at: tuple[str, ...]
    actions: tuple[Any, ...]
    offered: tuple[str, ...]
    session_order: tuple[Any, ...]
    where: tuple[str, ...]
    unscored: tuple[str, ...]
    no_feedback: tuple[str, ...]

    @classmethod
    def of(cls, options: TableOptions) -> "Reading":
        given: dict[str, Any] = dict(options)
        missing = {
            name: tuple(str(code) for code in as_tuple(codes) if not is_none(code))
            for name, codes in (given.get("missing") or {}).items()
        }
        recode = {
            "" if pd.isna(old) else str(old): new
            for old, new in (given.get("recode") or {}).items()
        }
        columns, derive = (dict(given.get(name) or {}) for name in ("columns", "derive"))
        for name in ("offered", "session_order"):
            if isinstance(given.get(name), str):
                given[name] = given[name].split(",")
        fields = (x.name for x in dataclasses.fields(cls) if get_origin(x.type) is tuple)
        lists = {name: as_tuple(given.get(name)) for name in fields}
        infers, separate = not given.get(AS_FORMAT_1), bool(given.get("separate_learners"))
        return cls(
            columns, missing, recode, derive, infers, separate, given.get("deadline"), **lists
        )
