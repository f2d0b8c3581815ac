"""Large memory outlives the collector, env or model that was closed or dropped, or the statistics that it was for."""

from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.outliving import closing_line, end_of_long_stretch, still_held
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.verdict import Finding
from caulk.record.census import GARBAGE, Place


def examine(resolution: Resolution) -> Iterator[Finding]:
    for data in resolution.run.all_data:
        labelled = {member for label in resolution.of(data) for member in label.members}
        yield from (*_closed(data, labelled), *_spent(data), *_in_tracebacks(data, labelled))


def _closed(data: ProcessData, labelled: set[Holder]) -> Iterator[Finding]:
    for holder in data.tree.everything():
        closed, lineage = holder.own("closed"), holder.lineage
        if not any(closed) or holder in labelled or lineage[0].latest.edge == GARBAGE:
            continue
        if any(any(link.own("closed")) or link.latest.type == "traceback" for link in lineage[:-1]):
            continue
        sizes = holder.total("bytes")
        in_use = [
            holder in (holders[number - 1] for number in census.in_use)
            for census, holders in zip(data.window.moments, data.tree.by_number, strict=True)
        ]
        states = [
            bool(count) and size >= thresholds.MIN_UNRELEASED_BYTES and not used
            for count, size, used in zip(closed, sizes, in_use, strict=True)
        ]
        if (index := end_of_long_stretch(data, states)) is None:
            continue
        name, kind, line = paths.variable(holder), paths.short_type(holder.latest), closing_line(data, holder, index)
        where = f" at {data.builder.where(line)}" if line else ""
        evidence = [
            f"This {kind} was closed{where}, and it still holds {units.size(sizes[index])} that nothing else refers to."
        ]
        fix = f"Drop {name} after closing it (del, or set it to None)."
        if any(member.latest.type == "generator" for member in holder.subtree()) or "Collector" in kind:
            fix += " It is in a reference cycle with its own iterator, so call gc.collect() once after that."
        yield still_held(data, holder, sizes[index], evidence, fix)


def _spent(data: ProcessData) -> Iterator[Finding]:
    sightings = [
        {holders[spent.node - 1]: spent for spent in census.spent}
        for census, holders in zip(data.window.moments, data.tree.by_number, strict=True)
    ]
    holders = {holder: None for seen in sightings for holder in seen}
    for holder in holders:
        sizes = holder.total("bytes")
        states = [
            holder in seen and size >= thresholds.MIN_UNRELEASED_BYTES
            for seen, size in zip(sightings, sizes, strict=True)
        ]
        index = end_of_long_stretch(data, states)
        if index is None or any(link in holders or any(link.own("closed")) for link in holder.lineage[:-1]):
            continue
        spent, name = sightings[index][holder], paths.variable(holder)
        size = min(spent.bytes, sizes[index])
        where = data.builder.where(Place(spent.file, spent.line, spent.function, 1))
        evidence = [
            f"{name} went into the statistics at {where}.",
            f"No code reads its {units.size(size)} again.",
        ]
        fix = (
            f"Drop {name} once the statistics are computed: del it, or make it a local of a function that returns them."
        )
        yield still_held(data, holder, size, evidence, fix)


def _in_tracebacks(data: ProcessData, labelled: set[Holder]) -> Iterator[Finding]:
    """Findings for stored exceptions, which keep every function that was running, with its locals."""
    for traceback in data.tree.everything():
        error = traceback.parent
        if traceback.latest.type != "traceback" or not error or error.latest.type in ("traceback", "frame"):
            continue
        states = [size >= thresholds.MIN_UNRELEASED_BYTES for size in traceback.total("bytes")]
        index = end_of_long_stretch(data, states)
        if index is None or traceback in labelled or error.lineage[0].latest.edge == GARBAGE:
            continue
        size, kind = traceback.total("bytes")[index], paths.short_type(error.latest)
        evidence = [f"A stored {kind} keeps its traceback, and so {units.size(size)} in functions that have returned."]
        if error.latest.library:
            fix = (
                "A library stores this error the first time that it meets it. Let that happen before anything large "
                "exists (for TorchRL, make and close one GymEnv at the top of the script), or `del` your large locals."
            )
        else:
            fix = f"Keep str(error) in {paths.variable(error)}, not the exception, or drop it."
        yield still_held(data, error, size, evidence, fix)
