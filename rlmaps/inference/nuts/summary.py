"""A posterior as tables."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rlmaps.core.keywords import public
from rlmaps.errors import RlmapsError
from rlmaps.inference.fit import Fit
from rlmaps.inference.nuts.diagnostics import convergence
from rlmaps.results.trees import load_tree, record_at


@public
def summarise(posterior: Any, level: float = 0.95) -> pd.DataFrame:
    """A row for each quantity of a posterior, or of its file, with an equal-tailed interval.

    `converged` is the verdict on the posterior as a whole.
    """
    group = load_tree(posterior).posterior
    names, values = _flattened(group)
    (r_hat, size), flat = convergence(values), values.reshape(-1, len(names))
    low, high = np.quantile(flat, [(1 - level) / 2, (1 + level) / 2], axis=0)
    table = pd.DataFrame(
        {"quantity": names, "mean": flat.mean(axis=0), "sd": flat.std(axis=0, ddof=1)}
    )
    table = table.assign(low=low, high=high, ess_bulk=size, r_hat=r_hat)
    return (
        table.assign(converged=bool(group.attrs["converged"]))
        if "converged" in group.attrs
        else table
    )


def _flattened(group: Any) -> tuple[list[str], Float[np.ndarray, "chain draw quantity"]]:
    names, columns = [], []
    for name, array in group.data_vars.items():
        labels = [array[dimension].to_numpy() for dimension in array.dims[2:]]
        names += [
            f"{name}[{', '.join(str(x[i]) for x, i in zip(labels, at, strict=True))}]"
            if at
            else name
            for at in np.ndindex(array.shape[2:])
        ]
        columns.append(array.to_numpy().reshape(*array.shape[:2], -1))
    return names, np.concatenate(columns, axis=2)


@public
def draws(posterior: Any, group: str = "posterior") -> pd.DataFrame:
    """A row for each draw, with `.chain` and `.iteration` from 1, as R's `posterior` takes them.

    Args:
        group: or "log_likelihood" or "posterior_predictive", if `sample` kept those.
    """
    tree = load_tree(posterior)
    if group not in ("posterior", "log_likelihood", "posterior_predictive") or not hasattr(
        tree, group
    ):
        raise RlmapsError(f"That posterior has no draws of '{group}'. See `keep` in `sample`.")
    names, values = _flattened(getattr(tree, group))
    chain, iteration = np.indices(values.shape[:2]).reshape(2, -1) + 1
    table = pd.DataFrame(values.reshape(-1, len(names)), columns=names, dtype=float)
    return pd.concat([pd.DataFrame({".chain": chain, ".iteration": iteration}), table], axis=1)


@public
def effects(result: Any) -> pd.DataFrame:
    """The group's effects in a posterior, its file or a fit, with intervals and Bayes factors."""
    table = result.effects if isinstance(result, Fit) else record_at(result).get("effects")
    if table is None or not len(table):
        raise RlmapsError("That result has no table of effects. Fit or sample with a formula.")
    return pd.DataFrame(table)
