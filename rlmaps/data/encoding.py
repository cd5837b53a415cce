"""Turning the columns of a model's roles into numbers, and refusing those that look misread."""

import re
import unicodedata
from typing import Any

import numpy as np

from rlmaps.core.model import Role
from rlmaps.core.steps import MOST_ACTIONS, MOST_STIMULI, Design, features_of
from rlmaps.data.options import Reading
from rlmaps.data.table import EMPTY, Codes, Rows, Table, as_number, natural_key, relabel, simplify
from rlmaps.errors import DataError, listing

_FILLER_NUMBERS = (-9999, -999, -99, -9, 99, 999, 9999)
_FILLER_WORDS = {
    "",
    "none",
    "na",
    "nan",
    "miss",
    "missed",
    "missing",
    "timeout",
    "noresponse",
    "omission",
}


class Encoder:
    """Collects `values` for each role, with the rows where they are `absent`, and the design."""

    def __init__(self, table: Table, columns: dict[str, Any], reading: Reading) -> None:
        self.table, self.columns, self.reading = table, columns, reading
        self.values: dict[str, np.ndarray] = {}
        self.absent: dict[str, Rows] = {}
        self.design = Design()
        self._missing = {
            columns.get(name) or table.find(name, "--missing"): codes
            for name, codes in reading.missing.items()
        }
        self._recoded: dict[Any, str] = {}

    def encode(self, roles: list[Role]) -> None:
        present = {role.name: role for role in roles if role.name in self.columns}
        present |= {
            r.source: Role(r.source) for r in roles if r.source and r.source in self.columns
        }
        actions = self._actions() if "choice" in present or self.reading.actions else []
        stimuli = self._stimuli() if "stimulus" in present else []
        self.design = Design(tuple(actions), tuple(stimuli))
        for name, role in present.items():
            if name not in self.values and name != "available":
                self._declared_labels(role) if role.labels else self._numbers(name)
            if role.may_be_empty:
                self.values[name] = np.where(self.absent.pop(name), -1, self.values[name])
        unused = [old for old in self.reading.recode if old not in self._recoded]
        # A model that reads no stimuli may share its options with one that does.
        if unused and any(role.name == "stimulus" for role in roles):
            raise DataError(
                f"--recode names '{unused[0]}', which is neither a choice nor a stimulus. "
                f"After recoding there are: {listing([*actions, *stimuli])}."
            )

    def refuse_filler_numbers(self, role: str, used: Rows) -> None:
        """Refuse a value such as -999 that lies far from all the others."""
        column, values = self.columns[role], self.values[role]
        if column in self._missing or max(values.max(), -values.min()) < 99:
            return
        suspect = np.isin(values, _FILLER_NUMBERS) & used
        rest = np.abs(values[used & ~suspect]).max(initial=0)
        far = suspect & (np.abs(values) / 5 > max(rest, 2))
        self.table.refuse(far, lambda row: _filler(column, f"{values[row]:g}", "a real value"))

    def _numbers(self, role: str) -> None:
        column = self.columns[role]
        values = self.table.numbers(column, self._missing.get(column, ()))
        absent = self.absent[role] = np.isnan(values)
        if role == "rt":
            self.table.refuse(
                values <= 0,
                lambda row: (
                    f"'{column}' is {values[row]:g}, but a reaction time is positive. "
                    f"If that stands for no response, say --missing {column}={values[row]:g}."
                ),
            )
        if role == "forced":
            self.table.refuse(
                ~absent & (values != 0) & (values != 1),
                lambda row: (
                    f"'{column}' is {values[row]:g}, but it must be 0 or 1, or true or false."
                ),
            )
            self.values[role], self.absent[role] = values == 1, np.zeros_like(absent)
        else:
            filler = 1.0 if role == "rt" else 0.0
            self.values[role] = np.where(absent, filler, values) if absent.any() else values

    def _keep(self, role: str, codes: Codes) -> None:
        self.absent[role] = codes < 0
        self.values[role] = np.maximum(codes, 0, dtype=np.int32, casting="unsafe")

    def _labels(self, role: str, most: int) -> tuple[Codes, list[Any]]:
        """A column's labels, with codes for missing values dropped and recodings applied."""
        column = self.columns[role]
        stated = self._missing.get(column)
        codes, labels = self.table.labels(column, {""} if stated == () else EMPTY)
        if len(labels) > 3 * most:
            raise _too_many(column, role, len(labels), most)
        dropped = {self._canonical(code) for code in stated or ()}
        canonical = [self._canonical(label) for label in labels]
        codes, labels = relabel(
            codes, [None if x in dropped else self._recode(x, role) for x in canonical]
        )
        if len(labels) > most:
            raise _too_many(column, role, len(labels), most)
        return codes, labels

    def _canonical(self, label: Any) -> Any:
        """One form for labels that mean the same: 1, 1.0 and "1", or TRUE and True."""
        if str(label).casefold() in ("true", "false"):
            return str(label).casefold()
        number = as_number(label, self.table.decimal_comma)
        if number is None or abs(number) > 2**53:
            return str(label).strip()
        return int(number) if number.is_integer() else number

    def _recode(self, label: Any, role: str) -> Any:
        for old, new in self.reading.recode.items():
            named = re.fullmatch(r"(choice|stimulus):(.*)", str(old))
            if (not named or named[1] == role) and self._canonical(
                named[2] if named else old
            ) == label:
                if self._recoded.setdefault(old, role) != role:
                    raise DataError(
                        f"--recode names '{old}', which is both a choice and a stimulus. "
                        f"Write choice:{old}={new} or stimulus:{old}={new}."
                    )
                return self._canonical(new)
        return label

    def _actions(self) -> list[Any]:
        column = self.columns.get("choice")
        # A schedule has actions but no choices yet.
        unchosen: tuple[Codes, list[Any]] = np.broadcast_to(-1, len(self.table)), []
        codes, labels = unchosen if column is None else self._labels("choice", MOST_ACTIONS)
        offers = self._offers() if "available" in self.columns else None
        stated = [self._canonical(action) for action in self.reading.actions]
        if not stated:
            self._refuse_misspelt(column, codes, labels)
        if not stated and column not in self._missing:
            self.table.refuse(
                np.array([*_fillers(labels), False])[codes],
                lambda row: (
                    _filler(column, labels[codes[row]], "a real action")
                    + f" The choices are {listing(sorted(labels, key=natural_key))}."
                ),
            )
        offered = [action for offer in (offers[1] if offers else []) for action in offer]
        actions = list(dict.fromkeys(stated)) or sorted({*labels, *offered}, key=natural_key)
        self._refuse_unlisted(column, codes, labels, actions)
        # A subject who always did the same still had an alternative.
        actions += ["other", "another"][: max(2 - len(actions), 0)]
        self._keep("choice", relabel(codes, labels, actions)[0])
        if offers:
            self._available(*offers, actions)
        return actions

    def _offers(self) -> tuple[Codes, list[list[Any]]]:
        codes, texts = self.table.labels(self.columns["available"])
        listed = [
            re.split(r"[+|;,]" if re.search(r"\S[+|;,]", str(t)) else r"\s+", str(t).strip("[]()"))
            for t in texts
        ]
        return codes, [
            [self._recode(self._canonical(x.strip(" '\"")), "choice") for x in each if x.strip()]
            for each in listed
        ]

    def _available(self, codes: Codes, offers: list[list[Any]], actions: list[Any]) -> None:
        """An empty cell offers every action."""
        if len(actions) > MOST_ACTIONS:
            raise _too_many(self.columns["available"], "available", len(actions), MOST_ACTIONS)
        sets = np.array([[action in offer for action in actions] for offer in [*offers, actions]])
        available, choice = sets[codes], self.values["choice"]
        absent = self.absent["choice"]
        self.table.refuse(
            ~available[np.arange(len(codes)), choice] & ~absent,
            lambda row: (
                f"the choice '{actions[choice[row]]}' is not among those in "
                f"'{self.columns['available']}': {listing(offers[codes[row]])}. List the actions "
                "on offer as in 1+3, or say --column available=none."
            ),
        )
        # The filler for a missed choice must be possible too, or its gradient would be NaN.
        choice[absent] = available[absent].argmax(axis=1)
        self.values["available"], self.absent["available"] = available, np.zeros_like(absent)

    def _stimuli(self) -> list[Any]:
        codes, labels = self._labels("stimulus", MOST_STIMULI)
        labels = ["+".join(features_of(x)) if isinstance(x, str) else x for x in labels]
        codes, labels = relabel(
            codes, labels, sorted(set(labels), key=lambda x: (natural_key(x), str(x)))
        )
        self._keep("stimulus", codes)
        return labels

    def _declared_labels(self, role: Role) -> None:
        codes, labels = self._labels(role.name, MOST_STIMULI)
        allowed = [self._canonical(label) for label in role.labels]
        self._refuse_unlisted(self.columns[role.name], codes, labels, allowed)
        self._keep(role.name, relabel(codes, labels, allowed)[0])

    def _refuse_unlisted(
        self, column: Any, codes: Codes, labels: list[Any], allowed: list[Any]
    ) -> None:
        if set(labels) - set(allowed):
            self.table.refuse(
                np.array([label not in allowed for label in labels] + [False])[codes],
                lambda row: (
                    f"'{column}' is '{labels[codes[row]]}', but it must be one of "
                    f"{listing(allowed)}. Correct it, or use --recode or --missing."
                ),
            )

    def _refuse_misspelt(self, column: Any, codes: Codes, labels: list[Any]) -> None:
        spelling: dict[str, Any] = {}
        for i, label in enumerate(labels):
            plain = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
            if (usual := spelling.setdefault(plain, label)) != label:
                raise DataError(
                    f"At {self.table.place(int(np.argmax(codes == i)))}: '{column}' is '{label}', "
                    f"and elsewhere '{usual}'. If they are one action, say --recode "
                    f"{label}={usual}; if two, list all actions with --actions."
                )


def _fillers(labels: list[Any]) -> list[bool]:
    """Which choice labels look like codes for no response."""
    numbers = {label for label in labels if not isinstance(label, str)}

    def is_filler(label: Any) -> bool:
        others = numbers - {label}
        if isinstance(label, str):
            return (simplify(label) in _FILLER_WORDS and label not in "+<>") or (
                len(others) >= 2 and len(labels) == len(others) + 1
            )
        if label in _FILLER_NUMBERS:
            return all(abs(label - other) > 5 for other in others)
        among_words = not others and len(labels) > 2
        return among_words or (label == -1 and len(others) > 1 and min(others) >= 0)

    return [is_filler(label) for label in labels]


def _filler(column: Any, code: Any, otherwise: str) -> str:
    return (
        f"'{column}' is {code}, which looks like a code for a missing value. If it is, say "
        f"--missing {column}={code}; if it is {otherwise}, say --missing {column}=none."
    )


def _too_many(column: Any, role: str, count: int, most: int) -> DataError:
    return DataError(
        f"'{column}' has {count:,} different values, and the limit for the {role} is {most:,}. "
        f"If it is the wrong column, name another with --column {role}=NAME."
    )
