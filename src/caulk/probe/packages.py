"""Tells the supervisor where the program looks for packages, and which it imports. It finds their versions."""

import sys
import time

from caulk.native import _core

_GAP = 1.0  # seconds; a message for each import could crowd out a new worker's greeting
_LONGEST = 60_000  # letters in a message

_untold: dict[str, None] = {}
_known: set[str] = set()
_told_path = ""
_due = 0.0


def on_start() -> None:
    global _told_path
    _told_path = ""
    _known.clear()
    for name in list(sys.modules):
        _note(name)
    tell()


def on_import(name: str) -> None:
    if _note(name) and time.monotonic() >= _due:
        tell()


def _note(name: str) -> bool:
    is_new = type(name) is str and name.isidentifier() and name not in _known and name not in sys.stdlib_module_names
    if is_new and len(_known) < 2000:
        _known.add(name)
        _untold[name] = None
    return is_new


def tell() -> None:
    global _told_path, _due
    if not _core.is_running():
        return
    _due = time.monotonic() + _GAP
    entries = sys.path if type(sys.path) is list else []
    path = "\n".join(entry for entry in entries if type(entry) is str and entry.startswith("/") and entry.isprintable())
    if path != _told_path:
        _told_path = path
        _core.tell(f"path {path:.{_LONGEST}}")
    if names := list(_untold):
        _untold.clear()
        _core.tell(f"imported {' '.join(names):.{_LONGEST}}")
