"""Using a result again: only with the model that made it, and on a table read as it was then."""

import contextlib
import os
from pathlib import Path
from typing import Any, TypeAlias

from rlmaps.core.model import Model
from rlmaps.data.dataset import Data, Dataset, dataset_of, laid_out, merged, trials_for
from rlmaps.data.files import Source
from rlmaps.data.options import AS_FORMAT_1, ReadOptions
from rlmaps.errors import DataError, listing
from rlmaps.inference.fit import Fit
from rlmaps.inference.identity import Record, as_fitted, has_made, refuse_other_model
from rlmaps.parameters.derived import base_of
from rlmaps.problem.catalogue import ModelLike, find_model
from rlmaps.results import trees
from rlmaps.results.output import FORMAT, read_record
from rlmaps.results.result import Result
from rlmaps.runtime.chunks import tell

Parameters: TypeAlias = Fit | Result | Source

_OF_ONE_SOURCE = ("sheet", "task", "file_names")


def record_behind(parameters: Parameters | None) -> Record | None:
    """The record of fits or a posterior. Plain tables of values, and simulated ones, have none."""
    if isinstance(parameters, Fit):
        return {
            "format": FORMAT,
            "options": parameters.options,
            "model": parameters.identity,
        }
    if trees.is_posterior(parameters):
        return trees.record_at(parameters)
    record = read_record(Path(parameters)) if isinstance(parameters, str | os.PathLike) else None
    record = parameters.record if isinstance(parameters, Result) else record
    return record if record and record.get("command") == "fit" else None


def table_in(parameters: Parameters, model: Model) -> Source:
    if (record := record_behind(parameters)) is not None:
        is_path = isinstance(parameters, str | os.PathLike)
        refuse_other_model(model, record, parameters if is_path else "That result")
    return parameters.table if isinstance(parameters, Fit | Result) else parameters


def model_for(model: ModelLike, parameters: Parameters | None) -> Model:
    """The model, with the defaults, ties and formulas that its `parameters` were fitted under."""
    found, record = find_model(model), record_behind(parameters)
    return as_fitted(found, record) if record and has_made(found, record) else found


def origin_of(parameters: Any) -> Any:
    """What a record says of parameters: their path, if they have one."""
    return parameters if isinstance(parameters, str | os.PathLike | None) else "given"


def read_as_before(
    model: ModelLike, data: Data, record: Record | None, stated: ReadOptions, quiet: bool
) -> Dataset:
    """With the record's options for reading, where the user states no others."""
    if record is None:
        return dataset_of(data, stated)
    options = record["options"]
    is_same = (
        isinstance(data, str | os.PathLike)
        and Path(data).name == Path(options.get("data") or "").name
    )
    kept: Any = {
        name: options[name]
        for name in (*ReadOptions.__annotations__, AS_FORMAT_1)
        if name in options and (is_same or name not in _OF_ONE_SOURCE)
    }
    if "covariates" in kept and isinstance(x := kept["covariates"], str) and not Path(x).exists():
        del kept["covariates"]
    stated = merged(data.options, stated) if isinstance(data, Dataset) else stated
    inherited = [
        name if name == "covariates" else f"{name}={x!r}"
        for name, x in kept.items()
        if name not in stated or repr(stated.get(name)) != repr(x)
    ]
    tell(
        [f"Reading as that result did, unless told otherwise: {listing(inherited)}."]
        * any(inherited),
        quiet,
    )
    dataset = dataset_of(data, merged(kept, stated))
    return (
        _as_in_format_1(base_of(find_model(model)), dataset, record)
        if record["format"] == 1
        else dataset
    )


def _as_in_format_1(model: Model, dataset: Dataset, record: Record) -> Dataset:
    """The table under 0.2.1's rules and scales, if those give the trials that the result is of."""

    def is_of_result(candidate: Dataset) -> bool:
        with contextlib.suppress(DataError):
            digest = trials_for(model, laid_out(model, candidate)).digest()
            return bool(digest == record["data"]["sha256"])
        return False

    flag: Any = {AS_FORMAT_1: True}
    if not is_of_result(old := dataset_of(dataset, flag)):
        return dataset
    tell(
        [
            "That result is from rlmaps 0.2.1 or earlier, and its table is read as it was then. "
            "Today's rlmaps would read it differently, or ask about it: fit it again."
        ],
        is_of_result(dataset),
    )
    return old
