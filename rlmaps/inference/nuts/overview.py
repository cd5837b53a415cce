"""A posterior's tables and figures for a paper."""

import contextlib
import functools
from typing import Any

import numpy as np
import pandas as pd

from rlmaps.core.keywords import public
from rlmaps.errors import RlmapsError
from rlmaps.inference.nuts.summary import summarise
from rlmaps.inference.priors_used import density_of
from rlmaps.results.result import Result
from rlmaps.results.trees import load_tree, record_in

_MOST_PANELS, _MOST_IN_FOREST = 24, 30


@public
def overview(posterior: Any) -> Result:
    """A posterior, or its file, as a result that has figures and can be saved for a paper.

    `table` sums up the group, and `tables["subjects"]` each subject. The figures are the subjects'
    intervals, any effects, the chains, and the priors beside their posteriors.
    """
    tree = load_tree(posterior)
    record, summary, group = record_in(tree), summarise(tree), tree.posterior
    of_units = [x for x, array in group.data_vars.items() if {"subject", "unit"} & set(array.dims)]
    is_own = summary["quantity"].str.partition("[")[0].isin(of_units)
    tables = {"group": summary[~is_own], "subjects": summary[is_own]}
    tables |= {"effects": pd.DataFrame(record.get("effects"))}
    tables = {name: x.reset_index(drop=True) for name, x in tables.items() if len(x)}
    verdict = "Converged" if group.attrs["converged"] else "NOT CONVERGED"
    shared = {x: array.to_numpy() for x, array in group.data_vars.items() if array.ndim == 2}
    draw = functools.partial(_figures, tables, shared, record)
    return Result(tables, record, f"{verdict}: {group.attrs['diagnostics']}.", draw)


def _figures(
    tables: dict[str, pd.DataFrame], shared: dict[str, np.ndarray], record: dict[str, Any]
) -> dict[str, Any]:
    from rlmaps.inference.pictures import effects_figure
    from rlmaps.plots.estimates import estimates_figure, forest_figure
    from rlmaps.plots.posteriors import trace_figure, updating_figure

    own = tables["subjects"].rename(columns={"mean": "value"})
    own[["parameter", "label"]] = own["quantity"].str.extract(r"(?s)([^[]*)\[(.*)\]")
    own = own[own["parameter"].isin(record["free"][:_MOST_PANELS])]
    if own["label"].nunique() <= _MOST_IN_FOREST:
        figures = {"subjects": forest_figure(own, "mean, with its 95% interval", False)}
    else:
        dots = own.assign(subject=own["label"], at_bound=False).groupby("parameter", sort=False)
        figures = {"subjects": estimates_figure({str(name): x for name, x in dots})}
    if "effects" in tables:
        figures["effects"] = effects_figure(tables["effects"])
    shared = {x: shared[x] for x in list(shared)[:_MOST_PANELS] if np.ptp(shared[x])}
    figures |= {"chains": trace_figure(shared)} if shared else {}
    priors = {}
    for name, prior in ((x, y) for x, y in record.get("priors", {}).items() if x in shared):
        # A user's own distribution cannot always be made again from its text.
        with contextlib.suppress(RlmapsError):
            density_of(prior, shared[name][0])
            priors[name] = functools.partial(density_of, prior)
    return figures | ({"priors": updating_figure(shared, priors)} if priors else {})
