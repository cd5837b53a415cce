"""What `--column`, `--missing` and `--recode` say about each column, whoever reads it."""

from typing import Any

from rlmaps.core.labels import as_number, canonical, simplify
from rlmaps.data.options import Reading
from rlmaps.errors import DataError, option

NUMBER = "number"


class Codebook:
    """The options for one model's view of a table, and which of them have been used.

    An option names a column by its own name or by its role. A column that is made from others
    does not get the options that those already had.
    """

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.roles: dict[str, Any] = {}
        self.sought: set[str] = set()
        self.recoded: dict[str, str] = {}
        self._dropped: set[str] = set()
        self._spent: dict[Any, tuple[set[str], set[str]]] = {}

    def note_made(self, column: Any) -> None:
        self._spent[column] = set(self._dropped), set(self.recoded)

    def missing(self, column: Any) -> tuple[str, ...] | None:
        """The column's codes for no value, or None if the user has not spoken of it."""
        names = [name for name in self.reading.missing if self._means(name, column)]
        self._dropped.update(names)
        spent = self._spent.get(column, ((), ()))[0]
        codes = (code for name in names if name not in spent for code in self.reading.missing[name])
        return tuple(codes) if names else None

    def recodes(self, column: Any, kind: str) -> dict[Any, str]:
        """The keys of `--recode` that may apply to a column, by the label that they replace.

        Without a column's name, a key turns only words into numbers, and fills only blank choices.
        """
        bare, named = dict[Any, str](), dict[Any, str]()
        for key, new in self.reading.recode.items():
            if key in self._spent.get(column, ((), ()))[1]:
                continue
            name, colon, old = key.partition(":")
            if colon and self._means(name, column):
                named[canonical(old)] = key
            elif not key:
                bare |= {"": key} if kind == "choice" else {}
            elif kind != NUMBER or (as_number(key) is None and as_number(new) is not None):
                bare[canonical(key)] = key
        return bare | named

    def recode(self, key: str, column: Any, kind: str) -> Any:
        """The new label. A key that names no column must not serve two kinds of them."""
        other, new = self.recoded.setdefault(key, kind), self.reading.recode[key]
        if other != kind and ":" not in key:
            raise DataError(
                f"--recode names '{key}', which is both a {other} and a {kind}. Name its column, "
                f"as in {option('recode', f'{column}:{key}={new}')} for '{column}'."
            )
        return canonical(new)

    def _means(self, name: Any, column: Any) -> bool:
        if name in self.roles:
            return bool(self.roles[name] == column)
        return simplify(name) == simplify(column)
