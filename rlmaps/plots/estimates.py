"""Figures of subjects' estimates, alone and by condition, and of effects."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from rlmaps.plots.style import colour, panels, spoken
from rlmaps.results.figures import styled

_MOST_DOTS, _MOST_WITH_INTERVALS = 400, 40


@styled
def estimates_figure(by_name: Mapping[str, pd.DataFrame], title: str = "") -> Figure:
    """Each table has `subject`, `value` and `at_bound`, and perhaps `level`, or `low` and `high`.

    The name of its index says what the levels are of.
    """
    figure, axes = panels(len(by_name), 4, (2.2, 1.9), title, top=0.3, left=0.8)
    for ax, (name, rows) in zip(axes, by_name.items(), strict=False):
        rows = rows.dropna(subset="value")
        shown = rows["subject"].unique()[:: rows["subject"].nunique() // _MOST_DOTS + 1]
        if "level" not in rows:
            _in_order(ax, rows[rows["subject"].isin(shown)])
        elif pd.api.types.is_float_dtype(rows["level"]):
            _dots(ax, rows["level"], rows)
            ax.set_xlabel(spoken(rows.index.name))
        else:
            _by_level(ax, rows, shown)
        ax.set_ylabel(spoken(name, 24))
        ax.yaxis.set_label_coords(-0.37, 0.5)
        if rows["at_bound"].any():
            key = ax.plot([], [], "^", color=colour(4), markerfacecolor="none", markersize=4)
            ax.legend(key, ["at a bound"], loc="lower right", bbox_to_anchor=(1.03, 1))
    return figure


def _dots(ax: Axes, places: Any, rows: pd.DataFrame, shade: str = colour(0)) -> None:
    places, values, at_bound = (
        np.asarray(places),
        *(rows[x].to_numpy() for x in ("value", "at_bound")),
    )
    size = 4 if len(rows) <= _MOST_WITH_INTERVALS else 2.5
    ax.plot(places[~at_bound], values[~at_bound], "o", color=shade, markersize=size, mew=0)
    if at_bound.any():
        ax.plot(places[at_bound], values[at_bound], "^", color=colour(4), mfc="none", ms=size)


def _in_order(ax: Axes, rows: pd.DataFrame) -> None:
    rows, places = rows.sort_values("value"), np.arange(len(rows)) + 1
    _dots(ax, places, rows)
    if "low" in rows and len(rows) <= _MOST_WITH_INTERVALS:
        ax.vlines(places, rows["low"], rows["high"], color=colour(0), alpha=0.4, linewidth=1)
    ax.set_xticks([])
    ax.set_xlabel(rows.index.name or "subjects, in order")
    ax.xaxis.set_label_coords(0.5, -0.06)


def _by_level(ax: Axes, rows: pd.DataFrame, shown: np.ndarray) -> None:
    """Lines join a subject's values. The bar is their median, with its 95% interval."""
    levels = list(rows["level"].unique())
    subjects = pd.factorize(rows["subject"])[0]
    jitter = np.random.default_rng(0).uniform(-0.12, 0.12, subjects.max(initial=0) + 1)
    rows = rows.assign(place=rows["level"].map(levels.index).astype(float) + jitter[subjects])
    some = rows[rows["subject"].isin(shown)]
    wide = some.pivot_table(["place", "value"], "level", "subject").reindex(levels)
    gaps = (
        np.pad(wide[x].to_numpy().T, [(0, 0), (0, 1)], constant_values=np.nan)
        for x in ("place", "value")
    )
    ax.plot(*(x.ravel() for x in gaps), color="0.8", linewidth=0.5)
    _dots(ax, some["place"], some)
    for place, level in enumerate(levels):
        values = np.sort(rows["value"][rows["level"] == level])
        beyond = int((special.bdtr(range(len(values)), len(values), 0.5) <= 0.025).sum())
        ax.plot(place + 0.27, np.median(values), "_", color="black", markersize=7)
        if beyond:
            ax.vlines(place + 0.27, values[beyond - 1], values[-beyond], color="black")
    width = max(20 // len(levels), 4)
    ax.set_xticks(
        range(len(levels)),
        [textwrap.fill(str(x), width, max_lines=2, placeholder="…") for x in levels],
    )
    ax.set(xlabel=spoken(rows.index.name), xlim=(-0.4, len(levels) - 0.5))


@styled
def forest_figure(rows: pd.DataFrame, axis: str, from_zero: bool = True) -> Figure:
    """A panel for each `parameter`, with each `label`'s `value` between its `low` and `high`."""
    each = rows.groupby("parameter", sort=False)
    labels = rows["label"].map(lambda x: textwrap.fill(x, 26, max_lines=2, placeholder="…"))
    margin = 0.2 + 0.062 * max(len(line) for x in labels for line in x.split("\n"))
    size = margin + 1.9, 0.95 + min(0.28 * each.size().max(), 7)
    figure, axes = panels(len(each), 3 if margin < 1 else 2, size, left=margin)
    for ax, (name, own) in zip(axes, each, strict=True):
        ax.hlines(range(len(own)), own["low"], own["high"], color=colour(0))
        ax.plot(own["value"], range(len(own)), "o", color=colour(0), markersize=4)
        if from_zero:
            ax.axvline(0, color="0.5", linewidth=0.8, linestyle=":")
        ax.set_yticks(range(len(own)), list(labels[own.index]))
        ax.set(title=spoken(name), xlabel=axis, ylim=(len(own) - 0.4, -0.6))
    return figure


@styled
def session_figure(curves: pd.DataFrame, rewarded: Any, actions: Any, title: str) -> Figure:
    """The first column is 1 where the first action was chosen, and the others are predictions."""
    figure, (ax,) = panels(1, 1, (7, 2.3), title[:80], right=1.5, top=0.15)
    trials, first = np.arange(len(curves)) + 1, curves.iloc[:, 0].to_numpy()
    for side, base in ((1, 1.05), (0, -0.05)):
        at = first == side
        ends = base + (2 * side - 1) * np.where(rewarded[at], 0.13, 0.05)
        ax.vlines(
            trials[at], base, ends, np.where(rewarded[at], "black", "0.6").tolist(), linewidth=0.6
        )
    smooth = curves.rolling(max(len(curves) // 40, 5), center=True, min_periods=1).mean()
    for i, name in enumerate(curves):
        ax.plot(trials, smooth[name], color=colour(i - 1) if i else "black", label=spoken(name, 18))
    for shade, size, name in (("black", 9, "rewarded"), ("0.6", 4, "not rewarded")):
        ax.plot([], [], "|", color=shade, markersize=size, label=name)
    ax.set(
        xlabel="trial",
        ylabel=spoken(f"share of choices of action {actions[0]}", 40),
        yticks=[0, 0.5, 1],
    )
    ax.legend(loc="center left", bbox_to_anchor=(1.01, 0.5))
    return figure
