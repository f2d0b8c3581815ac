"""Bounded growth: a buffer on its way to a known size."""

from caulk import units
from caulk.diagnosis.growth.capacity import Bound, bound_of
from caulk.diagnosis.growth.growers import Grower
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import NOTE
from caulk.record.census import INDEX, ITEMS, KEY


def examine(data: ProcessData) -> None:
    buffers: dict[Holder, list[tuple[Grower, Bound]]] = {}
    for grower in data.growers:
        if bound := bound_of(data.window, grower, grower.series(data.sites)):
            buffers.setdefault(buffer_of(grower.holder), []).append((grower, bound))
    for buffer, parts in buffers.items():
        growers = [grower for grower, _ in parts]
        whole = Grower(
            buffer if len(parts) > 1 else growers[0].holder,
            [member for grower in growers for member in grower.members],
            [line for grower in growers for line in grower.graph_lines],
            [line for grower in growers for line in grower.native_lines],
        )
        data.growers[:] = [whole, *(grower for grower in data.growers if grower not in growers)]
        to_come = sum(bound.bytes_to_come for _, bound in parts)
        full = max(parts, key=lambda part: part[0].figure("bytes")[-1])[1].full
        end = units.size(whole.series(data.sites)[-1] + to_come)
        evidence = f"{paths.variable(whole.holder)} is {full:.0%} full, and ends at {end}."
        label = data.label_grower(whole, "filling", None, [evidence])
        label.severity, label.bytes_to_come, label.slowing = NOTE, to_come, False


def buffer_of(holder: Holder) -> Holder:
    """The object whose fields fill together. Variables of one module or function are not one object."""
    while holder.latest.edge in (KEY, INDEX, ITEMS) and holder.parent:
        holder = holder.parent
    return holder.parent if holder.parent and holder.parent.parent else holder
