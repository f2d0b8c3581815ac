"""An object is charged to one holder, but it lives as long as any holder keeps it."""

from collections import Counter

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.capacity import bound_of
from caulk.diagnosis.growth.growers import Grower
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import AllocationSites
from caulk.diagnosis.heap.tree import Holder, HolderTree
from caulk.diagnosis.trends.window import CensusWindow


def move_shared(window: CensusWindow, tree: HolderTree, lines: AllocationSites, growers: list[Grower]) -> None:
    """Charges a bounded buffer's items to an unbounded container that keeps them too, since they outlive eviction."""
    bounded = [grower for grower in growers if bound_of(window, grower, grower.series(lines))]
    unbounded = [grower for grower in growers if grower not in bounded]
    for keeper in unbounded if bounded else ():
        members = set(keeper.members)
        first, last = (_referred_to(window, tree, members, index) for index in (window.start, -1))
        for buffer in bounded:
            for holder in list(buffer.members):
                added = window.change(holder.own("objects"))
                if (
                    holder in buffer.members
                    and last[holder] - first[holder] >= thresholds.MIN_SHARED_ITEMS_SHARE * added > 0
                ):
                    moved = [member for member in holder.subtree() if member in buffer.members]
                    buffer.members = [member for member in buffer.members if member not in moved]
                    keeper.members += moved
                    keeper.shares_with = paths.variable(buffer.holder)


def _referred_to(window: CensusWindow, tree: HolderTree, referrers: set[Holder], index: int) -> Counter[Holder]:
    holders = tree.by_number[index]
    counts: Counter[Holder] = Counter()
    for alias in window.moments[index].aliases:
        if holders[alias.referrer - 1] in referrers:
            counts[holders[alias.node - 1]] += alias.objects
    return counts
