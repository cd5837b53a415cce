"""Figures of parameter and model recovery."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rlmaps.parameters.tables import TRUE
from rlmaps.plots.style import heatmap, panels, spoken, wrapped
from rlmaps.results.figures import styled

_MOST_POINTS = 400


@styled
def recovery_figures(tables: Mapping[str, pd.DataFrame], label: str = "") -> dict[str, Figure]:
    figures = {}
    models = list(tables["recovery"]["model"].unique())
    for index, model in enumerate(models):
        summary, estimates = (
            tables[key][tables[key]["model"] == model] for key in ("recovery", "estimates")
        )
        name = re.sub(r"[^\w+]", "_", model.rpartition(":")[2]) or str(index)
        key = "recovery" if len(models) == 1 else f"recovery_{name}"
        figures[key + f"_{index}" * (key in figures)] = _scatter(
            summary, estimates, f"{model}{label}"
        )
    if len(tables["tradeoffs"]):
        figures["tradeoffs"] = _tradeoffs(tables["tradeoffs"], label)
    if "confusion" in tables:
        figures["confusion"] = _confusion(tables["confusion"], tables["inverse_confusion"])
    return figures


def _scatter(summary: pd.DataFrame, estimates: pd.DataFrame, title: str) -> Figure:
    figure, axes = panels(len(summary), 4, (2.1, 2.1), title, top=0.42)
    shown = estimates.iloc[:: max(len(estimates) // _MOST_POINTS, 1)]
    for ax, row in zip(axes, summary.itertuples(), strict=True):
        true, fitted = shown[TRUE + row.parameter], shown[row.parameter]
        # A few estimates at a far bound would squeeze all others into a corner.
        low, high = min(true.min(), fitted.quantile(0.05)), max(true.max(), fitted.quantile(0.95))
        beyond = (fitted < low) | (fitted > high)
        ax.plot([low, high], [low, high], color="0.6", linewidth=0.8)
        ax.plot(true[~beyond], fitted[~beyond], ".", alpha=0.45, markeredgewidth=0, markersize=5)
        ax.plot(true[beyond], fitted[beyond].clip(low, high), "x", markeredgewidth=0.6)
        ax.set(xlabel="true", ylabel="fitted (× beyond the axis)" if beyond.any() else "fitted")
        ranked = (
            ""
            if np.isnan(row.rank_correlation)
            else f"\nrank correlation {row.rank_correlation:.2f}"
        )
        ax.set_title(spoken(row.parameter) + ranked, y=1)
    return figure


def _tradeoffs(table: pd.DataFrame, label: str) -> Figure:
    models = table.groupby("model", sort=False)
    title = f"Rank correlations between errors of estimates{label}"
    figure, axes = panels(len(models), 3, (3.3, 2.8), title, left=1.4, bottom=0.95)
    for ax, (model, rows) in zip(axes, models, strict=True):
        matrix = rows.pivot(index="other", columns="parameter", values="correlation")
        matrix = matrix.loc[rows["other"].unique(), rows["parameter"].unique()]
        heatmap(
            ax, matrix.to_numpy(), matrix.index.map(spoken), matrix.columns.map(spoken), signed=True
        )
        ax.set_title(str(model), y=1)
    return figure


def _confusion(confusion: pd.DataFrame, inverse: pd.DataFrame) -> Figure:
    margin = 0.45 + 0.065 * min(max(map(len, confusion.columns[1:])), 24)
    side = max(1.6, 0.4 * len(confusion))
    figure, axes = panels(
        2,
        2,
        (margin + side + 0.2, 0.65 * margin + side + 0.5),
        left=margin,
        bottom=0.65 * margin + 0.2,
    )
    words = ("simulated", "best fit"), ("best fit", "simulated")
    for ax, table, (row, column) in zip(axes, (confusion, inverse), words, strict=True):
        heatmap(
            ax,
            table.iloc[:, 1:].to_numpy(float),
            table.iloc[:, 0].map(wrapped),
            table.columns[1:].map(wrapped),
            signed=False,
        )
        ax.set(xlabel=column, ylabel=row)
        ax.set_title(f"P({column} | {row})", y=1)
    return figure
