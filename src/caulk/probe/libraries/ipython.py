"""IPython, and so Jupyter. A cell's code is in no file, so the supervisor is told each cell's number and text."""

from __future__ import annotations

import sys

from caulk.native import _core
from caulk.probe import library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_CELLS = 1000  # the latest; the supervisor's queue must keep room for other messages
_LONGEST = 60_000  # bytes in a message

_told: dict[str, int] = {}


def _tell_cells(compiler: Any, *arguments: Any) -> None:
    if not _core.is_running():
        return
    for file, number in cell_numbers(compiler).items():
        if _told.get(file) != number:
            _told[file] = number
            entry = sys.modules["linecache"].cache.get(file, ())
            text = "".join(entry[2]).encode(errors="replace") if len(entry) > 2 else b""
            _core.tell(f"cell {number} {file}\n{text.decode() if len(text) < _LONGEST and 0 not in text else ''}")


def _tell_earlier_cells() -> None:
    _told.clear()
    _tell_cells(None)


def _running_compiler() -> Any:
    """`get_ipython` would import the shell's module, which may be under way."""
    shell_class = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
    return getattr(getattr(shell_class, "_instance", None), "compile", None)


def cell_numbers(compiler: Any = None) -> dict[str, int]:
    """By the file name that IPython gave its code, the number of each cell that has run."""
    cells = getattr(compiler or _running_compiler(), "_filename_map", {})
    return {file: number for file, number in list(cells.items())[-_MOST_CELLS:] if type(number) is int}


def _compiler(module: Any) -> None:
    library.after_each_call(module.CachingCompiler, "cache", _tell_cells)
    library.for_each_supervisor(_tell_earlier_cells)


HOOKS = {"IPython.core.compilerop": _compiler}
