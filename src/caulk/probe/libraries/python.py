"""The standard library."""

from __future__ import annotations

from caulk.native import _core
from caulk.probe import environment, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _interpreter(sys: Any) -> None:
    # These packages' C types own no memory worth a name, so they cannot explain native growth.
    transparent = dict.fromkeys([*sys.stdlib_module_names, "numpy", "caulk"])
    library.accessors("python", transparent_packages=transparent, plain_class=type("Plain", (), {}))


def _os(module: Any) -> None:
    for name in ("putenv", "unsetenv"):
        library.after_each_call(module, name, environment.on_assignment)


def _tell_pid(pid: Any) -> None:
    if type(pid) is int:
        library.event("started", pid=pid)


def _subprocess(module: Any) -> None:
    library.classes("handles", module.Popen)
    library.after_each_call(module.Popen, "_execute_child", lambda child, *arguments: _tell_pid(child.pid))


def _multiprocessing(module: Any) -> None:
    library.classes("handles", module.BaseProcess)
    library.after_each_call(module.BaseProcess, "start", lambda child: _tell_pid(getattr(child._popen, "pid", None)))


SIZERS = {"sys": _interpreter}
HOOKS = {
    **SIZERS,
    "os": _os,
    "gc": _core.watch_collections,
    "subprocess": _subprocess,
    "multiprocessing.process": _multiprocessing,
    "io": lambda module: library.classes("handles", module.FileIO),
    "socket": lambda module: library.classes("handles", module.socket),
    "threading": lambda module: library.classes("handles", module.Thread),
    "multiprocessing.connection": lambda module: library.classes("handles", module.Connection),
    "multiprocessing.shared_memory": lambda module: library.classes("handles", module.SharedMemory),
    "concurrent.futures.thread": lambda module: library.bounded("_threads", "_max_workers"),
    "queue": lambda module: library.bounded("queue", "maxsize"),
    "asyncio.queues": lambda module: library.bounded("_queue", "_maxsize"),
    "multiprocessing.queues": lambda module: library.bounded("_buffer", "_maxsize"),
}
