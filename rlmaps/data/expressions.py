"""Conditions on rows, such as `condition != 'feedback' and rt > 0.15`, and new columns.

The syntax is Python's, but nothing is executed: only comparisons, logic and arithmetic are read.
A column is compared as text with text and as a number with a number.
"""

import ast
import dataclasses
import functools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rlmaps.core.labels import EMPTY, as_number, canonical, natural_key
from rlmaps.data.codebook import Codebook
from rlmaps.data.table import Rows, Table
from rlmaps.errors import DataError

_OPERATORS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: np.divide,
    ast.Mod: np.mod,
}
_FUNCTIONS: dict[tuple[str, int], Any] = {
    ("abs", 1): np.abs,
    ("log", 1): np.log,
    ("cumsum", 1): np.nancumsum,
    ("min", 2): np.minimum,
    ("max", 2): np.maximum,
}
_WORDS = {"&": " and ", "|": " or ", "~": " not "}
_SYNTAX = (
    "Use columns, numbers, 'text', == != < <= > >=, in [...], and, or, not, + - * / %, "
    "A if CONDITION else B, abs, log, min, max, cumsum and missing(column). Put `backticks` "
    "around a name with spaces."
)


def rows_where(table: Table, expression: str, flag: str) -> Rows:
    """Conditions compare the cells as they are, so that they can pick out a --missing code."""
    plain = Codebook(dataclasses.replace(table.reading, missing={}))
    plain.roles = table.codebook.roles
    reader = _Reader(dataclasses.replace(table, codebook=plain), table, f'{flag} "{expression}"')
    return reader.read(expression, reader.truth)


def derived(table: Table, name: str, expression: str) -> np.ndarray:
    """Numbers or labels, which are empty where what they are computed from is."""
    reader = _Reader(table, table, f'--derive "{name}={expression}"')
    return reader.read(str(expression), reader.value).copy()


class _Reader:
    """`coded` is the table with its codes for missing values."""

    def __init__(self, table: Table, coded: Table, purpose: str) -> None:
        self.table, self.coded, self.purpose = table, coded, purpose
        self.quoted: dict[str, str] = {}

    def read(self, expression: str, evaluate: Callable[[ast.expr], Any]) -> np.ndarray:
        source = re.sub(r"""'[^']*'|"[^"]*"|`[^`]*`|&&?|\|\|?|~""", self.translate, expression)
        try:
            with np.errstate(all="ignore"):
                found = evaluate(ast.parse(source.strip(), mode="eval").body)
        except DataError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError) as error:
            raise self.unreadable() from error
        return np.broadcast_to(found, len(self.table))

    def translate(self, match: re.Match[str]) -> str:
        token = match.group()
        if token[0] != "`":
            return _WORDS.get(token[0], token)
        name = f"_quoted_{len(self.quoted)}"
        self.quoted[name] = token[1:-1]
        return name

    def unreadable(self) -> DataError:
        return DataError(f"Cannot read {self.purpose}. {_SYNTAX}")

    def column(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return self.table.find(ast.unparse(node), self.purpose)
        if not isinstance(node, ast.Name):
            raise self.unreadable()
        return self.table.find(self.quoted.get(node.id, node.id), self.purpose)

    def truth(self, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp(op, values):
                combine = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return functools.reduce(combine, map(self.truth, values))
            case ast.UnaryOp(ast.Not(), operand):
                return np.logical_not(self.truth(operand))
            case ast.Compare(left, ops, rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return functools.reduce(np.logical_and, (self.compare(*pair) for pair in pairs))
            case ast.Call(ast.Name("missing"), [column], []):
                return self.is_blank(column)
        return np.nan_to_num(self.number(node)) != 0

    def is_blank(self, node: ast.expr) -> Rows:
        column = self.column(node)
        codes, labels = self.table.labels(column)
        dropped = {canonical(code) for code in self.coded.missing_in(column) or ()}
        return _each(codes, [bool(dropped) and canonical(x) in dropped for x in labels], True)

    def is_unknown(self, node: ast.expr) -> Any:
        """Where a condition's truth hangs on an empty cell."""
        match node:
            case ast.BoolOp(op, values):
                unknown = [self.is_unknown(x) for x in values]
                pairs = zip(values, unknown, strict=True)
                settles = ((self.truth(x) == isinstance(op, ast.Or)) & ~no for x, no in pairs)
                return _any(unknown) & ~_any(settles)
            case ast.UnaryOp(ast.Not(), operand):
                return self.is_unknown(operand)
            case ast.Compare(_, _, [ast.Constant(str() as text)]) if text in EMPTY:
                return np.False_
            case ast.Compare(left, _, rights):
                return _any(map(self.is_unknown, [left, *rights]))
            case ast.Name() | ast.Attribute():
                return self.is_blank(node)
            case ast.Constant() | ast.List() | ast.Tuple() | ast.Set():
                return np.False_
        return np.isnan(self.number(node))

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(str() as text):
                return np.array(text, object)
            case ast.Name() | ast.Attribute():
                return np.where(self.is_blank(node), np.nan, self._values(node, as_written=True))
            case ast.IfExp(test, body, other):
                chosen = np.where(self.truth(test), self.value(body), self.value(other))
                return np.where(self.is_unknown(test), np.nan, chosen)
        return self.number(node)

    def number(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as value):
                return float(value)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.number(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.number(left), self.number(right))
            case ast.Call(ast.Name(name), given, []) if (name, len(given)) in _FUNCTIONS:
                columns = (np.broadcast_to(self.number(x), len(self.table)) for x in given)
                return _FUNCTIONS[name, len(given)](*columns)
            case ast.Call(ast.Name("missing"), [column], []):
                return self.is_blank(column) * 1.0
            case ast.BoolOp() | ast.Compare() | ast.UnaryOp(ast.Not()):
                return np.where(self.is_unknown(node), np.nan, self.truth(node))
            case ast.IfExp(test, body, other):
                chosen = np.where(self.truth(test), self.number(body), self.number(other))
                return np.where(self.is_unknown(test), np.nan, chosen)
        return self.table.numbers(self.column(node))

    def compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Any:
        match op, right:
            case ast.In() | ast.NotIn(), ast.List(items) | ast.Tuple(items) | ast.Set(items):
                found = (self.equal(left, item) for item in items)
                return _any(found) ^ isinstance(op, ast.NotIn)
            case ast.Eq() | ast.NotEq(), _:
                return self.equal(left, right) ^ isinstance(op, ast.NotEq)
            case _, ast.Constant(str() as text) if (
                type(op) in _OPERATORS and as_number(text) is None
            ):
                codes, labels = self.table.labels(self.column(left))
                holds = [
                    _OPERATORS[type(op)](natural_key(str(x)), natural_key(text)) for x in labels
                ]
                return _each(codes, holds, False)
            case _ if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.number(left), self.number(right))
        raise self.unreadable()

    def equal(self, left: ast.expr, right: ast.expr) -> Any:
        match left, right:
            case ast.Constant(), ast.Name() | ast.Attribute():
                return self.equal(right, left)
            case _, ast.Constant(str() as text):
                codes, labels = self.table.labels(self.column(left), empty={""})
                number = as_number(text)
                same = [
                    x == text if isinstance(x, str) else x == number or str(x) == text
                    for x in labels
                ]
                near = [x for x in labels if str(x).casefold() == text.strip().casefold()]
                if near and not any(same) and self.table.reading.infers:
                    raise DataError(
                        f"{self.purpose} names '{text}', which the table spells '{near[0]}'."
                    )
                return _each(codes, same, text in EMPTY)
            case ast.Name(), ast.Name():
                return self._values(left) == self._values(right)
            case ast.Name(), ast.Constant(bool()):
                return self.number(left) == self.number(right)
            case ast.Name(), _:
                return self._values(left) == self.number(right)
        return self.number(left) == self.number(right)

    def _values(self, node: ast.expr, as_written: bool = False) -> np.ndarray:
        """Numbers where cells spell them, and other cells as they are, to test for equality."""
        codes, labels = self.table.labels(self.column(node))
        numbers = [
            None if as_written and isinstance(x, str) else as_number(x, self.table.decimal_comma)
            for x in labels
        ]
        values = [label if x is None else x for label, x in zip(labels, numbers, strict=True)]
        return np.array([*values, np.nan], object if None in numbers else float)[codes]


def _any(rows: Iterable[Any]) -> Any:
    return functools.reduce(np.logical_or, rows, np.False_)


def _each(codes: np.ndarray, of_label: list[bool], if_empty: bool) -> Rows:
    return np.array([*of_label, if_empty])[codes]
