"""Runs a hook just after the program imports a module, so that the probe never imports a library itself."""

from __future__ import annotations

import sys

from caulk.faults import described
from caulk.native import _core
from caulk.probe import library, packages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Hook = Callable[[Any], None]

_finders: list[_Finder] = []


def watch(hooks: dict[str, Hook]) -> None:
    for name in [name for name in hooks if name in sys.modules]:
        _run(hooks.pop(name), sys.modules[name])
    _finders.append(_Finder(hooks))
    sys.meta_path.insert(0, _finders[-1])


def catch_up() -> None:
    """Runs the hooks of the modules that were imported while the hooks were off."""
    for finder in _finders:
        for name in [name for name in finder.unseen if name in sys.modules]:
            _run(finder.unseen.pop(name), sys.modules[name])


def _run(hook: Hook, module: ModuleType) -> None:
    try:
        hook(module)
    except library.own_errors() as error:
        _core.tell(f"problem This version of {module.__name__} is not fully understood ({described(error)}).")


class _Finder:
    """It is never taken off sys.meta_path: an import that was going through that list would skip a finder."""

    def __init__(self, hooks: dict[str, Hook]) -> None:
        self._hooks, self.unseen = hooks, dict(hooks)
        self._searching: set[str] = set()  # another import hook may ask every finder again, as we do

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if _core.hooks_are_off():
            return None
        if path is None:
            packages.on_import(name)
        if name not in self._hooks or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, self._hooks[name], self.unseen)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs, and then leaves no trace on it."""

    def __init__(self, spec: ModuleSpec, hook: Hook, unseen: dict[str, Hook]) -> None:
        self._spec, self._hook, self._unseen = spec, hook, unseen
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if not _core.hooks_are_off():
            self._unseen.pop(self._spec.name, None)
            _run(self._hook, module)
