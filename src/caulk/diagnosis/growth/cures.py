"""What the heap tells of a mechanical cure: which variable is to be edited, and where its arrays are."""

from collections.abc import Callable

from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.storing import Storing
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import RECYCLE_ENV, Cure, KeptArrays
from caulk.record.census import Node


def cure_of(action: str, holder: HolderComponent, storing: Storing, is_at_fault: Callable[[Node], int]) -> Cure | None:
    """The cure for a holder of the user's own. Its arrays are those at the nodes that are at fault."""
    if storing.keeper or not storing.filled:
        return None
    named = named_above(storing.filled)
    arrays = [
        arrays_at(member, named)
        for member in holder.members
        if is_at_fault(member.latest) and storing.filled in member.lineage
    ]
    return Cure(action, named.latest.name, tuple(arrays), len(storing.filled.lineage) - len(named.lineage))


def recycling(storing: Storing) -> Cure | None:
    """The cure for a library's own container, if that is inside an object of the user's, which may be an env."""
    return Cure(RECYCLE_ENV, storing.owner) if storing.at_fault and storing.owner else None


def named_above(holder: Holder) -> Holder:
    """The nearest variable or attribute, at the holder or above it."""
    return next((link for link in reversed(holder.lineage) if link.latest.edge in paths.NAMED), holder)


def arrays_at(holder: Holder, named: Holder) -> KeptArrays:
    node = holder.latest
    route = tuple((link.latest.edge, link.latest.name) for link in holder.lineage[len(named.lineage) :])
    return KeptArrays(
        named.latest.name, route, paths.short_type(node), node.detail.partition(" ")[0], paths.shape_of(node)
    )
