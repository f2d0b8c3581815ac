"""Asks a process for a burst of censuses when a phase begins, so that a late leak soon has its holder.

The probe's own censuses thin out as the run ages, and a verdict needs six in a rise. A phase begins when memory turns
upwards, at the first update, and after new compiles.
"""

from collections import deque
from collections.abc import Collection

from caulk.supervisor.member import Member

_BURST = 10  # censuses
_FIRST_GAP_SHARE = 0.005  # of the process's age
_SHORTEST_GAP, _LONGEST_FIRST_GAP = 0.1, 1.0  # seconds
_GAP_RATIO = 1.25  # each gap to the one before, so that a burst sees a slow leak too
_GAP_TO_COST_RATIO = 10  # censuses of the usual cost take at most a tenth of a burst
_RECENT_COSTS = 3  # censuses, whose median is the usual cost
_ANSWER_WAIT = 10.0  # seconds; a process that takes no census for so long is idle, and its burst ends
_REST_SHARE = 0.1  # of the age, between two bursts, so that their number grows with its logarithm
_MOST_BURSTS = 3  # going on or being rested from, besides the largest process's
_YOUNG = 3.0  # seconds; until then the probe's own censuses are as dense as a burst
_YOUNG_WITHOUT_STEPS = 15.0  # seconds; until then it is probably setting up
_QUIET = 0.3  # seconds without a compile that end a group of them
# After a first compile, more are expected for a share of the age, within these seconds, or for so many steps.
_COMPILING_SHARE, _SHORTEST_COMPILING, _LONGEST_COMPILING, _STEPS_AFTER_COMPILES = 0.25, 1.0, 5.0, 10

_FLOOR_SECONDS = 0.3  # memory that is given back sooner is a temporary
_LEAST_RISE = 4e6  # bytes above the course that the floor was on
_FASTER_RATIO = 2.0  # to the slope of that course
_COURSE_SHARE = 0.25  # of the age: how far back the course is taken from
_MARK_SHARE = 0.02  # of the age, between the points that the course is kept as
_FEWEST_MARKS = 6
_STAIR_RATIO, _STAIR_MEMORY = 2.5, 8  # to the lesser of the last two turns, until the age is so many times theirs
_LONG_RISE_SHARE, _SHORTEST_LONG_RISE = 0.15, 3.0  # of the age, and seconds. A fall after so long ends a trial.


class Bursts:
    """The requests for all the processes of a run, of which only a few have a burst at a time."""

    def __init__(self) -> None:
        self._requests: dict[int, CensusRequests] = {}  # by process number

    def ask(self, members: Collection[Member], now: float) -> None:
        """Takes in one reading of the living processes, and asks for the censuses that are due."""
        probed = sorted((member for member in members if member.process.python), key=lambda member: -member.bytes)
        numbers = [member.process.number for member in probed]
        self._requests = {number: self._requests.get(number) or CensusRequests(now) for number in numbers}
        busy = {number for number in numbers[1:] if self._requests[number].is_busy(now)}
        for number, member in zip(numbers, probed, strict=True):
            requests, is_largest = self._requests[number], number == numbers[0]
            if requests.wants_census(member, now, may_start=is_largest or number in busy or len(busy) < _MOST_BURSTS):
                member.counters.census_wanted = 1
            if requests.is_busy(now) and not is_largest:
                busy.add(number)


class CensusRequests:
    """The requests for one process. Its age counts from its first step, or its first reading if it takes none."""

    def __init__(self, now: float) -> None:
        self._born, self._floor = now, _Floor()
        self._has_stepped = self._has_updated = False
        self._compiles = 0
        self._last_compile: tuple[float, int] | None = None  # its time and steps, until its group has ended
        self._started, self._compiling_until = now, (0.0, 0)  # a time, and a count of steps
        self._fill = _Fill()
        self._costs: deque[float] = deque([0.0], _RECENT_COSTS)
        self._censuses = self._census_nanoseconds = 0
        self._left, self._gap, self._asked_at, self._due, self._rested_at = 0, 0.0, now, now, now

    def is_busy(self, now: float) -> bool:
        """Whether it is in a burst, or rests from one."""
        return self._left > 0 or now < self._rested_at

    def wants_census(self, member: Member, now: float, may_start: bool = True) -> bool:
        """Takes in one reading, and says whether to ask for a census now."""
        if member.counters.own_steps and not self._has_stepped:
            self._has_stepped, self._born, self._floor = True, now, _Floor()
            self._left, self._rested_at = 0, now
        age = now - self._born
        self._note_cost(member)
        has_turned = self._floor.has_turned(age, member.bytes + member.pinned, self._fill.rate(member, now))
        began_learning, has_compiled = self._began_learning(member), self._has_compiled(member, now)
        until_time, until_steps = self._compiling_until
        member.counters.is_compiling = now < until_time and member.counters.own_steps < until_steps
        has_turned &= not (self.is_busy(now) or member.counters.is_compiling)
        is_young = age < (_YOUNG if self._has_stepped else _YOUNG_WITHOUT_STEPS)
        if may_start and not is_young and (has_turned or (self._has_stepped and (began_learning or has_compiled))):
            if has_turned:
                self._floor.note_burst(age)
            self._left, self._asked_at, self._due = _BURST, now, now
            self._gap = min(max(_FIRST_GAP_SHARE * age, _SHORTEST_GAP), _LONGEST_FIRST_GAP)
        if member.counters.census_wanted:  # the last request still stands
            self._left = self._left if now - self._asked_at < _ANSWER_WAIT else 0
            return False
        usual_cost = sorted(self._costs)[(len(self._costs) - 1) // 2]
        if not self._left or now < self._due:
            return False
        self._left -= 1
        self._asked_at, self._due = now, now + max(self._gap, _GAP_TO_COST_RATIO * usual_cost)
        self._gap *= _GAP_RATIO
        self._rested_at = now + _REST_SHARE * age
        return True

    def _note_cost(self, member: Member) -> None:
        censuses, nanoseconds = member.counters.censuses, member.counters.census_nanoseconds
        if censuses > self._censuses:
            self._costs.append((nanoseconds - self._census_nanoseconds) / (censuses - self._censuses) / 1e9)
        self._censuses, self._census_nanoseconds = censuses, nanoseconds

    def _began_learning(self, member: Member) -> bool:
        had_updated, self._has_updated = self._has_updated, member.counters.updates > 0
        return self._has_updated and not had_updated

    def _has_compiled(self, member: Member, now: float) -> bool:
        """Whether a group of first compiles has just ended. Compiling the same function again begins no phase."""
        if len(member.compiles) > self._compiles:
            self._compiles, self._last_compile = len(member.compiles), (now, member.counters.own_steps)
            wait = min(max(_COMPILING_SHARE * (now - self._started), _SHORTEST_COMPILING), _LONGEST_COMPILING)
            self._compiling_until = now + wait, member.counters.own_steps + _STEPS_AFTER_COMPILES
        if self._last_compile is None:
            return False
        time, steps = self._last_compile
        if now - time < _QUIET or member.counters.own_steps == steps:
            return False
        self._last_compile = None
        return True


class _Fill:
    """How fast a process's buffers are filling. Among many temporaries, the floor's slope tells that only roughly."""

    def __init__(self) -> None:
        self._emptiest = 0.0, 0, 0  # when they had most left to take: the time, those bytes and the process's size

    def rate(self, member: Member, now: float) -> float:
        """Takes in one reading, and returns bytes a second."""
        then, promised, size = self._emptiest
        if member.promised > promised or not member.promised:
            self._emptiest = now, member.promised, member.bytes
            return 0.0
        return max(min(promised - member.promised, member.bytes - size), 0) / max(now - then, _SHORTEST_GAP)


class _Floor:
    """The course of a process's memory, without its temporaries and its sawtooth."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int]] = deque()
        self._marks: deque[tuple[float, int]] = deque()  # of the highest floor so far
        self._highest = self._lowest = 0  # floors since the last long rise ended
        self._low_at = self._rise = 0.0
        self._turns: deque[tuple[float, float]] = deque(maxlen=2)  # the age and the rise of those that had a burst

    def has_turned(self, age: float, resident: int, fill_rate: float) -> bool:
        """Takes in one reading, and says whether it takes the floor clearly above the course that it was on."""
        before = self._highest
        self._follow(age, self._floor(age, resident))
        (first_at, first), (middle_at, middle) = self._marks[0], self._marks[(len(self._marks) - 1) // 2]
        slope = (middle - first) / (middle_at - first_at) if middle_at > first_at else 0.0
        expected = middle + _FASTER_RATIO * max(slope, fill_rate) * (age - middle_at)
        self._rise = self._highest - middle
        return self._highest > max(before, expected + _LEAST_RISE) and not self._is_another_stair(age)

    def note_burst(self, age: float) -> None:
        """Notes that the turn in the last reading gets a burst."""
        self._turns.append((age, self._rise))

    def _is_another_stair(self, age: float) -> bool:
        """Whether the rise is like the last two, as when a buffer takes in whole episodes."""
        rises = [rise for then, rise in self._turns if age < _STAIR_MEMORY * then]
        return len(rises) > 1 and self._rise < _STAIR_RATIO * min(rises)

    def _floor(self, age: float, resident: int) -> int:
        self._recent.append((age, resident))
        while len(self._recent) > 2 and self._recent[0][0] < age - _FLOOR_SECONDS:
            self._recent.popleft()
        return min(size for _, size in self._recent)

    def _follow(self, age: float, floor: int) -> None:
        if not self._marks or floor - self._lowest <= (self._highest - self._lowest) / 4 + _LEAST_RISE:
            if not self._marks or age - self._low_at > max(_LONG_RISE_SHARE * age, _SHORTEST_LONG_RISE):
                self._highest = self._lowest = floor
                self._marks.clear()
                self._turns.clear()
            self._low_at = age
        self._highest = max(self._highest, floor)
        if not self._marks or age - self._marks[-1][0] >= max(_MARK_SHARE * age, _FLOOR_SECONDS):
            self._marks.append((age, self._highest))
        while len(self._marks) > _FEWEST_MARKS and self._marks[0][0] < (1 - _COURSE_SHARE) * age:
            self._marks.popleft()
