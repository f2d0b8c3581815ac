"""Splits a tree of holders into those that keep growing, those that change in some other way, and the rest."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field

from caulk.diagnosis import thresholds
from caulk.diagnosis.heap.sites import AllocationSites, add
from caulk.diagnosis.heap.tree import Holder, HolderTree
from caulk.diagnosis.trends.fit import Trend
from caulk.diagnosis.trends.window import CensusWindow
from caulk.diagnosis.verdict import FLAT
from caulk.record.census import AMONG_MANY, GARBAGE, INDEX, KEY, Place

_COUNTS = ("opaque", "graphs", "handles", "envs")  # of objects that cost more than the census can size
_FIGURES = operator.attrgetter("bytes", *_COUNTS)


@dataclass(eq=False)
class Grower:
    """A HolderComponent while it is being measured: C memory and shared items are still to be given to it."""

    holder: Holder
    members: list[Holder]
    graph_lines: list[Place] = field(default_factory=list)
    native_lines: list[Place] = field(default_factory=list)
    shares_with: str | None = None

    def figure(self, name: str) -> list[float]:
        return add(*(member.own(name) for member in self.members))

    def series(self, sites: AllocationSites) -> list[float]:
        return add(self.figure("bytes"), *(sites.unheld[line] for line in self.graph_lines + self.native_lines))


@dataclass
class Split:
    growing: list[Grower] = field(default_factory=list)
    changing: list[tuple[Grower, Trend]] = field(default_factory=list)  # by a sawtooth, a jump, or a rise that ended


def split_holders(window: CensusWindow, tree: HolderTree, sites: AllocationSites) -> Split:
    return _joined([_search(window, sites, root) for root in tree.roots if root.latest.edge != GARBAGE])


def _joined(splits: list[Split]) -> Split:
    return Split(
        [grower for split in splits for grower in split.growing],
        [changer for split in splits for changer in split.changing],
    )


def _multiplies(window: CensusWindow, holder: Holder) -> bool:
    """Whether the objects at this path come and go, or get more, as a list's items or a linked list's links do."""
    counts = [count for count in holder.own("objects")[window.start :] if count]
    if holder.latest.edge in AMONG_MANY:
        halvings = sum(2 * later < earlier for earlier, later in itertools.pairwise(counts))
        return len(counts) < len(window.judged) or counts[-1] > counts[0] or halvings > 1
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


def _search(window: CensusWindow, sites: AllocationSites, holder: Holder) -> Split:
    if all(len(set(map(_FIGURES, filter(None, one.nodes)))) == 1 and all(one.nodes) for one in holder.subtree()):
        return Split()  # nothing ever changes here, as in most modules
    total = holder.total("bytes")
    if max(total[window.start :]) < thresholds.MIN_GROWER_BYTES and not any(
        max(holder.total(count)) for count in _COUNTS
    ):
        return Split()
    below = _joined([_search(window, sites, child) for child in _lasting_below(window, holder)])

    # Its children may rise together although none does alone. Or their changes may hide a rise of its own.
    for apart in (_one_offs(holder, below.changing), below.changing):
        taken = {member for grower in (*below.growing, *(one for one, _ in apart)) for member in grower.members}
        rest = Grower(holder, [member for member in holder.subtree() if member not in taken])
        sizes = rest.figure("bytes")
        lasting = sites.lasting(sizes, rest.members, ()) if _changes(window, sizes) else None
        trend = window.trend(sizes, thresholds.MIN_GROWER_BYTES, lasting)
        # Troughs of a sum say little, since each part has its own.
        is_rising = trend.is_rising and not (trend.swing and len(apart) < len(below.changing))
        if is_rising or any(window.rise(rest.figure(count), thresholds.MIN_GROWER_OBJECTS) for count in _COUNTS):
            return Split([*below.growing, rest], apart)
        if len(apart) == len(below.changing):
            break
    return Split(below.growing, [*below.changing, (rest, trend)] if _changes(window, sizes) else below.changing)


def _changes(window: CensusWindow, sizes: list[float]) -> bool:
    return max(sizes[window.start :]) - min(sizes[window.start :]) >= thresholds.MIN_SWING_BYTES


def _one_offs(holder: Holder, changing: list[tuple[Grower, Trend]]) -> list[tuple[Grower, Trend]]:
    """The few variables below a holder that each rose once. A container's entries are its own growth."""
    depth = len(holder.lineage)
    found = [
        (grower, trend)
        for grower, trend in changing
        if trend.state == FLAT
        and trend.swing < thresholds.MIN_SWING_BYTES
        and grower.holder.lineage[depth].latest.edge not in (KEY, INDEX, *AMONG_MANY)
    ]
    return found if len(found) <= thresholds.MAX_ONE_OFF_VARIABLES else []
