"""Keeps the user's modules and the modules that caulk needs from being taken for each other.

PYTHONPATH and the script's folder come first in sys.path, and may hold a `secrets.py` or a `rich` of the user's own.
They may also be where caulk's dependencies are installed. So caulk looks in the standard library, then where an
installer has put packages, and only then anywhere else.

It imports only what Python has loaded before it reads sys.path.
"""

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# The standard library tries some modules that only other systems have, such as msvcrt, and Jython's org.
_STANDARD_NAMES = sys.stdlib_module_names | {"org"}
_STANDARD_FOLDER = os.path.dirname(os.__file__)
_BESIDE_IT = ("lib-dynload", "DLLs", f"python{sys.version_info[0]}{sys.version_info[1]}.zip")

_path_before_isolation: list[str] | None = None


def users_path() -> list[str]:
    """sys.path, as it would be without isolate()."""
    return list(sys.path if _path_before_isolation is None else _path_before_isolation)


def isolate() -> None:
    """Takes the user's folders off sys.path, in a process of caulk's own, before it imports anything else.

    Its children get PYTHONPATH as it was.
    """
    global _path_before_isolation
    if _path_before_isolation is None:
        _path_before_isolation = list(sys.path)
        for name in _shadowed_modules():
            del sys.modules[name]
        trusted = _standard_folders() + _installed_folders()
        sys.meta_path.append(_LastResort([entry for entry in sys.path if entry not in trusted]))
        sys.path[:] = trusted


class _LastResort:
    """Finds a dependency that was put on the path by hand."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: "Sequence[str] | None", target: object = None) -> "ModuleSpec | None":
        return _find(name, self._folders) if path is None and name not in _STANDARD_NAMES else None


class unshadowed:
    """In the user's process: imports in this block get the real modules, and afterwards the user's are found again.

    Unless a module of the user's has the name of one that is imported here, it changes nothing.
    """

    def __enter__(self) -> None:
        self._thread = _thread.get_ident()
        self._borrowed: set[str] = set()  # names that the user's path gives another meaning
        self._hidden: dict[str, ModuleType] = {name: sys.modules.pop(name) for name in _shadowed_modules()}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: "Sequence[str] | None", target: object = None) -> "ModuleSpec | None":
        if path is not None or _thread.get_ident() != self._thread or name in sys.builtin_module_names:
            return None
        theirs = _find(name, sys.path)
        if theirs is None or theirs.origin is None:
            return None
        ours = _find(name, _standard_folders() if name in _STANDARD_NAMES else _installed_folders())
        if ours is None and name in _STANDARD_NAMES:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if ours is None or ours.origin in (None, theirs.origin):
            return None
        if name in _STANDARD_NAMES:  # a dependency stays loaded: psutil looks itself up in sys.modules
            self._borrowed.add(name)
        return ours

    def __exit__(self, *error: object) -> None:
        sys.meta_path.remove(self)
        for name in _with_submodules(self._borrowed):
            del sys.modules[name]
        sys.modules.update(self._hidden)


def _find(name: str, folders: list[str]) -> "ModuleSpec | None":
    spec: ModuleSpec | None = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, folders)
    return spec


def _standard_folders() -> list[str]:
    return [entry for entry in _entries() if entry == _STANDARD_FOLDER or os.path.basename(entry) in _BESIDE_IT]


def _installed_folders() -> list[str]:
    return [entry for entry in _entries() if has_installed_packages(entry)]


def _entries() -> list[str]:
    return [entry for entry in sys.path if type(entry) is str]


def has_installed_packages(folder: str) -> bool:
    """Whether an installer has put packages there, as in site-packages or after `pip install --target`.

    A project's own folder has an egg-info at most.
    """
    if folder.rstrip(os.sep).endswith("-packages"):
        return True
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def _shadowed_modules() -> list[str]:
    """The loaded modules that have a name of the standard library's, and are not its."""
    folders = (_STANDARD_FOLDER, *_standard_folders())
    names = set()
    for name in _STANDARD_NAMES & set(sys.modules):
        module = sys.modules[name]
        file = vars(module).get("__file__") if type(module) is type(sys) else None
        if type(file) is str and not file.startswith(folders):
            names.add(name)
    return _with_submodules(names)


def _with_submodules(names: set[str]) -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] in names] if names else []
