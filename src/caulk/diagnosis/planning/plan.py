"""Carries a demand forward to the job's end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.diagnosis.planning.demand import BUFFER, LEAK, UNSURE, Demand, Growth
from caulk.diagnosis.summary.capacity import rounded_down
from caulk.diagnosis.verdict import HOST

BASE, WORKERS, SPIKES, SET_UP = "base", "workers", "spikes", "set-up"
MEBIBYTE, GIBIBYTE = 2**20, 2**30


class Length(NamedTuple):
    """Of the whole job. One of the two may be unknown."""

    steps: float | None
    seconds: float | None


@dataclass(frozen=True)
class Share:
    """One part of the peak."""

    sort: str  # BASE, WORKERS, SPIKES, SET_UP, or a Growth's
    name: str
    bytes: int
    least: int
    most: int
    capacity: int | None = None
    fullness: float | None = None  # of a buffer at the job's end, from 0 to 1
    bytes_when_full: int | None = None


@dataclass(frozen=True)
class Need:
    """The peak of one memory over the whole job."""

    memory: str
    shares: tuple[Share, ...]
    total: int | None = None  # a card's size

    @property
    def bytes(self) -> int:
        return sum(share.bytes for share in self.shares)

    @property
    def least(self) -> int:
        return sum(share.least for share in self.shares)

    @property
    def most(self) -> int:
        return sum(share.most for share in self.shares)

    def fits(self, limit: int) -> bool | None:
        """None if the limit lies within the range."""
        return True if self.most <= limit else False if self.least > limit else None


def need_of(demand: Demand, length: Length) -> Need:
    times = max(_times_as_long(demand, length), 1)
    # Memory that came with the growths and that no finding has, such as a little slack, may go on coming with them.
    overhead = min(demand.drift / demand.explained, thresholds.MAX_PLANNED_OVERHEAD) if demand.explained else 0
    shares = _joined([_share_of(growth, demand, length, overhead) for growth in demand.growths])
    base = max(demand.level - demand.workers - sum(growth.bytes for growth in demand.growths), 0)
    error = thresholds.PLAN_ERROR_SHARE if demand.memory == HOST.name else thresholds.PLAN_ERROR_SHARE_ON_A_GPU
    unseen = max(thresholds.UNSEEN_LEARNING_BYTES, base / 2) if demand.has_yet_to_learn else 0
    # A heap settles as the logarithm of its age, more or less.
    most = base * (1 + error) + demand.drift * math.log2(times) + unseen
    shares.insert(0, Share(BASE, "", base, round(base * (1 - error)), round(most)))
    if demand.workers:
        size = demand.workers
        shares.append(
            Share(WORKERS, str(demand.processes - 1), size, round(size * (1 - error)), round(size * (1 + 2 * error)))
        )
    if demand.spike:
        shares.append(Share(SPIKES, "", demand.spike, 0, round(demand.spike * thresholds.HIGHER_SPIKE_RATIO)))
    so_far = Need(demand.memory, tuple(shares))
    if demand.peak > so_far.least:
        above = (max(demand.peak - size, 0) for size in (so_far.bytes, so_far.least, so_far.most))
        shares.append(Share(SET_UP, "", *above))
    return Need(demand.memory, tuple(shares), demand.total)


def _times_as_long(demand: Demand, length: Length) -> float:
    if length.steps and demand.steps:
        return length.steps / demand.steps
    return (length.seconds or 0) / max(demand.seconds, 1)


def _share_of(growth: Growth, demand: Demand, length: Length, overhead: float) -> Share:
    by_rate = math.inf
    if growth.per_step and length.steps:
        by_rate = growth.per_step * max(length.steps - demand.steps, 0)
    elif growth.per_second and length.seconds:
        by_rate = growth.per_second * max(length.seconds - demand.seconds, 0)
    if growth.to_come is None and by_rate == math.inf:
        by_rate = 0  # the job's length is not known in its unit
    end = math.inf if growth.to_come is None else growth.to_come
    end_error = 0 if growth.is_preallocated else thresholds.PLAN_ERROR_SHARE
    rate_error = thresholds.PLAN_RATE_ERROR_SHARE
    size = min(by_rate, end)
    least = min(by_rate * (1 - rate_error), end * (1 - end_error))
    most = min(by_rate * (1 + rate_error), end * (1 + end_error)) * (1 if growth.is_preallocated else 1 + overhead)
    if growth.sort == UNSURE:
        size, least, most = 0, 0, most if growth.to_come is None else end
    full = growth.bytes + growth.to_come if growth.sort == BUFFER and growth.to_come is not None else None
    fullness = (growth.bytes + size) / full if full else None
    size, least, most = (round(growth.bytes + more) for more in (size, least, most))
    return Share(growth.sort, growth.name, size, least, most, growth.capacity, fullness, full)


def _joined(shares: Sequence[Share]) -> list[Share]:
    """One share for the same thing in several workers, by sort and then by size."""
    groups: dict[tuple[str, str], list[Share]] = {}
    for share in shares:
        groups.setdefault((share.sort, share.name), []).append(share)
    joined = [
        Share(
            *key,
            sum(share.bytes for share in group),
            sum(share.least for share in group),
            sum(share.most for share in group),
            group[0].capacity,
            group[0].fullness,
            sum(share.bytes_when_full or 0 for share in group) or None,
        )
        for key, group in groups.items()
    ]
    return sorted(joined, key=lambda share: ((BUFFER, LEAK, UNSURE).index(share.sort), -share.most))


def request_for(need: Need) -> int:
    """What to ask a scheduler for. Some count the libraries' own pages too, which a need leaves out."""
    size = need.most + max(thresholds.REQUEST_MARGIN_SHARE * need.most, thresholds.MIN_REQUEST_MARGIN_BYTES)
    unit = GIBIBYTE if size > thresholds.WHOLE_GIBIBYTES_FROM * GIBIBYTE else GIBIBYTE // 4
    return math.ceil(size / unit) * unit


def capacity_that_fits(need: Need, limit: int) -> tuple[Share, int] | None:
    """The largest buffer, and the capacity with which the job would fit if all buffers shrank alike."""
    buffers = [share for share in need.shares if share.sort == BUFFER]
    largest = max((share for share in buffers if share.capacity), key=lambda share: share.bytes, default=None)
    filled = sum(share.most for share in buffers)
    room = (limit - thresholds.MIN_REQUEST_MARGIN_BYTES) / (1 + thresholds.REQUEST_MARGIN_SHARE) - (need.most - filled)
    if not largest or not largest.capacity or room <= 0:
        return None
    capacity = rounded_down(largest.capacity * (largest.fullness or 1) * room / filled)
    return (largest, capacity) if capacity else None
