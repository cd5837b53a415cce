"""Figures of the devaluation and transfer results."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlmaps.papers.costa import modelling
from rlmaps.plots.style import colour, heatmap, panels, spoken
from rlmaps.results.figures import styled

_LINES = ("-", "--")
# The title, the phases, the columns for the x axis and the series, and the labels of both axes.
_VIEWS = (
    ("conditioning", ["cond"], "session", "cue", "session", "% of time in the food cup"),
    ("devaluation", ["dev"], "count", "outcome", "day with this food", "% eaten"),
    ("probe test", ["probe"], "count", "cue", "trial with this cue", "% of time in the food cup"),
    ("preference", ["pref1", "pref2"], "when", "outcome", "", "% eaten"),
)


@styled
def behaviour(
    events: pd.DataFrame, groups: Sequence[str], models: Sequence[str], label: str
) -> Figure:
    title = f"Means with standard errors, beside two models{label}"
    figure, axes = panels(4 * len(groups), 4, (2.2, 2.2), title, top=0.55)
    events = events.assign(
        count=events.groupby(["subject", "phase", "cue", "outcome"], dropna=False).cumcount() + 1,
        when=np.where(events["phase"] == "pref1", 0, 1),
    )
    devalued = set(events["outcome"][events["devalued"] == 1])
    devalued |= set(events["cue"][events["outcome"].isin(devalued)].dropna())
    for index, ax in enumerate(axes):
        group, (view, phases, x, series, across, unit) = groups[index // 4], _VIEWS[index % 4]
        rows = events[(events["group"] == group) & events["phase"].isin(phases)]
        for i, (name, own) in enumerate(rows.groupby(series)):
            words = f"{name}, devalued" if name in devalued else str(name)
            _data_and_models(ax, own, x, models, colour(i), words)
        ax.set(xlabel=across, ylabel=unit, ylim=(-8, 105 if "eaten" in unit else 70))
        ax.set_title(f"{group}: {view}", y=1.17)
        ax.locator_params(axis="x", integer=True)
        if x == "when":
            ax.set_xticks([0, 1], ["before\ndevaluation", "after"])
            ax.set_xlim(-0.3, 1.3)
        if len(rows):
            ax.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=0.6)
    keys = [axes[0].plot([], [], line, color="black")[0] for line in _LINES]
    figure.legend(keys, models, ncols=2, loc="upper right", handlelength=2.5)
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
        ax.errorbar(i + 0.28, own.mean(), own.sem(), fmt="_", color="black", markersize=8)
    ax.set_xticks(range(len(groups)), groups)
    ax.set(ylabel=spoken(values.name, 26), xlim=(-0.4, len(groups) - 0.5))


@styled
def parameters(
    fits: pd.DataFrame, names: Sequence[str], groups: Sequence[str], title: str
) -> Figure:
    figure, axes = panels(len(names), 3, (2.2, 1.8), f"{title}: means and SE", top=0.1)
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
            xlabel=spoken(parameter),
            ylabel=words[measure],
            title=f"r = {fits[parameter].corr(fits[measure]):.2f}",
        )
    figure.legend(*axes[0].get_legend_handles_labels(), ncols=len(groups), loc="upper right")
    return figure


@styled
def recovery(
    true: pd.DataFrame, fitted: pd.DataFrame, tradeoffs: pd.DataFrame, title: str
) -> Figure:
    recovered = modelling.recovery(true, fitted)
    figure, (*axes, last) = panels(
        true.shape[1] + 1, 4, (3.0, 2.8), title, left=1.1, bottom=0.9, top=0.42
    )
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
            title=f"{spoken(name)}\nr {r:.2f}, rank {rank:.2f}",
        )
        ax.xaxis.set_label_coords(0.5, -0.17)
        ax.yaxis.set_label_coords(-0.25, 0.5)
    heatmap(
        last,
        tradeoffs.to_numpy(),
        tradeoffs.index.map(spoken),
        tradeoffs.columns.map(spoken),
        signed=True,
    )
    last.set_title("trade-offs between estimates")
    return figure


@styled
def transfer(rows: pd.DataFrame, fits: pd.DataFrame) -> Figure:
    figure, (learning, test, fitted) = panels(
        3, title="Transfer, with standard errors (simulated subjects)"
    )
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
