"""The options that say how to understand a table."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

Names = str | Sequence[str]


class TableOptions(TypedDict, total=False):
    """The keywords of `read` that apply to a single table."""

    columns: Mapping[str, str | None]
    by: Names
    reset_at: Names
    missing: Mapping[str, Any]
    recode: Mapping[Any, Any]
    actions: Sequence[Any]
    where: Names
    unscored: Names
    no_feedback: Names
    sheet: str
    file_names: str


class ReadOptions(TableOptions, total=False):
    """The keywords of `read`, which every function that takes data accepts too."""

    task: str


def as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)


def is_none(value: Any) -> bool:
    return value is None or value == "none"


@dataclasses.dataclass(frozen=True)
class Reading:
    """`ReadOptions` in one regular form. An empty `reset_at` leaves the choice to the model."""

    columns: dict[str, Any]
    missing: dict[str, tuple[str, ...]]
    recode: dict[Any, Any]
    by: tuple[str, ...]
    reset_at: tuple[str, ...]
    actions: tuple[Any, ...]
    where: tuple[str, ...]
    unscored: tuple[str, ...]
    no_feedback: tuple[str, ...]

    @classmethod
    def of(cls, options: TableOptions) -> "Reading":
        given: dict[str, Any] = dict(options)
        for name in given.keys() - ReadOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument '{name}'")
        missing = {
            name: tuple(str(code) for code in as_tuple(codes) if not is_none(code))
            for name, codes in (given.get("missing") or {}).items()
        }
        lists = [as_tuple(given.get(field.name)) for field in dataclasses.fields(cls)[3:]]
        return cls(
            dict(given.get("columns") or {}), missing, dict(given.get("recode") or {}), *lists
        )
