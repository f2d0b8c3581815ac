"""How many calls a round of a leak test has between its censuses."""

import itertools
import statistics
from typing import NamedTuple

WARM_UP_CALLS = 4
GAPS = 12  # between the censuses of a round
# In strides. At even gaps, a buffer that is emptied a little more often than each stride would look like a ramp.
_OFFSETS = (0, 0.31, -0.17, 0.08, -0.37, 0.23, 0.41, -0.29, -0.05, 0.13, -0.43, 0.35, 0)
FIRST_STRIDE = 15
CALLS_TO_CONVICT = 5000  # a cache whose bound cannot be read has this long to fill
_LONGER, _LONGER_TO_CONVICT, _LONGEST_STRIDE = 5, 50, 2000

# What one round may take.
ROUND_BYTES = 128e6
_ROUND_HANDLES = 120
WITHIN_AN_EPISODE = 4  # times as many bytes, since the next reset may free them
UNTOUCHED = 1 / 128  # what a byte counts for, if it is allocated and never written
_FIRST_ROUND_SECONDS, _ROUND_SECONDS = 5.0, 20.0


class Cost(NamedTuple):
    """What one call takes."""

    seconds: float
    bytes: float
    handles: float

    @classmethod
    def usual(cls, costs: list["Cost"]) -> "Cost":
        """The typical cost: the median growth, and the quickest time, which a busy machine changes least."""
        seconds, sizes, handles = zip(*costs, strict=True)
        return cls(min(seconds), statistics.median_low(sizes), statistics.median_low(handles))


def gaps(stride: int) -> list[int]:
    """The numbers of calls between the censuses of a round. They add up to GAPS strides."""
    marks = (stride * index + int(stride * offset) for index, offset in enumerate(_OFFSETS))
    return [later - earlier for earlier, later in itertools.pairwise(marks)]


def first_stride(wanted: int, cost: Cost) -> int:
    return max(_affordable(wanted, cost, _FIRST_ROUND_SECONDS), 1)


def next_stride(stride: int, cost: Cost, is_suspect: bool) -> int | None:
    """The stride of the next round. None if a round that is much longer would cost too much."""
    wanted = stride * (_LONGER_TO_CONVICT if is_suspect else _LONGER)
    longer = _affordable(min(wanted, _LONGEST_STRIDE), cost, _ROUND_SECONDS)
    return longer if longer >= 2 * stride else None


def _affordable(stride: int, cost: Cost, seconds: float) -> int:
    budgets = zip((seconds, ROUND_BYTES, _ROUND_HANDLES), cost, strict=True)
    return int(min([stride, *(budget / GAPS / each for budget, each in budgets if each > 0)]))
