"""Splits measured growth among its causes. What is left over is stated, never spread about."""

import bisect
import statistics
from collections import Counter

from caulk.diagnosis.case import Case
from caulk.diagnosis.causes.fragmentation import free_bytes
from caulk.diagnosis.lines import add, subtract
from caulk.diagnosis.verdict import Ledger
from caulk.record.run import Record, Sample

OTHER_PROCESSES = "other processes"


def ledger_of(record: Record, cases: list[Case]) -> Ledger:
    if not cases:
        return Ledger()
    parts: Counter[str] = Counter()
    growth = 0
    for case in cases:
        growth += case.window.judged[-1].resident - case.window.judged[0].resident
        parts.update({name: round(size) for name, size in _parts(case).items()})
    others = elsewhere(record, cases)
    if len(others) > 1:
        ends = max(len(others) // 10, 1)
        sizes = [size for _, size in others]
        parts[OTHER_PROCESSES] = round(statistics.median(sizes[-ends:]) - statistics.median(sizes[:ends]))
        growth += parts[OTHER_PROCESSES]
    ordered = tuple((name, size) for name, size in parts.most_common() if size)
    return Ledger(growth, growth - sum(parts.values()), ordered)


def _parts(case: Case) -> dict[str, float]:
    window = case.window
    parts: dict[str, float] = {}
    for claim in case.claims:
        parts[claim.kind] = parts.get(claim.kind, 0) + window.change(claim.series)
    slack = window.change(case.remainder)
    live = window.change(subtract([census.resident for census in window.censuses], case.remainder))
    if case.slack_is_claimed:
        return {**parts, "other live memory": live + slack - sum(parts.values())}
    # Slack cannot have changed by more than the allocators had free.
    free = add(free_bytes(case), [-min(census.arena_free for census in window.censuses)] * len(window.censuses))
    return {
        **parts,
        "other live memory": live - sum(parts.values()),
        "allocator slack": min(max(slack, -free[window.start]), free[-1]),
    }


def elsewhere(record: Record, cases: list[Case]) -> list[tuple[float, int]]:
    """(time, bytes) of all but the judged processes, while every one of those was being judged."""
    start = max(case.window.judged[0].time for case in cases)
    end = min(case.window.judged[-1].time for case in cases)
    numbers = [str(case.window.process.number) for case in cases]
    return [
        (sample.time, sample.bytes - sum(sample.by_process.get(number, 0) for number in numbers))
        for sample in record.samples
        if start <= sample.time <= end
    ]


def sample_at(record: Record, time: float) -> Sample:
    index = bisect.bisect_right(record.samples, time, key=lambda sample: sample.time)
    return record.samples[max(index - 1, 0)]
