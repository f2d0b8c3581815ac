"""The standard library."""

from __future__ import annotations

from caulk.probe import library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _interpreter(sys: Any) -> None:
    # These packages' C types own no memory worth a name, so they cannot explain native growth.
    transparent = dict.fromkeys([*sys.stdlib_module_names, "numpy", "caulk"])
    library.accessors("python", transparent_packages=transparent, plain_class=type("Plain", (), {}))


HOOKS = {
    "sys": _interpreter,
    "queue": lambda module: library.bounded("queue", "maxsize"),
    "asyncio.queues": lambda module: library.bounded("_queue", "_maxsize"),
    "multiprocessing.queues": lambda module: library.bounded("_buffer", "_maxsize"),
}
