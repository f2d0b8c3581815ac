"""Puts a record's history together, from the data that gave its verdict."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator

from caulk.diagnosis.charts.events import marks_of
from caulk.diagnosis.charts.holders import holders_of_census, holders_of_process
from caulk.diagnosis.charts.model import History, Outlook, Series, Stack, Trace, View
from caulk.diagnosis.charts.outlook import outlook_of
from caulk.diagnosis.charts.stacks import added, stack_of_processes, stack_of_run
from caulk.diagnosis.growth.finding_builder import process_name
from caulk.diagnosis.growth.gpu_cards import memories_of, pools_on, room_on
from caulk.diagnosis.growth.gpu_pools import recast
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.summary.forecast import forecast_of
from caulk.diagnosis.verdict import HOST, Finding, Verdict
from caulk.record.run import Reading

_COUNTED = ("descriptors", "threads")  # as in Reading.handles


def history_of(resolution: Resolution, verdict: Verdict) -> History:
    """The curves, holders and marks of one record. `verdict` is that of this record alone."""
    run = resolution.run
    header, readings = run.record.header, run.record.readings
    total = Series.of([(reading.time, reading.bytes) for reading in readings if reading.bytes])
    stack = stack_of_run(resolution, total)
    end = stack.seconds[-1] if stack else total.seconds[-1] if total.seconds else 0
    processes, devices = tuple(_processes(resolution, verdict)), tuple(_devices(resolution, verdict, end))
    holders = tuple(tree for view in processes for tree in view.holders)
    steps = tuple(itertools.accumulate((reading.steps for reading in readings), max))
    return History(
        name=f"{header.host} ({header.part})" if header.part else header.host,
        program=header.program,
        caulk_version=header.caulk_version,
        started=header.started,
        heartbeat=header.heartbeat,
        steps=Series(tuple(reading.time for reading in readings), steps) if any(steps) else Series(),
        whole=View("Whole run", total, stack, _outlook(run, verdict, total, end), holders),
        processes=processes,
        devices=devices,
        traces=tuple(filter(None, (_trace(run, finding, processes, devices) for finding in verdict.findings))),
        marks=marks_of(run),
    )


def _outlook(run: RunData, verdict: Verdict, total: Series, end: float) -> Outlook | None:
    if not total.values:
        return None
    then = dataclasses.replace(run.record.reading_at(end), time=end)
    findings, forecast = [finding for finding in verdict.findings if finding.memory == HOST], verdict.forecast
    if any(forecast == device.forecast for device in verdict.devices):
        forecast = forecast_of(findings, then, verdict.seconds - end, None)
    return outlook_of(forecast, findings, then, verdict.seconds, verdict.ended == "out-of-memory")


def _kinds(verdict: Verdict, pid: int) -> set[str]:
    return {finding.kind for finding in verdict.findings if pid in finding.pids}


def _processes(resolution: Resolution, verdict: Verdict) -> Iterator[View]:
    run = resolution.run
    points: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for reading in run.record.readings:
        for number, size in reading.by_process.items():
            if size:
                points[number].append((reading.time, size))
    host_data = {data.process.number: data for data in run.host_data}
    for process in run.record.processes:
        stack: Stack | None = None
        if data := host_data.get(process.number):
            stack, holders = (
                stack_of_processes(resolution, [data]),
                [holders_of_process(resolution, data, _kinds(verdict, process.pid))],
            )
        else:
            holders = [holders_of_census(process, run.record, census, HOST) for census in run.censuses(process)[-1:]]
        if (total := Series.of(points[str(process.number)])).values:
            name = process_name(process, run.record)
            yield View(name, total, stack, None, tuple(holders), process.pid, process.number)


def _devices(resolution: Resolution, verdict: Verdict, end: float) -> Iterator[View]:
    run = resolution.run
    for memory, device in zip(memories_of(run), verdict.devices, strict=True):
        pools = pools_on(run, memory)
        cards = ((reading.time, reading.gpus.get(memory.card, {})) for reading in run.record.readings)
        driver = [(time, sum(card["by_process"].values())) for time, card in cards if card.get("by_process")]
        taken = [Series.of([(census.time, pool.taken) for census, pool in each.seen]) for each in pools]
        holders = tuple(
            holders_of_process(resolution, pool.data, _kinds(verdict, pool.process.pid))
            if pool.data
            else holders_of_census(pool.process, run.record, recast(*pool.seen[-1]), pool.memory)
            for pool in pools
        )
        outlook = None
        if room := room_on(run, memory, end):
            findings = [finding for finding in verdict.findings if finding.memory.card == memory.card]
            # A pool's own figure is charted, which has its free blocks in it.
            level = added(taken).at(end) if pools else room.bytes
            room = dataclasses.replace(room, time=end, bytes=min(level, room.limit - room.headroom))
            outlook = outlook_of(device.forecast, findings, room, verdict.seconds, verdict.ended == "out-of-memory")
        yield View(
            f"{device.memory} ({device.name})" if device.name else device.memory,
            added(taken) if pools else Series.of(driver),
            stack_of_processes(resolution, [pool.data for pool in pools if pool.data]),
            outlook,
            holders,
            memory=memory,
            measure="reserved by the frameworks" if pools else "as nvidia-smi shows it",
        )


def _trace(run: RunData, finding: Finding, processes: tuple[View, ...], devices: tuple[View, ...]) -> Trace | None:
    """A finding's curve. One that has none of its own gets that of the memory around it."""
    views = [view for view in processes if view.pid in finding.pids]
    what = next((handles.what for handles in finding.handles if handles.what in (*_COUNTED, "processes")), None)
    if what:
        counts = [(reading.time, _count(reading, what, views)) for reading in run.record.readings if reading.bytes]
        return Trace(finding.fingerprint, finding.memory, what, Series.of(counts), is_count=True)
    if finding.curves:
        series = added([Series.of(curve) for curve in finding.curves])
        return Trace(finding.fingerprint, finding.memory, "this finding's memory", series)
    measure = "all the memory of its " + ("process" if len(views) == 1 else "processes")
    if finding.memory != HOST:
        views = [view for view in devices if view.memory and view.memory.card == finding.memory.card]
        measure = f"all the run's memory on {finding.memory.name}"
    if not views:
        return None
    series = views[0].total if len(views) == 1 else added([view.total for view in views])
    return Trace(finding.fingerprint, finding.memory, measure, series, is_own=False)


def _count(reading: Reading, what: str, views: list[View]) -> int:
    if what not in _COUNTED:
        return len(reading.by_process)
    return sum(reading.handles.get(str(view.number), [0, 0])[_COUNTED.index(what)] for view in views)
