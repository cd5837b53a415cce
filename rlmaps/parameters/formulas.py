"""Formulas such as `learning_rate ~ age + (1 + condition | subject)`, as design matrices."""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from rlmaps.core.labels import as_number, natural_key, simplify
from rlmaps.data.table import Codes, Table
from rlmaps.errors import DataError, RlmapsError, listing

MOST_COLUMNS = 60
_MOST_NAMES = 10
_RANDOM = re.compile(r"\(((?:[^()|]|\([^()|]*\))*)\|([^()|]*)\)")
_NAME = re.compile(r"(C\(\s*)?(?:`([^`]+)`|([^\W\d][\w.]*))(?(1)\s*\))")
_SYNTAX = (
    "Write PARAMETER ~ columns joined by +, : and *. C(column) treats numbers as labels, "
    "(1 + column | subject) lets an effect vary between subjects, and `backticks` go around a "
    "name with spaces."
)


class Contrast(NamedTuple):
    """A weighted sum of a parameter's values, in the typical subject, at rows of the design."""

    name: str
    weights: Float[np.ndarray, " row"]
    rows: Float[np.ndarray, "row column"]


@dataclasses.dataclass(frozen=True)
class Regression:
    """The design for one parameter, without an intercept.

    Columns are centred, with each subject weighing the same, and divided by `scales`: the standard
    deviation, where they are not just 0 and 1. Each step has one of the distinct `rows`.
    """

    names: list[str]
    rows: Float[np.ndarray, "row column"]
    row_of_step: Codes
    scales: Float[np.ndarray, " column"]
    is_random: Bool[np.ndarray, " column"]
    contrasts: list[Contrast]

    def column(self, j: int) -> Float[np.ndarray, " step"]:
        return self.rows[self.row_of_step, j]


def split_formula(text: str) -> tuple[list[str], str]:
    """The parameters on the left, which + or commas may join, and the right side."""
    left, tilde, right = str(text).partition("~")
    if not tilde or not left.strip() or not right.strip():
        raise RlmapsError(f"Cannot read the formula '{text}'. {_SYNTAX}")
    return [name.strip() for name in re.split("[+,]", left)], right


def regression(right: str, table: Table, subject_of_step: Codes, subject_column: Any) -> Regression:
    """`table` has a row for each step."""
    for _, group in _RANDOM.findall(right):
        if simplify(group) not in ("subject", simplify(subject_column)):
            raise RlmapsError(f"Effects can vary by subject, but not by '{group.strip()}'.")
    variables = _Variables(table)
    fixed = variables.terms(_RANDOM.sub(r"(\1)", right))
    random = {term for inner, _ in _RANDOM.findall(right) for term in variables.terms(inner)}
    if not fixed:
        return Regression(
            [], np.zeros((1, 0)), np.zeros(len(table), int), np.ones(0), np.zeros(0, bool), []
        )
    steps = pd.DataFrame(variables.values)
    row_of_step = steps.groupby(list(steps), sort=False, observed=True).ngroup().to_numpy()
    distinct = steps.iloc[np.unique(row_of_step, return_index=True)[1]].reset_index(drop=True)
    weights = np.bincount(row_of_step, 1 / np.bincount(subject_of_step)[subject_of_step])
    weights = weights / weights.sum()
    spec = variables.specification(fixed, distinct)

    def design(rows: pd.DataFrame) -> np.ndarray:
        return np.asarray(spec.get_model_matrix(rows), float)[:, 1:]

    raw = design(distinct)
    names = [variables.readable(name) for name in spec.column_names[1:]]
    centre = weights @ raw
    scales = np.where(np.isin(raw, (0, 1)).all(axis=0), 1, np.sqrt(weights @ (raw - centre) ** 2))
    _refuse_collinear(raw - centre, names)
    is_random = np.zeros(len(names) + 1, bool)
    for term, indices in spec.term_indices.items():
        is_random[indices] = tuple(sorted(factor.expr for factor in term.factors)) in random
    contrasts = []
    for term in fixed:
        for moves in itertools.product(
            *(variables.moves(name, distinct, weights) for name in term)
        ):
            corners = list(itertools.product((0, 1), repeat=len(term)))
            at = [
                {x: move[1 + end] for x, move, end in zip(term, moves, ends, strict=True)}
                for ends in corners
            ]
            rows = np.array([weights @ design(_with(distinct, values)) for values in at])
            signs = np.array([(-1.0) ** (len(term) - sum(ends)) for ends in corners])
            name = " × ".join(move[0] for move in moves)
            size = np.prod([move[3] for move in moves])
            contrasts.append(Contrast(name, signs / size, (rows - centre) / scales))
    return Regression(names, (raw - centre) / scales, row_of_step, scales, is_random[1:], contrasts)


def _with(rows: pd.DataFrame, values: dict[str, Any]) -> pd.DataFrame:
    return rows.assign(
        **{x: pd.Series(value, rows.index, rows[x].dtype) for x, value in values.items()}
    )


def _refuse_collinear(centred: np.ndarray, names: Sequence[str]) -> None:
    norms = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(norms > 0, norms, 1)
    values, vectors = np.linalg.eigh(unit.T @ unit)
    if values[0] < 1e-10:
        involved = [name for name, x in zip(names, vectors[:, 0], strict=True) if abs(x) > 1e-4]
        raise DataError(
            f"The formula is collinear: the effects of {listing(involved)} cannot be told from "
            "each other or from the mean. Leave one out."
        )


class _Variables:
    """Columns get plain names before formulaic sees them, so that it has nothing to execute."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.columns: dict[str, Any] = {}
        self.values: dict[str, Any] = {}
        self.labels: dict[str, list[Any]] = {}

    def terms(self, text: str) -> list[tuple[str, ...]]:
        import formulaic

        rest = _NAME.sub("", text)
        if not re.fullmatch(r"[\s+*:()1]*", rest) or re.search(r"11|\*\s*\*", rest):
            raise RlmapsError(f"Cannot read '{text.strip()}' in the formula. {_SYNTAX}")
        plain = _NAME.sub(self._register, text)
        if (
            re.search(r"[\w)]\s*\(", plain)
            or len(_NAME.findall(text)) > 2 * _MOST_NAMES
            or plain.count("*") > 5
        ):
            raise RlmapsError(f"Cannot read '{text.strip()}' in the formula. {_SYNTAX}")
        try:
            parsed: Any = formulaic.Formula(plain)
            terms = [
                tuple(sorted(x.expr for x in term.factors if x.expr != "1")) for term in parsed
            ]
        except (formulaic.errors.FormulaicError, RecursionError, ValueError, TypeError) as error:
            raise RlmapsError(f"Cannot read '{text.strip()}' in the formula. {_SYNTAX}") from error
        return [term for term in dict.fromkeys(terms) if term]

    def _register(self, match: re.Match[str]) -> str:
        column = self.table.find(match[2] or match[3], "The formula")
        known = [name for name, each in self.columns.items() if each == column]
        name = known[0] if known else f"x{len(self.columns):02}_"
        if not known or match[1]:
            self.columns[name] = column
            self._read(name, column, as_labels=bool(match[1]))
        return f" {name} "

    def _read(self, name: str, column: Any, as_labels: bool) -> None:
        codes, labels = self.table.labels(column)
        self.table.refuse(
            codes < 0,
            f"'{column}' is empty, but a formula needs it. Fill it in, or leave the rows out with "
            "--where.",
        )
        if len(labels) < 2:
            raise DataError(f"'{column}' has one value throughout, so it can have no effect.")
        numbers = sum(as_number(label, True) is not None for label in labels)
        if not as_labels and numbers > max(len(labels) / 2, 1):
            self.values[name] = self.table.numbers(column)
            return
        order = sorted(range(len(labels)), key=lambda i: natural_key(labels[i]))
        self.labels[name] = [labels[i] for i in order]
        self.values[name] = pd.Categorical.from_codes(np.argsort(order)[codes], range(len(labels)))

    def specification(self, terms: list[tuple[str, ...]], rows: pd.DataFrame) -> Any:
        import formulaic

        sizes = {name: len(labels) - 1 for name, labels in self.labels.items()}
        if sum(np.prod([sizes.get(name, 1.0) for name in term]) for term in terms) > MOST_COLUMNS:
            raise DataError(
                f"The formula has more than {MOST_COLUMNS} effects. Is a column of numbers read "
                "as labels?"
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return formulaic.model_matrix(
                " + ".join(map(":".join, terms)), rows, context={}
            ).model_spec

    def readable(self, name: str) -> str:
        def restore(match: re.Match[str]) -> str:
            level = "" if match[2] is None else f": {self.labels[match[1]][int(match[2])]}"
            return f"{self.columns[match[1]]}{level}"

        return re.sub(r"(x\d+_)(?:\[(?:T\.)?(\d+)\])?", restore, name.replace(":", " × "))

    def moves(
        self, name: str, rows: pd.DataFrame, weights: np.ndarray
    ) -> list[tuple[str, Any, Any, float]]:
        """Changes in a variable: their names, from what, to what, and by how much."""
        if name in self.labels:
            first, *others = self.labels[name]
            return [
                (f"{self.columns[name]}: {x} - {first}", 0, i + 1, 1.0)
                for i, x in enumerate(others)
            ]
        values = rows[name].to_numpy()
        mean = weights @ values
        sd = np.sqrt(weights @ (values - mean) ** 2)
        low, high = (
            (values.min(), values.max())
            if len(np.unique(values)) == 2
            else (mean - sd / 2, mean + sd / 2)
        )
        return [(str(self.columns[name]), low, high, high - low)]
