"""Deciding which column plays which role."""

from collections.abc import Sequence
from typing import Any

from rlmaps.core.model import Model, Role, as_role, response_of
from rlmaps.data.options import Reading, is_none
from rlmaps.data.table import Table
from rlmaps.errors import DataError, listing, unknown

# Matched without regard to case, spaces or punctuation.
SYNONYMS = {
    "subject": (
        *("subjID", "subject_id", "subj", "sub", "subno", "subject_nr", "subject_number"),
        *("participant", "participant_id", "animal", "mouse", "rat", "monkey"),
    ),
    "session": ("session_id", "session_number", "sess", "ses"),
    "run": ("run_id", "run_number"),
    "trial": ("trialNum", "trial_number", "trial_no", "trial_nr", "trial_index", "onset"),
    "stimulus": ("stim", "stimulus_id"),
    "choice": ("action",),
    "reward": ("outcome",),
    "rt": ("reaction_time", "response_time"),
    "available": (),
    "forced": (),
    "unchosen_reward": (),
}


def roles_of(model: Model) -> list[Role]:
    """The roles that a model reads, with those that the engine handles for it."""
    roles = [as_role(role) for role in (*model.cues, model.response, *model.outcomes)]
    roles += [Role("rt")] * model.is_timed
    declared = {role.name for role in roles}
    roles += [Role(name) for name in model.order if name not in declared]
    if response_of(model) == "choice":
        roles += [
            Role(name, optional=True) for name in ("available", "forced") if name not in declared
        ]
    return roles


def assign(table: Table, reading: Reading, roles: Sequence[Role]) -> dict[str, Any]:
    """The column of each role that has one, beginning with those that organise the table."""
    organising = [
        Role("subject"),
        *(Role(name, optional=True) for name in ("session", "run", "trial")),
    ]
    known = {*SYNONYMS, *(role.name for role in roles)}
    for name in reading.columns.keys() - known:
        raise unknown("role", name, sorted(known))
    stated = {
        role: None if is_none(name) else table.find(name, f"--column {role}={name}")
        for role, name in reading.columns.items()
    }
    # A column that is some role's by name or by option is nobody's synonym.
    taken = {*stated.values(), *table.matching([role.name for role in roles])}
    assigned = {}
    for role in (*organising, *roles):
        name = role.name
        if (
            role.source
            and name not in stated
            and (role.source in stated or not table.matching([name]))
        ):
            name = role.source
        column = (
            stated[name] if name in stated else _guess(table, name, stated, taken, role.synonyms)
        )
        if (
            name == "run"
            and name not in stated
            and "session" in stated
            and stated["session"] is None
        ):
            column = None
        if column is not None:
            assigned[name] = column
        elif not role.optional and not (name == "subject" and name in stated):
            raise _absent(table, name)
    return assigned


def _guess(
    table: Table, role: str, stated: dict[str, Any], taken: set[Any], synonyms: Sequence[str]
) -> Any:
    found = [column for column in table.matching([role]) if column not in stated.values()]
    if len(found) > 1 and role in found:
        found = [role]
    found = found or [
        c for c in table.matching((*SYNONYMS.get(role, ()), *synonyms)) if c not in taken
    ]
    if len(found) > 1:
        raise DataError(
            f"The columns {listing(found)} could each be the {role}. "
            f"Say which with --column {role}={found[0]}, for example."
        )
    return found[0] if found else None


def _absent(table: Table, role: str) -> DataError:
    single = " If all rows are one subject's, say --column subject=none." * (role == "subject")
    return DataError(
        f"No column holds the {role}. The table has: {listing(table.frame.columns, 30)}. "
        f"Say which it is with --column {role}=NAME.{single}"
    )
