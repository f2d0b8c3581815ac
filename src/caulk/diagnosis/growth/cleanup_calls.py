"""The program's calls of gc.collect() and empty_cache(), summed by line."""

from dataclasses import dataclass

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.finding_builder import FindingBuilder
from caulk.diagnosis.heap.sites import line_of
from caulk.record.census import Place
from caulk.record.run import Event, Process

COLLECT, EMPTY_CACHE = "gc.collect()", "empty_cache()"
_CALLS = {"collect": COLLECT, "empty_cache": EMPTY_CACHE}


@dataclass(frozen=True)
class CleanupCalls:
    """The calls of one function from one line, in all processes."""

    call: str
    line: Place | None
    library_call: Place | None  # where a library makes the call for the user's line
    processes: tuple[Process, ...]
    calls: int
    most_calls: int  # in one process
    seconds: float
    share: float  # of the time that those processes ran
    freed: int
    freed_later: int  # the first call frees what the imports left
    steps: int  # from its first call to its last
    returns: int  # the times that a GPU's pool took the bytes back
    waited: float  # seconds, until it did

    @property
    def freed_each(self) -> float:
        return self.freed_later / max(self.calls - 1, 1)

    @property
    def is_frequent(self) -> bool:
        return self.most_calls >= thresholds.MIN_CLEANUP_CALLS

    @property
    def is_useful(self) -> bool:
        """Whether they free enough for a reference cycle to be the reason for them."""
        least = max(thresholds.USEFUL_COLLECTION_BYTES * self.calls, thresholds.USEFUL_COLLECTIONS_BYTES)
        return self.call == COLLECT and self.is_frequent and self.freed_later >= least

    def account(self, builder: FindingBuilder) -> str:
        where = f" at {builder.where(self.line)}" if self.line else ""
        return (
            f"{self.call}{where} was called {units.count(self.calls)} times, took {units.duration(self.seconds)} "
            f"({self.share:.1%} of the run) and freed {units.size(self.freed)}."
        )


def find_cleanup_calls(builder: FindingBuilder) -> list[CleanupCalls]:
    """The costliest first."""
    by_line: dict[tuple[str, Place | None], dict[tuple[object, ...], list[Event]]] = {}
    for event in builder.record.events:
        if event.kind in _CALLS and event.process in builder.processes:
            stacks = by_line.setdefault((_CALLS[event.kind], line_of(event.stack)), {})
            stacks.setdefault((event.process, *event.stack), []).append(event)
    found = [_summed(builder, call, line, list(stacks.values())) for (call, line), stacks in by_line.items()]
    return sorted(found, key=lambda calls: -calls.seconds)


def _summed(builder: FindingBuilder, call: str, line: Place | None, series: list[list[Event]]) -> CleanupCalls:
    """`series` has the events of each process and stack. The figures in each include those before it."""

    def total(fact: str) -> int:
        return sum(int(events[-1].facts.get(fact, 0)) for events in series)

    processes = tuple(builder.processes[number] for number in dict.fromkeys(events[0].process for events in series))
    lives, seconds = sum(process.last_seen - process.began for process in processes), total("microseconds") / 1e6
    callers = (place for place in series[-1][-1].stack[:1] if not place.user)
    return CleanupCalls(
        call=call,
        line=line,
        library_call=next((caller for caller in callers if caller != line), None),
        processes=processes,
        calls=total("calls"),
        most_calls=max(events[-1].facts["calls"] for events in series),
        seconds=seconds,
        share=min(seconds / max(lives, builder.record.header.seconds, 1e-9), 1),
        freed=total("bytes"),
        freed_later=total("bytes") - sum(events[0].facts["bytes"] for events in series),
        steps=max(events[-1].steps - events[0].steps for events in series),
        returns=total("returns"),
        waited=total("waited") / 1e6,
    )
