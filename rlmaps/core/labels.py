"""What one cell or name spells, and the order of such labels."""

import re
from typing import Any

import numpy as np

EMPTY = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "None", "null", "NULL", "."}
)
# What a spreadsheet shows where a formula failed, and what stands for one that was never computed.
UNCOMPUTED = "#UNCOMPUTED!"
FAILED = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", UNCOMPUTED})
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)


def simplify(name: object) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name)).casefold()


def as_number(label: Any, decimal_comma: bool = False) -> float | None:
    """The number that a label spells, if it spells one."""
    if isinstance(label, str):
        text = label.strip().replace("\N{MINUS SIGN}", "-")
        text = text.replace(",", ".") if decimal_comma else text
        return float(text) if _NUMBER.fullmatch(text) else None
    return float(label) if isinstance(label, int | float | np.number | np.bool_) else None


def canonical(label: Any, decimal_comma: bool = False) -> Any:
    """One form for labels that mean the same: 1, 1.0 and "1", or TRUE and True."""
    if str(label).casefold() in ("true", "false"):
        return str(label).casefold()
    number = as_number(label, decimal_comma)
    if number is None or not abs(number) <= 2**53:
        return str(label).strip()
    return int(number) if number.is_integer() else number


def natural_key(label: Any) -> tuple[Any, ...]:
    """Sorts numbers by value, and `s9` before `s10`."""
    if not isinstance(label, str) and as_number(label) is not None:
        return (0, label)
    pieces = re.split(r"([0-9]+)", str(label))
    return (1, *(int(piece) if i % 2 else piece.casefold() for i, piece in enumerate(pieces)))
