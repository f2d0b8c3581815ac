"""Large memory outlives the collector, env or model that was closed or dropped, or the statistics that it was for."""

from collections.abc import Callable, Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.causes.cycle import describe_cycle, heaviest_garbage
from caulk.diagnosis.growth.finding_builder import line_of
from caulk.diagnosis.growth.largest import locate
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import WASTE, Finding
from caulk.record.census import GARBAGE, Place


def examine(run: RunData) -> None:
    for data in run.all_data:
        labelled = {member for label in data.labels if label.grower for member in label.grower.members}
        run.findings += [*_closed(data, labelled), *_dropped(data), *_spent(data), *_in_tracebacks(data, labelled)]


def _lasting(data: ProcessData, holds: Callable[[int], bool]) -> int | None:
    """The last census of the longest stretch for which this holds, if that is long."""
    window, best, start = data.window, (0.0, 0), None
    for index in range(window.start, len(window.moments)):
        start = (index if start is None else start) if holds(index) else None
        if start is not None and index - start + 1 >= thresholds.MIN_UNRELEASED_CENSUSES:
            best = max(best, (window.moments[index].time - window.moments[start].time, index))
    return best[1] if best[0] >= thresholds.MIN_UNRELEASED_SHARE * window.seconds > 0 else None


def _closing_line(data: ProcessData, holder: Holder, index: int) -> Place | None:
    node = holder.nodes[index]
    return line_of(data.window.moments[index].stacks.get(node.closed_by, ())) if node and node.closed else None


def _finding(data: ProcessData, holder: Holder, size: float, evidence: list[str], fix: str) -> Finding:
    site, path = locate(data, holder)
    summary = f"{units.size(size)} still held"
    return data.builder.finding(
        "unreleased", WASTE, data.process, evidence, fix, site, path, size, summary, data.memory
    )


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
        if (index := _lasting(data, states.__getitem__)) is None:
            continue
        name, kind, line = paths.variable(holder), paths.short_type(holder.latest), _closing_line(data, holder, index)
        where = f" at {data.builder.where(line)}" if line else ""
        evidence = [
            f"This {kind} was closed{where}, and it still holds {units.size(sizes[index])} that nothing else refers to."
        ]
        fix = f"Drop {name} after closing it (del, or set it to None)."
        if any(member.latest.type == "generator" for member in holder.subtree()) or "Collector" in kind:
            fix += " It is in a reference cycle with its own iterator, so call gc.collect() once after that."
        yield _finding(data, holder, sizes[index], evidence, fix)


def _dropped(data: ProcessData) -> Iterator[Finding]:
    if data.garbage is None or any(label.kind == "cycle" for label in data.labels):
        return
    sizes = data.garbage.series(data.sites)
    if (index := _lasting(data, lambda index: sizes[index] >= thresholds.MIN_UNRELEASED_BYTES)) is None:
        return
    start = heaviest_garbage(data.garbage.holder)
    line = _closing_line(data, start, index)
    data.absorb("unreleased", [data.garbage], [], False)
    what = f"closed at {data.builder.where(line)} and dropped" if line else "dropped"
    loop, breaking = describe_cycle(data, start)
    evidence = [
        f"This {paths.short_type(start.latest)} was {what}, but a reference cycle keeps it, so its "
        f"{units.size(sizes[index])} waits for a full garbage collection, which may be hours away.",
        *loop,
    ]
    fix = "Call gc.collect() once, after the last reference to it is deleted." + (
        "" if line else f" Or break the cycle: {breaking}"
    )
    yield _finding(data, start, sizes[index], evidence, fix)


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
        index = _lasting(data, states.__getitem__)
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
        yield _finding(data, holder, size, evidence, fix)


def _in_tracebacks(data: ProcessData, labelled: set[Holder]) -> Iterator[Finding]:
    """Findings for stored exceptions, which keep every function that was running, with its locals."""
    for traceback in data.tree.everything():
        error = traceback.parent
        if traceback.latest.type != "traceback" or not error or error.latest.type in ("traceback", "frame"):
            continue
        states = [size >= thresholds.MIN_UNRELEASED_BYTES for size in traceback.total("bytes")]
        index = _lasting(data, states.__getitem__)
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
        yield _finding(data, error, size, evidence, fix)
