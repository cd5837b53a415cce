"""Figures of a posterior's draws."""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from rlmaps.plots.style import colour, panels, spoken
from rlmaps.results.figures import styled

Draws = Mapping[str, Float[np.ndarray, "chain draw"]]

_MOST_POINTS = 250


@styled
def trace_figure(draws: Draws) -> Figure:
    figure, axes = panels(len(draws), 3, (2.7, 1.6), "The chains, one in each colour")
    for ax, (name, chains) in zip(axes, draws.items(), strict=True):
        kept = np.arange(0, chains.shape[1], chains.shape[1] // _MOST_POINTS + 1)
        ax.plot(kept, chains[:, kept].T, linewidth=0.4, alpha=0.8)
        ax.set(title=spoken(name), xlabel="draw")
    return figure


@styled
def updating_figure(
    draws: Draws, priors: Mapping[str, Callable[[np.ndarray], np.ndarray]]
) -> Figure:
    """Each prior's density around its posterior."""
    figure, axes = panels(len(priors), 3, (2.7, 1.9))
    for ax, (name, density) in zip(axes, priors.items(), strict=True):
        low, high = np.quantile(draws[name], [0.001, 0.999])
        ax.stairs(
            *np.histogram(draws[name], 30, (low, high), density=True), fill=True, label="posterior"
        )
        grid = np.linspace(2 * low - high, 2 * high - low, 200)
        heights = density(grid)
        ax.plot(grid[heights > 0], heights[heights > 0], color=colour(1), label="prior")
        ax.set(xlabel=spoken(name), ylabel="density")
    axes[0].legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure
