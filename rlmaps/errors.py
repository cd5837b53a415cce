"""The errors that rlmaps raises on purpose. The command line prints them without a traceback."""

import contextlib
import difflib
import keyword
import re
import shlex
from collections.abc import Iterable, Iterator


class RlmapsError(ValueError):
    """Something that the user can put right; the message says how."""


class DataError(RlmapsError):
    """A table that cannot be understood safely."""


class ModelError(RlmapsError):
    """A mistake in the definition of a model or task."""


class KeywordError(RlmapsError, TypeError):
    """A keyword that the function does not take."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names joined by commas, cut short after `most`."""
    shown = [str(name) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def option(flag: str, value: object) -> str:
    """An option as it can be pasted into a shell. Windows knows only double quotes."""
    text = str(value)
    if re.fullmatch(r"[\w@%+=:,./-]+", text):
        return f"--{flag} {text}"
    return f"--{flag} " + (shlex.quote(text) if re.search(r'[$`"!\\]', text) else f'"{text}"')


def quoted_name(column: object) -> str:
    """A column as an expression names it."""
    name = str(column)
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def unknown(kind: str, name: object, known: Iterable[object]) -> RlmapsError:
    """The error for a name that is not among the known ones, with the nearest as a hint."""
    names = [str(each) for each in known]
    near = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean '{near[0]}'?" if near else ""
    choices = f"Choose from: {listing(names, 30)}." if names else "There are none."
    return RlmapsError(f"Unknown {kind} '{name}'.{hint} {choices}")


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of a library that is not installed by default."""
    try:
        yield
    except ImportError as error:
        raise RlmapsError(f"This needs {error.name}, from {extra_hint(extra)}") from error


def extra_hint(extra: str) -> str:
    return f"the '{extra}' extra. In the folder of rlmaps, run: pip install '.[{extra}]'"
