"""How one record's memory went through time, as plain values. The verdict says what it means."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

from caulk.diagnosis.verdict import Forecast, Memory, Site


@dataclass(frozen=True)
class Series:
    seconds: tuple[float, ...] = ()
    values: tuple[int, ...] = ()

    @classmethod
    def of(cls, points: Sequence[tuple[float, float]]) -> "Series":
        return cls(tuple(time for time, _ in points), tuple(round(value) for _, value in points))

    def at(self, time: float) -> int:
        """The value at that time: straight between the points, and level beyond the ends."""
        index = bisect.bisect_right(self.seconds, time)
        if not 0 < index < len(self.seconds):
            return self.values[min(index, len(self.values) - 1)] if self.values else 0
        (start, end), (low, high) = self.seconds[index - 1 : index + 1], self.values[index - 1 : index + 1]
        return round(low + (high - low) * (time - start) / (end - start))

    def thinned(self, most: int) -> "Series":
        """Keeps its ends, and the lowest and the highest point of each stretch, so that no peak is lost."""
        count = len(self.values)
        if count <= most:
            return self
        kept, width = {0, count - 1}, -(-count // max(most // 2 - 1, 1))
        for start in range(0, count, width):
            stretch = self.values[start : start + width]
            kept |= {start + stretch.index(min(stretch)), start + stretch.index(max(stretch))}
        return Series.of([(self.seconds[index], self.values[index]) for index in sorted(kept)])


@dataclass(frozen=True)
class Stack:
    """A ledger through time. Each part is its change since the warm-up, and ends at the ledger's figure."""

    seconds: tuple[float, ...]
    base: int  # the memory at the end of the warm-up
    parts: tuple[tuple[str, tuple[int, ...]], ...]  # the last is what is unexplained


@dataclass(frozen=True)
class Outlook:
    forecast: Forecast
    ceiling: int | None  # where this memory meets the limit: below it, if others use the same memory
    course: Series  # empty if nothing grows


@dataclass(frozen=True)
class Branch:
    """A holder, with all that is below it."""

    step: str  # those from a root down add up to a holder's path
    what: str
    bytes: int
    growth: int | None  # since the warm-up; None if the process was not judged
    kind: str | None  # of the finding that it is the culprit of
    children: tuple["Branch", ...]

    @property
    def name(self) -> str:
        return self.step.strip(": ") or "the script's globals"


@dataclass(frozen=True)
class Holders:
    """The holder tree of one process, in one memory."""

    process: str
    memory: Memory
    seconds: float  # of the census
    roots: tuple[Branch, ...]


@dataclass(frozen=True)
class View:
    """The whole run, one process or one device."""

    name: str
    total: Series
    stack: Stack | None = None
    outlook: Outlook | None = None
    holders: tuple[Holders, ...] = ()
    pid: int | None = None
    number: int | None = None  # of its process in the record
    memory: Memory | None = None  # of its device
    measure: str = "measured"  # what `total` is


@dataclass(frozen=True)
class Mark:
    seconds: float
    kind: str
    text: str
    process: int  # its number
    site: Site | None = None


@dataclass(frozen=True)
class Trace:
    """One finding's own curve, with its processes added up."""

    fingerprint: str
    memory: Memory
    measure: str
    series: Series
    is_count: bool = False  # of handles, and not bytes
    is_own: bool = True  # false if it has none, and this is the memory around it


@dataclass(frozen=True)
class History:
    name: str  # tells it from the run's other records
    program: str
    caulk_version: str
    started: float  # seconds since the epoch, as is the heartbeat
    heartbeat: float
    steps: Series  # empty if none was seen
    whole: View
    processes: tuple[View, ...]
    devices: tuple[View, ...]
    traces: tuple[Trace, ...]
    marks: tuple[Mark, ...]
