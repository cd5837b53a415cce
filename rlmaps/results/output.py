"""Writing results whole or not at all, each with the record of how it was made."""

import contextlib
import json
import os
import platform
import secrets
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import rlmaps
from rlmaps.errors import RlmapsError
from rlmaps.results.suffixes import OTHERS, USUAL, format_of
from rlmaps.results.writing import writer_for

if TYPE_CHECKING:
    from rlmaps.data.trials import Trials

FORMAT = 2


def record_of(
    command: str,
    options: dict[str, Any],
    trials: "Trials | None" = None,
    responses: Sequence[str] = (),
    model: dict[str, Any] | None = None,
) -> dict[str, Any]:
    versions = {name: metadata.version(name) for name in ("jax", "numpy", "optax", "pandas")}
    record: dict[str, Any] = {
        "format": FORMAT,
        "command": command,
        "options": {name: value for name, value in options.items() if value is not None},
        "versions": {"rlmaps": rlmaps.__version__, "python": platform.python_version(), **versions},
    }
    if trials is not None:
        record["data"] = {"sha256": trials.digest(), "understood": trials.understood}
        if responses:
            record["data"] |= {
                "response": " and ".join(responses),
                "scored": trials.fingerprints(responses[0]),
            }
    return _plain(record | ({} if model is None else {"model": model}))


def _plain(value: Any) -> Any:
    """Only what strict JSON holds."""
    if isinstance(value, dict):
        return {"" if key is None else str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, pd.DataFrame):
        return "given"
    value = value.item() if isinstance(value, np.generic) else value
    is_finite = isinstance(value, float) and np.isfinite(value)
    return value if value is None or is_finite or isinstance(value, str | int) else str(value)


def record_path(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    """Find out before the work starts that its result could not be written, or should not be."""
    if path.is_dir():
        raise RlmapsError(f"{path} is a folder. Give --out the name of a file.")
    if _is_stream(path):
        return
    for source in inputs:
        for target in (path, record_path(path)):
            # The tables in a folder are inputs too, unless they are results of ours.
            is_inside = (
                source.resolve() in target.resolve().parents
                and format_of(target) in (*USUAL, *OTHERS)
                and target != record_path(path)
            )
            is_data = is_inside and not record_path(target).exists()
            if target.exists() and source.exists() and (is_data or target.samefile(source)):
                raise RlmapsError(f"{target} is an input. Give --out another name.")
    with _partial(path):
        pass


def write_table(
    table: pd.DataFrame, path: str | os.PathLike[str], record: dict[str, Any], **about: Any
) -> None:
    """Under `saved`, the record gets what `load` needs to know `about` the table."""
    path, is_number = Path(path), pd.api.types.is_numeric_dtype
    text = [str(name) for name, kind in table.dtypes.items() if not is_number(kind)]
    record = record | {"saved": about | {"text": text}}
    if _is_stream(path):
        with path.open("wb") as stream:
            return writer_for(path)(table, stream)
    with _partial(path) as for_table, _partial(record_path(path)) as for_record:
        with for_table.open("wb") as file:
            writer_for(path)(table, file)
        for_record.write_text(json.dumps(record, indent=2) + "\n")
        # In this order, no table ever stands beside the record of another.
        record_path(path).resolve().unlink(missing_ok=True)
        for_table.replace(path.resolve())
        for_record.replace(record_path(path).resolve())


def write_bytes(content: bytes, path: str | os.PathLike[str]) -> None:
    path = Path(path)
    if _is_stream(path):
        path.write_bytes(content)
        return
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    if _is_stream(path):
        raise RlmapsError(f"{path} is not a regular file, which this result needs.")
    with _partial(path) as partial:
        yield partial
        partial.replace(path.resolve())


def remove_partials(path: Path) -> None:
    """What a killed run left behind on its way to `path`."""
    for partial in (path if path.is_dir() else path.resolve().parent).glob(".*.partial"):
        if path.is_dir() or partial.name.startswith(f".{path.name}."):
            partial.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RlmapsError(f"Cannot make the folder {folder}: {error.strerror}.") from error


def check_folder(folder: Path) -> None:
    """Find out that a folder could be written to, without making it."""
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not existing.is_dir():
        raise RlmapsError(f"{existing} is a file. Give --out the name of a folder.")
    with _partial(existing / "results"):
        pass


def paths_among(**given: Any) -> dict[str, Any]:
    """Those inputs that a record can name."""
    return {name: x for name, x in given.items() if isinstance(x, str | os.PathLike)}


def inputs_in(options: dict[str, Any]) -> list[Path]:
    """The files that a record's options may name."""
    keys = ("data", "task", "parameters", "simulate_in", "fits", "patterns", "covariates")
    return [Path(x) for key in keys for x in np.ravel(options.get(key, [])) if isinstance(x, str)]


def read_record(path: Path) -> dict[str, Any] | None:
    """The record beside a table, if there is one."""
    try:
        record = json.loads(record_path(path).read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return None
    check_format(record, path)
    return record


def check_format(record: dict[str, Any], source: Any) -> None:
    if record["format"] > FORMAT:
        raise RlmapsError(f"{source} was written by a later version of rlmaps. Upgrade to read it.")


def _is_stream(path: Path) -> bool:
    """Such as /dev/null or a pipe, which must be written to and never replaced."""
    return path.is_char_device() or path.is_fifo() or path.parent == Path("/dev")


@contextlib.contextmanager
def _partial(path: Path) -> Iterator[Path]:
    """A file beside the destination, which is gone afterwards unless it was moved into place."""
    partial = path.resolve().with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch()
        try:
            yield partial
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RlmapsError(f"Cannot write {path}: {error.strerror}.") from error
