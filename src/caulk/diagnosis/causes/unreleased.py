"""Large memory outlives the collector, env or model that was closed or dropped, or the statistics that it was for."""

from collections.abc import Callable, Iterator

from caulk import units
from caulk.diagnosis import naming
from caulk.diagnosis.case import Case
from caulk.diagnosis.causes.cycle import describe_cycle, heaviest_garbage
from caulk.diagnosis.holders import Holder
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.largest import locate
from caulk.diagnosis.scene import line_of
from caulk.diagnosis.verdict import WASTE, Finding
from caulk.record.census import GARBAGE, Place

_LEAST_BYTES = 32e6
_FEWEST_CENSUSES = 3  # in a row, so that it has lasted while the work went on
_LEAST_SHARE = 0.25  # of the judged part of the run


def examine(inquiry: Inquiry) -> None:
    for case in inquiry.all_cases:
        claimed = {member for claim in case.claims if claim.grower for member in claim.grower.members}
        inquiry.findings += [*_closed(case, claimed), *_dropped(case), *_spent(case), *_in_tracebacks(case, claimed)]


def _lasting(case: Case, holds: Callable[[int], bool]) -> int | None:
    """The last census of the longest stretch for which this holds, if that is long."""
    window, best, start = case.window, (0.0, 0), None
    for index in range(window.start, len(window.censuses)):
        start = (index if start is None else start) if holds(index) else None
        if start is not None and index - start + 1 >= _FEWEST_CENSUSES:
            best = max(best, (window.censuses[index].time - window.censuses[start].time, index))
    return best[1] if best[0] >= _LEAST_SHARE * window.seconds > 0 else None


def _closing_line(case: Case, holder: Holder, index: int) -> Place | None:
    node = holder.nodes[index]
    return line_of(case.window.censuses[index].stacks.get(node.closed_by, ())) if node and node.closed else None


def _finding(case: Case, holder: Holder, size: float, evidence: list[str], fix: str) -> Finding:
    site, path = locate(case, holder)
    summary = f"{units.size(size)} still held"
    return case.scene.finding(
        "unreleased", WASTE, case.window.process, evidence, fix, site, path, size, summary, case.memory
    )


def _closed(case: Case, claimed: set[Holder]) -> Iterator[Finding]:
    for holder in case.forest.everything():
        closed, lineage = holder.own("closed"), holder.lineage
        if not any(closed) or holder in claimed or lineage[0].latest.edge == GARBAGE:
            continue
        if any(any(link.own("closed")) or link.latest.type == "traceback" for link in lineage[:-1]):
            continue
        sizes = holder.total("bytes")
        in_use = [
            holder in (holders[number - 1] for number in census.in_use)
            for census, holders in zip(case.window.censuses, case.forest.by_number, strict=True)
        ]
        states = [
            bool(count) and size >= _LEAST_BYTES and not used
            for count, size, used in zip(closed, sizes, in_use, strict=True)
        ]
        if (index := _lasting(case, states.__getitem__)) is None:
            continue
        name, kind, line = naming.variable(holder), naming.short_type(holder.latest), _closing_line(case, holder, index)
        where = f" at {case.scene.where(line)}" if line else ""
        evidence = [
            f"This {kind} was closed{where}, and it still holds {units.size(sizes[index])} that nothing else refers to."
        ]
        fix = f"Drop {name} after closing it (del, or set it to None)."
        if any(member.latest.type == "generator" for member in holder.subtree()) or "Collector" in kind:
            fix += " It is in a reference cycle with its own iterator, so call gc.collect() once after that."
        yield _finding(case, holder, sizes[index], evidence, fix)


def _dropped(case: Case) -> Iterator[Finding]:
    if case.garbage is None or any(claim.kind == "cycle" for claim in case.claims):
        return
    sizes = case.garbage.series(case.lines)
    if (index := _lasting(case, lambda index: sizes[index] >= _LEAST_BYTES)) is None:
        return
    start = heaviest_garbage(case.garbage.holder)
    line = _closing_line(case, start, index)
    case.absorb("unreleased", [case.garbage], [], False)
    what = f"closed at {case.scene.where(line)} and dropped" if line else "dropped"
    loop, breaking = describe_cycle(case, start)
    evidence = [
        f"This {naming.short_type(start.latest)} was {what}, but a reference cycle keeps it, so its "
        f"{units.size(sizes[index])} waits for a full garbage collection, which may be hours away.",
        *loop,
    ]
    fix = "Call gc.collect() once, after the last reference to it is deleted." + (
        "" if line else f" Or break the cycle: {breaking}"
    )
    yield _finding(case, start, sizes[index], evidence, fix)


def _spent(case: Case) -> Iterator[Finding]:
    sightings = [
        {holders[spent.node - 1]: spent for spent in census.spent}
        for census, holders in zip(case.window.censuses, case.forest.by_number, strict=True)
    ]
    holders = {holder: None for seen in sightings for holder in seen}
    for holder in holders:
        sizes = holder.total("bytes")
        states = [holder in seen and size >= _LEAST_BYTES for seen, size in zip(sightings, sizes, strict=True)]
        index = _lasting(case, states.__getitem__)
        if index is None or any(link in holders or any(link.own("closed")) for link in holder.lineage[:-1]):
            continue
        spent, name = sightings[index][holder], naming.variable(holder)
        size = min(spent.bytes, sizes[index])
        where = case.scene.where(Place(spent.file, spent.line, spent.function, 1))
        evidence = [
            f"{name} went into the statistics at {where}.",
            f"No code reads its {units.size(size)} again.",
        ]
        fix = (
            f"Drop {name} once the statistics are computed: del it, or make it a local of a function that returns them."
        )
        yield _finding(case, holder, size, evidence, fix)


def _in_tracebacks(case: Case, claimed: set[Holder]) -> Iterator[Finding]:
    """A stored exception keeps every function that was running, with the locals that it had when it returned."""
    for traceback in case.forest.everything():
        error = traceback.parent
        if traceback.latest.type != "traceback" or not error or error.latest.type in ("traceback", "frame"):
            continue
        states = [size >= _LEAST_BYTES for size in traceback.total("bytes")]
        index = _lasting(case, states.__getitem__)
        if index is None or traceback in claimed or error.lineage[0].latest.edge == GARBAGE:
            continue
        size, kind = traceback.total("bytes")[index], naming.short_type(error.latest)
        evidence = [f"A stored {kind} keeps its traceback, and so {units.size(size)} in functions that have returned."]
        if error.latest.library:
            fix = (
                "A library stores this error the first time that it meets it. Let that happen before anything large "
                "exists (for TorchRL, make and close one GymEnv at the top of the script), or `del` your large locals."
            )
        else:
            fix = f"Keep str(error) in {naming.variable(error)}, not the exception, or drop it."
        yield _finding(case, error, size, evidence, fix)
