"""Asks a process for a burst of censuses when its memory turns upwards, so that a late leak soon has its holder.

The probe's own censuses thin out as the run ages, and a verdict needs six in a rise.
"""

from collections import deque

_BURST = 10  # censuses
_FIRST_GAP_SHARE = 0.005  # of the process's age
_SHORTEST_GAP, _LONGEST_FIRST_GAP = 0.1, 1.0  # seconds
_GAP_RATIO = 1.25  # each gap to the one before, so that a burst sees a slow leak too
_GAP_TO_COST_RATIO = 10  # censuses take at most a tenth of a burst
_REST_SHARE = 0.1  # of the age, between two bursts, so that their number grows with its logarithm
_FLOOR_SECONDS = 0.3  # memory that is given back sooner is a temporary
_LEAST_RISE = 4e6  # bytes above the course that the floor was on
_FASTER_RATIO = 2.0  # to the slope of that course
_COURSE_SHARE = 0.25  # of the age: how far back the course is taken from
_MARK_SHARE = 0.02  # of the age, between the points that the course is kept as
_LONG_RISE_SHARE = 0.15  # of the age. A fall after so long ends a trial, and not a rollout.


class CensusRequests:
    """The requests for one process. Times are seconds since its first step, or its first reading if it takes none."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int]] = deque()
        self._marks: deque[tuple[float, int]] = deque()  # of the highest floor so far
        self._highest = self._lowest = 0  # floors since the last long rise ended
        self._low_at = 0.0
        self._left, self._gap, self._due, self._rested_at = 0, 0.0, 0.0, 0.0

    def start_burst(self, age: float) -> None:
        """Starts a burst now, as when learning begins, unless one is going on."""
        if not self._left:
            self._left, self._due = _BURST, age
            self._gap = min(max(_FIRST_GAP_SHARE * age, _SHORTEST_GAP), _LONGEST_FIRST_GAP)

    def wants_census(self, age: float, resident: int, census_cost: float) -> bool:
        """Takes in one reading, and says whether to ask for a census now. `census_cost` is that of a recent one."""
        has_turned = self._has_turned(age, self._floor(age, resident))
        if has_turned and age >= self._rested_at:
            self.start_burst(age)
        if not self._left or age < self._due:
            return False
        self._left -= 1
        self._due = age + max(self._gap, _GAP_TO_COST_RATIO * census_cost)
        self._gap *= _GAP_RATIO
        self._rested_at = (1 + _REST_SHARE) * age
        return True

    def _floor(self, age: float, resident: int) -> int:
        self._recent.append((age, resident))
        while len(self._recent) > 2 and self._recent[0][0] < age - _FLOOR_SECONDS:
            self._recent.popleft()
        return min(size for _, size in self._recent)

    def _has_turned(self, age: float, floor: int) -> bool:
        """Whether the floor is clearly above where its course so far would have taken it."""
        if floor - self._lowest <= (self._highest - self._lowest) / 4 + _LEAST_RISE or not self._highest:
            if age - self._low_at > _LONG_RISE_SHARE * age or not self._highest:
                self._highest = self._lowest = floor
                self._marks.clear()
            self._low_at = age
        self._highest = max(self._highest, floor)
        if not self._marks or age - self._marks[-1][0] >= max(_MARK_SHARE * age, _FLOOR_SECONDS):
            self._marks.append((age, self._highest))
        while len(self._marks) > 4 and self._marks[0][0] < (1 - _COURSE_SHARE) * age:
            self._marks.popleft()
        (first_at, first), (middle_at, middle) = self._marks[0], self._marks[len(self._marks) // 2]
        slope = (middle - first) / (middle_at - first_at) if middle_at > first_at else 0.0
        return self._highest - middle > _FASTER_RATIO * slope * (age - middle_at) + _LEAST_RISE
