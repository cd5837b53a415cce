"""Statistics of the data beside those of simulations."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rlmaps.plots.style import colour, panels, spoken, wrapped
from rlmaps.results.figures import styled


@styled
def check_figure(
    table: pd.DataFrame, labels: Mapping[str, tuple[str, str]], title: str = ""
) -> Figure:
    statistics = table.groupby("statistic", sort=False)
    models = list(table["model"].unique())
    figure, axes = panels(len(statistics) + 1, 3 if len(statistics) % 3 else 4, (2.7, 2.2), title)
    for ax, (name, rows) in zip(axes, statistics, strict=False):
        real = rows.drop_duplicates("level")
        is_curve = len(real) > 2 and not any(isinstance(level, str) for level in real["level"])
        places = dict(
            zip(real["level"], real["level"] if is_curve else range(len(real)), strict=True)
        )
        for model, own in rows.groupby("model", sort=False):
            index = models.index(model)
            x, shade = own["level"].map(places).to_numpy(float), colour(index)
            if is_curve:
                ax.fill_between(x, own["low"], own["high"], color=shade, alpha=0.25, linewidth=0)
                ax.plot(x, own["simulated"], color=shade)
            else:
                offset = 0.5 * ((index + 0.5) / len(models) - 0.5)
                ax.errorbar(
                    x + offset,
                    own["simulated"],
                    own["high"] - own["simulated"],
                    fmt="o",
                    color=shade,
                )
        x = np.array(list(places.values()), float)
        if is_curve:
            ax.plot(x, real["data"], "o", color="black")
        else:
            ax.hlines(real["data"], x - 0.33, x + 0.33, color="black")
            ax.set_xticks(
                x,
                [str(level) for level in places],
                rotation=20 if sum(len(str(level)) for level in places) > 26 else 0,
            )
        if name == "matching":
            ax.plot([0, 1], [0, 1], ":", color="grey", zorder=0)
        ax.set(xlabel=labels[str(name)][0], ylabel=labels[str(name)][1])
        ax.set_title(spoken(name), y=1)
    key = axes[-1]
    marks = [
        key.plot([], [], "o-", color=shade)[0]
        for shade in ("black", *map(colour, range(len(models))))
    ]
    key.legend(
        marks,
        ["data", *map(wrapped, models)],
        loc="center left",
        title="Models with 95% ranges",
        alignment="left",
    )
    key.set_axis_off()
    return figure
