"""Small slices pin large buffers."""

from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth import cures, library_advice
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.label import Label, label_holder
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.storing import Storing, storing_in
from caulk.diagnosis.heap import paths
from caulk.diagnosis.verdict import COPY_VIEWS
from caulk.record.census import Node


def examine(data: ProcessData) -> Iterator[Label]:
    for grower in data.growers:
        pinned, whole = data.window.growth(grower.figure("pinned")), data.window.growth(grower.series)
        if not pinned >= thresholds.MIN_PINNED_SHARE * whole > 0:
            continue
        if grower.bound and grower.bound.preallocated:
            continue  # one buffer that fills, seen through a view
        views = max(grower.members, key=lambda member: member.latest.pinned).latest
        evidence = (
            f"Each {paths.describe(views)} is a view that keeps alive about "
            f"{units.size(views.pinned / max(views.objects, 1))} more of the array that it was cut from."
        )
        storing = storing_in(data, grower)
        cure = cures.cure_of(COPY_VIEWS, grower, storing, lambda node: node.pinned)
        yield label_holder(data, grower, "view", _fix(data, grower, storing, views), [evidence]).cured_by(cure)


def _fix(data: ProcessData, grower: HolderComponent, storing: Storing, views: Node) -> str:
    name = paths.variable(grower.holder)
    if storing.at_fault:
        return library_advice.for_a_librarys_holder(data.record.header, name, storing)
    start = f"Copy the slice before it goes into {(storing.keeper and storing.owner) or name}"
    if views.type.endswith("ndarray"):
        return f"{start}, with .copy(), so that the large array can be freed."
    if storing.keeper or (paths.elements_in(views) or 0) > thresholds.MAX_PLAIN_NUMBERS:
        return f"{start}, with .clone(), so that the large tensor can be freed. .detach() does not copy."
    method = ".item()" if paths.elements_in(views) == 1 else ".tolist()"
    return f"{start}, with {method}. .detach() does not copy, and many tiny .clone()s can fragment the heap."
