"""What follows a model's name in brackets, as in `two_step(second_rate=first_rate)`."""

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rlmaps.core.labels import as_number
from rlmaps.core.ties import Tie
from rlmaps.errors import RlmapsError
from rlmaps.parameters.formulas import Formula, read_formula
from rlmaps.parameters.modulation import Modulation

_SYNTAX = (
    "Between the brackets, commas separate settings such as lapse=0, loss_rate=gain_rate, "
    "0<ratio<2 and learning_rate ~ laser."
)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Parameters that are held, bounded, tied, or follow a formula.

    Args:
        modulations: what the formulas come to within a history of learning, once that is known.
        served: the formulas of a stored fit, for which its own modulations stand in.
    """

    held: tuple[tuple[str, float], ...] = ()
    bounds: tuple[tuple[str, tuple[float, float]], ...] = ()
    ties: tuple[Tie, ...] = ()
    formulas: tuple[Formula, ...] = ()
    modulations: tuple[Modulation, ...] = ()
    served: tuple[str, ...] = ()

    @classmethod
    def of(cls, items: Iterable[str]) -> "Settings":
        held, bounds, ties, formulas = [], [], [], []
        for item in items:
            name, equals, value = (piece.strip() for piece in item.partition("="))
            if "~" in name:
                formulas += read_formula(item)
            elif match := re.fullmatch(r"([^<]+)<=?\s*(\w+)\s*<=?([^<]+)", item):
                bounds.append((match[2], (_number(match[1], item), _number(match[3], item))))
            elif not equals or not re.fullmatch(r"[^\W\d][\w.+-]*", name):
                raise RlmapsError(f"Cannot read the setting '{item}'. {_SYNTAX}")
            elif (tie := Tie.of(name, value)).sources:
                ties.append(tie)
            else:
                held.append((name, float(tie.value({}, np))))
        settings = cls(tuple(held), tuple(bounds), tuple(ties), tuple(formulas))
        for name in (x for x in settings.targets if settings.targets.count(x) > 1):
            are_formulas = sum(x.parameter == name for x in formulas) > 1
            raise RlmapsError(f"'{name}' has two {'formulas' if are_formulas else 'settings'}.")
        return settings

    @property
    def decided(self) -> list[str]:
        """The parameters that are left with nothing to fit."""
        return [*dict(self.held), *(tie.parameter for tie in self.ties)]

    @property
    def changing(self) -> set[str]:
        """The parameters that follow a formula."""
        return {x.parameter for x in self.formulas} | {x.parameter for x in self.modulations}

    @property
    def targets(self) -> list[str]:
        held = (name for name, _ in self.held)
        return [*held, *(x.parameter for x in self.ties), *(x.parameter for x in self.formulas)]

    def over(self, others: "Settings") -> "Settings":
        """These, and the others for parameters that these say nothing about."""
        taken = self.targets
        return Settings(
            (*self.held, *(x for x in others.held if x[0] not in taken)),
            tuple((dict(others.bounds) | dict(self.bounds)).items()),
            (*self.ties, *(x for x in others.ties if x.parameter not in taken)),
            (*self.formulas, *(x for x in others.formulas if x.parameter not in taken)),
            self.modulations or others.modulations,
            self.served or others.served,
        )

    def items(self) -> list[str]:
        """As text that `of` reads."""
        return [
            *(f"{name}={value!r}" for name, value in self.held),
            *(f"{low!r}<{name}<{high!r}" for name, (low, high) in self.bounds),
            *(f"{tie.parameter}={tie.expression}" for tie in self.ties),
            *map(str, self.formulas),
        ]


def from_options(tie: Any, formulas: Iterable[str]) -> Settings:
    if not isinstance(tie or {}, Mapping):
        raise RlmapsError('tie takes a dict, as in tie={"loss_rate": "gain_rate"}.')
    each = [str(x) for text in formulas for x in read_formula(text)]
    return Settings.of([*(f"{name}={x}" for name, x in (tie or {}).items()), *each])


def split_items(text: str) -> Iterator[str]:
    """At the commas outside brackets and quotes."""
    depth, start = 0, 0
    for match in re.finditer(r"""'[^']*'|"[^"]*"|`[^`]*`|[(),]""", text + ","):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if depth < 0:
            break
        # A bare name is one of several on the left of a formula.
        if (
            match[0] == ","
            and not depth
            and re.search("[=~<]", item := text[start : match.start()])
        ):
            yield item.strip()
            start = match.end()
    if depth or text[start:].strip(", "):
        raise RlmapsError(f"Cannot read the settings '{text}'. {_SYNTAX}")


def _number(text: str, item: str) -> float:
    number = {"inf": math.inf, "-inf": -math.inf}.get(text.strip(), as_number(text))
    if number is None:
        raise RlmapsError(f"Cannot read the setting '{item}'. {_SYNTAX}")
    return number
