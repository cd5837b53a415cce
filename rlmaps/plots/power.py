"""Power against the size of a study."""

import pandas as pd
from matplotlib.figure import Figure

from rlmaps.plots.style import panels
from rlmaps.results.figures import styled


@styled
def power_figure(table: pd.DataFrame, design: str, alpha: float) -> Figure:
    parameters = table.groupby("parameter", sort=False)
    figure, axes = panels(len(parameters), 3, (3.3, 2.6))
    for ax, (name, rows) in zip(axes, parameters, strict=True):
        for trials, own in rows.groupby("trials"):
            ax.plot(own["subjects"], own["power"], "o-", label=f"{trials:,} trials")
            ax.fill_between(own["subjects"], own["low"], own["high"], alpha=0.2, linewidth=0)
        for level in (alpha, 0.8):
            ax.axhline(level, color="0.6", linestyle=":", linewidth=0.8)
        subjects = "subjects in each group" if design == "between" else "subjects"
        ax.set(xlabel=subjects, ylabel="power", ylim=(0, 1.02), xticks=rows["subjects"].unique())
        ax.set_title(f"{name} {rows['effect'].iloc[0]:+g}", y=1)
        ax.legend()
    return figure
