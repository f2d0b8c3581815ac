"""Finds the holders that keep growing."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field

from caulk.diagnosis import thresholds
from caulk.diagnosis.heap.sites import AllocationSites, add
from caulk.diagnosis.heap.tree import Holder, HolderTree
from caulk.diagnosis.trends.window import CensusWindow
from caulk.record.census import AMONG_MANY, GARBAGE, Place

_COUNTS = ("opaque", "graphs", "handles", "envs")  # of objects that cost more than the census can size
_FIGURES = operator.attrgetter("bytes", *_COUNTS)


@dataclass(eq=False)
class Grower:
    """A holder whose memory keeps rising, with the C memory that belongs to it."""

    holder: Holder  # the deepest one that is itself the same objects throughout
    members: list[Holder]  # it and those below it, less any that are growers themselves
    graph_lines: list[Place] = field(default_factory=list)
    native_lines: list[Place] = field(default_factory=list)
    shares_with: str | None = None  # a bounded buffer that has its items too

    def figure(self, name: str) -> list[float]:
        return add(*(member.own(name) for member in self.members))

    def series(self, lines: AllocationSites) -> list[float]:
        return add(self.figure("bytes"), *(lines.unheld[line] for line in self.graph_lines + self.native_lines))


def find_growers(window: CensusWindow, tree: HolderTree) -> list[Grower]:
    return [grower for root in tree.roots if root.latest.edge != GARBAGE for grower in _search(window, root)]


def _multiplies(window: CensusWindow, holder: Holder) -> bool:
    """Whether there are more and more objects at this path, as for a list's items or a linked list's links."""
    counts = [count for count in holder.own("objects")[window.start :] if count]
    if holder.latest.edge in AMONG_MANY:
        return not counts or counts[-1] > counts[0] or len(counts) < len(window.judged)
    return len(counts) > 1 and counts[-1] > thresholds.MULTIPLYING_RATIO * counts[0] + 2


def _lasting_below(window: CensusWindow, holder: Holder, among_many: bool = False) -> Iterator[Holder]:
    """Its children that are the same objects throughout. A growing list's items may all refer to one such object."""
    for child in holder.children.values():
        identities = {(node.address, node.objects) if node else None for node in child.nodes[window.start :]}
        single = identities == {(child.latest.address, 1)}
        if single if among_many else not (holder.parent and _multiplies(window, child)):
            yield child
        else:
            yield from _lasting_below(window, child, among_many=True)


def _search(window: CensusWindow, holder: Holder) -> list[Grower]:
    if all(len(set(map(_FIGURES, filter(None, one.nodes)))) == 1 and all(one.nodes) for one in holder.subtree()):
        return []  # nothing ever changes here, as in most modules
    total = holder.total("bytes")
    if max(total[window.start :]) < thresholds.MIN_GROWER_BYTES and not any(
        max(holder.total(count)) for count in _COUNTS
    ):
        return []
    found = [grower for child in _lasting_below(window, holder) for grower in _search(window, child)]
    taken = {member for grower in found for member in grower.members}
    rest = Grower(holder, [member for member in holder.subtree() if member not in taken])
    if window.rise(rest.figure("bytes"), thresholds.MIN_GROWER_BYTES) or any(
        window.rise(rest.figure(count), thresholds.MIN_GROWER_OBJECTS) for count in _COUNTS
    ):
        found.append(rest)
    return found
