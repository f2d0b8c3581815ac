"""The supervisor's loop, from the program's start to its end."""

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psutil

from caulk.faults import described
from caulk.limits import Limits
from caulk.record.run import Reading
from caulk.supervisor.child import Child
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.record_builder import RecordBuilder

_POLL = 0.05  # while there is a budget to watch
_READING_GAP = 0.1
_TIME_TO_DIE = 10.0  # a large process takes seconds to give its memory back
_LAST_CENSUS_WAIT = 2.0
_ESCALATION = ((0.0, signal.SIGINT), (30.0, signal.SIGTERM), (45.0, getattr(signal, "SIGKILL", signal.SIGTERM)))


@dataclass(frozen=True)
class Budget:
    """When to interrupt the program."""

    seconds: float | None = None
    steps: int | None = None


class _Interruption:
    """Asks for one last census, then interrupts as Ctrl-C would, then insists."""

    def __init__(self, recorder: RecordBuilder, child: Child) -> None:
        self._recorder, self._child = recorder, child
        self._asked = time.monotonic()
        self._began: float | None = None
        self._remaining = list(_ESCALATION)
        self._signalled: set[psutil.Process] = set()  # other than the child
        members = recorder.tree.living.values()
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
            self._recorder.header.interrupted = True
        if self._remaining and now - self._began >= self._remaining[0][0]:
            number = self._remaining.pop(0)[1]
            if number == signal.SIGINT and number in self._child.ignored:
                number = signal.SIGTERM  # a background job inherits an ignored SIGINT
            self._send(number)

    def finish(self) -> None:
        """Once the child has ended. A shell may die of a signal that the training process under it ignores."""
        while self._remaining and any(map(_is_alive, self._signalled)):
            time.sleep(_POLL)
            self.advance()
        deadline = time.monotonic() + _TIME_TO_DIE
        while time.monotonic() < deadline and any(map(_is_alive, self._signalled)):
            time.sleep(_POLL)

    def _send(self, number: signal.Signals) -> None:
        """A Python program stops its own workers. A shell would only wait, so its descendants are signalled too."""
        tree = self._recorder.tree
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


def watch(
    child: Child,
    inbox: Inbox,
    recorder: RecordBuilder,
    limits: Limits,
    budget: Budget,
    on_reading: Callable[[Reading], None],
) -> None:
    kills_before = limits.kills()
    interruption = None
    reading_due = 0.0
    while child.poll() is None:
        inbox.wait(_POLL if budget != Budget() else max(reading_due - recorder.now(), 0.01), child.news)
        with _survive(recorder):
            _receive(inbox, recorder)
        now = recorder.now()
        if now >= reading_due:
            reading_due = now + _READING_GAP
            with _survive(recorder):
                reading_due = now + _take_reading(recorder, on_reading)
        with _survive(recorder):
            if interruption:
                interruption.advance()
            elif (budget.seconds and now >= budget.seconds) or (
                budget.steps and recorder.tree.totals().steps >= budget.steps
            ):
                interruption = _Interruption(recorder, child)
    assert child.status is not None
    recorder.header.status = child.status
    with _survive(recorder):
        _receive(inbox, recorder)
    recorder.header.kills = limits.kills() - kills_before
    recorder.header.ended = _ending(child.status, recorder)
    with _survive(recorder):
        recorder.take_reading(last=True)
    if interruption:
        with _survive(recorder):
            interruption.finish()


def watch_from_outside(
    recorder: RecordBuilder,
    limits: Limits,
    seconds: float | None,
    stop: threading.Event,
    on_reading: Callable[[Reading], None],
) -> None:
    """For a process that we did not start. It is sent no signal, and its exit status is its parent's to know."""
    header, tree, kills_before = recorder.header, recorder.tree, limits.kills()
    while tree.root.process.pid in tree.living and not header.interrupted:
        gap = _READING_GAP
        with _survive(recorder):
            gap = _take_reading(recorder, on_reading)
        header.interrupted = stop.wait(gap) or bool(seconds and recorder.now() >= seconds)
    _end_watch(recorder, limits.kills() - kills_before)


def attend(
    inbox: Inbox, recorder: RecordBuilder, limits: Limits, stop: int, on_reading: Callable[[Reading], None]
) -> None:
    """For a process that started us and has a probe, until it writes to the descriptor `stop`, or ends."""
    tree, kills_before, reading_due = recorder.tree, limits.kills(), 0.0
    while tree.root.process.pid in tree.living and not recorder.header.interrupted:
        inbox.wait(max(reading_due - recorder.now(), 0.01), stop)
        with _survive(recorder):
            _receive(inbox, recorder)
            if recorder.now() >= reading_due:
                reading_due = recorder.now() + _take_reading(recorder, on_reading)
        if select.select([stop], [], [], 0)[0]:
            recorder.header.interrupted = bool(os.read(stop, 1))
            time.sleep(0 if recorder.header.interrupted else _POLL)  # it is ending, and its pipe closed first
    _end_watch(recorder, limits.kills() - kills_before)


def _end_watch(recorder: RecordBuilder, kills: int) -> None:
    header, tree = recorder.header, recorder.tree
    header.kills = kills
    header.interrupted &= tree.root.process.pid in tree.living
    if not header.interrupted:
        header.ended = "out-of-memory" if header.kills and _was_lately(recorder.near_limit_at, recorder) else "exited"
    with _survive(recorder):
        recorder.take_reading(last=True)


def _take_reading(recorder: RecordBuilder, on_reading: Callable[[Reading], None]) -> float:
    """Returns the seconds until the next, by what this one cost."""
    began = time.thread_time()
    reading = recorder.take_reading()
    on_reading(reading)
    cost, relaxed = time.thread_time() - began, reading.headroom > reading.limit / 4
    # A young run needs some dozens of samples for a verdict, whatever they cost.
    patience = min(max(5 * reading.time, 50), 400) if relaxed else 50
    least = max(reading.time / 100 * relaxed, _READING_GAP)
    return min(max(cost * patience, least), max(reading.time / 40, 20 * cost, _READING_GAP), 1)


@contextlib.contextmanager
def _survive(recorder: RecordBuilder) -> Iterator[None]:
    """Whatever goes wrong here, the program keeps its parent, its signals and its exit status."""
    try:
        yield
    except Exception as error:
        recorder.problem(f"The supervisor lost some evidence ({described(error)}).")


def _receive(inbox: Inbox, recorder: RecordBuilder) -> None:
    for message in inbox.messages():
        recorder.receive(message)


def _was_lately(moment: float | None, recorder: RecordBuilder) -> bool:
    return moment is not None and recorder.now() - moment < _TIME_TO_DIE


def _ending(status: int, recorder: RecordBuilder) -> str:
    header, root = recorder.header, recorder.tree.root.process
    killed = status in (-signal.SIGKILL, 128 + signal.SIGKILL)
    # Some schedulers poll and kill, which the kernel does not count.
    full = _was_lately(recorder.near_limit_at, recorder)
    # A worker's error reaches no exit hook, nor does an abort. The root's own would have, had it not been caught.
    refusals = (time for number, time in recorder.events.refusals.items() if status < 0 or number != root.number)
    refused = header.memory_error or recorder.lost_a_worker or any(_was_lately(time, recorder) for time in refusals)
    if status and not header.interrupted:
        if refused or (killed and (header.kills or full)) or (header.kills and full):
            return "out-of-memory"
    return "signalled" if status < 0 else "exited"
