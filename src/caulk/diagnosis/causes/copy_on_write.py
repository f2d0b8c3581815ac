"""Forked workers turn shared pages into private ones: reading a Python object writes to its reference count."""

import dataclasses
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.largest import largest_holders, locate
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import LEAK, Finding
from caulk.record.run import Process, Reading


def examine(run: RunData) -> Iterator[Label]:
    record = run.record
    families: dict[int, dict[int, list[tuple[Reading, int]]]] = {}
    inherited: dict[int, list[tuple[Reading, int]]] = {}
    for reading in record.readings:
        for number, size in reading.inherited.items():
            inherited.setdefault(int(number), []).append((reading, size))
    for worker in record.processes:
        if (copied := list(_copied(inherited.get(worker.number, [])))) and copied[-1][1] >= thresholds.MIN_COPIED_BYTES:
            families.setdefault(worker.parent_pid, {})[worker.number] = copied
    for parent in record.processes:
        if parent.pid in families and parent.python and (finding := _finding(run, parent, families[parent.pid])):
            yield Label(finding, components=(run.other_processes,), has_own_evidence=True)


def _copied(series: list[tuple[Reading, int]]) -> Iterator[tuple[Reading, int]]:
    """The bytes that a worker has copied by each reading.

    Pages also stop being shared when the parent frees them, but then the tree does not grow.
    """
    most, lowest = 0, None
    for reading, inherited in series[
        : max(range(len(series)), key=lambda index: series[index][0].bytes, default=0) + 1
    ]:
        most, lowest = max(most, inherited), min(lowest or reading.bytes, reading.bytes)
        yield reading, min(most - inherited, 2 * (reading.bytes - lowest))


def _finding(run: RunData, parent: Process, copied: dict[int, list[tuple[Reading, int]]]) -> Finding | None:
    # Workers may be forked anew for each epoch: take the latest set that lived its whole life together.
    end = max((series[-1][0].time, series[-1][1]) for series in copied.values())[0]
    together = {
        number: series for number, series in copied.items() if series[0][0].time <= end <= series[-1][0].time + 1
    }
    workers = [run.processes[number] for number in together]
    # A parent that only waits takes no census, but a worker's first one shows what it inherited.
    known = run.censuses(parent, end)
    since_fork = [census for census in known if census.time >= workers[0].began]
    census = next(iter(since_fork[-1:] or run.censuses(workers[0])[:1] or known[-1:]), None)
    if census is None:
        return None
    data, size = run.snapshot(parent, census), _object_bytes
    holder = next(
        (found for found in largest_holders(data, thresholds.MIN_INHERITED_BYTES, size) if found.parent), None
    )
    each = max(series[-1][1] for series in together.values())
    if holder is None or holder.latest.library or size(holder) < thresholds.MIN_INHERITED_SHARE * each:
        return None
    total, name = sum(series[-1][1] for series in together.values()), paths.variable(holder)
    site, path = locate(data, holder)
    forked = f"{len(workers)} forked worker{'s' if len(workers) > 1 else ''}"
    evidence = [
        f"{forked} copied {units.size(total)} of the parent's memory, which no object of their own accounts for.",
        f"They inherit {name}: {units.count(holder.total('objects')[0])} Python objects, {units.size(size(holder))}. "
        "Reading one writes to its reference count, and that makes the kernel copy the page that it lies in.",
    ]
    if origin := line_of(workers[0].origin):
        evidence.append(f"Forked at {run.builder.where(origin)}.")
    fix = (
        f"Store {name} as a few NumPy arrays or tensors, which have no reference count for each item, before the "
        "workers start. gc.freeze() does not prevent this."
    )
    finding = run.builder.finding("copy-on-write", LEAK, workers[0], evidence, fix, site, path, total)
    rates = [sum(filter(None, parts)) or None for parts in zip(*map(_late_rates, together.values()), strict=True)]
    return dataclasses.replace(
        finding,
        pids=tuple(worker.pid for worker in workers),
        bytes_per_step=rates[0],
        bytes_per_update=rates[1],
        bytes_per_second=rates[2] or 0.0,
        bytes_to_come=max(round(size(holder) * len(workers) - total), 0),
        summary=f"{units.size(total)} copied",
        graded_by_rate=False,
    )


def _late_rates(series: list[tuple[Reading, int]]) -> list[float | None]:
    """The latest rates of copying, by step, update and second."""
    (then, before), (now, after) = series[int((1 - thresholds.COPY_RATE_SHARE) * (len(series) - 1))], series[-1]
    spans = (now.steps - then.steps, now.updates - then.updates, now.time - then.time)
    return [max(after - before, 0) / span if span > 0 else None for span in spans]


def _object_bytes(holder: Holder) -> float:
    node = holder.latest
    return min(node.bytes, thresholds.MAX_COPIED_BYTES_PER_OBJECT * node.objects) + sum(
        map(_object_bytes, holder.children.values())
    )
