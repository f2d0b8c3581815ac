"""Whether a grower has an end, and how far off it is."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.growers import Grower
from caulk.diagnosis.heap.sites import add
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.trends.window import CensusWindow
from caulk.record.census import GAUGED, ITEMS, Eviction


class Bound(NamedTuple):
    full: float  # from 0 to 1
    bytes_to_come: float
    preallocated: bool
    capacity: int | None  # in items, or rows


def bound_of(window: CensusWindow, grower: Grower, series: list[float]) -> Bound | None:
    """How full the grower is and how much is to come, if its growth has a known end."""
    gauged = gauge_of(grower.holder)
    items, capacities = (gauged or grower.holder).own("items"), (gauged or grower.holder).own("capacity")
    lately = window.xs[-1] - thresholds.STOPPED_COUNT_SHARE * window.span()
    recent = [
        size for size, census in zip(capacities, window.moments, strict=True) if size and window.x(census) >= lately
    ]
    is_rising = capacities[-1] > thresholds.MAX_CAPACITY_CHANGE_RATIO * min([capacities[-2], *recent])
    capacity = 0 if is_rising else capacities[-1]
    slots = None if gauged else grower.holder.children.get((ITEMS, ""))
    if slots and items[-1] == items[window.start] >= slots.latest.objects:  # made as [None] * capacity
        items, capacity = slots.own("objects"), items[-1]
    elif not capacity and _slots_are_taken_one_by_one(window, grower.holder):  # [{} for _ in range(capacity)]
        items, capacity = grower.holder.own("occupied"), grower.holder.latest.objects
    if capacity and window.change(items) > 0:
        each = window.change(series) / window.change(items)
        # Once it is full, it must have stopped.
        if items[-2] < capacity or series[-1] - series[-2] < thresholds.MAX_GROWTH_WHEN_FULL_SHARE * window.change(
            series
        ):
            return Bound(min(items[-1] / capacity, 1), each * max(capacity - items[-1], 0), False, round(capacity))
    reserved = grower.figure("reserved")
    allocated = add(series, reserved)
    if (
        allocated[-1]
        and window.change(reserved) < 0
        and window.change(allocated)
        < thresholds.MAX_GROWTH_WHEN_FULL_SHARE * window.change(series) + thresholds.PAGE_ROUNDING_BYTES
    ):
        return Bound(series[-1] / allocated[-1], reserved[-1], True, rows_of(grower.members))
    return None


def gauge_of(holder: Holder) -> Holder | None:
    """The object that says how full the holder is, if the holder is that object or is in it."""
    return next((link for link in holder.lineage if link.latest.detail == GAUGED), None)


def bound_by_budget(holder: Holder, series: list[float], eviction: Eviction | None) -> Bound | None:
    """The bound of a container that is held to a budget, of which the census can tell how much is used."""
    if not eviction or not 0 < eviction.used <= eviction.limit or not holder.nodes[-1]:
        return None
    full = eviction.used / eviction.limit
    return Bound(full, series[-1] / full - series[-1], False, eviction.limit)


def shape_of(holder: Holder) -> tuple[int, ...]:
    """The shape of a holder's largest array, or () if it has none."""
    found = re.search(r"\(([\d, ]+)\)", holder.latest.detail)
    return tuple(int(length) for length in re.findall(r"\d+", found[1])) if found else ()


def rows_of(holders: Iterable[Holder]) -> int | None:
    """The first dimension of the largest of these holders' arrays."""
    largest = max(holders, key=lambda holder: holder.latest.bytes + holder.latest.reserved)
    return next(iter(shape_of(largest)), None)


def _slots_are_taken_one_by_one(window: CensusWindow, holder: Holder) -> bool:
    """Whether more of many containers are in use, and those in use are no longer than they were."""
    objects, occupied, items = (holder.own(name)[window.start :] for name in ("objects", "occupied", "items"))
    if (
        objects[-1] < thresholds.MIN_SLOTS
        or objects[-1] > thresholds.MAX_SLOT_COUNT_CHANGE_RATIO * objects[0]
        or not occupied[0]
    ):
        return False
    return items[-1] / occupied[-1] < thresholds.MAX_SLOT_LENGTH_CHANGE_RATIO * items[0] / occupied[0]
