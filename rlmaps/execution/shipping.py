"""Running a user's file, and packing their code so that another process can run it too."""

import dataclasses
import functools
import hashlib
import io
import os
import sys
import threading
import types
from typing import Any

import equinox as eqx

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
    """Classes that a worker cannot import, such as a notebook's, go by value."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            reduced = super().reducer_override(thing)
            if (
                isinstance(reduced, tuple)
                and isinstance(thing, type)
                and issubclass(thing, eqx.Module)
            ):
                # Such a class is created empty and then filled. Equinox would have taken note of
                # no fields by then, and JAX would drop their values.
                _, _, _, namespace, *_ = reduced[1]
                fields = dataclasses.fields(thing)
                namespace["__annotations__"] = {field.name: object for field in fields}
                namespace |= {x.name: _Field(x.metadata.get("static", False)) for x in fields}
            return reduced

    with io.BytesIO() as buffer:
        Pickler(buffer).dump(value)
        return buffer.getvalue()


@dataclasses.dataclass
class _Field:
    is_static: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(eqx.field, default=None, static=self.is_static), ()
