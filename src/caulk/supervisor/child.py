"""The program, started so that it cannot tell: same descriptors, timers, signal dispositions and place in its job."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from caulk.supervisor.job import Job
from caulk.supervisor.signals import Signals


class Child:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], signals: Signals | None = None) -> None:
        """Starts the program.

        A caller that starts threads first, or has work to finish afterwards, brings its own `signals`.
        """
        self._cleanup = contextlib.ExitStack()
        signals = signals or self._cleanup.enter_context(contextlib.closing(Signals()))
        self.status: int | None = None
        self.ignored = signals.ignored  # as under nohup
        self.news = signals.fd  # readable when poll() has work
        inherited = self._inherited = _inherited_descriptors()
        for fd in inherited:
            os.set_inheritable(fd, False)  # by any process but the program
        self._job = self._cleanup.enter_context(contextlib.closing(Job(signals)))
        # A timer survives exec and not fork, so these were set for the program.
        kinds = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
        timers = {kind: signal.setitimer(kind, 0) for kind in kinds}

        def before_exec() -> None:
            self._job.enter_in_child()
            for kind, (delay, interval) in timers.items():
                signal.setitimer(kind, delay, interval)
            signals.restore_in_child()

        try:
            self._process = subprocess.Popen(command, env=environment, pass_fds=inherited, preexec_fn=before_exec)
        except OSError:
            self._cleanup.close()
            raise
        self.pid = self._process.pid

    def leave_descriptors(self) -> None:
        """Gives up all that it inherited but stderr: when it closes a pipe or a lock, the other end must see that."""
        for fd in self._inherited:
            os.close(fd)
        null = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1):
            os.dup2(null, fd)
        os.close(null)

    def poll(self) -> int | None:
        """Passes on what signals have come. Returns the exit status, or minus the signal, once there is one."""
        if self.status is None:
            self._job.tend(self.pid)
            self.status = self._process.poll()
        return self.status

    def send(self, number: int) -> None:
        if self.status is None:  # until we reap it, the pid cannot be another's
            with contextlib.suppress(PermissionError):
                os.kill(self.pid, number)

    def close(self) -> None:
        self._cleanup.close()


def _inherited_descriptors() -> list[int]:
    """Those beyond the standard three. Python opens none of its own that a child would inherit."""
    inherited = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # one was the listing's own
            if fd > 2 and os.get_inheritable(fd):
                inherited.append(fd)
    return inherited
