"""Reading formulas such as `learning_rate ~ age + (1 + condition | subject)`."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

from rlmaps.errors import RlmapsError

# The columns whose product it is, in alphabetical order.
Term = tuple[str, ...]

_MOST_NAMES = 20
_RANDOM = re.compile(r"\(((?:[^()|]|\([^()|]*\))*)\|([^()|]*)\)")
_NAME = re.compile(
    r"(C\(\s*)?(?:`([^`]+)`|([^\W\d][\w.]*))"
    r"""(?(1)\s*(?:,\s*(?:baseline\s*=\s*)?('[^']*'|"[^"]*"|[^\s(),'"=]+)\s*)?\))"""
)
_SYNTAX = (
    "Write PARAMETER ~ columns joined by +, : and *. C(column) treats numbers as labels, "
    "C(column, baseline=LEVEL) chooses the baseline, (1 + column | subject) says which effects "
    "vary between subjects, and `backticks` go around a name with spaces."
)


@dataclasses.dataclass(frozen=True)
class Formula:
    """What one parameter depends on.

    Args:
        slopes: the terms whose effects vary between subjects, or None to let the design decide.
        grouped_by: what the formula calls those subjects.
        labelled: the columns in `C(...)`, each with its baseline or None.
        added: further terms, which only keep the effects on other parameters honest.
    """

    parameter: str
    text: str
    terms: tuple[Term, ...]
    slopes: tuple[Term, ...] | None = None
    grouped_by: tuple[str, ...] = ()
    labelled: tuple[tuple[str, str | None], ...] = ()
    added: tuple[Term, ...] = ()

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms + self.added for name in term))

    def renamed(self, new_name: Callable[[str], str | None]) -> "Formula":
        """With each column's `new_name`. One that has none drops out of the terms."""
        names = {name: new_name(name) for name in self.columns}

        def renamed(terms: Iterable[Term]) -> tuple[Term, ...]:
            each = (tuple(sorted({new for x in term if (new := names[x])})) for term in terms)
            return tuple(term for term in dict.fromkeys(each) if term)

        return dataclasses.replace(
            self,
            terms=renamed(self.terms),
            slopes=None if self.slopes is None else renamed(self.slopes),
            labelled=tuple((new, base) for x, base in self.labelled if (new := names.get(x))),
            added=renamed(self.added),
        )

    def __str__(self) -> str:
        return f"{self.parameter} ~ {self.text}"


def read_formula(text: str) -> list[Formula]:
    """One for each parameter on the left, where + or commas join them."""
    left, tilde, right = (piece.strip() for piece in str(text).partition("~"))
    names = [name.strip() for name in re.split("[+,]", left)]
    if not (tilde and right and all(names)) or len(right) > 1000:
        raise RlmapsError(f"Cannot read the formula '{text}'. {_SYNTAX}")
    bars = _RANDOM.findall(right)
    terms = _terms(_RANDOM.sub(r"(\1)", right))
    slopes = tuple(term for inner, _ in bars for term in _terms(inner)) if bars else None
    labelled: dict[str, str | None] = {}
    for match in (x for x in _NAME.finditer(right) if x[1]):
        column = match[2] or match[3]
        labelled[column] = labelled.get(column) or (match[4] and match[4].strip("'\""))
    groups = tuple(group.strip() for _, group in bars)
    return [Formula(x, right, terms, slopes, groups, tuple(labelled.items())) for x in names]


def _terms(text: str) -> tuple[Term, ...]:
    """Columns get plain names before formulaic sees them, so that it has nothing to execute."""
    import formulaic

    columns: list[str] = []

    def plain_name(match: re.Match[str]) -> str:
        columns.append(match[2] or match[3])
        return f" x{columns.index(columns[-1])}_ "

    rest, plain = _NAME.sub("", text), _NAME.sub(plain_name, text)
    try:
        if (
            not re.fullmatch(r"[\s+*:()1]*", rest)
            or re.search(r"11|\*\s*\*", rest)
            or re.search(r"[\w)]\s*\(", plain)
            or len(columns) > _MOST_NAMES
            or plain.count("*") > 5
        ):
            raise SyntaxError
        parsed: Any = formulaic.Formula(plain)
        terms = [
            tuple(sorted(columns[int(x.expr[1:-1])] for x in term.factors if x.expr != "1"))
            for term in parsed
        ]
    except Exception as error:
        raise RlmapsError(f"Cannot read '{text.strip()}' in the formula. {_SYNTAX}") from error
    return tuple(term for term in dict.fromkeys(terms) if term)


def margins(term: Term) -> list[Term]:
    """The term and all that it contains, down to the intercept."""
    return [x for size in range(len(term) + 1) for x in itertools.combinations(term, size)]
