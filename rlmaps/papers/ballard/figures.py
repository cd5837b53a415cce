"""Figures of the behavioural results."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rlmaps.papers.ballard.events import PREDICT_TARGET
from rlmaps.plots.style import colour, panels
from rlmaps.results.figures import styled

_ORDER = ["B", "A+B", "A+C", "C"]


def _by_stimulus(ax: Axes, cells: pd.DataFrame, label: str) -> None:
    """Means, with standard errors after each subject's own mean is taken out."""
    cells = cells[_ORDER].dropna()
    errors = cells.sub(cells.mean(axis=1), axis=0).sem()
    for i, stimulus in enumerate(_ORDER):
        ax.errorbar(
            i,
            cells[stimulus].mean(),
            errors[stimulus],
            fmt="o",
            color=colour(stimulus not in PREDICT_TARGET),
        )
    ax.set_xticks(range(4), _ORDER)
    ax.set(ylabel=label, xlim=(-0.5, 3.5), xlabel="stimulus")


def _with_key(figure: Figure) -> Figure:
    keys = [Line2D([], [], marker="o", linestyle="", color=colour(i)) for i in range(2)]
    figure.legend(keys, ["predicts the target", "does not"], ncols=2, loc="upper right")
    return figure


@styled
def behaviour(trials: pd.DataFrame, pressed: pd.DataFrame, label: str) -> Figure:
    figure, (times, hits, course) = panels(3, title=f"Reaction times and hits{label}")
    _by_stimulus(times, trials.pivot_table("rt", "subject", "stimulus"), "reaction time (ms)")
    _by_stimulus(hits, trials.pivot_table("hit", "subject", "stimulus"), "hit rate")
    bins = pressed.assign(trial=(pressed["trial"] - 1) // 8 * 8 + 4.5).pivot_table(
        "rt", "subject", "trial"
    )
    course.errorbar(bins.columns, bins.mean(), bins.sub(bins.mean(axis=1), axis=0).sem(), fmt="o-")
    course.set(xlabel="trial in the run", ylabel="RT to A+B and C (ms)")
    return _with_key(figure)


@styled
def values(times: pd.DataFrame, by_model: Mapping[str, pd.DataFrame], label: str) -> Figure:
    figure, (first, *others) = panels(
        1 + len(by_model), 4, title=f"Model values beside the reaction times{label}"
    )
    _by_stimulus(first, times, "RT (ms), faster upward")
    first.invert_yaxis()
    for ax, (model, cells) in zip(others, by_model.items(), strict=True):
        _by_stimulus(ax, cells, "mean standardised value")
        ax.set_title(model)
    return _with_key(figure)


@styled
def ranking(by_reading: Mapping[str, pd.Series], label: str) -> Figure:
    figure, axes = panels(
        len(by_reading), 2, (3.3, 2), f"Protected exceedance probability{label}", left=0.95
    )
    for ax, (reading, pep) in zip(axes, by_reading.items(), strict=True):
        ax.barh(list(pep.index)[::-1], pep.to_numpy()[::-1])
        ax.set(title=reading, xlim=(0, 1), xlabel="probability")
    return figure


@styled
def spread(spreads: pd.Series, correlations: pd.Series, label: str) -> Figure:
    figure, (first, second) = panels(2, title=f"value_spread{label}")
    first.hist(spreads, 10, range=(0, 1))
    first.set(xlabel="spread", ylabel="subjects")
    second.hist(correlations, 16, range=(-1, 1))
    second.set(xlabel="correlation of value with RT", ylabel="subjects")
    return figure
