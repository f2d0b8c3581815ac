"""Whether a grower has an end, and how far off it is."""

from typing import NamedTuple

from caulk.diagnosis.growers import Grower
from caulk.diagnosis.lines import add
from caulk.diagnosis.window import Window

_PAGE_SLOP = 65536


class Bound(NamedTuple):
    full: float  # from 0 to 1
    bytes_to_come: float
    preallocated: bool


def bound_of(window: Window, grower: Grower, series: list[float]) -> Bound | None:
    node = grower.holder.latest
    items = [total - vacant for total, vacant in zip(*map(grower.holder.own, ("items", "vacant")), strict=True)]
    capacities = grower.holder.own("capacity")
    capacity = capacities[-1] if capacities[-1] == capacities[-2] else 0
    if not capacity and window.change(grower.holder.own("vacant")) < 0 == window.change(grower.holder.own("items")):
        capacity = node.items  # made as [None] * capacity
    if capacity and window.change(items) > 0:
        each = window.change(series) / window.change(items)
        # Once it is full, it must have stopped.
        if items[-2] < capacity or series[-1] - series[-2] < 0.02 * window.change(series):
            return Bound(min(items[-1] / capacity, 1), each * max(capacity - items[-1], 0), preallocated=False)
    reserved = grower.figure("reserved")
    allocated = add(series, reserved)
    if window.change(reserved) < 0 and window.change(allocated) < 0.02 * window.change(series) + _PAGE_SLOP:
        return Bound(series[-1] / allocated[-1], reserved[-1], preallocated=True)
    return None
