"""Figures of the devaluation and transfer results."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlmaps.papers.costa import modelling
from rlmaps.plots.style import colour, heatmap, panels
from rlmaps.results.figures import styled

_LINES = ("-", "--")


@styled
def behaviour(
    events: pd.DataFrame, groups: Sequence[str], models: Sequence[str], label: str
) -> Figure:
    title = (
        f"Data with standard errors; lines are {models[0]} (solid) and {models[1]} (dashed){label}"
    )
    figure, axes = panels(4 * len(groups), 4, (2.2, 2), title)
    events = events.assign(
        showing=events.groupby(["subject", "phase", "cue", "outcome"], dropna=False).cumcount() + 1
    )
    views = (
        (["cond"], "session", "cue", "% in the food cup"),
        (["dev"], "showing", "outcome", "% eaten"),
        (["probe"], "showing", "cue", "% in the food cup"),
        (["pref1", "pref2"], "phase", "outcome", "% eaten"),
    )
    for index, ax in enumerate(axes):
        group, (phases, x, series, unit) = groups[index // 4], views[index % 4]
        rows = events[(events["group"] == group) & events["phase"].isin(phases)]
        for i, (name, own) in enumerate(rows.groupby(series)):
            _data_and_models(ax, own, x, models, colour(i), str(name))
        ax.set(
            title=f"{group}: {' and '.join(phases)}",
            xlabel=x,
            ylabel=unit,
            ylim=(-8, 105 if "eaten" in unit else 70),
        )
        if len(rows):
            ax.legend()
    return figure


def _data_and_models(
    ax: Axes, rows: pd.DataFrame, x: str, models: Sequence[str], shade: str, name: str
) -> None:
    rats = rows.groupby([x, "subject"])[["response", *models]].mean().groupby(x)
    means = rats.mean()
    ax.errorbar(
        means.index,
        means["response"],
        rats.sem()["response"],
        fmt="o",
        color=shade,
        label=name,
        linewidth=0.8,
    )
    for model, line in zip(models, _LINES, strict=False):
        ax.plot(means.index, means[model], line, color=shade)


def _by_group(ax: Axes, values: pd.Series, members: pd.Series, groups: Sequence[str]) -> None:
    for i, group in enumerate(groups):
        own = values[members == group]
        ax.plot(i + np.linspace(-0.15, 0.15, len(own)), own, "o", color=colour(i))
        ax.hlines(own.mean(), i - 0.3, i + 0.3, color="black")
    ax.set_xticks(range(len(groups)), groups)
    ax.set_ylabel(str(values.name))


@styled
def parameters(
    fits: pd.DataFrame, names: Sequence[str], groups: Sequence[str], title: str
) -> Figure:
    figure, axes = panels(len(names), 3, (2, 1.8), title, top=0.1)
    for ax, name in zip(axes, names, strict=True):
        _by_group(ax, fits[name], fits["group"], groups)
    return figure


@styled
def correlations(
    fits: pd.DataFrame,
    pairs: Sequence[tuple[str, str]],
    words: Mapping[str, str],
    groups: Sequence[str],
    label: str,
) -> Figure:
    figure, axes = panels(len(pairs), 4, (2.2, 2.1), f"Parameters against behaviour{label}")
    for ax, (parameter, measure) in zip(axes, pairs, strict=True):
        for group in groups:
            own = fits[fits["group"] == group]
            ax.plot(own[parameter], own[measure], "o", label=group)
        ax.set(
            xlabel=parameter,
            ylabel=words[measure],
            title=f"r = {fits[parameter].corr(fits[measure]):.2f}",
        )
    axes[0].legend()
    return figure


@styled
def recovery(
    true: pd.DataFrame, fitted: pd.DataFrame, tradeoffs: pd.DataFrame, title: str
) -> Figure:
    recovered = modelling.recovery(true, fitted)
    figure, (*axes, last) = panels(true.shape[1] + 1, 4, (3.0, 2.8), title, left=1.1, bottom=0.9)
    for ax, name in zip(axes, true, strict=True):
        ends = [
            min(true[name].min(), fitted[name].min()),
            max(true[name].max(), fitted[name].max()),
        ]
        ax.plot(ends, ends, color="0.6", linewidth=0.8)
        if name.endswith("_rate"):
            # On linear axes a few rates near 40 would hide all the others.
            ax.set_xscale("symlog", linthresh=0.1)
            ax.set_yscale("symlog", linthresh=0.1)
            for axis in (ax.xaxis, ax.yaxis):
                axis.set_major_formatter("{x:g}")
        r, rank = recovered.loc[name]
        ax.plot(true[name], fitted[name][true.index], "o")
        ax.set(
            xlabel="first fit",
            ylabel="refit",
            title=f"{name}: r {r:.2f}, rank {rank:.2f}",
        )
        ax.xaxis.set_label_coords(0.5, -0.17)
        ax.yaxis.set_label_coords(-0.25, 0.5)
    heatmap(last, tradeoffs.to_numpy(), tradeoffs.index, tradeoffs.columns, signed=True)
    last.set_title("trade-offs between estimates")
    return figure


@styled
def transfer(rows: pd.DataFrame, fits: pd.DataFrame) -> Figure:
    figure, (learning, test, fitted) = panels(3, title="Transfer (simulated subjects)")
    groups = list(rows["group"].unique())
    for i, group in enumerate(groups):
        own = rows[(rows["group"] == group) & (rows["phase"] == "pavlovian")]
        _data_and_models(learning, own, "session", ["prediction"], colour(i), group)
    learning.set(xlabel="Pavlovian session", ylabel="elevation ratio")
    learning.legend()
    at_test = rows[rows["phase"] == "test"]
    _by_group(test, at_test["response"].rename("ratio on the same lever"), at_test["group"], groups)
    _by_group(fitted, fits["imprecision"], fits["group"], groups)
    return figure


@styled
def maps(learned: Mapping[float, pd.DataFrame]) -> Figure:
    figure, axes = panels(
        len(learned), title="P(outcome | cue) after conditioning, in a simulated rat"
    )
    for ax, (imprecision, chances) in zip(axes, learned.items(), strict=True):
        heatmap(ax, chances.to_numpy(), chances.index, chances.columns, signed=False)
        ax.set(title=f"imprecision {imprecision:g}", ylabel="cue")
    return figure
