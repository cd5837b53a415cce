"""Conditions on rows, such as `condition != 'feedback' and rt > 0.15`.

The syntax is Python's, but nothing is executed: only comparisons, logic and arithmetic are read.
A column is compared as text with text and as a number with a number.
"""

import ast
import functools
import operator
import re
from typing import Any

import numpy as np

from rlmaps.data.table import EMPTY, Rows, Table, as_number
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
_WORDS = {"&": " and ", "|": " or ", "~": " not "}
_SYNTAX = (
    "Use columns, numbers, 'text', == != < <= > >=, in [...], and, or, not, + - * / % and "
    "missing(column). Put `backticks` around a name with spaces."
)


def rows_where(table: Table, expression: str, option: str) -> Rows:
    reader = _Reader(table, f'{option} "{expression}"')
    source = re.sub(r"""'[^']*'|"[^"]*"|`[^`]*`|&&?|\|\|?|~""", reader.translate, expression)
    try:
        with np.errstate(all="ignore"):
            rows = reader.truth(ast.parse(source.strip(), mode="eval").body)
    except DataError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError) as error:
        raise reader.unreadable() from error
    return np.broadcast_to(rows, len(table))


class _Reader:
    def __init__(self, table: Table, purpose: str) -> None:
        self.table, self.purpose = table, purpose
        self.quoted: dict[str, str] = {}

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
                return self.table.labels(self.column(column))[0] < 0
        return np.nan_to_num(self.number(node)) != 0

    def number(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as value):
                return float(value)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.number(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.number(left), self.number(right))
        return self.table.numbers(self.column(node))

    def compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Any:
        match op, right:
            case ast.In() | ast.NotIn(), ast.List(items) | ast.Tuple(items) | ast.Set(items):
                found = (self.equal(left, item) for item in items)
                return functools.reduce(np.logical_or, found, np.False_) ^ isinstance(op, ast.NotIn)
            case ast.Eq() | ast.NotEq(), _:
                return self.equal(left, right) ^ isinstance(op, ast.NotEq)
            case _, ast.Constant(str() as text) if (
                type(op) in _OPERATORS and as_number(text) is None
            ):
                codes, labels = self.table.labels(self.column(left))
                return _each(codes, [_OPERATORS[type(op)](str(x), text) for x in labels], False)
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
                return _each(codes, same, text in EMPTY)
            case ast.Name(), ast.Name():
                return self._values(left) == self._values(right)
            case ast.Name(), ast.Constant(bool()):
                return self.number(left) == self.number(right)
            case ast.Name(), _:
                return self._values(left) == self.number(right)
        return self.number(left) == self.number(right)

    def _values(self, node: ast.expr) -> np.ndarray:
        """Numbers where cells spell them, and other cells as they are, to test for equality."""
        codes, labels = self.table.labels(self.column(node))
        numbers = [as_number(label, self.table.decimal_comma) for label in labels]
        values = [label if x is None else x for label, x in zip(labels, numbers, strict=True)]
        return np.array([*values, np.nan], object if None in numbers else float)[codes]


def _each(codes: np.ndarray, of_label: list[bool], if_empty: bool) -> Rows:
    return np.array([*of_label, if_empty])[codes]
