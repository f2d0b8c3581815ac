"""The way in that Python has from 3.14 on: `sys.remote_exec` has the main thread run a script."""

import os
import signal
import sys
import tempfile

from caulk.supervisor import proc

# Python discards what is raised in the script, and runs signal handlers after each call that the script makes. So the
# long call is made by `map`: a signal that comes during it is handled once the program's own code goes on. It loads no
# module, since the program may be halfway through sys.modules.
_SCRIPT = """
try:
    import posix, sys
    posix.unlink({script!r})
    _ctypes = sys.modules["_ctypes"]
    function = _ctypes.dlsym(_ctypes.dlopen({library!r}, posix.RTLD_NOW), "caulk_attach")
except (KeyError, OSError):
    pass
else:
    [*map(_ctypes.call_function, [function], [({address!r},)])]
"""
# Their handlers are Python's own, or faulthandler's.
_USUAL_SIGNALS = ("SIGINT", "SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL", "SIGWINCH")


def is_there(version: str) -> bool:
    """Whether our own Python can run a script in one of that version."""
    return hasattr(sys, "remote_exec") and version == "{}.{}".format(*sys.version_info)


def is_forbidden(pid: int) -> bool:
    """Whether the process was started with remote debugging switched off."""
    with open(f"/proc/{pid}/environ", "rb") as environment, open(f"/proc/{pid}/cmdline", "rb") as command:
        variables, words = environment.read().split(b"\0"), command.read().replace(b"_", b"-").split(b"\0")
    return any(variable.startswith(b"PYTHON_DISABLE_REMOTE_DEBUG=") for variable in variables) or any(
        word.removeprefix(b"-X") == b"disable-remote-debug" for word in words
    )


def could_lose_an_error(pid: int) -> bool:
    """Whether the program handles signals itself. What a handler raised as the script began would be lost."""
    usual = {signal.Signals[name] for name in _USUAL_SIGNALS}
    return any(proc.handles_signal(pid, number) for number in signal.valid_signals() - usual)


def call(pid: int, user: int, library: str, address: str) -> str:
    """Has the process call `caulk_attach`. Raises OSError or RuntimeError if it cannot be asked.

    Returns the script's path. The script deletes itself, and must stay until then: Python would print an error.
    """
    fd, script = tempfile.mkstemp(".py", "caulk-attach-")
    try:
        with open(fd, "w", encoding="utf-8") as file:
            file.write(_SCRIPT.format(script=script, library=library, address=address.encode()))
        os.chown(script, user, -1)
        if not os.path.samefile(script, f"/proc/{pid}/root{script}"):
            raise FileNotFoundError(script)
        vars(sys)["remote_exec"](pid, script)
    except (OSError, RuntimeError):
        os.unlink(script)
        raise
    return script
