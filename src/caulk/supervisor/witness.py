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


class Witness:
    def __init__(self, group: int) -> None:
        """If it cannot join the group, which is then in another session, it sees only what is sent to every process."""
        self.group = group
        cat = shutil.which("cat", path=os.defpath) or shutil.which("cat")
        self._command = [cat] if cat else [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1)"]
        self._helper = self._start()
        self._earlier: set[int] = set()  # seen by a helper that is gone, and not yet taken

    @property
    def pid(self) -> int | None:
        return self._helper.pid if self._helper else None

    def _start(self) -> Helper | None:
        for group in (self.group, 0):
            with contextlib.suppress(OSError):
                return Helper(self._command, group)
        return None

    def seen(self) -> set[int]:
        """Since the last take()."""
        bits = 0
        with contextlib.suppress(OSError), open(f"/proc/{self.pid}/status") as status:
            pending = re.search(r"^ShdPnd:\s*(\w+)", status.read(), re.MULTILINE)
            bits = int(pending[1], 16) if pending else 0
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
