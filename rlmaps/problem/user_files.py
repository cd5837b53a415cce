"""Running a user's file, with the files beside it that it imports."""

import contextlib
import hashlib
import importlib.machinery
import os
import site
import sys
import sysconfig
import threading
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlmaps.core.checks import explain, place_in
from rlmaps.errors import ModelError


class _Run(NamedTuple):
    module: types.ModuleType
    imported: dict[Path, bytes]


# By the path and content of every file that has been run.
_runs: dict[tuple[str, bytes], _Run] = {}
_running = threading.RLock()


def run_file(path: str, source: bytes) -> types.ModuleType:
    """Run a file again only if it or its imports changed: the same classes reuse compiled code."""
    with _running:
        run = _runs.get((path, source))
        if run is None or not all(
            x.is_file() and x.read_bytes() == old for x, old in run.imported.items()
        ):
            run = _runs[path, source] = _run(path, source)
        return run.module


def _run(path: str, source: bytes) -> _Run:
    name = "rlmaps_user_" + hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    try:
        with _Neighbours(Path(path).parent).importable() as imported:
            exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise ModelError(
            f"Loading {path} failed{place_in(path, error)}. {explain(error)}"
        ) from error
    finally:
        # What cannot be imported is pickled by value, and so reaches a cluster's workers.
        del sys.modules[name]
    return _Run(module, imported)


class _FromSource(importlib.machinery.SourceFileLoader):
    """Cached bytecode would hide an edit of the same size within the same second."""

    def get_code(self, name: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Neighbours:
    """Finds a folder's modules, which never take the place of a library, or of another folder's."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._imported = folder, dict[Path, bytes]()
        self._libraries = [sysconfig.get_path("purelib"), *site.getsitepackages()]
        self._libraries.append(site.getusersitepackages())

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if not self._has(name):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path or [str(self._folder)])
        if spec and spec.origin and spec.origin.endswith(".py"):
            spec.loader = _FromSource(name, spec.origin)
            self._imported[Path(spec.origin)] = Path(spec.origin).read_bytes()
        return spec

    @contextlib.contextmanager
    def importable(self) -> Iterator[dict[Path, bytes]]:
        """A module that the user has imported from this very folder stays theirs."""
        before = {name: sys.modules[name] for name in self._loaded()}
        for name, module in before.items():
            file = Path(getattr(module, "__file__", None) or "").resolve()
            own = self._folder.joinpath(*name.split("."))
            if file in (own.with_suffix(".py"), own / "__init__.py") and file.is_file():
                self._imported[file] = file.read_bytes()
            else:
                del sys.modules[name]
        sys.meta_path.insert(0, self)
        try:
            yield self._imported
        finally:
            sys.meta_path.remove(self)
            for name in self._loaded():
                del sys.modules[name]
            sys.modules.update(before)

    def _loaded(self) -> list[str]:
        tops = set(filter(self._has, {name.partition(".")[0] for name in list(sys.modules)}))
        return [name for name in list(sys.modules) if name.partition(".")[0] in tops]

    def _has(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top in ("rlmaps", "__main__", *sys.stdlib_module_names):
            return False
        is_here = (self._folder / f"{top}.py").is_file() or any((self._folder / top).glob("*.py"))
        return is_here and importlib.machinery.PathFinder.find_spec(top, self._libraries) is None
