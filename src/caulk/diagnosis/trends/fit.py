"""Fits a rising line to a series. Sawtooth, spikes, one-off jumps and growth that has stopped get none."""

import bisect
import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.diagnosis.verdict import RISING

Series = Sequence[float]

_ROUNDING = 1e-9
_MOST_POINTS = 40  # in one fit


class Trend(NamedTuple):
    state: str  # RISING, FLAT or UNDECIDED
    slope: float = 0.0  # if it is rising
    growth: float = 0.0  # over the part that rises; otherwise by which the floor went up, as in a one-off jump
    onset: float | None = None  # where on the axis a rise began, if the series was level before
    swing: float = 0.0  # the height of what came and went

    @property
    def is_rising(self) -> bool:
        return self.state == RISING


def slope(xs: Series, ys: Series) -> float:
    """The median of the slopes between pairs (Theil and Sen), far enough apart to see over a staircase."""
    least_span = thresholds.MIN_PAIR_SPAN_SHARE * (xs[-1] - xs[0])
    pairs = itertools.combinations(zip(xs, ys, strict=True), 2)
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in pairs if x2 - x1 > least_span >= 0 and x2 > x1]
    return statistics.median(slopes) if slopes else 0.0


def floor_line(ys: Series) -> list[float]:
    """At each point, the least that the series will ever be again: what was not given back."""
    return list(itertools.accumulate(reversed(ys), min))[::-1]


def rise(xs: Series, ys: Series, least: float, earlier: Series = (), onsets: Sequence[int] = ()) -> Trend | None:
    """The trend, if the series grows by `least` or more and goes on growing.

    `earlier` is its warm-up. `onsets` are indices at which a rise may have begun, besides a few that are always tried.
    """
    if len(ys) < thresholds.MIN_TREND_POINTS or max(ys) - min(ys) < least:
        return None
    span = xs[-1] - xs[0]
    shares = (bisect.bisect_left(xs, xs[-1] - share * span - _ROUNDING) for share in thresholds.LATE_START_SHARES)
    starts = {0, *onsets, *(start for start in shares if len(xs) - start > thresholds.MIN_TREND_POINTS)}
    best: Trend | None = None
    for start in sorted(starts):
        line = Line(*_spaced(xs[start:], ys[start:]), [*earlier, *ys[:start]])
        if len(line.xs) < thresholds.MIN_TREND_POINTS or line.growth < least or line.growth <= 0:
            continue
        # What matters is the rate from now on.
        is_faster = not best or line.slope > thresholds.FASTER_LATE_RATIO * best.slope
        if is_faster and not any(rejects(line) for rejects in REJECTIONS):
            best = Trend(RISING, line.slope, line.growth)
    return best and _from_onset(xs, ys, best)


def _from_onset(xs: Series, ys: Series, trend: Trend) -> Trend:
    """The trend from where the rise began, if the series was level for a good while before."""
    level = ys[0] + thresholds.MAX_LEVEL_SHARE * trend.growth
    first = next((index for index, low in enumerate(floor_line(ys)) if low > level), 0)
    if first < 2 or xs[first - 1] - xs[0] < thresholds.MIN_LEVEL_START_SHARE * (xs[-1] - xs[0]):
        return trend
    has_points = len(xs) - first >= thresholds.MIN_TREND_POINTS - 1
    pace = (slope(*_spaced(xs[first:], ys[first:])) if has_points else 0) or trend.slope
    if pace <= 0 or pace < trend.slope:  # its first step was a large chunk
        return trend._replace(onset=xs[first - 1])
    onset = max(xs[first] - (ys[first] - ys[0]) / pace, xs[first - 1])
    return Trend(RISING, pace, pace * (xs[-1] - onset), onset)


def _spaced(xs: Series, ys: Series) -> tuple[Series, Series]:
    """The points without those that crowd the next one, so that a burst of censuses does not outvote the rest."""
    least_gap = (xs[-1] - xs[0]) / _MOST_POINTS
    kept = [len(xs) - 1]
    for index in reversed(range(len(xs) - 1)):
        if xs[kept[-1]] - xs[index] >= least_gap or index == 0:
            kept.append(index)
    if len(kept) < thresholds.MIN_TREND_POINTS:
        return xs, ys
    return [xs[index] for index in reversed(kept)], [ys[index] for index in reversed(kept)]


def knee(xs: Series, ys: Series) -> int:
    """The index at which a series turns upwards most: where its floor lies farthest below a straight line."""
    floor = floor_line(ys)
    chord = (floor[-1] - floor[0]) / (xs[-1] - xs[0]) if xs[-1] > xs[0] else 0.0
    return max(range(len(xs)), key=lambda index: chord * (xs[index] - xs[0]) - (floor[index] - floor[0]))


def late_growth(xs: Series, floor: Series) -> float:
    """By how much a floor rises in the last part of its axis."""
    length = thresholds.LATE_SHARE * (xs[-1] - xs[0])
    start = bisect.bisect_left(xs, xs[-1] - length)
    if start and xs[-1] - xs[start] < 2 * length / 3:  # the points are sparse there
        start -= 1
    return floor[-1] - floor[start]


class Line:
    """A straight line fitted to a series, with the figures by which it may be rejected."""

    def __init__(self, xs: Series, ys: Series, earlier: Series) -> None:
        self.xs, self.ys, self.earlier = xs, ys, earlier
        self.slope = slope(xs, ys)
        self.growth = self.slope * (xs[-1] - xs[0])
        self.floor = floor_line(ys)

    @cached_property
    def kept(self) -> float:
        """The growth that was never given back. The last point counts only as far as it can be no spike."""
        last_step = thresholds.JUMP_SLOPE_RATIO * self.slope * (self.xs[-1] - self.xs[-2])
        return min(self.floor[-1], self.ys[-2] + last_step + self.growth / 2) - self.floor[0]

    @cached_property
    def rises(self) -> list[tuple[float, float]]:
        """The height and the width of each step up in the floor."""
        steps = zip(itertools.pairwise(self.floor), itertools.pairwise(self.xs), strict=True)
        return [
            (high - low, right - left)
            for (low, high), (left, right) in steps
            if high - low > thresholds.MIN_RISE_SLOPE_SHARE * self.slope * (right - left)
        ]

    @cached_property
    def falls(self) -> int:
        """How many points lie well above a later one."""
        pairs = zip(self.ys, self.floor, strict=True)
        return sum(y - low > thresholds.MIN_FALL_SHARE * self.growth for y, low in pairs)


def _is_noise(line: Line) -> bool:
    residuals = [y - line.slope * x for x, y in zip(line.xs, line.ys, strict=True)]
    centre = statistics.median(residuals)
    noise = statistics.median(abs(residual - centre) for residual in residuals)
    return line.growth < thresholds.MIN_GROWTH_TO_NOISE_RATIO * noise


def _is_overstated(line: Line) -> bool:
    return line.kept < thresholds.MIN_KEPT_SHARE * line.growth


def _has_few_rises(line: Line) -> bool:
    return len(line.rises) < thresholds.MIN_RISES


def _is_mostly_one_jump(line: Line) -> bool:
    allowance = thresholds.MAX_JUMP_SHARE * line.kept
    steady = (min(height, thresholds.JUMP_SLOPE_RATIO * line.slope * width + allowance) for height, width in line.rises)
    return sum(steady) < thresholds.MIN_STEADY_SHARE * line.kept


def _has_stopped(line: Line) -> bool:
    return late_growth(line.xs, line.floor) < thresholds.MIN_LATE_GROWTH_SHARE * line.kept


def _falls_often(line: Line) -> bool:
    return line.falls > (len(line.ys) - thresholds.MIN_TREND_POINTS + 2) // thresholds.POINTS_PER_FALL


def _was_as_high_before(line: Line) -> bool:
    """Whether a short series may be one tooth of a sawtooth, since it has already been half-way up and come down."""
    highs = sum(y > line.floor[0] + line.growth / 2 for y in line.earlier)
    return len(line.ys) < thresholds.CONVINCING_POINTS and highs + line.falls > 1


REJECTIONS: tuple[Callable[[Line], bool], ...] = (
    _is_noise,
    _is_overstated,
    _has_few_rises,
    _is_mostly_one_jump,
    _has_stopped,
    _falls_often,
    _was_as_high_before,
)


def slowdown(xs: Series, ys: Series) -> float:
    """The second half's rate as a share of the first half's. 1 for a straight line."""
    floor = floor_line(ys)
    middle = min(range(1, len(xs) - 1), key=lambda index: abs(xs[index] - (xs[0] + xs[-1]) / 2))
    if not xs[0] < xs[middle] < xs[-1]:
        return 0.0
    early = (floor[middle] - floor[0]) / (xs[middle] - xs[0])
    late = (floor[-1] - floor[middle]) / (xs[-1] - xs[middle])
    return late / early if early > 0 else 1.0


@dataclass(frozen=True)
class Curve:
    """A series with its own points along the axis."""

    xs: list[float]
    ys: list[float]

    def rise(self, least: float) -> Trend | None:
        return rise(self.xs, self.ys, least)

    @property
    def has_stopped(self) -> bool:
        """Whether an exact count is no higher at its end than it was a while before."""
        then = self.xs[-1] - thresholds.STOPPED_COUNT_SHARE * (self.xs[-1] - self.xs[0])
        return self.ys[-1] <= next(y for x, y in zip(reversed(self.xs), reversed(self.ys), strict=True) if x <= then)

    @property
    def is_slowing(self) -> bool:
        return slowdown(self.xs, self.ys) < thresholds.SLOWING_RATIO
