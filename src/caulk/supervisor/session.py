"""The supervisor's loop: it receives the probes' messages and takes readings, until its stop condition is met."""

import contextlib
import math
import select
import time
from collections.abc import Callable, Iterator

from caulk.faults import described
from caulk.record.run import Reading
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.record_builder import RecordBuilder
from caulk.supervisor.stop import StopCondition

_SHORTEST_WAIT = 0.01  # seconds
_READING_GAP = 0.1  # seconds, at the least
_LONGEST_GAP, _LONGEST_GAP_IN_A_LARGE_TREE = 1.0, 3.0  # the second only far from the limit
_LONGEST_RECEIVING = 0.5  # seconds, if a reading is due
_RELAXED_HEADROOM = 1 / 4  # of the limit: with more room than this, readings may be rarer


class Session:
    """Supervises one tree of processes. It has no `inbox` if none of them can have a probe."""

    def __init__(self, builder: RecordBuilder, inbox: Inbox | None, on_reading: Callable[[Reading], None]) -> None:
        self._builder, self._inbox, self._on_reading = builder, inbox, on_reading

    def run(self, stop: StopCondition) -> None:
        """Records the run until `stop` is met, and then its ending and a last reading."""
        builder, reading_due = self._builder, 0.0
        kills_before = builder.limits.kills()
        while not stop.is_met(builder):
            self._wait(stop.poll_seconds or max(reading_due - builder.now(), _SHORTEST_WAIT), stop.fd)
            self._receive(until=max(reading_due, builder.now() + _LONGEST_RECEIVING))
            if (now := builder.now()) >= reading_due:
                reading_due = now + _READING_GAP
                with self._surviving():
                    reading_due = now + self._take_reading()
            with self._surviving():
                stop.advance(builder)
        self._receive()
        if builder.header.kill_counter:
            builder.header.kills = builder.limits.kills() - kills_before
        stop.note_ending(builder)
        with self._surviving():
            builder.take_reading(last=True)
        with self._surviving():
            stop.finish()

    def _wait(self, seconds: float, or_readable: int) -> None:
        if self._inbox:
            self._inbox.wait(seconds, or_readable)
        else:
            select.select([or_readable], [], [], seconds)

    def _receive(self, until: float = math.inf) -> None:
        """Takes the waiting messages. Those that are left at `until` wait, so that a backlog holds up no reading."""
        with self._surviving():
            for message in self._inbox.messages() if self._inbox else ():
                self._builder.receive(message)
                if self._builder.now() >= until:
                    break

    def _take_reading(self) -> float:
        """Takes a reading and passes it on. Returns the seconds until the next, by what this one cost."""
        began = time.thread_time()
        reading = self._builder.take_reading()
        self._on_reading(reading)
        cost = time.thread_time() - began
        # A young run needs some dozens of readings for a verdict, whatever they cost.
        patience, least, most = 50.0, _READING_GAP, _LONGEST_GAP
        if reading.headroom > _RELAXED_HEADROOM * reading.limit:
            patience, least = min(max(5 * reading.time, 50), 400), max(reading.time / 50, _READING_GAP)
            most = min(max(cost * patience, _LONGEST_GAP), _LONGEST_GAP_IN_A_LARGE_TREE)
        return min(max(cost * patience, least), max(reading.time / 20, 20 * cost, _READING_GAP), most)

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        """Notes an error in the record and goes on, so that the program keeps its parent, signals and exit status."""
        try:
            yield
        except Exception as error:
            self._builder.problem(f"caulk lost some measurements ({described(error)}).")
