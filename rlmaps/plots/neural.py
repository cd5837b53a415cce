"""Figures of pattern similarity and of regressions over time."""

import pandas as pd
from matplotlib.figure import Figure

from rlmaps.plots.style import colour, panels
from rlmaps.results.figures import styled


@styled
def weight_figure(table: pd.DataFrame, title: str = "", unit: str = "weight") -> Figure:
    regressors = table.dropna(subset="weight").groupby("regressor", sort=False)
    heading = f"{title}Means with standard errors; * has a false-discovery rate below 0.05"
    figure, axes = panels(len(regressors), 3, (2.6, 2.4), heading, left=0.75, bottom=0.8)
    for ax, (name, rows) in zip(axes, regressors, strict=True):
        places = range(len(rows))
        bars = ax.bar(places, rows["weight"], yerr=rows["se"], color=[colour(i) for i in places])
        ax.bar_label(bars, ["*" * (p < 0.05) for p in rows["p_fdr"]])
        ax.axhline(0, color="black", linewidth=0.6)
        ax.set_xticks(places, rows["region"], rotation=35, ha="right")
        ax.set(ylabel=unit, title=str(name), ymargin=0.15)
    return figure


@styled
def time_course_figure(courses: pd.DataFrame, clusters: pd.DataFrame, title: str = "") -> Figure:
    terms = courses.groupby("term", sort=False)
    figure, axes = panels(len(terms), 3, (2.9, 2.2), f"{title}Shaded: clusters with p < 0.05")
    for ax, (name, rows) in zip(axes, terms, strict=True):
        ax.plot(rows["time"], rows["weight"])
        ax.fill_between(
            rows["time"],
            rows["weight"] - rows["se"],
            rows["weight"] + rows["se"],
            alpha=0.3,
            linewidth=0,
        )
        for row in clusters[(clusters["term"] == name) & (clusters["p"] < 0.05)].itertuples():
            ax.axvspan(row.start, row.end, color="0.9", zorder=0)
        ax.axhline(0, color="black", linewidth=0.6)
        ax.set(xlabel="time from the event", ylabel="weight", title=str(name))
    return figure
