"""Keeping compiled code between runs, in JAX's cache, which never shrinks or mends itself."""

import contextlib
import glob
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MOST_BYTES = 500_000_000
_UNREADABLE = r"Error reading persistent compilation cache entry for '([^']+)'"


@contextlib.contextmanager
def keeping_compiled_code() -> Iterator[None]:
    """JAX's own variables move or turn off the cache. Only our own folder is kept small."""
    import jax

    own = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "rlmaps"
    with contextlib.suppress(OSError):
        if jax.config.values["jax_compilation_cache_dir"] is None:
            own.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(own))
        _shrink(own)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    folder, show = jax.config.values["jax_compilation_cache_dir"], warnings.showwarning

    def on_warning(message: Any, *details: Any, **more: Any) -> None:
        if not (damaged := re.match(_UNREADABLE, str(message))):
            return show(message, *details, **more)
        # JAX names only the function. It then compiles, and stores what is no longer there.
        for entry in Path(folder).glob(f"{glob.escape(damaged[1])}-*cache"):
            with contextlib.suppress(OSError):
                entry.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE)
        warnings.showwarning = on_warning
        yield


def _shrink(folder: Path) -> None:
    """Those that were used longest ago go first."""
    entries = [(path.stat(), path) for path in folder.glob("*-cache")]
    total = 0
    for status, path in sorted(entries, key=lambda x: -max(x[0].st_atime, x[0].st_mtime)):
        if (total := total + status.st_size) > MOST_BYTES:
            path.unlink()
