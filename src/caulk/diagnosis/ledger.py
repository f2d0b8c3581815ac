"""Splits measured growth among its causes. What is left over is stated, never spread about."""

import bisect
import statistics
from collections import Counter

from caulk.diagnosis.case import Case
from caulk.diagnosis.causes.fragmentation import free_bytes
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.lines import add, subtract
from caulk.diagnosis.verdict import Ledger
from caulk.record.run import Record, Sample

OTHER_PROCESSES, OTHER_LIVE = "other processes", "other live memory"


def ledger_of(record: Record, cases: list[Case], others_kind: str | None) -> Ledger:
    """`others_kind` is the cause, if one was found, of the growth outside the judged processes."""
    parts: Counter[str] = Counter()
    growth = 0
    for case in concurrent(cases):
        growth += case.window.judged[-1].resident - case.window.judged[0].resident
        parts.update({name: round(size) for name, size in parts_of(case).items()})
    others = elsewhere(record, cases)
    if len(others) > 1:
        change = change_elsewhere([size for _, size in others], len(others) - 1)
        parts[others_kind or OTHER_PROCESSES] += change
        growth += change
    ordered = tuple((name, size) for name, size in parts.most_common() if size)
    return Ledger(growth, growth - sum(parts.values()), ordered)


def ledger_from_outside(inquiry: Inquiry) -> Ledger:
    """By part of the address space, for a run with no probe."""
    if inquiry.timeline is None or any(process.python for process in inquiry.record.processes):
        return Ledger()
    return ledger_between(inquiry.timeline.samples[0], inquiry.timeline.samples[-1])


def ledger_between(first: Sample, last: Sample) -> Ledger:
    parts: Counter[str] = Counter()
    rest = 0  # the mappings are read at moments of their own, so the growth is their sum too
    for sample, sign in ((first, -1), (last, 1)):
        for mappings in sample.mappings.values():
            parts.update({part: sign * resident for part, (resident, _) in mappings.items()})
        rest += sign * sum(size for number, size in sample.by_process.items() if number not in sample.mappings)
    return Ledger(sum(parts.values()) + rest, rest, tuple(part for part in parts.most_common() if part[1]))


def parts_of(case: Case) -> dict[str, float]:
    return {name: series[-1] for name, series in parts_through(case).items()}


def parts_through(case: Case) -> dict[str, list[float]]:
    """Each part's change since the warm-up, at each judged census."""
    window = case.window

    def changes(series: list[float]) -> list[float]:
        return [value - series[window.start] for value in series[window.start :]]

    parts: dict[str, list[float]] = {}
    for claim in case.claims + case.absorbed:
        parts[claim.kind] = add(parts.get(claim.kind, [0] * len(window.judged)), changes(claim.series))
    slack = changes(case.remainder)
    live = changes(subtract([census.resident for census in window.censuses], case.remainder))
    if case.slack_is_claimed:
        return {**parts, OTHER_LIVE: subtract(add(live, slack), *parts.values())}
    # Slack cannot have changed by more than the allocators had free.
    free = add(free_bytes(case), [-min(census.arena_free for census in window.censuses)] * len(window.censuses))
    free = free[window.start :]
    return {
        **parts,
        OTHER_LIVE: subtract(live, *parts.values()),
        "allocator slack": [min(max(change, -free[0]), most) for change, most in zip(slack, free, strict=True)],
    }


def concurrent(cases: list[Case]) -> list[Case]:
    """Those judged for most of the longest window. A worker that has gone idle counts among the other processes."""
    longest = max((case.window for case in cases), key=lambda window: window.seconds)
    # A driver that takes no steps is judged from before its workers have started.
    stepping = [
        case.window for case in cases if case.window.axis == "steps" and case.window.seconds >= longest.seconds / 4
    ]
    longest = max(stepping, key=lambda window: window.seconds, default=longest)

    def overlap(case: Case) -> float:
        judged = case.window.judged
        return min(judged[-1].time, longest.judged[-1].time) - max(judged[0].time, longest.judged[0].time)

    return [case for case in cases if overlap(case) >= longest.seconds / 2]


def elsewhere(record: Record, cases: list[Case]) -> list[tuple[float, int]]:
    """(time, bytes) of all but the judged processes, while every one of those was being judged."""
    cases = concurrent(cases)
    start = max(case.window.judged[0].time for case in cases)
    end = min(case.window.judged[-1].time for case in cases)
    numbers = [str(case.window.process.number) for case in cases]
    return [
        (sample.time, sample.bytes - sum(sample.by_process.get(number, 0) for number in numbers))
        for sample in record.samples
        if start <= sample.time <= end
    ]


def change_elsewhere(sizes: list[int], index: int) -> int:
    """Since the start, by the median of the tenth around each end, since other processes come and go."""
    width = max(len(sizes) // 10, 1)
    first = min(max(index - width // 2, 0), len(sizes) - width)
    return round(statistics.median(sizes[first : first + width]) - statistics.median(sizes[:width]))


def sample_at(record: Record, time: float) -> Sample:
    index = bisect.bisect_right(record.samples, time, key=lambda sample: sample.time)
    return record.samples[max(index - 1, 0)]
