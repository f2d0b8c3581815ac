"""The end of a record, as a run of its own."""

from dataclasses import replace
from typing import Any, TypeVar

from caulk.record.census import Census
from caulk.record.run import Event, Reading, Record

_Timed = TypeVar("_Timed", Reading, Census, Event)
_COUNTS = ("steps", "episodes", "resets", "updates")
_SUMS = {  # the facts that an event gives as totals so far
    "collect": ("calls", "microseconds", "bytes"),
    "empty_cache": ("calls", "microseconds", "bytes", "returns", "waited"),
    "governor": ("runs", "paid", "seconds", "bytes"),
}


def span_of(record: Record, start: float) -> Record:
    """The record from `start` seconds on, with times and counts from there. Its program is still running."""
    before = next((reading for reading in reversed(record.readings) if reading.time <= start), None)
    earlier = {
        (event.process, event.kind, event.facts.get("name"), *event.stack): event
        for event in record.events
        if event.time < start
    }

    def moved(entries: list[_Timed]) -> list[_Timed]:
        kept = []
        for entry in (entry for entry in entries if entry.time >= start):
            names = [name for name in _COUNTS if before and hasattr(entry, name)]
            counts: dict[str, Any] = {name: max(getattr(entry, name) - getattr(before, name), 0) for name in names}
            kept.append(replace(entry, time=entry.time - start, **counts))
        return kept

    def since(event: Event) -> Event:
        last = earlier.get((event.process, event.kind, event.facts.get("name"), *event.stack))
        sums = {name: event.facts[name] - last.facts[name] for name in _SUMS.get(event.kind, ())} if last else {}
        return replace(event, facts=event.facts | sums)

    processes = [
        replace(
            process,
            began=max(process.began - start, 0),
            last_seen=process.last_seen - start,
            census_seconds=process.census_seconds if not before or not before.steps else 0,
        )
        for process in record.processes
        if process.last_seen >= start
    ]
    return Record(
        replace(record.header, seconds=record.header.seconds - start, watched=True, tree_seconds=0.0),
        processes,
        moved(record.readings),
        {number: moved(censuses) for number, censuses in record.censuses.items()},
        record.source_lines,
        [since(event) for event in moved(record.events)],
    )
