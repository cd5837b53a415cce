"""Posteriors as the trees of labelled arrays that ArviZ takes, and as netCDF files.

ArviZ 1.x takes an xarray DataTree, and 0.x its own InferenceData. This module alone imports it.
"""

import json
import os
import warnings
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlmaps.errors import DataError
from rlmaps.results.output import check_format, replacing
from rlmaps.results.suffixes import format_of

if TYPE_CHECKING:
    import xarray as xr

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_posterior(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        try:
            # Opening a pipe would use up what it holds.
            if not Path(given).is_file():
                return False
            with open(given, "rb") as file:
                return file.read(8) == _SIGNATURE and format_of(Path(given)) != ".nwb"
        except (OSError, ValueError):
            return False
    return not isinstance(given, pd.DataFrame) and hasattr(given, "posterior")


def dataset_of(variables: Mapping[str, Any]) -> "xr.Dataset":
    """From pairs of values and the labels of their last axes. Any first two are chain and draw."""
    import xarray as xr

    arrays = {}
    for name, (values, labels) in variables.items():
        counts = values.shape[: values.ndim - len(labels)]
        leading = dict(zip(("chain", "draw"), map(range, counts), strict=False))
        arrays[name] = xr.DataArray(values, leading | labels, [*leading, *labels])
    return xr.Dataset(arrays)


def for_arviz(tree: "xr.DataTree") -> Any:
    if not metadata.version("arviz").startswith("0."):
        return tree
    with warnings.catch_warnings():
        # It announces its next version on import.
        warnings.simplefilter("ignore", FutureWarning)
        import arviz

    groups: Any = {name: node.to_dataset() for name, node in tree.children.items()}
    return arviz.InferenceData(**groups)


def save_tree(tree: "xr.DataTree", path: str | os.PathLike[str]) -> None:
    with replacing(Path(path)) as partial:
        tree.to_netcdf(partial, engine="h5netcdf")


def load_tree(given: Any, whole: bool = True) -> Any:
    if not isinstance(given, str | os.PathLike):
        return given
    import xarray as xr

    try:
        with xr.open_datatree(given, engine="h5netcdf") as tree:
            return tree.load() if whole else tree
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read the posterior {given}: {error}") from error


def record_in(tree: Any) -> dict[str, Any]:
    if not hasattr(tree, "posterior") or "rlmaps" not in tree.posterior.attrs:
        raise DataError("That is not a posterior from `rlmaps sample`.")
    record = json.loads(tree.posterior.attrs["rlmaps"])
    check_format(record, "The posterior")
    return record


def record_at(given: Any) -> dict[str, Any]:
    return record_in(load_tree(given, whole=False))


def unit_draws(tree: Any) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """The units' labels, and each free or fixed parameter by draw and unit."""
    record = record_in(tree)
    if record.get("varies_within_units"):
        raise DataError(
            "This posterior is from rlmaps 0.2.1 or earlier, and its formula changes parameters "
            "within a subject. It serves `latents` and `compare`; for this, sample again."
        )
    labels, posterior = pd.DataFrame(record["units"]), tree.posterior
    draws = {name: posterior[name].to_numpy().reshape(-1, len(labels)) for name in record["free"]}
    shape = next(iter(draws.values())).shape
    return labels, draws | {
        name: np.broadcast_to(value, shape) for name, value in record["fixed"].items()
    }
