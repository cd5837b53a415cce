"""Every option, once: its text on the command line or in a TOML file, and its Python keyword."""

import dataclasses
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlmaps.errors import RlmapsError, unknown


def _range(text: str) -> tuple[float, float]:
    low, high = text.split(":")
    return float(low or "-inf"), float(high or "inf")


@dataclasses.dataclass(frozen=True)
class Option:
    """`gather` says what repeats do: the `last` wins, or they make a `list`, a `dict` of
    NAME=VALUE pairs, or a dict of `lists`."""

    flag: str
    keyword: str
    form: str
    help: str
    gather: str = "last"
    convert: Callable[[str], Any] = str

    def value(self, texts: list[str]) -> Any:
        try:
            if self.gather in ("last", "list"):
                values = [self.convert(text) for text in texts]
                return values if self.gather == "list" else values[-1]
            pairs = [text.split("=", 1) for text in texts]
            if self.gather == "dict":
                return {name: self.convert(value) for name, value in pairs}
            return {name: [v for n, v in pairs if n == name] for name, _ in pairs}
        except ValueError:
            raise RlmapsError(f"--{self.flag} takes {self.form}, not: {' '.join(texts)}") from None


READING = (
    Option("column", "columns", "ROLE=NAME", "the column that plays a role, or none", "dict"),
    Option("by", "by", "COLUMN", "separate parameters for each value of a column", "list"),
    Option("reset-at", "reset_at", "COLUMN", "where learning starts afresh, or none", "list"),
    Option("missing", "missing", "COLUMN=CODE", "a code for no response, or none", "lists"),
    Option("recode", "recode", "OLD=NEW", "relabel a stimulus or choice", "dict"),
    Option(
        "actions",
        "actions",
        "A,B,...",
        "all actions, if some were never chosen",
        "last",
        lambda x: x.split(","),
    ),
    Option("where", "where", "EXPR", "the rows that are trials at all", "list"),
    Option("unscored", "unscored", "EXPR", "trials that teach but add no likelihood", "list"),
    Option(
        "no-feedback", "no_feedback", "EXPR", "trials that are scored but have no outcome", "list"
    ),
    Option("task", "task", "NAME", "the task to read from a BIDS folder"),
)
CONSTRAINTS = (
    Option("fix", "fix", "P=VALUE", "hold a parameter at a value", "dict", float),
    Option("free", "free", "P", "free a parameter that the model fixes", "list"),
    Option("bound", "bounds", "P=LOW:HIGH", "the range of a parameter", "dict", _range),
)
FITTING = (
    Option(
        "method", "method", "mle|map", "maximum likelihood (the default) or maximum a posteriori"
    ),
    Option("starts", "starts", "N", "searches run to the end for each subject", convert=int),
    Option(
        "prior", "priors", "P=DISTRIBUTION", "for map, such as 'learning_rate=Beta(2,5)'", "dict"
    ),
)
SIMULATING = (
    Option("subjects", "subjects", "N", "number of subjects", convert=int),
    Option("trials", "trials", "T", "number of trials for each", convert=int),
    Option("set", "settings", "NAME=VALUE", "a setting of the task", "dict"),
)
PARAMETERS = (Option("parameters", "parameters", "FILE", "fits, or a table of values, to use"),)
RUNNING = (
    Option("seed", "seed", "N", "seed of the random numbers", convert=int),
    Option("threads", "threads", "N", "cores to use; all by default", convert=int),
    Option("out", "out", "FILE", "where to write the result; standard output by default"),
)
EVERY = {o.flag: o for o in (*READING, *CONSTRAINTS, *FITTING, *SIMULATING, *PARAMETERS, *RUNNING)}


def read_config(path: Path) -> dict[str, list[str]]:
    """A TOML file's options by flag, as the texts that the command line would have had."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RlmapsError(f"Cannot read the options in {path}: {error}") from error
    flags = {o.keyword: o.flag for o in EVERY.values()} | {flag: flag for flag in (*EVERY, "quiet")}
    for key in content.keys() - flags.keys():
        raise unknown(f"option in {path}:", key, [*EVERY, "quiet"])
    return {flags[key]: _texts(flags[key], value) for key, value in content.items()}


def _texts(flag: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={text}" for name, item in value.items() for text in _texts(flag, item)]
    if not isinstance(value, list):
        return [str(value)]
    is_range = flag == "bound" and not any(isinstance(item, str) for item in value)
    joiner = ":" if is_range else "," if flag == "actions" else None
    if flag == "set" and not any("=" in str(item) for item in value):
        joiner = ","
    return [joiner.join(map(str, value))] if joiner else [str(item) for item in value]
