"""A GPU's pool that has stopped growing only for now.

A pool pauses for as long as its free blocks serve. While the program asks for ever more at a time, they will cease to.
"""

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import Component
from caulk.diagnosis.trends.fit import Trend
from caulk.diagnosis.trends.window import CensusWindow, Window
from caulk.diagnosis.verdict import RISING


def across_a_pause(window: CensusWindow, free: Component) -> Component:
    """A pool's free part. If it rose, and the peak in use has gone on rising since, it has its mean rate."""
    pools = [census.pools[0] for census in window.moments]
    pause = next(index for index, pool in enumerate(pools) if pool.taken >= pools[-1].taken)
    if free.trend.is_rising or not window.start < pause < len(pools) - 1:
        return free

    def pace_of_the_peak(first: int, last: int) -> float:
        kept = max(pools[last].in_use - pools[first].in_use, 0)
        length = window.x(window.moments[last]) - window.x(window.moments[first])
        return (pools[last].peak - pools[first].peak - kept) / length if length else 0.0

    if not pace_of_the_peak(pause, -1) > thresholds.SLOWING_RATIO * pace_of_the_peak(window.start, pause) > 0:
        return free
    before = Window(window.moments[: pause + 1], window.start, window.axis)
    if not before.rise(free.series[: pause + 1], thresholds.MIN_GPU_FRAGMENTATION_BYTES):
        return free
    growth = window.change(free.series)
    return Component(free.series, Trend(RISING, growth / window.span(), growth)) if growth > 0 else free
