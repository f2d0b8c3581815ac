"""The trend of the floor of the supervisor's readings. They are dense enough to show jumps and teeth."""

import bisect
import itertools
from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.diagnosis.trends import fit
from caulk.diagnosis.trends.fit import Series, Trend
from caulk.diagnosis.verdict import FLAT, UNDECIDED

_FIT_POINTS = 32
_SUDDEN_READINGS = 3  # a large array takes a moment to be written


class Excuses(NamedTuple):
    """The rise in a floor that other evidence has shown to be no leak, in bytes."""

    one_off: float = 0.0  # holders that jumped, or grew and stopped
    swing: float = 0.0  # the height of what comes and goes. An allocator may keep the most that this ever was.
    error: float = 0.0  # in what was taken out of the readings
    jumps: int = thresholds.MAX_ONE_OFF_JUMPS  # how many sudden steps may be one-offs


def trend_of(times: Series, sizes: Series, excuses: Excuses = Excuses()) -> Trend:  # noqa: B008
    """Whether the floor of these readings is rising, flat or undecided. Its slope is by the second."""
    if len(sizes) <= thresholds.MIN_TREND_POINTS or times[-1] <= times[0]:
        return Trend(UNDECIDED)
    floor = fit.floor_line(sizes)
    end = _before_last_tooth(times, sizes, floor)
    times, floor = times[:end], floor[:end]
    growth, tolerance = floor[-1] - floor[0], thresholds.MAX_FLAT_BYTES + excuses.error
    if growth < tolerance or fit.late_growth(times, floor) < thresholds.MAX_LEVEL_BYTES + excuses.error:
        return Trend(FLAT, growth=growth)
    if growth - max(excuses.one_off, _jumps(floor, excuses.jumps)) - _new_heights(floor, excuses.swing) < tolerance:
        return Trend(FLAT, growth=growth)
    for start in (0, fit.knee(times, floor)):
        places = [times[start] + (times[-1] - times[start]) * step / _FIT_POINTS for step in range(_FIT_POINTS + 1)]
        levels = [floor[max(bisect.bisect_right(times, place) - 1, 0)] for place in places]
        if line := fit.rise(places, levels, tolerance):
            return line._replace(growth=growth)
    return Trend(UNDECIDED, growth=growth)


def _before_last_tooth(times: Series, sizes: Series, floor: Series) -> int:
    """How many readings to judge. A rise at the very end may yet be given back, if earlier ones as long were."""
    longest, left_at = 0.0, times[0]
    for time, size, low in zip(times, sizes, floor, strict=True):
        if size - low > thresholds.MIN_SWING_BYTES:
            longest = max(longest, time - left_at)
        else:
            left_at = time
    width = min(thresholds.LAST_TOOTH_RATIO * longest, thresholds.LATE_SHARE * (times[-1] - times[0]))
    return min(bisect.bisect_right(times, times[-1] - width), len(times) - 1)


def _jumps(floor: Series, count: int) -> float:
    """The height of the few largest sudden steps, less what the floor gains in such a time anyway."""
    steps = [high - low for low, high in itertools.pairwise(floor)]
    usual = sorted(steps)[len(steps) // 2] if steps else 0.0
    total = 0.0
    for _ in range(count if steps else 0):
        top = max(range(len(steps)), key=steps.__getitem__)
        near = range(max(top - _SUDDEN_READINGS // 2, 0), min(top + _SUDDEN_READINGS // 2 + 1, len(steps)))
        height = sum(max(steps[index] - usual, 0) for index in near)
        total += height if height >= thresholds.MIN_SWING_BYTES else 0
        for index in near:
            steps[index] = 0.0
    return total


def _new_heights(floor: Series, swing: float) -> float:
    """The height of the few largest short rises, as when the allocator keeps a tooth higher than any before."""
    if swing < thresholds.MIN_SWING_BYTES:
        return 0.0
    rises, start = [], 0
    for index in range(1, len(floor) + 1):
        if index == len(floor) or floor[index] - floor[index - 1] < thresholds.PAGE_ROUNDING_BYTES:
            rises.append(floor[index - 1] - floor[start])
            start = index
    return min(sum(sorted(rises)[-thresholds.MAX_ONE_OFF_JUMPS :]), swing)
