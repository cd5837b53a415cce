"""The few kinds of panel that the figures are made of."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlmaps.plots.style import colour, panels, spoken
from rlmaps.results.figures import styled

Panel = Callable[[Axes], Any]


@styled
def figure(title: str, *drawings: Panel) -> Figure:
    columns = 2 if len(drawings) == 4 else 3
    drawn, axes = panels(
        len(drawings), columns, (2.9 if drawings[1:] else 4.2, 2.3), title, left=0.7, top=0.4
    )
    for ax, draw in zip(axes, drawings, strict=True):
        draw(ax)
    return drawn


def lines(series: Mapping[str, Any], x: str, y: str, title: str = "") -> Panel:
    """Means with standard errors, from values that are grouped by their place on the x axis."""

    def draw(ax: Axes) -> None:
        for i, (name, groups) in enumerate(series.items()):
            mean, error = groups.mean(), groups.sem()
            places = mean.index.astype(str) if mean.index.dtype == "category" else mean.index
            ax.plot(places, mean, "o-" if len(mean) < 12 else "-", color=colour(i), label=name)
            ax.fill_between(places, mean - error, mean + error, color=colour(i), alpha=0.3, lw=0)
        ax.set(xlabel=x, ylabel=y, title=title)
        if len(series) > 3:
            ax.set_ylim(top=1.7 * ax.get_ylim()[1])
        if len(series) > 1:
            ax.legend(ncols=1 + (len(series) > 3), columnspacing=0.6)

    return draw


def bars(samples: Mapping[str, Any], y: str, title: str = "") -> Panel:
    """Means with standard errors."""

    def draw(ax: Axes) -> None:
        each = [pd.Series(values) for values in samples.values()]
        ax.bar(range(len(each)), [x.mean() for x in each], yerr=[x.sem() for x in each])
        ax.set_xticks(range(len(each)), [name.replace(", ", "\n") for name in samples], size=6.5)
        ax.set(ylabel=y, title=title)

    return draw


def points(table: pd.DataFrame, x: str, y: str, title: str) -> Panel:
    def draw(ax: Axes) -> None:
        ax.plot(table[x], table[y], ".", alpha=0.3, markeredgewidth=0, markersize=5)
        ax.set(xlabel=x, ylabel=y, title=title)

    return draw


def image(table: pd.DataFrame, title: str, top: float | None = None) -> Panel:
    """Darker is higher. The title gives the scale."""

    def draw(ax: Axes) -> None:
        high = table.max(axis=None) if top is None else top
        ax.imshow(table, cmap="Blues", vmin=0, vmax=high or 1, aspect="auto", interpolation="none")
        for axis, labels in ((ax.xaxis, table.columns), (ax.yaxis, table.index)):
            shown = np.arange(0, len(labels), -(-len(labels) // 7))
            axis.set_ticks(shown, [f"{label:g}" for label in labels[shown]])
            axis.set_label_text(spoken(labels.name))
        ax.set_title(f"{title}\nwhite is 0, darkest is {high:.3g}")

    return draw


def by_unit(values: np.ndarray, x: str) -> pd.DataFrame:
    """For `image`, from an array by `x` and unit."""
    rows, columns = (
        pd.RangeIndex(1, n + 1, name=name)
        for n, name in zip(values.shape, (x, "unit"), strict=True)
    )
    return pd.DataFrame(values, rows, columns).T
