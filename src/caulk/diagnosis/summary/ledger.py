"""Splits measured growth among its causes. What is left over is stated, never spread about."""

import statistics
from collections import Counter

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import add, subtract
from caulk.diagnosis.verdict import Ledger
from caulk.record.run import Reading, Record

OTHER_PROCESSES, OTHER_LIVE = "other processes", "other live memory"


def ledger_of(record: Record, host_data: list[ProcessData], others_kind: str | None) -> Ledger:
    """The ledger of the judged processes. `others_kind` is the cause, if one was found, of the growth outside them."""
    parts: Counter[str] = Counter()
    growth = 0
    for data in concurrent(host_data):
        growth += data.window.judged[-1].resident - data.window.judged[0].resident
        parts.update({name: round(size) for name, size in parts_of(data).items()})
    others = elsewhere(record, host_data)
    if len(others) > 1:
        change = change_elsewhere([size for _, size in others], len(others) - 1)
        parts[others_kind or OTHER_PROCESSES] += change
        growth += change
    ordered = tuple((name, size) for name, size in parts.most_common() if size)
    return Ledger(growth, growth - sum(parts.values()), ordered)


def ledger_from_outside(run: RunData) -> Ledger:
    """The ledger of a run with no probe, by part of the address space."""
    if run.window is None or any(process.python for process in run.record.processes):
        return Ledger()
    return ledger_between(run.window.judged[0], run.window.judged[-1])


def ledger_between(first: Reading, last: Reading) -> Ledger:
    parts: Counter[str] = Counter()
    rest = 0  # the mappings are read at moments of their own, so the growth is their sum too
    for reading, sign in ((first, -1), (last, 1)):
        for mappings in reading.mappings.values():
            parts.update({part: sign * resident for part, (resident, _) in mappings.items()})
        rest += sign * sum(size for number, size in reading.by_process.items() if number not in reading.mappings)
    return Ledger(sum(parts.values()) + rest, rest, tuple(part for part in parts.most_common() if part[1]))


def parts_of(data: ProcessData) -> dict[str, float]:
    return {name: series[-1] for name, series in parts_through(data).items()}


def parts_through(data: ProcessData) -> dict[str, list[float]]:
    """Each part's change since the warm-up, at each judged census."""
    window = data.window

    def changes(series: list[float]) -> list[float]:
        return [value - series[window.start] for value in series[window.start :]]

    parts: dict[str, list[float]] = {}
    for label in data.labels + data.absorbed:
        parts[label.kind] = add(parts.get(label.kind, [0] * len(window.judged)), changes(label.series))
    slack = changes(data.remainder)
    live = changes(subtract([census.resident for census in window.moments], data.remainder))
    if data.slack_is_explained:
        return {**parts, OTHER_LIVE: subtract(add(live, slack), *parts.values())}
    # Slack cannot have changed by more than the allocators had free.
    free = add(data.free_bytes, [-min(census.arena_free for census in window.moments)] * len(window.moments))
    free = free[window.start :]
    return {
        **parts,
        OTHER_LIVE: subtract(live, *parts.values()),
        "allocator slack": [min(max(change, -free[0]), most) for change, most in zip(slack, free, strict=True)],
    }


def concurrent(host_data: list[ProcessData]) -> list[ProcessData]:
    """The processes that were judged for most of the longest window. An idle worker counts among the others."""
    longest = max((data.window for data in host_data), key=lambda window: window.seconds)
    # A driver that takes no steps is judged from before its workers have started.
    stepping = [
        data.window
        for data in host_data
        if data.window.axis != "time" and data.window.seconds >= thresholds.MIN_STEPPING_SHARE * longest.seconds
    ]
    longest = max(stepping, key=lambda window: window.seconds, default=longest)

    def overlap(data: ProcessData) -> float:
        judged = data.window.judged
        return min(judged[-1].time, longest.judged[-1].time) - max(judged[0].time, longest.judged[0].time)

    return [data for data in host_data if overlap(data) >= thresholds.MIN_OVERLAP_SHARE * longest.seconds]


def elsewhere(record: Record, host_data: list[ProcessData]) -> list[tuple[float, int]]:
    """(time, bytes) of all but the judged processes, while every one of those was being judged."""
    host_data = concurrent(host_data)
    start = max(data.window.judged[0].time for data in host_data)
    end = min(data.window.judged[-1].time for data in host_data)
    numbers = [str(data.process.number) for data in host_data]
    return [
        (reading.time, reading.bytes - sum(reading.by_process.get(number, 0) for number in numbers))
        for reading in record.readings
        if start <= reading.time <= end
    ]


def change_elsewhere(sizes: list[int], index: int) -> int:
    """The change from the start to `index`, by the median of the tenth around each, since processes come and go."""
    width = max(len(sizes) // 10, 1)
    first = min(max(index - width // 2, 0), len(sizes) - width)
    return round(statistics.median(sizes[first : first + width]) - statistics.median(sizes[:width]))
