"""Figures of how well models predict, and of the weights of a regression on the past."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from rlmaps.plots.style import colour, panels, wrapped
from rlmaps.results.figures import styled


@styled
def ceiling_figure(table: pd.DataFrame, histories: pd.DataFrame) -> Figure:
    table = table.sort_values("cv_likelihood", ascending=False)
    names = list(map(wrapped, table["model"]))
    margin = 0.3 + 0.065 * min(max(10, *map(len, names)), 24)
    lines = 1 + max(x.count("\n") for x in names)
    size = margin + 2.6, 1.1 + max((0.15 + 0.14 * lines) * len(table), 0.2 * len(histories))
    figure, (shares, repeats) = panels(2, 2, size, left=margin)
    if table["explained"].notna().any():
        half = (table["explained_high"] - table["explained_low"]) / 2
        shares.errorbar(table["explained"], range(len(table)), xerr=half, fmt="o", color=colour(0))
        shares.axvline(1, color="0.6", linestyle=":", linewidth=0.8)
        shares.set_xlabel("share of the predictable behaviour")
    else:
        shares.plot(table["cv_likelihood"], range(len(table)), "o", color=colour(0))
        shares.set_xlabel("held-out likelihood per trial")
    rows = range(len(histories))
    repeats.plot(histories["data"], rows, "|", color="black", markersize=10, label="data")
    for i, name in enumerate(("model", "network")):
        repeats.plot(histories[name], rows, "o", color=colour(i), label=name)
    repeats.set_xlabel("chance of choosing A again")
    repeats.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), handletextpad=0)
    for ax, labels in ((shares, names), (repeats, histories["history"])):
        ax.set_yticks(range(len(labels)), list(labels))
        ax.set_ylim(len(labels) - 0.4, -0.6)
    return figure


@styled
def tradeoff_figure(models: pd.DataFrame) -> Figure:
    """The first of the models is the one chosen."""
    figure, (ax,) = panels(1, 1, (4.2, 2.8), left=0.75, top=0.12)
    ordered = models.sort_values("k")
    ax.plot(ordered["k"], ordered["cv_likelihood"], "o", color=colour(0), label="short list")
    ax.plot(models["k"][:1], models["cv_likelihood"][:1], "o", color=colour(1), label="chosen")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="parameters for each subject", ylabel="held-out likelihood per trial")
    ax.legend(loc="lower right")
    return figure


@styled
def lags_figure(fits: pd.DataFrame, lags: int) -> Figure:
    """The subjects in grey, and their mean with its 95% interval."""
    figure, axes = panels(2, 2, (2.8, 2.2))
    back = np.arange(1, lags + 1)
    for ax, kind in zip(axes, ("reward", "choice"), strict=True):
        weights = fits.reindex(columns=[f"{kind}_{lag}" for lag in back]).dropna(how="all")
        ax.plot(back, weights[:: len(weights) // 50 + 1].T, color="0.8", linewidth=0.6)
        half = special.stdtrit(len(weights) - 1, 0.975) * weights.sem()
        ax.errorbar(back, weights.mean(), half, fmt="o-", color=colour(0), markersize=4)
        ax.axhline(0, color="black", linewidth=0.6)
        ax.locator_params(axis="x", integer=True)
        ax.set(title=f"Past {kind}s", xlabel="trials back", ylabel="weight")
    return figure
