"""Tells which signals a whole process group has had, as from Ctrl-C or a scheduler.

The witness is a `cat` in that group with every signal blocked, so one that reaches it stays pending, and /proc
shows it.
"""

import contextlib
import os
import re
import shutil
import sys

from caulk.supervisor.helper import Helper

_MOST_STARTS = 10  # in a storm of signals


class Witness:
    def __init__(self, group: int) -> None:
        """Starts a witness in the group.

        If it cannot join the group, which is then in another session, it sees only what is sent to every process.
        """
        self.group = group
        cat = shutil.which("cat", path=os.defpath) or shutil.which("cat")
        self._command = [cat] if cat else [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1)"]
        self._helper = self._start()
        self._earlier: set[int] = set()  # seen by a helper that is gone, and not yet taken

    @property
    def pid(self) -> int | None:
        return self._helper.pid if self._helper else None

    def _start(self) -> Helper | None:
        """Starts the witness's process.

        A process begins in our group, and what it is sent before it has moved would be put down to the other.
        """
        helper = self._spawn()
        for _ in range(_MOST_STARTS):
            if not (helper and _pending(helper.pid)):
                break
            helper.kill()
            helper = self._spawn()
        return helper

    def _spawn(self) -> Helper | None:
        for group in (self.group, 0):
            with contextlib.suppress(OSError):
                return Helper(self._command, group)
        return None

    @property
    def can_see(self) -> bool:
        """Whether it works: not if it failed to start, or where a sandbox's /proc does not show pending signals."""
        return _pending(self.pid) is not None

    def seen(self) -> set[int]:
        """The signals that it has seen since the last take()."""
        bits = _pending(self.pid) or 0
        return self._earlier | {number + 1 for number in range(bits.bit_length()) if bits >> number & 1}

    def take(self) -> set[int]:
        """What it has seen. Only a new process forgets, and that starts first, so that nothing goes unseen."""
        if not self.seen():
            return set()
        successor = self._start()
        seen = self.seen()
        self.close()
        self._helper, self._earlier = successor, set()
        return seen

    def signal_group(self, number: int) -> None:
        """Sends the group a signal that does not count as seen."""
        with contextlib.suppress(OSError):
            os.killpg(self.group, number)
        self._earlier = self.take() - {number}

    def close(self) -> None:
        if self._helper:
            self._helper.kill()
            self._helper = None


def _pending(pid: int | None) -> int | None:
    """The process's pending signals, a bit for each."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status") as status:
        line = re.search(r"^ShdPnd:\s*(\w+)", status.read(), re.MULTILINE)
        return int(line[1], 16) if line else None
    return None
