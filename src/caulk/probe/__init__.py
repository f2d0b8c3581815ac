"""The guest in the training process. It imports no framework, starts no thread and handles no signal."""

import atexit
import os
import sys

from caulk import native
from caulk.native import _core
from caulk.probe import devices, failure, imports, libraries, library, packages, plugins

_TOO_MANY_OPEN_FILES = 24
_SIGNS = {
    "can't allocate memory": "host",
    "Out of memory allocating": "host",
    "std::bad_alloc": "host",
    "CUDA out of memory": "device",
    "CUDA error: out of memory": "device",
    "Out of memory while trying to allocate": "device",
    "Failed to allocate request for": "device",
    "Allocation on device": "device",
    "CUDA_ERROR_OUT_OF_MEMORY": "device",
}


_is_loaded = _is_hooked = False


def load() -> None:
    global _is_loaded
    if _is_loaded:
        return
    sampler = native.library_path("_preload")
    if sampler is None:
        raise OSError("caulk's C library was not built")
    if sys.version_info[:3] == (3, 11, 0):
        raise OSError("Python 3.11.0 clears a frame before it unlinks it, so its stacks cannot be read safely")
    not_the_users = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(native.FOLDER) + os.sep)
    _core.load(sampler, not_the_users)
    # Our own package, so it is loaded. It keeps the function itself, since `import caulk` must load no other module.
    _core.count_calls(sys.modules["caulk"]._count_steps, library.MANUAL_STEP)
    _is_loaded = True


def start(address: str, entry_points: str = "", without: tuple[str, ...] = ()) -> None:
    """Connects to the supervisor at `address`, arms the sampler and hooks the libraries and the plugins.

    It may be started again after `stop`. Its hooks stay in between, and do nothing but count, unless an attach
    has taken them off. The packages named in `without` get no hooks.
    """
    global _is_hooked
    load()
    _core.start(address)
    packages.on_start()
    if _is_hooked:
        library.declare_again()
        if _core.resume_hooks():
            library.catch_up()
            imports.catch_up()
        return
    _is_hooked = True
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_core.restart_in_child)
    os.register_at_fork(after_in_child=devices.forget)
    imports.watch({name: hook for name, hook in libraries.hooks().items() if name.partition(".")[0] not in without})
    if entry_points:
        imports.watch(plugins.hooks(entry_points))


def is_hooked() -> bool:
    return _is_hooked


def stop() -> None:
    devices.on_exit()
    packages.tell()
    _core.stop()


def _at_exit() -> None:
    if not _core.is_running():
        return
    error = getattr(sys, "last_value", None)
    if issubclass(type(error), OSError) and failure.first_argument(error, int) == _TOO_MANY_OPEN_FILES:
        _core.out_of_descriptors()
    elif type(error) is RuntimeError and failure.first_argument(error, str) == "can't start new thread":
        _core.tell("ran-out-of threads")
    elif memory := _memory_that_ran_out(error):
        _core.tell(f"out-of-memory {memory}")
        _core.one_off_census("end")
    try:
        failure.tell(error)
        failure.tell_of_import(error)
    except library.own_errors():  # there may be no memory left for it
        pass
    stop()


def _memory_that_ran_out(error: BaseException | None) -> str | None:
    """Which memory an uncaught error says ran out: "host", "device", "ray" or None.

    torch and XLA raise errors of their own; a jitted function that has run before raises ValueError.
    """
    if (type(error).__module__, type(error).__name__.strip(")").rpartition("(")[2]) == (
        "ray.exceptions",
        "OutOfMemoryError",
    ):
        return "ray"  # a task that waited for the worker wraps its error in RayTaskError(...)
    words = failure.first_argument(error, str) if issubclass(type(error), RuntimeError | ValueError) else None
    found = (memory for sign, memory in _SIGNS.items() if type(words) is str and sign in words)
    return "host" if issubclass(type(error), MemoryError) else next(found, None)
