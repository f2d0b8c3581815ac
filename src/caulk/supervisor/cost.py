"""Adds up the CPU time of a run's processes, and how much of it is caulk's."""

import os
import time
from collections import deque

from caulk.record.run import Header
from caulk.supervisor import proc
from caulk.supervisor.member import Member

# A hook is too short to time, so the hooks are counted. Their costs are fitted to the benchmarks, in units of an empty
# Python call, which is timed here so that they follow the machine's speed.
_CALLS_AN_ALLOCATION = 0.35  # with its free, and with what the program's own code loses beside the hooks
_CALLS_A_STEP = 1.5  # of an env with three wrappers
_CALLS_A_PROCESS = 40_000  # mostly for the pages of the probe that a forked one copies
_TIMED_CALLS, _REMEMBERED_TIMES = 1000, 100


class Cost:
    def __init__(self, header: Header) -> None:
        """It fills in the header's CPU times."""
        self._header = header
        self._clocks: dict[int, float] = {}  # by pid: the CPU time that has been counted, or was before the run
        self._children_before = _seconds_of_children()
        self._hooks_gone = self._work_gone = self._helpers = 0.0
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
        self._work_gone += _timed_work(departed)
        self._hooks_gone += _hooks_in_calls(departed)
        hooks = (self._hooks_gone + _hooks_in_calls(living)) * sorted(self._call_times)[len(self._call_times) // 2]
        header.probe_seconds = self._work_gone + _timed_work(living) + hooks
        self.measure_supervisor()

    def measure_supervisor(self) -> None:
        self._header.supervisor_seconds = time.process_time() + self._helpers


def _seconds_of_children() -> float:
    """The CPU time of our children that have been waited for, and of theirs."""
    times = os.times()
    return times.children_user + times.children_system


def _timed_work(members: list[Member]) -> float:
    """The seconds that their censuses, samples and readers of steps took."""
    return float(sum(member.counters.work_nanoseconds for member in members) / 1e9)


def _hooks_in_calls(members: list[Member]) -> float:
    allocations = sum(member.counters.allocations for member in members)
    steps = sum(member.counters.steps - member.counters.vector_steps for member in members)
    return float(_CALLS_AN_ALLOCATION * allocations + _CALLS_A_STEP * steps + _CALLS_A_PROCESS * len(members))


def _seconds_of_a_call() -> float:
    def nothing() -> None:
        pass

    began = time.thread_time()
    for _ in range(_TIMED_CALLS):
        nothing()
    return (time.thread_time() - began) / _TIMED_CALLS
