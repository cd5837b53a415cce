"""Running a user's file, and packing their code so that another process can run it too."""

import hashlib
import os
import sys
import threading
import types
from typing import Any

from rlmaps.core.checks import explain, place_in
from rlmaps.errors import ModelError

# The path and content of every file that has been run.
SOURCES: dict[tuple[str, bytes], types.ModuleType] = {}
_running = threading.RLock()


def run_file(path: str, source: bytes) -> types.ModuleType:
    """Run a user's file once for each content: the same classes then reuse their compiled code."""
    with _running:
        if (path, source) not in SOURCES:
            SOURCES[path, source] = _module(path, source)
        return SOURCES[path, source]


def _module(path: str, source: bytes) -> types.ModuleType:
    name = "rlmaps_user_" + hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    # As for a script, the file may import its neighbours.
    sys.path.append(os.path.dirname(path))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise ModelError(
            f"Loading {path} failed{place_in(path, error)}. {explain(error)}"
        ) from error
    finally:
        sys.path.remove(os.path.dirname(path))
    return module


def packed(value: Any) -> bytes:
    import cloudpickle

    return cloudpickle.dumps(value)
