"""Does a series keep rising? Sawtooth, spikes, one-off jumps and growth that levels off must not pass."""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

Series = Sequence[float]

FEWEST_POINTS = 5
_CONVINCING_POINTS = 10  # a sawtooth seen at fewer random moments can look like a ramp
_LATE_SHARES = (0.6, 0.4)  # a leak may begin in mid-run


class Trend(NamedTuple):
    slope: float
    growth: float  # over the part of the series that rises


def slope(xs: Series, ys: Series) -> float:
    """The median of the slopes between pairs (Theil and Sen), far enough apart to see over a staircase."""
    apart = (xs[-1] - xs[0]) / 4
    pairs = itertools.combinations(zip(xs, ys, strict=True), 2)
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in pairs if x2 - x1 > apart >= 0 and x2 > x1]
    return statistics.median(slopes) if slopes else 0.0


def _floor_line(ys: Series) -> list[float]:
    """At each point, the least that the series will ever be again: what was not given back."""
    return list(itertools.accumulate(reversed(ys), min))[::-1]


def rise(xs: Series, ys: Series, least: float, earlier: Series = ()) -> Trend | None:
    """The trend, if the series grows by `least` or more and goes on growing. `earlier` is its warm-up."""
    if len(ys) < FEWEST_POINTS or max(ys) - min(ys) < least:
        return None
    trends = []
    for share in (1.0, *_LATE_SHARES):
        start = next(index for index, x in enumerate(xs) if x >= xs[-1] - share * (xs[-1] - xs[0]) - 1e-9)
        enough = len(xs) - start >= FEWEST_POINTS + (share < 1)
        if enough and (trend := _steady_rise(xs[start:], ys[start:], least, [*earlier, *ys[:start]])):
            trends.append(trend)
    # What matters is the rate from now on.
    return next((trend for trend in reversed(trends) if trend.slope > 1.5 * trends[0].slope), next(iter(trends), None))


def _steady_rise(xs: Series, ys: Series, least: float, earlier: Series) -> Trend | None:
    rate = slope(xs, ys)
    growth = rate * (xs[-1] - xs[0])
    if growth < least or growth <= 0:
        return None
    residuals = [y - rate * x for x, y in zip(xs, ys, strict=True)]
    centre = statistics.median(residuals)
    noise = statistics.median(abs(residual - centre) for residual in residuals)
    if growth < 8 * noise:
        return None

    floor = _floor_line(ys)
    kept = min(floor[-1], ys[-2] + 3 * rate * (xs[-1] - xs[-2]) + growth / 2) - floor[0]  # the last may be a spike
    stairs = [
        (high - low, right - left)
        for (low, high), (left, right) in zip(itertools.pairwise(floor), itertools.pairwise(xs), strict=True)
        if high - low > 0.2 * rate * (right - left)
    ]
    if kept < growth / 2 or len(stairs) < 3:
        return None
    if sum(min(height, 3 * rate * width + kept / 4) for height, width in stairs) < 0.7 * kept:
        return None  # mostly one jump
    third = len(ys) // 3
    if floor[-1] - floor[-third - 2] < 0.03 * kept:
        return None  # it has stopped

    # A series that has been seen to give memory back needs more evidence.
    falls = sum(y - low > growth / 4 for y, low in zip(ys, floor, strict=True))
    if falls > (len(ys) - FEWEST_POINTS + 2) // 4:
        return None
    if len(ys) < _CONVINCING_POINTS and sum(y > floor[0] + growth / 2 for y in earlier) + falls > 1:
        return None
    return Trend(rate, growth)


def slowdown(xs: Series, ys: Series) -> float:
    """The second half's rate as a share of the first half's. 1 for a straight line."""
    floor = _floor_line(ys)
    middle = min(range(1, len(xs) - 1), key=lambda index: abs(xs[index] - (xs[0] + xs[-1]) / 2))
    if not xs[0] < xs[middle] < xs[-1]:
        return 0.0
    early = (floor[middle] - floor[0]) / (xs[middle] - xs[0])
    late = (floor[-1] - floor[middle]) / (xs[-1] - xs[middle])
    return late / early if early > 0 else 1.0
