"""When a session stops, and what the record then says about the end of the run."""

import contextlib
import os
import select
import signal
import time
from dataclasses import dataclass

import psutil

from caulk.record import instruments
from caulk.supervisor.child import Child
from caulk.supervisor.record_builder import RecordBuilder

_POLL = 0.05  # seconds, while there is a budget to watch
_TIME_TO_DIE = 10.0  # a large process takes seconds to give its memory back
_LAST_CENSUS_WAIT = 2.0
_ESCALATION = ((0.0, signal.SIGINT), (30.0, signal.SIGTERM), (45.0, getattr(signal, "SIGKILL", signal.SIGTERM)))
_SHELL_SIGNAL_STATUS = 128  # a shell exits with this plus the signal that ended its command
_KILLED = (-9, _SHELL_SIGNAL_STATUS + 9)  # by SIGKILL


@dataclass(frozen=True)
class Budget:
    """When to interrupt the program."""

    seconds: float | None = None
    steps: int | None = None


class StopCondition:
    """The part of a session that depends on who started the program."""

    fd: int  # the session wakes when this is readable
    poll_seconds: float | None = None  # how often it wakes otherwise, if not just for each reading

    def is_met(self, builder: RecordBuilder) -> bool:
        """Whether the session is over."""
        raise NotImplementedError

    def advance(self, builder: RecordBuilder) -> None:
        """Does its own work, at the end of each turn of the loop."""
        raise NotImplementedError

    def note_ending(self, builder: RecordBuilder) -> None:
        """Writes in the header how the run ended. The kernel's kills are already there."""
        raise NotImplementedError

    def finish(self) -> None:
        """Does what is left once the record is complete."""


class UntilExit(StopCondition):
    """Stops when our own child has ended, and interrupts it once its budget is spent."""

    def __init__(self, child: Child, budget: Budget) -> None:
        self._child, self._budget = child, budget
        self._interruption: _Interruption | None = None
        self.fd, self.poll_seconds = child.news, _POLL if budget != Budget() else None

    def is_met(self, builder: RecordBuilder) -> bool:
        builder.header.status = self._child.poll()
        return builder.header.status is not None

    def advance(self, builder: RecordBuilder) -> None:
        if self._interruption:
            self._interruption.advance()
        elif self.is_spent(builder):
            self._interruption = _Interruption(builder, self._child)

    def is_spent(self, builder: RecordBuilder) -> bool:
        seconds, steps = self._budget.seconds, self._budget.steps
        return bool((seconds and builder.now() >= seconds) or (steps and builder.tree.totals().steps >= steps))

    def note_ending(self, builder: RecordBuilder) -> None:
        assert self._child.status is not None
        builder.header.ended = _ending(self._child.status, builder)
        if self._child.status in _KILLED and not builder.header.kill_counter:
            builder.header.missing.append(instruments.KILL_COUNTER)

    def finish(self) -> None:
        if self._interruption:
            self._interruption.finish()


class UntilAsked(StopCondition):
    """Stops when a byte comes on the pipe `fd`, after `seconds`, or when the process ends.

    It is for a process that we did not start. That is sent no signal, and its exit status is its parent's to know.
    """

    def __init__(self, fd: int, seconds: float | None = None) -> None:
        self.fd, self._seconds = fd, seconds

    def is_met(self, builder: RecordBuilder) -> bool:
        return builder.header.interrupted or not _has_root(builder)

    def advance(self, builder: RecordBuilder) -> None:
        if self._seconds and builder.now() >= self._seconds:
            builder.header.interrupted = True
        elif select.select([self.fd], [], [], 0)[0]:
            builder.header.interrupted = bool(os.read(self.fd, 1))
            if not builder.header.interrupted:  # the process is ending, and its pipe closed first
                time.sleep(_POLL)

    def note_ending(self, builder: RecordBuilder) -> None:
        header = builder.header
        header.interrupted &= _has_root(builder)
        if not header.interrupted:
            header.ended = "out-of-memory" if header.kills and _was_lately(builder.near_limit_at, builder) else "exited"


class _Interruption:
    """Asks for one last census, then interrupts as Ctrl-C would, then insists."""

    def __init__(self, builder: RecordBuilder, child: Child) -> None:
        self._builder, self._child = builder, child
        self._asked = time.monotonic()
        self._began: float | None = None
        self._remaining = list(_ESCALATION)
        self._signalled: set[psutil.Process] = set()  # other than the child
        members = [member for member in builder.tree.living.values() if not member.process.rests]
        self._awaited = [(member.counters, member.counters.censuses) for member in members if member.counters.steps]
        for counters, _ in self._awaited:
            counters.census_wanted = 1

    def advance(self) -> None:
        now = time.monotonic()
        if self._began is None:
            waiting = any(counters.censuses == before for counters, before in self._awaited)
            if waiting and now - self._asked < _LAST_CENSUS_WAIT:
                return
            self._began = now
            self._builder.header.interrupted = True
        if self._remaining and now - self._began >= self._remaining[0][0]:
            number = self._remaining.pop(0)[1]
            if number == signal.SIGINT and number in self._child.ignored:
                number = signal.SIGTERM  # a background job inherits an ignored SIGINT
            self._send(number)

    def finish(self) -> None:
        """Once the child has ended, goes on insisting until the others that were signalled have ended too.

        A shell may die of a signal that the training process under it ignores.
        """
        while self._remaining and any(map(_is_alive, self._signalled)):
            time.sleep(_POLL)
            self.advance()
        deadline = time.monotonic() + _TIME_TO_DIE
        while time.monotonic() < deadline and any(map(_is_alive, self._signalled)):
            time.sleep(_POLL)

    def _send(self, number: signal.Signals) -> None:
        """Signals the program.

        A Python program stops its own workers. A shell would only wait, so its descendants are signalled too.
        """
        tree = self._builder.tree
        self._child.send(number)
        if number == signal.SIGINT and tree.root.process.python:
            return
        self._signalled |= {m.handle for m in tree.living.values() if m.handle and m is not tree.root}
        self._signalled = set(filter(_is_alive, self._signalled))
        for handle in list(self._signalled):
            try:
                handle.send_signal(number)
            except psutil.Error:
                self._signalled.remove(handle)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _has_root(builder: RecordBuilder) -> bool:
    return builder.tree.root.process.pid in builder.tree.living


def _was_lately(moment: float | None, builder: RecordBuilder) -> bool:
    return moment is not None and builder.now() - moment < _TIME_TO_DIE


def _ending(status: int, builder: RecordBuilder) -> str:
    header, root = builder.header, builder.tree.root.process
    killed = status in _KILLED
    # Some schedulers poll and kill, which the kernel does not count.
    full = _was_lately(builder.near_limit_at, builder)
    # A worker's error reaches no exit hook, nor does an abort. The root's own would have, had it not been caught.
    refusals = (time for number, time in builder.refusals.items() if status < 0 or number != root.number)
    refused = header.memory_error or builder.lost_a_worker or any(_was_lately(time, builder) for time in refusals)
    if status and not header.interrupted:
        if refused or (killed and (header.kills or full)) or (header.kills and full):
            return "out-of-memory"
    return "signalled" if status < 0 else "exited"
