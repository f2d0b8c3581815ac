"""The moments that are worth a mark on a chart. Most events give totals so far, and the record has only some."""

import itertools
from collections.abc import Iterator

from caulk import units
from caulk.diagnosis.charts.model import Mark
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.heap.sites import line_of
from caulk.record.run import Event

COLLECTION = "garbage collection"
_LEAST_GARBAGE = 1e6


def marks_of(run: RunData) -> tuple[Mark, ...]:
    return tuple(sorted([*_told(run), *_collections(run)], key=lambda mark: mark.seconds))


def _told(run: RunData) -> Iterator[Mark]:
    runs: dict[tuple[int, str], int] = {}
    for event in run.record.events:
        if event.kind == "governor":  # it gives its totals now and then, whether or not it has acted
            key = event.process, event.facts["name"]
            before, runs[key] = runs.get(key, 0), event.facts["runs"]
            if runs[key] == before or key[1] == "look":
                continue
        if event.process in run.processes and (words := _words(event)):
            yield Mark(event.time, *words, event.process, run.builder.site(line_of(event.stack), "Called"))


def _words(event: Event) -> tuple[str, str] | None:
    facts, size = event.facts, units.size(event.facts.get("bytes", 0))
    match event.kind:
        case "collect":
            return COLLECTION, f"gc.collect(), call {units.count(facts['calls'])}: {size} freed so far"
        case "empty_cache":
            return "GPU cache", f"empty_cache(), call {units.count(facts['calls'])}: {size} freed so far"
        case "governor":
            return "governor", f"{facts['name']}, run {units.count(facts['runs'])}: {size} given back so far"
        case "compile":
            return "compile", f"{facts['function']}(), compile {units.count(facts['count'])}"
        case "peak":
            return "peak", f"A peak of {size}"
        case "large":
            return "large allocation", f"{size} was allocated at once"
        case "refused":
            return "failed allocation", f"An allocation of {size} failed"
        case "buffer":
            return "--fix", f"A replay buffer was {facts['outcome']}"
    return None


def _collections(run: RunData) -> Iterator[Mark]:
    """Marks Python's own collections, which make no event but show as a fall in the garbage."""
    calls = run.events("collect")
    for data in run.host_data:
        sizes = data.garbage.holder.total("bytes") if data.garbage else []
        number = data.process.number
        told = [event.time for event in calls if event.process == number]
        moments = zip(itertools.pairwise(data.window.moments), itertools.pairwise(sizes), strict=False)
        for (earlier, census), (before, after) in moments:
            has_fallen = before - after >= max(before / 2, _LEAST_GARBAGE)
            if has_fallen and not any(earlier.time <= time <= census.time for time in told):
                text = f"Garbage fell from {units.size(before)} to {units.size(after)} since the previous heap snapshot"
                yield Mark(census.time, COLLECTION, text, number)
