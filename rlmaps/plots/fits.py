"""Figures of fitted parameters and of a comparison."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rlmaps.plots.style import colour, panels
from rlmaps.results.figures import styled

_MEASURES = {"elpd": (-2, "−2 × log density"), "ibic": (1, "integrated BIC"), "aic": (1, "AIC")}


@styled
def parameter_figure(table: pd.DataFrame, names: list[str], title: str) -> Figure:
    figure, axes = panels(len(names), 4, (2.1, 1.7), title, top=0.12)
    for ax, name in zip(axes, names, strict=True):
        values = table[name].dropna()
        counts, edges = np.histogram(values, 20 if np.ptp(values) > 1e-9 else 1)
        ax.stairs(counts, edges, fill=True)
        ax.set(xlabel=name, ylabel="fits")
    return figure


@styled
def comparison_figure(table: pd.DataFrame, subjects: pd.DataFrame, title: str = "") -> Figure:
    margin, models = 0.3 + 0.065 * max(map(len, table["model"])), list(table["model"])
    size = margin + 2.4, 0.9 + 0.35 * len(models)
    figure, (bars, dots) = panels(2, 2, size, title, left=margin, top=0.1)
    bars.barh(range(len(models)), table["pep"], color=[colour(i) for i in range(len(models))])
    bars.set(xlabel="protected exceedance probability", xlim=(0, 1))
    measure = next(name for name in _MEASURES if name in subjects)
    factor, words = _MEASURES[measure]
    bic = factor * subjects.pivot(index="subject", columns="model", values=measure)[models]
    behind = bic.sub(bic.min(axis=1), axis=0).iloc[:: max(len(bic) // 300, 1)]
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(behind))
    for i, model in enumerate(models):
        dots.plot(
            behind[model],
            i + jitter,
            "o",
            color=colour(i),
            alpha=0.6,
            markeredgewidth=0,
            markersize=4,
        )
    dots.set_xlabel(f"{words} above each subject's best model")
    for ax in (bars, dots):
        ax.set_yticks(range(len(models)), models)
        ax.set_ylim(len(models) - 0.4, -0.6)
    return figure
