"""The standard library."""

from __future__ import annotations

from caulk.probe import library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _interpreter(sys: Any) -> None:
    # These packages' C types own no memory worth a name, so they cannot explain native growth.
    library.accessors("python", transparent_packages=dict.fromkeys([*sys.stdlib_module_names, "numpy", "caulk"]))


def _queue(queue: Any) -> None:
    library.bounded("queue", "maxsize")


HOOKS = {"sys": _interpreter, "queue": _queue}
