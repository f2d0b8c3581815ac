"""Puts a history together, from the inquiry that gave the verdict."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator

from caulk.diagnosis import naming
from caulk.diagnosis.devices import memories_of, pools_on, room_on
from caulk.diagnosis.forecast import forecast_of
from caulk.diagnosis.history import History, Outlook, Series, Stack, Trace, View
from caulk.diagnosis.history_holders import holders_of_case, holders_of_census
from caulk.diagnosis.history_marks import marks_of
from caulk.diagnosis.history_outlook import outlook_of
from caulk.diagnosis.history_stacks import added, stack_of_cases, stack_of_run
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.ledger import sample_at
from caulk.diagnosis.pools import recast
from caulk.diagnosis.verdict import HOST, Finding, Verdict
from caulk.record.run import Sample

_COUNTED = ("descriptors", "threads")  # as in Sample.handles


def history_of(inquiry: Inquiry, verdict: Verdict) -> History:
    """`verdict` is that of this record alone."""
    header, samples = inquiry.record.header, inquiry.record.samples
    total = Series.of([(sample.time, sample.bytes) for sample in samples if sample.bytes])
    stack = stack_of_run(inquiry, total)
    end = stack.seconds[-1] if stack else total.seconds[-1] if total.seconds else 0
    processes, devices = tuple(_processes(inquiry, verdict)), tuple(_devices(inquiry, verdict, end))
    holders = tuple(tree for view in processes for tree in view.holders)
    steps = tuple(itertools.accumulate((sample.steps for sample in samples), max))
    return History(
        name=f"{header.host} ({header.part})" if header.part else header.host,
        program=header.program,
        caulk_version=header.caulk_version,
        started=header.started,
        heartbeat=header.heartbeat,
        steps=Series(tuple(sample.time for sample in samples), steps) if any(steps) else Series(),
        whole=View("Whole run", total, stack, _outlook(inquiry, verdict, total, end), holders),
        processes=processes,
        devices=devices,
        traces=tuple(filter(None, (_trace(inquiry, finding, processes, devices) for finding in verdict.findings))),
        marks=marks_of(inquiry),
    )


def _outlook(inquiry: Inquiry, verdict: Verdict, total: Series, end: float) -> Outlook | None:
    if not total.values:
        return None
    then = dataclasses.replace(sample_at(inquiry.record, end), time=end)
    findings, forecast = [finding for finding in verdict.findings if finding.memory is HOST], verdict.forecast
    if any(forecast == device.forecast for device in verdict.devices):
        forecast = forecast_of(findings, then, verdict.seconds - end, None)
    return outlook_of(forecast, findings, then, verdict.seconds, verdict.ended == "out-of-memory")


def _kinds(verdict: Verdict, pid: int) -> set[str]:
    return {finding.kind for finding in verdict.findings if pid in finding.pids}


def _processes(inquiry: Inquiry, verdict: Verdict) -> Iterator[View]:
    points: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for sample in inquiry.record.samples:
        for number, size in sample.by_process.items():
            if size:
                points[number].append((sample.time, size))
    cases = {case.window.process.number: case for case in inquiry.cases}
    for process in inquiry.record.processes:
        stack: Stack | None = None
        if case := cases.get(process.number):
            stack, holders = stack_of_cases([case]), [holders_of_case(case, _kinds(verdict, process.pid))]
        else:
            holders = [
                holders_of_census(process, inquiry.record, census, HOST) for census in inquiry.censuses(process)[-1:]
            ]
        if (total := Series.of(points[str(process.number)])).values:
            name = naming.process_name(process, inquiry.record)
            yield View(name, total, stack, None, tuple(holders), process.pid, process.number)


def _devices(inquiry: Inquiry, verdict: Verdict, end: float) -> Iterator[View]:
    for memory, device in zip(memories_of(inquiry), verdict.devices, strict=True):
        pools = pools_on(inquiry, memory)
        cards = ((sample.time, sample.gpus.get(memory.card, {})) for sample in inquiry.record.samples)
        driver = [(time, sum(card["by_process"].values())) for time, card in cards if card.get("by_process")]
        taken = [Series.of([(census.time, pool.taken) for census, pool in each.seen]) for each in pools]
        holders = tuple(
            holders_of_case(pool.case, _kinds(verdict, pool.process.pid))
            if pool.case
            else holders_of_census(pool.process, inquiry.record, recast(*pool.seen[-1]), pool.memory)
            for pool in pools
        )
        outlook = None
        if room := room_on(inquiry, memory, end):
            findings = [finding for finding in verdict.findings if finding.memory.card == memory.card]
            # A pool's own figure is charted, which has its free blocks in it.
            level = added(taken).at(end) if pools else room.bytes
            room = dataclasses.replace(room, time=end, bytes=min(level, room.limit - room.headroom))
            outlook = outlook_of(device.forecast, findings, room, verdict.seconds, verdict.ended == "out-of-memory")
        yield View(
            f"{device.memory} ({device.name})" if device.name else device.memory,
            added(taken) if pools else Series.of(driver),
            stack_of_cases([pool.case for pool in pools if pool.case]),
            outlook,
            holders,
            memory=memory,
            measure="taken by the frameworks" if pools else "by the driver's count",
        )


def _trace(inquiry: Inquiry, finding: Finding, processes: tuple[View, ...], devices: tuple[View, ...]) -> Trace | None:
    """One that has no curve of its own gets the nearest thing, and says so."""
    views = [view for view in processes if view.pid in finding.pids]
    what = next((pile.what for pile in finding.handles if pile.what in (*_COUNTED, "processes")), None)
    if what:
        counts = [(sample.time, _count(sample, what, views)) for sample in inquiry.record.samples if sample.bytes]
        return Trace(finding.fingerprint, finding.memory, what, Series.of(counts), is_count=True)
    if finding.curves:
        series = added([Series.of(curve) for curve in finding.curves])
        return Trace(finding.fingerprint, finding.memory, "this finding's memory", series)
    measure = "all the memory of its " + ("process" if len(views) == 1 else "processes")
    if finding.memory is not HOST:
        views = [view for view in devices if view.memory and view.memory.card == finding.memory.card]
        measure = f"all the run's memory on {finding.memory.name}"
    if not views:
        return None
    series = views[0].total if len(views) == 1 else added([view.total for view in views])
    return Trace(finding.fingerprint, finding.memory, measure, series, is_own=False)


def _count(sample: Sample, what: str, views: list[View]) -> int:
    if what not in _COUNTED:
        return len(sample.by_process)
    return sum(sample.handles.get(str(view.number), [0, 0])[_COUNTED.index(what)] for view in views)
