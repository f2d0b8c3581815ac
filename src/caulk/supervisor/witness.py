"""Tells which signals a whole process group has had, as from Ctrl-C or a scheduler.

The witness is a process in that group with every signal blocked, so one that reaches it stays pending. It is a `cat`
where /proc shows pending signals, and otherwise, as under gVisor, a Python that is asked.
"""

import contextlib
import functools
import os
import re
import select
import shutil
import sys

from caulk.supervisor.helper import Helper

_MOST_STARTS = 10  # in a storm of signals
_ANSWER_BYTES = 8
_TIME_TO_ANSWER = 2.0  # seconds: it may be starting, or stopped
_PYTHON = [sys.executable, "-I", "-S", "-c"]
_ANSWERING = f"""import _signal, os
while os.read(0, 1):
    os.write(1, sum(1 << number - 1 for number in _signal.sigpending()).to_bytes({_ANSWER_BYTES}, "big"))"""


class _Watched(Helper):
    """A witness's process, whose pending signals are read in /proc."""

    def __init__(self, group: int) -> None:
        cat = shutil.which("cat", path=os.defpath) or shutil.which("cat")
        super().__init__([cat] if cat else [*_PYTHON, "import os; os.read(0, 1)"], group)

    def pending(self) -> int | None:
        """A bit for each signal; None if that cannot be told."""
        return _pending_in_proc(self.pid)


class _Asked(Helper):
    """A witness's process that tells of its pending signals itself."""

    def __init__(self, group: int) -> None:
        self._answers, writing = os.pipe()
        try:
            super().__init__([*_PYTHON, _ANSWERING], group, writing)
        except OSError:
            os.close(self._answers)
            raise
        finally:
            os.close(writing)
        self._bits: int | None = None
        self._owes_an_answer = False

    def pending(self) -> int | None:
        """Its latest answer. One that is late is not waited for again."""
        if self._owes_an_answer:
            self._listen(0)
        if not self._owes_an_answer:
            with contextlib.suppress(OSError):
                self.nudge()
                self._listen(_TIME_TO_ANSWER)
        return self._bits

    def _listen(self, seconds: float) -> None:
        poller = select.poll()
        poller.register(self._answers, select.POLLIN)
        answer = os.read(self._answers, _ANSWER_BYTES) if poller.poll(1000 * seconds) else b""
        self._owes_an_answer = not answer
        self._bits = int.from_bytes(answer, "big") if answer else self._bits

    def kill(self) -> None:
        super().kill()
        os.close(self._answers)


class Witness:
    def __init__(self, group: int) -> None:
        """Starts a witness in the group.

        If it cannot join the group, which is then in another session, it sees only what is sent to every process.
        """
        self.group = group
        self._helper = self._start()
        self._earlier: set[int] = set()  # seen by a helper that is gone, and not yet taken

    @property
    def pid(self) -> int | None:
        return self._helper.pid if self._helper else None

    def _start(self) -> _Watched | _Asked | None:
        """Starts the witness's process.

        A process begins in our group, and what it is sent before it has moved would be put down to the other.
        """
        helper = self._spawn()
        for _ in range(_MOST_STARTS):
            if not (helper and helper.pending()):
                break
            helper.kill()
            helper = self._spawn()
        return helper

    def _spawn(self) -> _Watched | _Asked | None:
        for group in (self.group, 0):
            with contextlib.suppress(OSError):
                return _Watched(group) if _proc_shows_signals() else _Asked(group)
        return None

    @property
    def can_see(self) -> bool:
        """Whether it works: not if it failed to start."""
        return self._helper is not None and self._helper.pending() is not None

    def seen(self) -> set[int]:
        """The signals that it has seen since the last take()."""
        bits = (self._helper and self._helper.pending()) or 0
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


@functools.cache
def _proc_shows_signals() -> bool:
    return _pending_in_proc(os.getpid()) is not None


def _pending_in_proc(pid: int) -> int | None:
    """The process's pending signals, a bit for each."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status") as status:
        line = re.search(r"^ShdPnd:\s*(\w+)", status.read(), re.MULTILINE)
        return int(line[1], 16) if line else None
    return None
