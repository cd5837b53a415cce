"""The pieces that figures are made of."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlmaps.results.figures import COLOURS, render

_MARGINS = {"left": 0.62, "right": 0.14, "bottom": 0.5, "top": 0.3}


class _Shown(Figure):
    """A notebook shows a plain figure only once pyplot has been set up."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return render(self, "png"), {"width": round(110 * self.get_figwidth())}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def spoken(name: Any, width: int = 40) -> str:
    """A parameter's name as words, on lines of at most that width."""
    words = str(name).removesuffix("_sd") + " SD" * str(name).endswith("_sd")
    return textwrap.fill(words.replace("_", " "), width)


def wrapped(model: Any, width: int = 24) -> str:
    """A model's name, broken before its parts."""
    return (
        textwrap.fill(str(model).replace("+", " +").replace("(", " ("), width)
        .replace(" +", "+")
        .replace(" (", "(")
    )


def panels(
    count: int,
    columns: int = 3,
    size: tuple[float, float] = (2.4, 2.1),
    title: str = "",
    **margins: float,
) -> tuple[Figure, list[Axes]]:
    """A grid of axes, `size` inches each with their margins. A layout engine is far slower."""
    columns = max(min(columns, count), 1)
    rows = max(-(-count // columns), 1)
    space = _MARGINS | margins
    head = 0.25 * bool(title)
    width, height = columns * size[0], rows * size[1] + head
    figure = _Shown((width, height))
    figure.text(0.1 / width, 1 - 0.08 / height, title, va="top", weight="bold")
    inner = size[0] - space["left"] - space["right"], size[1] - space["bottom"] - space["top"]
    corners = [
        (column * size[0] + space["left"], (rows - 1 - row) * size[1] + space["bottom"])
        for row, column in (divmod(i, columns) for i in range(count))
    ]
    boxes = [(x / width, y / height, inner[0] / width, inner[1] / height) for x, y in corners]
    axes = [figure.add_axes(box) for box in boxes]
    for ax in axes:
        # Ticks, and placing labels clear of them, take most of the time of a figure.
        ax.locator_params(nbins=4)
        ax.xaxis.set_label_coords(0.5, (0.22 - space["bottom"]) / inner[1])
        ax.yaxis.set_label_coords((0.17 - space["left"]) / inner[0], 0.5)
    return figure, axes


def heatmap(axes: Axes, values: np.ndarray, rows: Any, columns: Any, signed: bool) -> None:
    axes.pcolormesh(values, cmap="RdBu_r" if signed else "Blues", vmin=-1 if signed else 0, vmax=1)
    axes.set_xticks(np.arange(len(columns)) + 0.5, list(columns), rotation=35, ha="right")
    axes.set_yticks(np.arange(len(rows)) + 0.5, list(rows))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for (i, j), value in np.ndenumerate(values):
        if not np.isnan(value):
            shade = "white" if abs(value) > 0.6 else "black"
            axes.text(
                j + 0.5, i + 0.5, f"{value:z.2f}", ha="center", va="center", color=shade, size=7
            )
