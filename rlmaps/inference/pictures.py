"""What the figures of a fit show."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlmaps.builtin.models.logistic import Logistic
from rlmaps.core.model import response_of
from rlmaps.core.parts import WithParts
from rlmaps.core.scans import expected_responses
from rlmaps.engine.batches import over_steps
from rlmaps.inference.table import for_each_subject, rows_of
from rlmaps.parameters.derived import base_of
from rlmaps.plots.estimates import estimates_figure, forest_figure, session_figure
from rlmaps.plots.prediction import lags_figure

if TYPE_CHECKING:
    from rlmaps.inference.fit import Fit

_MOST_LEVELS, _MOST_PANELS, _LONGEST_SESSION = 6, 24, 1000


def figures_of(fit: "Fit", with_session: bool = True) -> dict[str, Any]:
    figures, space = {}, fit.problem.space
    if names := list(space.parameters)[:_MOST_PANELS]:
        figures["estimates"] = estimates_figure({x: _estimates(fit, x) for x in names})
    if fit.effects is not None:
        figures["effects"] = effects_figure(fit.effects)
    model = base_of(fit.problem.model)
    model = model.base if isinstance(model, WithParts) else model
    if isinstance(model, Logistic) and model.lags:
        figures["lags"] = lags_figure(fit.table, model.lags)
    if with_session and response_of(model) == "choice":
        figures["session"] = _first_session(fit)
    return figures


def effects_figure(effects: pd.DataFrame) -> Any:
    rows = effects.rename(columns={"contrast": "label", "effect": "value"})
    return forest_figure(rows, "effect, with its 95% interval")


def _estimates(fit: "Fit", name: str) -> pd.DataFrame:
    """By the levels of its formula, or else of a `--by` column that has only a few."""
    table, labels = fit.table, fit.problem.trials.labels
    for x in (x for x in fit.problem.space.model_map.settings.modulations if x.parameter == name):
        levels = [
            ", ".join(str(v.levels[i]) for v, i in zip(x.variables, at, strict=True))
            for at in x.anchors
        ]
        each = [
            rows_of(table, own).assign(level=level)
            for own, level in zip(x.names, levels, strict=True)
        ]
        axis = ", ".join(v.column for v in x.variables)
        return for_each_subject(pd.concat(each), "level").rename_axis(axis)
    rows, by = rows_of(table, name), labels.columns[1:]
    if len(by) == 1 and labels[by[0]].nunique() <= _MOST_LEVELS:
        return rows.assign(level=labels[by[0]].astype(str).to_numpy()).rename_axis(by[0])
    return for_each_subject(rows).rename_axis("subjects' medians, in order") if len(by) else rows


def _first_session(fit: "Fit") -> Any:
    unit = np.flatnonzero(fit.table["loglik"].notna())[:1]
    trials, model_map = fit.problem.trials.take(unit), fit.problem.space.model_map
    found = over_steps(expected_responses, model_map, trials, fit.coefficients[unit], 1, True)
    curves = pd.DataFrame(
        {"data": 1.0 * (trials.columns["choice"] == 0), "model": found["expected"]}
    )
    curves.loc[~trials.mark("responded")] = np.nan
    count = min(int((trials.runs == trials.runs[0]).sum()), _LONGEST_SESSION)
    rewarded = trials.columns.get("reward", np.zeros(len(curves))) > 0
    title = ", ".join(f"{name} {x}" for name, x in trials.labels.iloc[0].items())
    return session_figure(curves[:count], rewarded[:count], trials.design.actions, title)
