"""The parts into which a run's growth is measured. No byte is in two of them, and nothing changes them afterwards."""

from dataclasses import dataclass

from caulk.diagnosis.growth.capacity import Bound
from caulk.diagnosis.heap.sites import add
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.trends.fit import Series, Trend
from caulk.record.census import Eviction, Place


@dataclass(frozen=True, eq=False)
class Component:
    """Some of a process's memory through time. A plain one is its free heap, or the remainder."""

    series: Series  # bytes at each census, without set-up's; of a leak under a sawtooth, only the leak's
    trend: Trend


@dataclass(frozen=True, eq=False)
class SiteComponent(Component):
    """Live blocks from one line, that no Python object holds."""

    line: Place


@dataclass(frozen=True, eq=False)
class HolderComponent(Component):
    """What one holder keeps, or the garbage, with the C memory that belongs to it."""

    holder: Holder  # the deepest one that is itself the same objects throughout
    members: tuple[Holder, ...]  # it and those below it, less any that are components themselves
    grows: bool  # in bytes, or in objects that cost more than the census can size; otherwise it only changes
    graph_lines: tuple[Place, ...] = ()
    native_lines: tuple[Place, ...] = ()
    unsampled_bytes: float = 0.0  # of its growth: C memory that is known only as a total
    shares_with: str | None = None  # a bounded buffer that has its items too
    bound: Bound | None = None
    eviction: Eviction | None = None  # code that takes items out of it, if it has no bound

    def figure(self, name: str) -> list[float]:
        """A figure of the censuses' nodes, summed over its members."""
        return add(*(member.own(name) for member in self.members))


@dataclass(frozen=True, eq=False)
class OtherProcesses(Component):
    """All but the judged processes, by the readings."""

    times: Series
