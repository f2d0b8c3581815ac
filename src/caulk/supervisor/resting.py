"""Spares most of a pool of like workers their censuses, for as long as they are flat from outside.

Each worker would walk the heap that it inherited. So a few stand in for the pool, and the others rest. Their samplers
go on, more coarsely, so that one that wakes has the lines of what it has allocated.
"""

import time
from collections import Counter
from typing import NamedTuple

from caulk.supervisor.member import Member
from caulk.supervisor.tree import Tree

_AWAKE_OF_A_POOL = 2
_WAKING_GROWTH = 256e3  # bytes: about the least that a finding has
_WAKING_COPIES = 4e6  # bytes that it no longer shares. A leak may at first fill the free heap that it inherited.
_WAKING_HANDLES = 3
_SET_UP_AFTER_IMPORTS = 1.0  # seconds, in which a worker makes its env
_TAKE_OVER_WAIT = 1.0  # seconds after those that are awake have ended. A pool's workers mostly end together.
_SETTLED = 12  # censuses, after which one that stands in no longer grows by its probe's own tables


class _Level(NamedTuple):
    bytes: int
    inherited: int | None
    handles: int


class Resting:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._levels: dict[int, _Level] = {}  # by process number: the lowest of each worker that rests or stands in
        self._have_grown: set[int] = set()  # so they are watched in full
        self._stepping: set[int] = set()
        self._short_since: dict[int | None, float] = {}  # by pool: since when too few of it have been awake

    def admit(self, member: Member) -> None:
        """Lets a process that has just got its probe rest, if enough of its pool are awake."""
        self._admit(member, self._awake())

    def review(self, on_gpus: set[str], now: float) -> None:
        """Wakes each worker that has grown, or does more than step. `on_gpus` are process numbers.

        It stays awake, unless it has yet to take its first step: until then it may be making its env.
        """
        members, awake = self._tree.living.values(), self._awake()
        pools_at_rest = {self._pool_of(member) for member in members if member.process.rests}
        self._short_since = {
            pool: self._short_since.get(pool, now) for pool in pools_at_rest if awake[pool] < _AWAKE_OF_A_POOL
        }
        for member in members:
            number, pool = member.process.number, self._pool_of(member)
            if member.counters.own_steps and number not in self._stepping:
                self._levels.pop(number, None)
                self._admit(member, awake)
            elif _is_setting_up(member):
                self._levels.pop(number, None)
            does_more = not pool or member.counters.updates or str(number) in on_gpus
            takes_over = awake[pool] < _AWAKE_OF_A_POOL and now - self._short_since.get(pool, now) >= _TAKE_OVER_WAIT
            if member.process.rests and (does_more or takes_over or self._has_grown(member)):
                member.process.rests = member.counters.rests = False
                awake[pool] += 1
                self._have_grown.add(number)
            is_typical = pool in pools_at_rest and not does_more
            member.counters.stands_in = is_typical and not member.process.rests and self._stays_flat(member)
        self._stepping = {member.process.number for member in members if member.counters.own_steps}
        self._have_grown &= self._stepping
        followed = {member.process.number for member in members if member.process.rests or member.counters.stands_in}
        self._levels = {number: level for number, level in self._levels.items() if number in followed}

    def _admit(self, member: Member, awake: Counter[int | None]) -> None:
        if not member.process.rests and (pool := self._pool_of(member)) and awake[pool] > _AWAKE_OF_A_POOL:
            member.process.rests = member.counters.rests = True
            awake[pool] -= 1

    def _stays_flat(self, member: Member) -> bool:
        """Whether a worker that is awake has settled, and never grown since."""
        number = member.process.number
        if number not in self._stepping or number in self._have_grown or member.counters.censuses < _SETTLED:
            return False
        if self._has_grown(member):
            self._have_grown.add(number)
        return number not in self._have_grown

    def _has_grown(self, member: Member) -> bool:
        now = _Level(member.bytes, member.inherited, sum(member.handles))
        low = self._levels.get(member.process.number, now)
        inherited = max(filter(None, (low.inherited, now.inherited)), default=None)
        low = self._levels[member.process.number] = low._replace(bytes=min(low.bytes, now.bytes), inherited=inherited)
        return (
            now.bytes - low.bytes >= _WAKING_GROWTH
            or (inherited or 0) - (now.inherited or 0) >= _WAKING_COPIES
            or now.handles - low.handles >= _WAKING_HANDLES
        )

    def _pool_of(self, member: Member) -> int | None:
        """For a worker of a Python process, that one's pid. A rank or an actor is no such worker."""
        process, parent = member.process, self._tree.living.get(member.process.parent_pid)
        if not (parent and parent.process.python and process.python) or process.is_tracker or process.role:
            return None
        return process.parent_pid if process.rank == parent.process.rank else None

    def _awake(self) -> Counter[int | None]:
        return Counter(self._pool_of(member) for member in self._tree.living.values() if not member.process.rests)


def _is_setting_up(member: Member) -> bool:
    """Whether it has yet to step, and has only just imported, as a worker that was not forked does for seconds."""
    counters = member.counters
    return not counters.own_steps and time.monotonic() - counters.import_nanoseconds / 1e9 < _SET_UP_AFTER_IMPORTS
