"""What a record lets go of, so that its size has a bound however long and wide the run."""

from collections.abc import Sequence
from typing import NamedTuple

MOST_CENSUSES, FEWEST_CENSUSES = 64, 16  # of each process
MOST_READINGS, FEWEST_READINGS = 4000, 400
MOST_EVENTS, FEWEST_EVENTS = 48, 8  # of each series
MOST_SERIES = 500  # of each process
MOST_ENDED = 600  # processes
CENSUS_BYTES, READING_BYTES, EVENT_BYTES = 9_000_000, 3_500_000, 2_000_000  # for all of each together

_RECENT_READINGS = 100  # stay, for a post-mortem


class Point(NamedTuple):
    time: float
    bytes: int
    length: int  # of its row


def most_crowded(times: Sequence[float], recent: int, spared: int = 0) -> int:
    """The index of the entry to drop, so that the past thins evenly.

    The first entry stays, and so do the most recent, for a post-mortem.
    """
    candidates = (index for index in range(1, len(times) - recent) if index != spared)
    return min(candidates, key=lambda index: times[index + 1] - times[index - 1])


def least_informative(points: Sequence[Point]) -> int:
    """The index of the reading to drop.

    Of the two that are closest in time, it is the one nearer to what its neighbours imply. So peaks and troughs stay.
    """
    old = range(1, len(points) - _RECENT_READINGS)
    first = min(old, key=lambda index: points[index + 1].time - points[index].time)
    before, after = points[first - 1], points[first + 2]
    level = (before.bytes + after.bytes) / 2
    plainer, other = sorted((first, first + 1), key=lambda index: abs(points[index].bytes - level))
    return other if points[plainer].bytes >= max(point.bytes for point in points) > points[other].bytes else plainer
