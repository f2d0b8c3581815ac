"""A small process beside the supervisor. It blocks every signal, and ends when the supervisor does."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence
from typing import Any

_TIME_TO_END = 1.0  # seconds


class Helper:
    def __init__(self, command: Sequence[str], group: int, output: int | None = None) -> None:
        """Starts the command in a process group.

        The command must end at the end of its input. A `group` of 0 is a new one. `output` is a descriptor to write to.
        """
        reading, self._lifeline = os.pipe()
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        answering = [] if output is None else [(os.POSIX_SPAWN_DUP2, output, 1)]
        # Our own group is inherited: in a container's pid namespace, it may have no number.
        placing: dict[str, Any] = {} if group == os.getpgrp() else {"setpgroup": group}
        try:
            self.pid = os.posix_spawn(
                command[0],
                list(command),
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, reading, 0), *quiet, *answering],
                setsigmask=signal.valid_signals(),
                **placing,
            )
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            os.close(reading)

    def nudge(self) -> None:
        """Gives it a byte of input."""
        os.write(self._lifeline, b"\n")

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self._lifeline)

    def finish(self) -> None:
        """Lets it end by itself, so that it reaps its own children."""
        os.close(self._lifeline)
        deadline = time.monotonic() + _TIME_TO_END
        with contextlib.suppress(ChildProcessError):
            while not os.waitpid(self.pid, os.WNOHANG)[0] and time.monotonic() < deadline:
                time.sleep(0.002)
