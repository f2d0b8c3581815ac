"""A short peak far above the baseline. The probe tells of each as it ends (native/hooks/spikes.c)."""

import bisect
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import line_of
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.verdict import NOTE, WASTE, Finding
from caulk.record.census import Place
from caulk.record.run import Event, Reading

# By what the line calls, never by what its variables are called.
_FIXES = {
    r"\b(dumps?|save|savez|savez_compressed|save_replay_buffer)\(": (
        "Saving copies the data first. Write each array with np.save, in chunks, or with pickle's protocol=5."
    ),
    r"\b(shuffle|permutation|randperm)\(|(?<![\w.])(?P<name>[\w.]+) = (?P=name)\[\w+\]": (
        "Shuffle the indices and gather one batch at a time, or shuffle in place."
    ),
    r"\b([hvd]?stack|concatenate|concat|cat)\(": (
        "The parts and their join are alive together. Write into one preallocated array, or pass on chunks."
    ),
    r"\b(astype|to|clone|copy|deepcopy|float)\(": (
        "The original and its copy are alive together. Allocate it directly in its final dtype and place."
    ),
    "": "Work on it in chunks or in place, so that less is alive at once, or write it out as it is made.",
}


class _Spike(NamedTuple):
    height: float
    base: Reading  # the tree with this process at its baseline
    event: Event


def peak_totals(run: RunData) -> Iterator[tuple[Event, int]]:
    """Each peak with the run's size at it, which the readings may have missed."""
    for event in run.events("peak"):
        if near := _around(run, event, -1, 1):
            reading = min(near, key=lambda reading: abs(reading.time - event.time))
            yield event, reading.bytes + max(event.facts["bytes"] - reading.by_process[str(event.process)], 0)


def examine(resolution: Resolution) -> Iterator[Finding]:
    run = resolution.run
    by_line: dict[Place | None, list[_Spike]] = {}
    for event in run.events("peak"):
        if spike := _spike(run, event):
            by_line.setdefault(_line(spike), []).append(spike)
    leaks = {label.line for label in resolution.labels if label.line and label.is_leak}
    leaks |= set(_lines_of_garbage(run))
    for line, spikes in by_line.items():
        height, base, event = max(spikes, key=lambda spike: spike.height - spike.base.headroom)
        near = base.limit - base.headroom + height >= thresholds.SPIKE_NEAR_LIMIT_SHARE * base.limit
        if line in leaks or (line is None and not near):
            continue
        left = base.headroom - height
        margin = f"leaving {units.size(left)} of" if left > 0 else f"which is {units.size(-left)} over"
        evidence = (
            f"Memory rose from {units.size(base.bytes)} to {units.size(base.bytes + height)} for a moment, "
            f"{_when(run, event)}, {margin} the {units.limit(base.limit, base.limit_source)} limit."
        )
        process, site = run.processes[event.process], run.builder.site(line)
        code = f"{site.source} {site.function}(" if site and line and not line.user else site.source if site else ""
        fix = next(fix for pattern, fix in _FIXES.items() if re.search(pattern, code))
        severity, summary = WASTE if near else NOTE, f"+{units.size(height)} at the peak"
        yield run.builder.finding("spike", severity, process, [evidence], fix, site, (), height, summary)


def _lines_of_garbage(run: RunData) -> Iterator[Place]:
    """Those of large heaps of garbage, whose peaks come from the wait for a collection."""
    for data in run.host_data:
        if data.garbage and max(data.garbage.series) >= thresholds.MIN_WAITING_GARBAGE_BYTES:
            yield from (line for line, _ in filter(None, [data.line_of(data.garbage)]))


def _when(run: RunData, event: Event) -> str:
    if event.steps:
        return f"near step {units.count(event.steps)}"
    trains_later = run.window and run.window.axis != "time" and not event.updates
    return "at set-up" if trains_later else f"after {units.duration(event.time)}"


def _around(run: RunData, event: Event, start: float, end: float) -> list[Reading]:
    readings = run.record.readings
    low, high = (
        bisect.bisect(readings, event.time + offset, key=lambda reading: reading.time) for offset in (start, end)
    )
    return [reading for reading in readings[max(low - 1, 0) : high + 1] if reading.by_process.get(str(event.process))]


def _spike(run: RunData, event: Event) -> _Spike | None:
    """The spike at a peak, if it is one.

    Saving a large buffer takes seconds, so the baseline is looked for at several distances.
    """
    process = run.processes[event.process]
    life = process.last_seen - process.began
    short = max(thresholds.SHORT_PEAK_SHARE * life, thresholds.SHORT_PEAK_SECONDS)
    found = (
        _within(run, event, times * short, times > 1) for times in (1, 2, 3) if times == 1 or times * short < life / 2
    )
    return max(filter(None, found), key=lambda spike: spike.height, default=None)


def _within(run: RunData, event: Event, short: float, must_fall: bool) -> _Spike | None:
    """The spike over the baseline `short` seconds around the peak.

    The baseline is the higher of the levels before and after, so neither a new buffer nor a freed one passes.
    """

    def size(reading: Reading) -> int:
        return reading.by_process[str(event.process)]

    before = [reading for reading in _around(run, event, -short, 0) if reading.time < event.time]
    after = [reading for reading in _around(run, event, 0, short) if reading.time > event.time][
        :-1
    ]  # it may be exiting
    if not before or (must_fall and len(after) < thresholds.MIN_READINGS_AFTER_PEAK):
        return None
    base = max((min(side, key=size) for side in (before, after) if side), key=size)
    height = event.facts["bytes"] - size(base)
    if (
        not after or size(base) - min(map(size, after)) > thresholds.RAMP_SHARE * height
    ):  # a long ramp that is freed at last is no spike
        earlier = min(map(size, _around(run, event, -2 * short, -short)), default=size(base))
        if size(base) - earlier > thresholds.RAMP_SHARE * height:
            return None
    return (
        _Spike(height, base, event)
        if height >= max(thresholds.MIN_SPIKE_BYTES, thresholds.MIN_SPIKE_SHARE * size(base))
        else None
    )


def _line(spike: _Spike) -> Place | None:
    """Of the lines with enough live at the peak, the one whose blocks are the newest."""
    sizes: Counter[Place] = Counter()
    ages: Counter[Place] = Counter()
    for size, age, stack in spike.event.facts["lines"]:
        if line := line_of([Place(*place) for place in stack]):
            sizes[line] += size
            ages[line] += size * age
    large = [line for line in sizes if sizes[line] >= thresholds.MIN_SPIKE_LINE_SHARE * spike.height]
    return min(large, key=lambda line: ages[line] / sizes[line], default=None)
