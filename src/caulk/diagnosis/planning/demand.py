"""What a run takes of each memory now, and what in that grows."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.capacity import shape_of
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.resolve.resolution import Resolution, finding_of
from caulk.diagnosis.verdict import HOST, Device, Verdict
from caulk.diagnosis.waste.spike import peak_totals
from caulk.record.census import EACH_ROUND
from caulk.record.run import Reading

BUFFER, LEAK, UNSURE = "buffer", "leak", "unsure"
FREE_IN_POOL, FREE_IN_HEAP = "the pool's free part", "free heap between the items"  # names in the JSON


@dataclass(frozen=True)
class Growth:
    """One thing that grows. An UNSURE one may stop at once, or go on to its end."""

    sort: str  # BUFFER, LEAK or UNSURE
    name: str
    pid: int
    bytes: int  # so far
    per_step: float | None
    per_second: float | None  # with neither rate, all that is to come may come at once
    to_come: int | None = None  # if it has an end
    capacity: int | None = None
    is_preallocated: bool = False


@dataclass(frozen=True)
class Demand:
    """One memory at the end of the evidence. `level` is its usual size then, with all the growths so far."""

    memory: str
    level: int
    steps: int
    seconds: float
    growths: tuple[Growth, ...]
    spike: int  # the most that training has taken above its level
    peak: int  # of the whole run so far, set-up included
    workers: int = 0  # the part of the level that is in other processes than the largest, less their growths
    processes: int = 1
    drift: int = 0  # what the level has gained after warm-up that no growth explains
    explained: int = 0  # and what they do explain
    total: int | None = None  # a card's size
    has_yet_to_learn: bool = False
    has_evaluated: bool = False


def demands_of(resolution: Resolution, verdict: Verdict, then: Reading | None) -> tuple[Demand, ...]:
    """The host's and each GPU's. There is none if too little was seen. `then` is the reading at the evidence's end."""
    run = resolution.run
    if then is None or run.window is None:
        return ()
    labels = [label for label in (*resolution.labels, *resolution.minor) if not label.is_silent]
    growths = [(label.finding.memory, growth) for label in labels if (growth := _growth_of(label, resolution))]
    on_host = [growth for memory, growth in growths if memory == HOST]
    on_host += [growth for data in run.host_data for growth in _unwritten(data, labels)]
    host = _of_the_host(run, verdict, then, tuple(on_host))
    cards = (
        _of_a_card(
            host, device, tuple(growth for memory, growth in growths if memory.card == (device.uuid or device.memory))
        )
        for device in verdict.devices
    )
    return (host, *cards)


def _growth_of(label: Label, resolution: Resolution) -> Growth | None:
    finding, holder = finding_of(label), label.holder
    if not finding.accumulates or finding.bytes_per_second <= 0:
        return None
    if holder and holder.eviction and holder.eviction.when == EACH_ROUND and not label.is_leak:
        return None  # the readings have its teeth
    if finding.kind == "fragmentation" and finding.memory != HOST:
        # A card's level leaves them out, and torch gives them back if it can when the card is full.
        rates = finding.bytes_per_step, finding.bytes_per_second
        return Growth(UNSURE, FREE_IN_POOL, finding.pids[0], 0, *rates, finding.bytes_to_come)
    if finding.bytes_to_come is not None and (not label.is_leak or finding.kind == "fragmentation"):
        sort = BUFFER
    elif label.is_slowing or (label in resolution.minor and not _gains_items(label)):
        return None  # it is a part of the drift
    else:
        sort = LEAK if label.is_leak else UNSURE
    return Growth(
        sort,
        _name_of(label),
        finding.pids[0],
        finding.bytes,
        finding.bytes_per_step,
        finding.bytes_per_second,
        finding.bytes_to_come,
        finding.capacity,
        finding.is_preallocated,
    )


def _gains_items(label: Label) -> bool:
    """Items are counted exactly, so even a small growth in them can be trusted."""
    return bool(label.data and label.holder and label.data.window.change(label.holder.holder.own("items")) > 0)


def _name_of(label: Label) -> str:
    finding, name = label.finding, paths.variable(label.holder.holder) if label.holder else ""
    if finding.kind == "fragmentation":
        return FREE_IN_HEAP
    return name or (f"{finding.kind} from {finding.site.file}:{finding.site.line}" if finding.site else finding.kind)


def _unwritten(data: ProcessData, labels: Sequence[Label]) -> Iterator[Growth]:
    """Arrays that have pages yet to be written, and have filled too little for a finding."""
    labelled = {member for label in labels if label.data is data for member in label.members}
    steps = data.window.moments[-1].steps
    for holder in data.tree.everything():
        node = holder.nodes[-1]
        if not node or holder in labelled or node.reserved < thresholds.MIN_PLANNED_ARRAY_BYTES:
            continue
        has_grown = node.bytes > min(seen.bytes for seen in holder.nodes if seen)
        if node.detail and (has_grown or not data.process.forked):  # a forked worker shares its parent's
            rows = (shape_of(holder) or (None,))[0]
            per_step = (node.bytes + node.reserved) / rows if rows and steps else None
            sort = (
                BUFFER
                if has_grown or (per_step and node.bytes >= per_step * steps / thresholds.MOST_ENVS_PER_ROW)
                else UNSURE
            )
            yield Growth(sort, paths.variable(holder), data.process.pid, 0, per_step, None, node.reserved, rows, True)


def _of_the_host(run: RunData, verdict: Verdict, then: Reading, growths: tuple[Growth, ...]) -> Demand:
    assert run.window
    start = min((data.window.judged[0].time for data in run.host_data), default=run.window.judged[0].time)
    readings = [reading for reading in run.record.readings if start <= reading.time <= then.time and reading.bytes]
    readings = readings or [then]

    def grown_since(steps: int, time: float) -> float:
        by_rate = (
            growth.per_step * (then.steps - steps) if growth.per_step else (growth.per_second or 0) * (then.time - time)
            for growth in growths
        )
        return sum(min(size, growth.bytes) for size, growth in zip(by_rate, growths, strict=True))

    levels = [reading.bytes + grown_since(reading.steps, reading.time) for reading in readings]
    quarter = max(len(levels) // 4, 1)
    level = statistics.median(levels[-quarter:])
    peaks = [
        size + grown_since(event.steps, event.time)
        for event, size in peak_totals(run)
        if event.steps and event.time <= then.time
    ]
    main = max(then.by_process, key=then.by_process.__getitem__, default="")
    main_pid = run.processes[int(main)].pid if main and int(main) in run.processes else 0
    in_workers = sum(growth.bytes for growth in growths if growth.pid != main_pid)
    return Demand(
        HOST.name,
        round(level),
        then.steps,
        then.time,
        growths,
        spike=round(max(*levels, *peaks, level) - level),
        peak=verdict.peak_bytes or 0,
        workers=max(then.bytes - then.by_process.get(main, then.bytes) - in_workers, 0),
        processes=len(then.by_process),
        drift=round(max(level - statistics.median(levels[:quarter]), 0)),
        explained=round(grown_since(readings[0].steps, readings[0].time)),
        has_yet_to_learn=run.has_yet_to_learn,
        has_evaluated=any(data.window.moments[-1].evaluation_steps for data in run.host_data),
    )


def _of_a_card(host: Demand, device: Device, growths: tuple[Growth, ...]) -> Demand:
    """What is in use counts, with the contexts. A pool gives the rest back, or was never needed, when room is short."""
    level = spike = 0
    for use in device.processes:
        in_use = use.in_use_bytes or 0
        level += in_use + max(use.outside_pool_bytes or 0, (use.driver_bytes or 0) - (use.pool_bytes or in_use))
        spike += max((use.peak_bytes or 0) - in_use, 0)
    return dataclasses.replace(
        host,
        memory=device.memory,
        level=level,
        growths=growths,
        spike=spike,
        peak=level + spike,
        workers=0,
        processes=len(device.processes),
        drift=0,
        total=device.total_bytes,
    )
