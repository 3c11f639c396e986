"""Keeps release 0.1.0's import paths alive. Nothing is imported until an old name is asked for."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from unicoder.compat.moved import MOVED

_ROOT = "unicoder."
_MODULES = {_ROOT + place.partition(":")[0] for place in MOVED}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Forwarding(spec.loader)
        return spec


class _Forwarding(Loader):
    """Runs the module, if it still exists, and makes it forward the names that it lacks."""

    def __init__(self, loader: Loader | None) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)  # for tools that ask for the source

    def exec_module(self, module: ModuleType) -> None:
        if self._loader:
            self._loader.exec_module(module)
        vars(module)["__getattr__"] = partial(_look_up, module)


def _look_up(module: ModuleType, name: str) -> Any:
    old = module.__name__.removeprefix(_ROOT)
    if place := MOVED.get(f"{old}:{name}"):
        new, _, name = place.partition(":")
        return getattr(import_module(_ROOT + new), name)
    if name == "__all__":  # for `import *`
        own = [key.partition(":")[2] for key in MOVED if key.startswith(f"{old}:")]
        kept = vars(import_module(_ROOT + MOVED[old]) if old in MOVED else module)
        return [name for name in (*kept, *own) if not name.startswith("_")]
    # A package's own modules are asked for by name too, before they are imported.
    is_module = PathFinder.find_spec(name, vars(module).get("__path__", []))
    if old in MOVED and not name.startswith("__") and not is_module:
        return getattr(import_module(_ROOT + MOVED[old]), name)
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
