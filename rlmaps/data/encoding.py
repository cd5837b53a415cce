"""Turning the columns of a model's roles into numbers."""

import re
import unicodedata
from typing import Any

import numpy as np

from rlmaps.core.labels import EMPTY, canonical, natural_key
from rlmaps.core.model import Role
from rlmaps.core.steps import MOST_ACTIONS, MOST_STIMULI, Design, features_of
from rlmaps.data import doubts, offers
from rlmaps.data.options import is_none
from rlmaps.data.table import Codes, Rows, Table, relabel
from rlmaps.errors import DataError, listing, option


class Encoder:
    """Collects `values` for each role, with the rows where they are `absent`, and the design."""

    def __init__(self, table: Table, columns: dict[str, Any]) -> None:
        self.table, self.columns, self.reading = table, columns, table.reading
        self.values: dict[str, np.ndarray] = {}
        self.absent: dict[str, Rows] = {}
        self.design = Design()
        self.offered = [table.find(x, "--offered") for x in self.reading.offered if not is_none(x)]

    def encode(self, roles: list[Role]) -> None:
        present = {role.name: role for role in roles if role.name in self.columns}
        present |= {
            r.source: Role(r.source) for r in roles if r.source and r.source in self.columns
        }
        has_actions = "choice" in present or self.reading.actions
        actions = self._actions(present.get("choice", Role("choice"))) if has_actions else []
        stimuli = self._stimuli() if "stimulus" in present else []
        self.design = Design(tuple(actions), tuple(stimuli))
        for name, role in present.items():
            if name not in self.values and name != "available":
                self._declared_labels(role) if role.labels else self._numbers(name)
            if role.may_be_empty:
                self.values[name] = np.where(self.absent.pop(name), -1, self.values[name])

    def refuse_unused_options(self, reads_stimuli: bool) -> None:
        for name in self.reading.missing.keys() - self.table.codebook.roles.keys():
            self.table.find(name, "--missing")
        unused = [
            key
            for key in self.reading.recode
            if key not in self.table.codebook.recoded
            and not (":" in key and self._is_unread(key.partition(":")[0]))
        ]
        # A model that reads no stimuli may share its options with one that does.
        if unused and reads_stimuli:
            raise DataError(
                f"--recode names '{unused[0]}', which is neither a choice nor a stimulus, nor a "
                "word among numbers. For a number, name its column as in reward:-1=0. After "
                f"recoding there are: {listing([*self.design.actions, *self.design.stimuli])}."
            )

    def _is_unread(self, name: str) -> bool:
        return any(column not in self.columns.values() for column in self.table.matching([name]))

    def _numbers(self, role: str) -> None:
        column = self.columns[role]
        values = self.table.numbers(column)
        absent = self.absent[role] = np.isnan(values)
        if role == "rt":
            self.table.refuse(
                values <= 0,
                lambda row: (
                    f"'{column}' is {values[row]:g}, but a reaction time is positive. Say "
                    f"{option('missing', f'{column}={values[row]:g}')} if that stands for none."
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

    def _labels(self, role: str, most: int, stated: Any = ()) -> tuple[Codes, list[Any]]:
        """A label that is `stated` is never taken for an empty cell."""
        column = self.columns[role]
        codes, labels = self.table.coded(column, role, EMPTY - set(stated))
        if len(labels) > most:
            raise _too_many(column, role, len(labels), most)
        return codes, labels

    def _canonical(self, label: Any) -> Any:
        return canonical(label, self.table.decimal_comma)

    def _actions(self, role: Role) -> list[Any]:
        column = self.columns.get("choice")
        stated = list(dict.fromkeys(map(self._canonical, self.reading.actions)))
        if self.offered and column is not None:
            return self._items(column, stated)
        # A schedule has actions but no choices yet.
        unchosen: tuple[Codes, list[Any]] = np.broadcast_to(-1, len(self.table)), []
        codes, labels = unchosen if column is None else self._labels("choice", MOST_ACTIONS, stated)
        listed = self._offers() if "available" in self.columns else None
        if not stated:
            self._refuse_misspelt(column, codes, labels)
        if not stated and self.table.missing_in(column) is None:
            doubts.filler_choices(self.table, column, codes, labels)
            if len(labels) == 1 and not listed and self.reading.infers:
                codes, labels = self._with_blanks(role, codes, labels[0])
        offered = [action for offer in (listed[1] if listed else []) for action in offer]
        actions = stated or sorted({*labels, *offered}, key=natural_key)
        self._refuse_unlisted(column, codes, labels, actions)
        # A subject who always did the same still had an alternative.
        actions += ["other", "another"][: max(2 - len(actions), 0)]
        self._keep("choice", relabel(codes, labels, actions)[0])
        if listed:
            self._available(*listed, actions)
        return actions

    def _with_blanks(self, role: Role, codes: Codes, action: Any) -> tuple[Codes, list[Any]]:
        if role.blank in (None, action) or action in (0, "false") or (codes >= 0).all():
            doubts.blank_beside_one_action(self.table, self.columns["choice"], codes, action)
            return codes, [action]
        return np.where(codes < 0, 1, codes), [action, role.blank]

    def _items(self, column: Any, stated: list[Any]) -> list[Any]:
        shown, items = offers.items_shown(self.table, self.offered, stated)
        if len(items) > MOST_ACTIONS:
            raise DataError(
                f"--offered names {len(items):,} different items, and the limit is {MOST_ACTIONS}."
            )
        self._keep("choice", offers.items_chosen(self.table, column, self.offered, shown, items))
        available = np.zeros((len(shown), len(items) + 1), bool)
        np.put_along_axis(available, shown, True, axis=1)
        self._keep_available(available[:, :-1] | (shown < 0).all(axis=1, keepdims=True))
        return items

    def _offers(self) -> tuple[Codes, list[list[Any]]]:
        codes, texts = self.table.labels(self.columns["available"])
        listed = [
            re.split(r"[+|;,]" if re.search(r"\S[+|;,]", str(t)) else r"\s+", str(t).strip("[]()"))
            for t in texts
        ]
        book, column = self.table.codebook, self.columns.get("choice")
        recodes = book.recodes(column, "choice")

        def action(text: str) -> Any:
            label = self._canonical(text.strip(" '\""))
            return book.recode(recodes[label], column, "choice") if label in recodes else label

        return codes, [[action(x) for x in each if x.strip()] for each in listed]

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
                "on offer as in 1+3, or say --column available=none to offer all."
            ),
        )
        self._keep_available(available)

    def _keep_available(self, available: np.ndarray) -> None:
        choice, absent = self.values["choice"], self.absent["choice"]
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
        codes, labels = self._labels(role.name, MOST_STIMULI, role.labels)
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
                    f"{listing(allowed)}. Correct it, use --recode, or say "
                    f"{option('missing', f'{column}={labels[codes[row]]}')} if it is no value."
                ),
            )

    def _refuse_misspelt(self, column: Any, codes: Codes, labels: list[Any]) -> None:
        spelling: dict[str, Any] = {}
        for i, label in enumerate(labels):
            plain = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
            if (usual := spelling.setdefault(plain, label)) != label:
                raise DataError(
                    f"At {self.table.place(int(np.argmax(codes == i)))}: '{column}' is '{label}', "
                    f"and elsewhere '{usual}'. Say {option('recode', f'{label}={usual}')} "
                    "if they are one action. If they are two, list all actions with --actions."
                )


def _too_many(column: Any, role: str, count: int, most: int) -> DataError:
    return DataError(
        f"'{column}' has {count:,} different values, and the limit for the {role} is {most:,}. "
        f"If it is the wrong column, name another with --column {role}=NAME."
    )
