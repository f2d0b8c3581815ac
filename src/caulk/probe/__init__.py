"""The guest in the training process. It imports no framework, starts no thread and handles no signal."""

import atexit
import os
import sys

from caulk import native
from caulk.native import _core
from caulk.probe import imports, libraries


def start(address: str) -> None:
    library = native.library_path("_preload")
    if library is None:
        raise OSError("the sampler was not built")
    if sys.version_info[:3] == (3, 11, 0):
        raise OSError("Python 3.11.0 clears a frame before it unlinks it, so its stacks cannot be read safely")
    not_the_users = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(native.FOLDER) + os.sep)
    _core.start(address, library, not_the_users)
    atexit.register(_stop)
    os.register_at_fork(after_in_child=_core.restart_in_child)
    imports.watch(libraries.hooks())


def _stop() -> None:
    if _is_about_memory(getattr(sys, "last_value", None)):
        _core.tell("out-of-memory")
        _core.last_census()
    _core.stop()


def _is_about_memory(error: BaseException | None) -> bool:
    """torch and XLA raise errors of their own when malloc fails."""
    words = error.args[0] if isinstance(error, RuntimeError) and error.args else None
    signs = ("can't allocate memory", "Out of memory allocating", "std::bad_alloc")
    return isinstance(error, MemoryError) or (type(words) is str and any(sign in words for sign in signs))
