"""The workers of a RecycledEnv. What grows in them is bounded, as long as episodes end."""

from typing import NamedTuple

from caulk.record.run import Process, Record


class RecycledWorker(NamedTuple):
    process: Process
    max_growth: int
    since: float  # the end of its first reset, from which its growth counts


def recycled_workers(record: Record) -> list[RecycledWorker]:
    """None if no env was reset in the second half of the steps, since only a reset replaces a worker."""
    processes = {process.number: process for process in record.processes}
    events = [event for event in record.events if event.kind == "recycled" and event.process in processes]
    if not events or not record.readings:
        return []
    last = record.readings[-1]
    middle = next(reading for reading in record.readings if 2 * reading.steps >= last.steps)
    if (last.resets, last.episodes) == (middle.resets, middle.episodes):
        return []
    return [RecycledWorker(processes[event.process], int(event.facts["max_growth"]), event.time) for event in events]
