"""The program, started so that it cannot tell: same descriptors, process group and signal dispositions."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Mapping, Sequence
from types import FrameType

# By name, so that `caulk --help` works on a system that lacks some.
_FORWARDED = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")]
_IGNORED_BY_PYTHON = [number for number in signal.Signals if number.name in ("SIGPIPE", "SIGXFSZ")]
_WITNESS_DELAY = 0.05  # a scheduler signals a job's processes one after another


class _Witness:
    """Tells a signal sent to the whole group (Ctrl-C, a scheduler) from one sent to us alone.

    The program has had the first kind already, and a second copy could cut its clean-up short. The witness is a `cat`
    with every signal blocked, so one that reaches it stays pending where /proc shows it. It ends when we do.
    """

    def __init__(self) -> None:
        reading, self._lifeline = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, reading, 0)]
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        self._pid: int | None = None
        with contextlib.suppress(OSError):
            self._pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=[*actions, *quiet], setsigmask=_FORWARDED)
        os.close(reading)

    def saw(self, number: int) -> bool:
        with contextlib.suppress(OSError), open(f"/proc/{self._pid}/status") as status:
            pending = re.search(r"^ShdPnd:\s*(\w+)", status.read(), re.MULTILINE)
            return bool(pending and int(pending[1], 16) >> (number - 1) & 1)
        return False

    def close(self) -> None:
        os.close(self._lifeline)
        if self._pid:
            with contextlib.suppress(OSError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)


class Child:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.status: int | None = None
        self._received: list[int] = []
        # As under nohup. The program inherits that, but may set a handler of its own, so these are forwarded too.
        self.ignored = [number for number in _FORWARDED if signal.getsignal(number) == signal.SIG_IGN]
        self._previous = {n: signal.signal(n, self._receive) for n in _FORWARDED if n not in self.ignored}
        self._previous[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self.news, self._news_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)  # readable when poll() has work
        signal.set_wakeup_fd(self._news_writer, warn_on_full_buffer=False)
        self._witness = _Witness()
        try:
            self.pid = os.posix_spawnp(command[0], list(command), environment, setsigdef=_IGNORED_BY_PYTHON)
        except OSError:
            self.close()
            raise
        self._previous |= {number: signal.signal(number, self._receive) for number in self.ignored}

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._received.append(number)

    def poll(self) -> int | None:
        """Forwards what signals have come. Returns the exit status, or minus the signal, once there is one."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.news, 4096)
        if self._received:
            time.sleep(_WITNESS_DELAY)
            received, self._received = self._received, []
            witness, self._witness = self._witness, _Witness()
            for number in received:
                if not witness.saw(number):
                    self.send(number)
            witness.close()
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.status = os.waitstatus_to_exitcode(status)
        return self.status

    def send(self, number: int) -> None:
        if self.status is None:  # until we reap it, the pid cannot be another's
            with contextlib.suppress(PermissionError):
                os.kill(self.pid, number)

    def close(self) -> None:
        self._witness.close()
        signal.set_wakeup_fd(-1)
        os.close(self.news)
        os.close(self._news_writer)
        for number, handler in self._previous.items():
            signal.signal(number, handler)
