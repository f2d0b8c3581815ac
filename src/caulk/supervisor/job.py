"""Makes the supervisor and the program one job, for a shell, a terminal and a scheduler.

They know only the supervisor's pid and group, which would have been the program's. So:

- A signal to our pid is forwarded, unless the program has had it already: a second copy could cut its clean-up short.
- If we lead our group and the program has one of its own, the two groups act as one. Each gets the other's signals,
  and the terminal goes to the one that uses it. If we do not lead ours, the program would have left it without us too.
- We stop when the program does, so that the shell sees the job stop.
"""

import contextlib
import os
import signal
import sys
import time

import psutil

from caulk.supervisor import keeper
from caulk.supervisor.helper import Helper
from caulk.supervisor.signals import Arrival, Signals, stops
from caulk.supervisor.terminal import Terminal
from caulk.supervisor.witness import Witness

_SETTLING_TIME = 0.05  # seconds: a scheduler signals a job's processes one after another
_MOST_ROUNDS = 5  # of that, while signals keep coming


class Job:
    def __init__(self, signals: Signals) -> None:
        self._signals, self._terminal = signals, Terminal()
        self._ours = Witness(os.getpgrp())
        self._theirs: Witness | None = None  # once the program's group stands in for ours
        self._keeper: Helper | None = None
        self._leads = os.getpgrp() == os.getpid()
        self._stop_asked: int | None = None
        is_a_shells = self._leads and os.getsid(0) != os.getpid() and self._terminal.foreground() is not None
        # Such a job's program leads its group from the start, as it would have. A pipeline shares the terminal.
        self._is_alone_at_a_terminal = is_a_shells and self._ours.can_see and not self._peers()
        self._lends_terminal = self._is_alone_at_a_terminal

    def enter_in_child(self) -> None:
        """Puts the program in its process group. Call it between fork and exec, while signals are still blocked."""
        if self._is_alone_at_a_terminal:
            os.setpgid(0, 0)
            self._terminal.hand_over(self._ours.group, os.getpid())

    def tend(self, program: int) -> None:
        """Passes on signals, stops and the terminal.

        Call it whenever a signal waits, and every second or so, until the program is reaped.
        """
        if self._leads and not self._theirs and os.getpgid(program) == program:
            self._follow(program)
        arrivals = self._signals.take()
        if arrivals or (self._theirs and self._theirs.seen()):
            self._relay(program, *self._settled(arrivals))
        self._lend_terminal()
        if number := self._stop_asked or (self._is_alone_at_a_terminal and _suspended_by(program)):
            self._stop_with(program, number)

    def _follow(self, group: int) -> None:
        self._theirs = Witness(group)
        with contextlib.suppress(OSError):
            self._keeper = Helper([sys.executable, "-I", "-S", keeper.__file__, str(group)], self._ours.group)
        if self._terminal.foreground() is not None and any(map(_is_stopped, _members(group))):
            self._theirs.signal_group(signal.SIGCONT)  # it used the terminal unseen, and will now try again

    def _settled(self, arrivals: list[Arrival]) -> tuple[list[Arrival], set[int], set[int]]:
        """What has come to our pid, to our group and to the program's group, once no more is coming."""
        ours: set[int] = set()
        theirs: set[int] = set()
        for _ in range(_MOST_ROUNDS):
            time.sleep(_SETTLING_TIME)
            ours |= self._ours.take()
            later = self._theirs.take() if self._theirs else set()
            theirs = (theirs - _cancelled_by(later)) | later
            more = self._signals.take()
            cancelled = _cancelled_by({arrival.number for arrival in more})
            arrivals = [arrival for arrival in arrivals if arrival.number not in cancelled] + more
            if not (self._ours.seen() or (self._theirs and self._theirs.seen())):
                break
        return arrivals, ours, theirs

    def _relay(self, program: int, arrivals: list[Arrival], ours: set[int], theirs: set[int]) -> None:
        served = self._serve_terminal(ours, theirs)
        self._lend_terminal()  # after `fg`, before the program goes on
        for number in theirs - ours - served:
            self._note(number)
            self._signal_peers(number)
        for number, sender in arrivals:
            if number in served:
                continue
            self._note(number)
            if number in ours:
                if self._theirs and number not in theirs:
                    self._signal_theirs(self._theirs, number)
            elif sender != program:
                _send(program, number)
            elif self._ours.can_see and os.getppid():  # it is meant for the program's parent
                _send(os.getppid(), number)

    def _serve_terminal(self, ours: set[int], theirs: set[int]) -> set[int]:
        """Gives the terminal to a group that was stopped only because the other has it.

        Returns the signals that this answers.
        """
        asking: set[int] = {signal.SIGTTIN, signal.SIGTTOU}
        if not self._theirs or self._terminal.foreground() not in (self._ours.group, self._theirs.group):
            return set()
        if theirs & asking:
            self._lends_terminal = True
            self._lend_terminal()
            self._theirs.signal_group(signal.SIGCONT)
        if ours & asking:
            self._lends_terminal = False
            self._terminal.hand_over(self._theirs.group, self._ours.group)
            self._signal_peers(signal.SIGCONT)
        return asking

    def _lend_terminal(self) -> None:
        if self._theirs and self._lends_terminal:
            self._terminal.hand_over(self._ours.group, self._theirs.group)

    def _note(self, number: int) -> None:
        if number in stops():
            self._stop_asked = number
        elif number == signal.SIGCONT:
            self._stop_asked = None

    def _signal_theirs(self, theirs: Witness, number: int) -> None:
        """Signals the program's group. A group that has left our session would not stop at a terminal's signal."""
        has_left = number in stops() and os.getsid(theirs.group) != os.getsid(0)
        theirs.signal_group(signal.SIGSTOP if has_left else number)

    def _peers(self) -> list[int]:
        """The others in our group: a pipeline's commands, and workers that the program left there."""
        return [pid for pid in _members(self._ours.group) if pid not in (os.getpid(), self._ours.pid)]

    def _signal_peers(self, number: int) -> None:
        for pid in self._peers():
            _send(pid, number)

    def _stop_with(self, program: int, number: int) -> None:
        """Stops us once the program has stopped, and not before: it may handle the signal, or ignore it."""
        if not _is_stopped(program) or signal.SIGCONT in signal.sigpending():
            return
        self._stop_asked = None
        os.kill(os.getpid(), number)  # it waits, and a SIGCONT from now on cancels it
        if not _is_stopped(program):
            signal.sigtimedwait([number], 0)
            return
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        if self._theirs and signal.SIGCONT not in signal.sigpending():  # no shell is there, so the kernel refused
            self._theirs.signal_group(signal.SIGCONT)

    def close(self) -> None:
        if self._theirs:
            self._terminal.hand_over(self._theirs.group, self._ours.group)
            self._theirs.close()
        if self._keeper:
            self._keeper.finish()
        self._ours.close()
        self._terminal.close()


def _cancelled_by(numbers: set[int]) -> set[int]:
    """The waiting signals that these cancel.

    The kernel drops a waiting stop at SIGCONT, and the reverse. A witness forgets it then, so we must too.
    """
    return (stops() if signal.SIGCONT in numbers else set()) | ({signal.SIGCONT} if numbers & stops() else set())


def _members(group: int) -> list[int]:
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if os.getpgid(pid) == group:
                members.append(pid)
    return members


def _is_stopped(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False


def _suspended_by(program: int) -> int | None:
    """The signal that has suspended the program, if any.

    SIGSTOP does not count: whoever sent it to the program alone will continue the program alone.
    """
    with contextlib.suppress(ChildProcessError):
        stop = os.waitid(os.P_PID, program, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
        return stop.si_status if stop and stop.si_status in stops() else None
    return None


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)
