"""Reading parameter values from fits, from a simulated table, or from a table of one's own."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.core.labels import canonical
from rlmaps.data.files import Source, load
from rlmaps.data.ordering import identities
from rlmaps.data.synonyms import names_for
from rlmaps.data.table import Table
from rlmaps.errors import DataError, listing
from rlmaps.parameters.space import Space
from rlmaps.results.trees import is_posterior, load_tree, unit_draws

TRUE = "true_"


@dataclasses.dataclass(frozen=True)
class ParameterTable:
    """All coefficients for each row of `labels`; NaN where a subject was not fitted."""

    labels: pd.DataFrame
    coefficients: Float[np.ndarray, "row coefficient"]
    draws: Float[np.ndarray, "draw row coefficient"] | None = None

    @property
    def complete(self) -> np.ndarray:
        return ~np.isnan(self.coefficients).any(axis=1)

    def for_units(
        self, units: pd.DataFrame, draws: bool = False, unneeded: Collection[int] = ()
    ) -> Float[np.ndarray, "*draw unit coefficient"]:
        """The row for each unit, or its `draws`. A single row without labels serves them all."""
        if not self.labels.shape[1]:
            if len(self.coefficients) > 1:
                raise DataError(
                    f"The parameters need a '{units.columns[0]}' column to say whose they are."
                )
            return np.repeat(self.coefficients, len(units), axis=0)
        names = [
            units.columns[0],
            *(name for name in units.columns[1:] if name in self.labels.columns),
        ]
        subject = names[0] if names[0] in self.labels.columns else self.labels.columns[0]
        own = pd.MultiIndex.from_frame(_as_text(self.labels[[subject, *names[1:]]]))
        if own.has_duplicates:
            others = [name for name in self.labels.columns if name not in (subject, *names)]
            remedy = f"Add --by {others[0]}, as in the fit." if others else "Keep one."
            raise DataError(
                f"The parameters have several rows for {' '.join(own[own.duplicated()][0])}. "
                f"{remedy}"
            )
        wanted = pd.MultiIndex.from_frame(_as_text(units[names]))
        rows = own.get_indexer(wanted)
        lacking = (rows < 0) & ~np.isin(np.arange(len(rows)), list(unneeded))
        if lacking.any():
            raise DataError(
                f"The parameters have no row for {listing(' '.join(x) for x in wanted[lacking])}. "
                "Fit them too, or leave them out with --where."
            )
        source = self.draws if draws and self.draws is not None else self.coefficients
        return np.where(rows[:, None] < 0, np.nan, source[..., rows, :])


def _as_text(labels: pd.DataFrame) -> pd.DataFrame:
    """A file spells the subject 1.0 as 1."""
    floats = [name for name, cells in labels.items() if cells.dtype.kind == "f"]
    return labels.astype(str).assign(**{x: [str(canonical(y)) for y in labels[x]] for x in floats})


def read_parameters(source: Source, space: Space) -> ParameterTable:
    """Values that the user fixes win over the table's, and those over the model's own."""
    if is_posterior(source):
        return _of_posterior(source, space)
    table, names = load(source), space.model_map.names
    present = [str(column) for column in table.frame.columns]
    simulated = any(TRUE + name in present for name in names)
    prefix = TRUE if simulated else ""
    held = [
        c.removeprefix(TRUE)
        for c in present
        if (c.startswith(TRUE) if simulated else f"{c}_se" in present)
    ]
    # Values from a plain table, or from a fit without the formula, serve all of its anchors.
    sources = {x: m.parameter for m in space.model_map.settings.modulations for x in m.names}
    sources = {x: x if prefix + x in present else sources.get(x, x) for x in names}
    absent = [name for name in space.free if prefix + sources[name] not in present]
    if absent or any(name not in names and not _follows(name, space) for name in held):
        raise DataError(
            f"The model has the parameters {listing(space.reported)}, but the table of parameters "
            f"has {listing(held or present)}. Use the model that was fitted, or --fix what the "
            "table lacks."
        )
    coefficients = space.coefficients(np.zeros((len(table), len(space.free))))
    for i, name in enumerate(names):
        if prefix + sources[name] in present and name not in space.stated:
            coefficients[:, i] = table.numbers(prefix + sources[name])
    labels = _labels(
        table, [*(prefix + x for x in (*sources.values(), *held)), *space.model_map.model.order]
    )
    if simulated:
        firsts = ~pd.concat([labels, pd.DataFrame(coefficients)], axis=1).duplicated().to_numpy()
        labels = labels[firsts].reset_index(drop=True)
        coefficients = coefficients[firsts]
        own = (
            ~pd.concat([labels.iloc[:, :1], pd.DataFrame(coefficients)], axis=1)
            .duplicated()
            .to_numpy()
        )
        # Runs and sessions come before the trial number too, but share their subject's values.
        if labels.shape[1] and not labels.iloc[own, 0].duplicated().any():
            labels = labels.iloc[own, :1].reset_index(drop=True)
            coefficients = coefficients[own]
    return ParameterTable(labels, coefficients)


def _follows(name: str, space: Space) -> bool:
    """Whether a column of fits is one that the model computes from its coefficients."""
    settings = space.model_map.settings
    changing = (x.parameter for x in settings.modulations)
    return any(name == x or name.startswith(f"{x}_effect_") for x in changing) or any(
        name == tie.parameter for tie in settings.ties
    )


def _of_posterior(source: Any, space: Space) -> ParameterTable:
    labels, draws = unit_draws(load_tree(source))
    means = {key: x.mean(axis=0) for name, x in draws.items() for key in (name, f"{name}_se")}
    table = read_parameters(labels.assign(**means), space)
    few = slice(None, None, max(len(next(iter(draws.values()))) // 400, 1))
    varying = {
        i: draws[name][few]
        for i, name in enumerate(space.model_map.names)
        if name in draws.keys() - space.stated
    }
    every = np.tile(table.coefficients, (max(map(len, varying.values()), default=1), 1, 1))
    for i, values in varying.items():
        every[..., i] = values
    return dataclasses.replace(table, draws=every)


def _labels(table: Table, parameters: list[str]) -> pd.DataFrame:
    """The columns before the first parameter or time, or else the subject's."""
    columns: list[Any] = list(table.frame.columns)
    first = min(
        i for i, column in enumerate([*columns, "trial"]) if column in (*parameters, "trial")
    )
    names = columns[:first] or table.matching(names_for("subject"))[:1]
    return pd.DataFrame({name: identities(table, name) for name in names}, range(len(table)))
