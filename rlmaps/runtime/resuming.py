"""Keeping finished pieces of long work, so that an interrupted run need not repeat them.

A piece is filed under a hash of its compiled program and all its inputs. So other data, other
code or other settings can never find it.
"""

import contextlib
import hashlib
import os
import re
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rlmaps
from rlmaps.runtime.chunks import tell

# Worker threads must see it too, which rules out a context variable.
_folders: list[Path] = []
_PIECE = re.compile(r"[0-9a-f]{64}\.(npz|[0-9-]+)")


@contextlib.contextmanager
def resumable(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Within this block, fits and chains are kept in `folder`, and taken from it on a second try.

    They are removed when the block ends without an error.
    """
    folder = Path(folder)
    tell([f"Resuming from {folder}, wherever nothing has changed."] * any(_pieces(folder)))
    _folders.append(folder)
    try:
        yield
    finally:
        _folders.remove(folder)
    with contextlib.suppress(OSError):
        for piece in _pieces(folder):
            piece.unlink()
        folder.rmdir()


def _pieces(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if _PIECE.fullmatch(path.name)]


def remembered(
    inputs: Callable[[], Any], compute: Callable[[], Sequence[Any]]
) -> Sequence[np.ndarray]:
    """The arrays that `compute` gives, which may depend on nothing but what `inputs` returns."""
    if not _folders:
        return compute()
    digest = hashlib.sha256(rlmaps.__version__.encode())
    for leaf in map(np.ascontiguousarray, jax.tree.leaves(inputs())):
        digest.update(f"{leaf.dtype}{leaf.shape}".encode())
        digest.update(leaf.data)
    path = _folders[-1] / f"{digest.hexdigest()}.npz"
    with (
        contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
        path.open("rb") as file,
        np.load(file) as kept,
    ):
        return [kept[name] for name in kept.files]
    result = compute()
    partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    # A full disk is no reason to stop the work itself.
    with contextlib.suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        with partial.open("wb") as target:
            np.savez(target, *result)
        partial.replace(path)
    return result
