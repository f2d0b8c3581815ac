"""Adds up the CPU time of a run's processes, and how much of it is caulk's."""

import os
import statistics
import time
from collections import deque
from typing import NamedTuple

from caulk.record.run import Header
from caulk.supervisor import proc
from caulk.supervisor.member import Member

# A hook is too short to time, so the hooks are counted. Their costs are fitted to the benchmarks, in units of an empty
# Python call, which is timed here so that they follow the machine's speed.
_CALLS_AN_ALLOCATION = 0.4  # with its free, and with what the program's own code loses beside the hooks
_CALLS_A_STEP = 1.5  # of an env with three wrappers
_CALLS_A_PROCESS = 40_000  # mostly for the pages of the probe that a forked one copies
# Of the run's CPU time. In a loop that does little but allocate, the hooks stay in the cache and cost far less each.
_MOST_FOR_ALLOCATIONS = 0.055
_TIMED_CALLS, _REMEMBERED_TIMES = 1000, 100


class _Counts(NamedTuple):
    """What the probes of some processes have done."""

    timed_seconds: float = 0.0  # of censuses, samples and readers of steps
    allocations: int = 0
    steps: int = 0  # of single envs
    processes: int = 0

    def plus(self, members: list[Member]) -> "_Counts":
        counters = [member.counters for member in members]
        return _Counts(
            self.timed_seconds + sum(one.work_nanoseconds for one in counters) / 1e9,
            self.allocations + sum(one.allocations for one in counters),
            self.steps + sum(one.steps - one.vector_steps for one in counters),
            self.processes + sum(bool(member.process.python) for member in members),
        )

    def seconds(self, call_seconds: float, tree_seconds: float) -> float:
        allocations = min(_CALLS_AN_ALLOCATION * self.allocations * call_seconds, _MOST_FOR_ALLOCATIONS * tree_seconds)
        others = (_CALLS_A_STEP * self.steps + _CALLS_A_PROCESS * self.processes) * call_seconds
        return self.timed_seconds + allocations + others


class Cost:
    def __init__(self, header: Header) -> None:
        """It fills in the header's CPU times."""
        self._header = header
        self._clocks: dict[int, float] = {}  # by pid: the CPU time that has been counted, or was before the run
        self._children_before = _seconds_of_children()
        self._gone, self._helpers = _Counts(), 0.0
        self._call_times: deque[float] = deque(maxlen=_REMEMBERED_TIMES)

    def measure(self, living: list[Member], departed: list[Member], now: float) -> None:
        """Brings the header up to date. `departed` are the processes that have ended since the last call."""
        header, clocks = self._header, {}
        for pid in (member.process.pid for member in living):
            if (clock := proc.cpu_seconds(pid)) is not None:
                before_the_run = max(clock - now * (os.cpu_count() or 1), 0)
                header.tree_seconds += max(clock - self._clocks.get(pid, before_the_run), 0)
                clocks[pid] = clock
        self._clocks = clocks
        children = _seconds_of_children() - self._children_before
        if header.was_started_by_caulk and header.status is not None:
            # The kernel's sum also has the processes that were too brief to be seen.
            header.tree_seconds = max(header.tree_seconds, children - self._helpers)
        else:
            self._helpers = children  # such as live diagnoses
        self._call_times.append(_seconds_of_a_call())
        self._gone = self._gone.plus(departed)
        call_seconds = statistics.median(self._call_times)
        header.probe_seconds = self._gone.plus(living).seconds(call_seconds, header.tree_seconds)
        self.measure_supervisor()

    def measure_supervisor(self) -> None:
        self._header.supervisor_seconds = time.process_time() + self._helpers


def _seconds_of_children() -> float:
    """The CPU time of our children that have been waited for, and of theirs."""
    times = os.times()
    return times.children_user + times.children_system


def _seconds_of_a_call() -> float:
    def nothing() -> None:
        pass

    began = time.thread_time()
    for _ in range(_TIMED_CALLS):
        nothing()
    return (time.thread_time() - began) / _TIMED_CALLS
