"""Asks one process to start the probe, by `sys.remote_exec` or by the trap."""

import contextlib
import glob
import os

from caulk import native
from caulk.workflows.attach import obstacles, remote_exec
from caulk.workflows.attach.image import Memory
from caulk.workflows.attach.interpreter import Interpreter
from caulk.workflows.attach.obstacles import Obstacle
from caulk.workflows.attach.trap import NoRoom, Trap

_WITH_REMOTE_DEBUGGING = ("3.14",)


class Entry:
    """Making one asks the process, which answers at `address` in its own time. Raises Obstacle if that cannot be."""

    def __init__(self, pid: int, user: int, address: str) -> None:
        self._pid, self._user, self._address = pid, user, address
        self._trap: Trap | None = None
        self._script = ""
        with contextlib.ExitStack() as cleanup:
            try:
                self._memory = cleanup.enter_context(contextlib.closing(Memory(pid)))
                self._examine()
            except PermissionError:
                raise Obstacle(obstacles.no_permission(user)) from None
            except OSError:  # its memory has gone
                raise Obstacle(obstacles.ENDED) from None
            self.ask()
            cleanup.pop_all()

    def _examine(self) -> None:
        executable = os.readlink(f"/proc/{self._pid}/exe").removesuffix(" (deleted)")
        self._interpreter = Interpreter(self._memory, executable)
        if not self._interpreter.home:
            raise Obstacle(obstacles.NO_PYTHON)
        version = self._interpreter.version()
        built = glob.glob(f"{glob.escape(native.FOLDER)}/_core.cpython-{version.replace('.', '')}-*.so")
        if not built:
            raise Obstacle(obstacles.no_probe_for(version))
        self._library = built[0]
        if not self._shares_our_world():
            raise Obstacle(obstacles.IN_A_CONTAINER)
        if version in _WITH_REMOTE_DEBUGGING and remote_exec.is_forbidden(self._pid):
            raise Obstacle(obstacles.FORBIDDEN)
        self._ways = [self._set_trap]
        if remote_exec.is_there(version):
            has_ctypes = any(os.path.basename(path).startswith("_ctypes.") for path, _ in self._memory.files())
            is_first = has_ctypes and not remote_exec.could_lose_an_error(self._pid)
            self._ways.insert(0 if is_first else 1, self._send_script)

    def _shares_our_world(self) -> bool:
        """Whether it can load the probe from where we have it, and reach our socket."""
        with contextlib.suppress(FileNotFoundError):  # a kernel may have no namespaces
            if os.readlink(f"/proc/{self._pid}/ns/net") != os.readlink("/proc/self/ns/net"):
                return False
        theirs = f"/proc/{self._pid}/root{os.path.realpath(self._library)}"
        return os.path.exists(theirs) and os.path.samefile(self._library, theirs)

    def ask(self) -> None:
        """Takes the first way in that is open. A kernel may forbid writing to code, and a build may lack either way."""
        for way in self._ways:
            with contextlib.suppress(NoRoom, OSError, RuntimeError):
                return way()
        raise Obstacle(obstacles.NO_ROOM if self._memory.is_there() else obstacles.ENDED)

    def _set_trap(self) -> None:
        self._trap = self._trap or Trap(self._memory, self._interpreter, os.fsencode(self._library), self._address)
        self._trap.set()

    def _send_script(self) -> None:
        self._script = remote_exec.call(self._pid, self._user, self._library, self._address)

    def ask_if_missed(self) -> None:
        """Asks again if the question may have been in vain: in a Python that was still starting, or has no ctypes."""
        if not self._memory.is_there():
            raise Obstacle(obstacles.ENDED)
        with contextlib.suppress(NoRoom, OSError):
            if not (self._trap.is_set() if self._trap else os.path.exists(self._script)):
                self._set_trap()

    def close(self) -> None:
        with contextlib.closing(self._memory), contextlib.suppress(OSError):
            if self._trap:
                self._trap.unset()
