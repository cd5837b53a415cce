"""Ties such as `loss_rate = gain_rate * ratio`. The syntax is Python's; nothing is executed."""

import ast
import dataclasses
import difflib
import functools
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlmaps.core.parameters import Parameter, declaration
from rlmaps.errors import RlmapsError, listing, unknown

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_FUNCTIONS: dict[tuple[str, int], Any] = {
    ("exp", 1): lambda xp, x: xp.exp(x),
    ("log", 1): lambda xp, x: xp.log(x),
    ("sqrt", 1): lambda xp, x: xp.sqrt(x),
    ("abs", 1): lambda xp, x: xp.abs(x),
    ("sigmoid", 1): lambda xp, x: 0.5 + 0.5 * xp.tanh(x / 2),
    ("logit", 1): lambda xp, x: xp.log(x / (1 - x)),
    ("min", 2): lambda xp, x, y: xp.minimum(x, y),
    ("max", 2): lambda xp, x, y: xp.maximum(x, y),
}
_LONGEST = 300


@dataclasses.dataclass(frozen=True)
class Tie:
    """A parameter that is an `expression` of others, kept within `limits` if there are any."""

    parameter: str
    expression: str
    limits: tuple[float, float] | None = None

    @classmethod
    def of(cls, parameter: str, text: str) -> "Tie":
        try:
            if len(text) > _LONGEST:
                raise SyntaxError
            tie = cls(parameter, ast.unparse(_parsed(text.strip())))
            tie.value(dict.fromkeys(tie.sources, np.float64(0.5)), np)
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            functions = listing(name for name, _ in _FUNCTIONS)
            raise RlmapsError(
                f"Cannot read '{parameter}={text}'. Use parameters, numbers, + - * / ** and "
                f"{functions}."
            ) from error
        return tie

    @functools.cached_property
    def _tree(self) -> ast.expr:
        return _parsed(self.expression)

    @property
    def sources(self) -> list[str]:
        nodes = list(ast.walk(self._tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        return list(
            dict.fromkeys(x.id for x in nodes if isinstance(x, ast.Name) and x not in called)
        )

    @property
    def is_plain(self) -> bool:
        return isinstance(self._tree, ast.Name)

    @np.errstate(all="ignore")
    def value(self, known: Mapping[str, Any], xp: Any) -> Any:
        def of(node: ast.expr) -> Any:
            match node:
                case ast.Name(name):
                    return known[name]
                case ast.Constant(int() | float() as number):
                    # As a Python number it takes the precision of what it meets.
                    return np.float64(number) if xp is np else float(number)
                case ast.UnaryOp(ast.USub(), operand):
                    return -of(operand)
                case ast.BinOp(left, ast.Pow() | ast.Div() as op, right) if xp is not np:
                    return _OPERATORS[type(op)](xp.asarray(of(left)), of(right))
                case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](of(left), of(right))
                case ast.Call(ast.Name(name), given, []) if (name, len(given)) in _FUNCTIONS:
                    return _FUNCTIONS[name, len(given)](xp, *map(of, given))
            raise SyntaxError

        value = of(self._tree)
        return value if self.limits is None else xp.clip(value, *self.limits)

    def within(self, declared: Mapping[str, Parameter]) -> "Tie":
        """Limited to its parameter's bounds. Of those that follow the data, only 0 is known."""
        own = declared[self.parameter]
        if self.is_plain and _limits(declared[self.expression]) == _limits(own):
            return self
        return dataclasses.replace(self, limits=_limits(own))

    def declare(self, name: str, tied: Parameter) -> Parameter:
        """A new parameter is like the tied one, or else a factor of it, a shift, or any number."""
        match self._tree:
            case ast.Name():
                return dataclasses.replace(tied, fixed=None)
            case ast.BinOp(left, op, right) if name in map(ast.unparse, (left, right)):
                if isinstance(op, ast.Mult | ast.Div) and tied.low >= 0:
                    return declaration(0, 100, typical=(0.25, 2))
                if isinstance(op, ast.Add | ast.Sub):
                    span, usual = tied.high - tied.low, (tied.typical[1] - tied.typical[0]) / 4
                    return declaration(-span, span, typical=(-usual, usual), unit=tied.unit)
        return declaration()


def _parsed(text: str) -> ast.expr:
    """`lambda` is a keyword of Python's, but a usual name for a parameter."""
    tree = ast.parse(re.sub(r"\blambda\b", "_lambda_", text), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == "_lambda_":
            node.id = "lambda"
    return tree


def _limits(declared: Parameter) -> tuple[float, float]:
    low, high = declared.low, declared.high
    return (low, high) if declared.unit is None else (-math.inf if low else 0.0, math.inf)


def new_parameters(
    ties: Sequence[Tie], declared: Mapping[str, Parameter], bounded: Mapping[str, Any]
) -> dict[str, Parameter]:
    """Those that the ties bring in. A slip of the pen must not pass for one."""
    new: dict[str, Parameter] = {}
    for tie in ties:
        if tie.parameter not in declared:
            raise unknown("parameter", tie.parameter, declared)
        for name in (x for x in tie.sources if x not in declared and x not in new):
            is_renaming = tie.is_plain and sum(name in each.sources for each in ties) == 1
            is_near = difflib.get_close_matches(name, declared, cutoff=0.88)
            if name not in bounded and (is_renaming or is_near):
                error = unknown("parameter", name, declared)
                raise RlmapsError(f"{error} To make it a new one, bound it, as in 0<{name}<1.")
            new[name] = tie.declare(name, declared[tie.parameter])
    return new


def in_order(ties: Sequence[Tie]) -> list[Tie]:
    """Each after those that it reads."""
    waiting, ordered = list(ties), list[Tie]()
    while waiting:
        unknowns = {tie.parameter for tie in waiting}
        if not (ready := [tie for tie in waiting if unknowns.isdisjoint(tie.sources)]):
            raise RlmapsError(f"The ties of {listing(sorted(unknowns))} go round in a circle.")
        waiting, ordered = [tie for tie in waiting if tie not in ready], ordered + ready
    return ordered
