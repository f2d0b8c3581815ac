"""Keeps up how much of each process's size is shared, so that a page counts once in the run's total.

The kernel walks a process's page tables to tell that, which takes milliseconds. So it is asked seldom, and only about
processes whose share may have changed. In between, the cheap size is corrected by the last difference.
"""

import time
from typing import NamedTuple

from caulk.supervisor import proc, sharing
from caulk.supervisor.member import Member

_SHORTEST_GAP = 0.5  # seconds
_CHEAP = 0.03  # seconds to measure all the processes. A larger pool is not measured again for each that comes or goes.
_LEAST_IN_COMMON = 0.02  # of its size. With less, a process's share changes much only by a fork or by shared memory.
_LEAST_CHANGE, _LEAST_FAULTS = 256e3, 64  # of one process
_MOST_DRIFT = 2e6  # bytes that have come to be shared, or ceased to be. That changes the other processes' shares too.


class _Measured(NamedTuple):
    """A process when its share was last measured. The sizes are in bytes."""

    size: int
    in_shared_memory: int | None
    page_faults: int
    in_common: int
    common_share: int  # its part of that


class Shares:
    def __init__(self) -> None:
        self.left_behind = 0  # the common shares of ended processes, which the others have not yet been charged
        self._measured: dict[int, _Measured] = {}  # by process number
        self._due = self._cost_of_all = self._drift = 0.0
        self._members_have_changed = False

    def update(self, members: list[Member], now: float) -> None:
        """Sets `shared`, `shared_memory` and `inherited` of the living processes, as far as that is due."""
        gone = self._measured.keys() - {member.process.number for member in members}
        self.left_behind += sum(self._measured.pop(number).common_share for number in gone)
        new = [member for member in members if member.process.number not in self._measured]
        self._members_have_changed |= bool(gone or new)
        if len(members) == 1 or not sharing.is_reported():
            self._share_nothing(members)
        elif now >= self._due or (self._members_have_changed and self._cost_of_all < _CHEAP):
            began = time.thread_time()
            self._measure_what_changed(members)
            self._due = now + max(_SHORTEST_GAP, walk_patience(now) * (time.thread_time() - began))
        else:
            for member in new:
                self._add_meanwhile(member)

    def _share_nothing(self, members: list[Member]) -> None:
        self.left_behind, self._cost_of_all = 0, 0.0
        self._measured.clear()
        for member in members:
            member.shared = member.shared_memory = 0

    def _measure_what_changed(self, members: list[Member]) -> None:
        began = time.thread_time()
        changed = [member for member in members if self._members_have_changed or self._may_have_changed(member)]
        for member in changed:
            self._measure(member)
        if not self._members_have_changed and self._drift < _MOST_DRIFT:
            return
        numbers = {member.process.number for member in changed}
        for member in members:
            if member.process.number not in numbers:
                self._measure(member)
        self._cost_of_all = time.thread_time() - began
        self.left_behind, self._drift, self._members_have_changed = 0, 0, False

    def _may_have_changed(self, member: Member) -> bool:
        then = self._measured[member.process.number]
        if member.in_shared_memory is None or then.in_shared_memory is None or member.swapped:
            return True
        if member.process.forked and member.inherited is None:  # it has only now said that it was forked
            return True
        if abs(member.in_shared_memory - then.in_shared_memory) >= _LEAST_CHANGE:
            return True
        return then.in_common >= _LEAST_IN_COMMON * member.bytes and (
            abs(member.bytes - then.size) >= _LEAST_CHANGE
            or proc.page_faults(member.process.pid) - then.page_faults >= _LEAST_FAULTS  # each may be a copy
        )

    def _measure(self, member: Member) -> None:
        faults, share = proc.page_faults(member.process.pid), sharing.share_of(member.process.pid)
        then = self._measured.setdefault(member.process.number, _Measured(0, None, 0, 0, 0))
        if share is None:  # if it has ended since its size was read, that size must not now count in full
            return
        member.shared_memory = share.shared_memory if member.in_ray else 0
        member.shared = max(member.bytes - share.private - (0 if member.in_ray else share.shared_memory), 0)
        if member.process.forked:
            member.inherited = max(share.in_common - max(member.bytes - share.anonymous, 0), 0)
        common_share = 0 if member.in_ray else max(min(share.in_common, member.bytes) - member.shared, 0)
        self._drift += abs(share.in_common - then.in_common)
        now = _Measured(member.bytes, member.in_shared_memory, faults, share.in_common, common_share)
        self._measured[member.process.number] = now

    def _add_meanwhile(self, member: Member) -> None:
        """Takes in a process without measuring the others. What it has in common with them is counted already."""
        share = None if member.in_ray else sharing.share_of(member.process.pid)
        member.shared = share.in_common if share else 0
        self._measured[member.process.number] = _Measured(0, None, 0, 0, 0)


def walk_patience(now: float) -> float:
    """How many times its cost passes before a walk of the page tables is repeated. A young run needs them often."""
    return min(max(25, 4 * now - 60), 400)
