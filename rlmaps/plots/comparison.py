"""The figure of a comparison."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rlmaps.plots.style import colour, panels, wrapped
from rlmaps.results.figures import styled

_MEASURES = {
    "elpd": (-2, "−2 × log density"),
    "cv_loglik": (-2, "−2 × held-out log-likelihood"),
    "log_evidence": (-2, "−2 × log evidence"),
    "ibic": (1, "integrated BIC"),
    "aic": (1, "AIC"),
    "bic": (1, "BIC"),
}


@styled
def comparison_figure(table: pd.DataFrame, subjects: pd.DataFrame, measure: str) -> Figure:
    models = list(table["model"])
    names = list(map(wrapped, models))
    margin = 0.3 + 0.065 * min(max(map(len, names)), 24)
    size = margin + 2.4, 0.9 + (0.35 + 0.12 * max(x.count("\n") for x in names)) * len(models)
    figure, (bars, dots) = panels(2, 2, size, left=margin, top=0.1, bottom=0.6)
    bars.barh(range(len(models)), table["pep"], color=[colour(i) for i in range(len(models))])
    bars.set(xlabel="protected exceedance probability", xlim=(0, 1))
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
    dots.set_xlabel(f"{words}\nabove each subject's best model")
    dots.xaxis.set_label_coords(0.5, -0.25 / (size[1] - 0.7))
    for ax in (bars, dots):
        ax.set_yticks(range(len(models)), names)
        ax.set_ylim(len(models) - 0.4, -0.6)
    return figure
