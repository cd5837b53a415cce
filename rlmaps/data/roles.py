"""Deciding which column plays which role."""

from collections.abc import Sequence
from typing import Any

from rlmaps.core.model import OF_FORMULA, Model, Role, as_role, response_of
from rlmaps.data.synonyms import SYNONYMS, synonyms_of
from rlmaps.data.table import Table
from rlmaps.errors import DataError, listing, option, unknown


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


def assign(table: Table, roles: Sequence[Role]) -> dict[str, Any]:
    """The column of each role that has one, beginning with those that organise the table."""
    organising = [
        Role("subject"),
        *(Role(name, optional=True) for name in ("session", "run", "trial")),
    ]
    known = {*SYNONYMS, "gain", "loss", *(role.name for role in roles), *table.codebook.sought}
    for name in table.reading.columns.keys() - known:
        raise unknown("role", name, sorted(known))
    stated = {role: table.stated(role) for role in table.reading.columns}
    # Those of a layout have done their job, and their columns may hold another role by now.
    own = {*SYNONYMS, *(name for role in roles for name in (role.name, role.source))}
    stated = {role: column for role, column in stated.items() if role in own}
    # A column that is some role's by name or by option is nobody's synonym.
    taken = {*stated.values(), *table.matching([role.name for role in roles])}
    assigned = {}
    for role in (*organising, *(x for x in roles if not x.name.startswith(OF_FORMULA))):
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
        elif (
            not role.optional
            and not (name == "subject" and name in stated)
            and not (name == "available" and table.reading.offered)
        ):
            raise _absent(table, name)
    table.codebook.roles |= assigned
    return assigned


def _guess(
    table: Table, role: str, stated: dict[str, Any], taken: set[Any], synonyms: Sequence[str]
) -> Any:
    found = [column for column in table.matching([role]) if column not in stated.values()]
    if len(found) > 1 and role in found:
        found = [role]
    for names in synonyms_of(role, synonyms):
        found = found or [column for column in table.matching(names) if column not in taken]
    if len(found) > 1:
        raise DataError(
            f"The columns {listing(found)} could each be the {role}. "
            f"Say which, as in {option('column', f'{role}={found[0]}')} for the first."
        )
    return found[0] if found else None


def _absent(table: Table, role: str) -> DataError:
    single = " Say --column subject=none if all rows are one subject's." * (role == "subject")
    return DataError(
        f"No column holds the {role}. The table has: {listing(table.frame.columns, 30)}. "
        f"Name it with --column {role}=NAME or make it with --derive {role}=EXPR from others."
        + single
        + "".join(f" Note: {note}." for note in table.notes)
    )
