"""One way for all public functions to show their keywords, and to refuse others."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from rlmaps.errors import KeywordError, unknown

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def public(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Its signature lists the keywords of its `**options: Unpack[...]` too, with no annotations."""
    shown = {}
    for name, each in inspect.signature(function).parameters.items():
        if each.kind != each.VAR_KEYWORD:
            shown[name] = each.replace(annotation=each.empty)
            continue
        for name in typing.get_args(each.annotation)[0].__annotations__:
            shown.setdefault(name, inspect.Parameter(name, each.KEYWORD_ONLY, default=None))

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        for name in keywords.keys() - shown.keys():
            raise KeywordError(*unknown("keyword", name, shown).args)
        return function(*arguments, **keywords)

    checked.__signature__ = inspect.Signature(list(shown.values()))  # type: ignore[attr-defined]
    return checked
