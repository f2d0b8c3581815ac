"""Which arrays and containers make one buffer, and what the user calls it."""

import dataclasses
from collections.abc import Sequence

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.heap.sites import add
from caulk.diagnosis.heap.tree import Holder
from caulk.record.census import INDEX, INSIDE, ITEMS, KEY


def owner_of(holder: Holder) -> Holder:
    """The object whose fields fill together. Variables of one module or function are not one object."""
    while holder.latest.edge in (KEY, INDEX, ITEMS) and holder.parent:
        holder = holder.parent
    return holder.parent if holder.parent and holder.parent.parent else holder


def are_one_buffer(one: HolderComponent, other: HolderComponent) -> bool:
    """Whether two bounded holders are fields of one object, or have one capacity and fill at one pace."""
    assert one.bound and other.bound
    if owner_of(one.holder) is owner_of(other.holder):
        return True
    fuller, emptier = max(one.bound.full, other.bound.full), min(one.bound.full, other.bound.full)
    is_in_step = fuller <= thresholds.SAME_FULLNESS_RATIO * emptier
    has_same_capacity = one.bound.capacity is not None and one.bound.capacity == other.bound.capacity
    if _common_holder([one.holder, other.holder]):
        return has_same_capacity or is_in_step
    return has_same_capacity and (is_in_step or (one.bound.preallocated and other.bound.preallocated))


def users_name_for(parts: Sequence[Holder]) -> Holder:
    """The holder that has all these parts, or else the first part; but never one of an object's private fields."""
    lineage = (_common_holder(parts) or parts[0]).lineage
    for index, link in enumerate(lineage[2:], 2):
        if not _is_public(link):
            return lineage[index - 1]
    return lineage[-1]


def _is_public(holder: Holder) -> bool:
    """Whether its owner's users may know it by that name."""
    return holder.latest.edge != INSIDE and not holder.latest.name.startswith("_")


def _common_holder(holders: Sequence[Holder]) -> Holder | None:
    """The deepest holder that all of these are in, unless that is a module or a function."""
    levels = zip(*(holder.lineage for holder in holders), strict=False)
    shared = [level[0] for level in levels if len(set(level)) == 1]
    return shared[-1] if len(shared) > 1 else None


def as_one(owner: Holder, parts: Sequence[HolderComponent]) -> HolderComponent:
    """The parts as one component of the holder that has them all."""
    return dataclasses.replace(
        parts[0],
        series=add(*(part.series for part in parts)),
        holder=owner,
        members=tuple(member for part in parts for member in part.members),
        graph_lines=tuple(line for part in parts for line in part.graph_lines),
        native_lines=tuple(line for part in parts for line in part.native_lines),
    )
