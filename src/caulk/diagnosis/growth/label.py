"""What a cause says of some components."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from caulk import units
from caulk.diagnosis.growth.component import Component, HolderComponent, OtherProcesses
from caulk.diagnosis.growth.env_phase import slope_across_evaluations
from caulk.diagnosis.growth.object_store import in_object_store
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.storing import Storing, storing_in
from caulk.diagnosis.heap.sites import add
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import LEAK, Cure, Finding, Inconclusive, Link
from caulk.record.census import Place


@dataclass(frozen=True, eq=False)
class Label:
    """A cause's finding, with the components that it would explain. It is given their rates once it has won them."""

    finding: Finding
    data: ProcessData | None = None  # whose components they are
    components: tuple[Component, ...] = ()  # the one that it is about comes first
    holder: HolderComponent | None = None  # that the finding names
    line: Place | None = None  # likewise
    has_own_evidence: bool = False  # such as events, so that it stands even if it wins no component
    is_silent: bool = False  # it gives no finding
    has_rate: bool = True  # otherwise its finding has its size already, and does not grow
    is_slowing: bool = False
    pace: float | None = None  # its slope, where the series' own would mislead
    inconclusive: Inconclusive | None = None  # why it keeps the run from being called healthy

    @property
    def kind(self) -> str:
        return self.finding.kind

    @property
    def is_leak(self) -> bool:
        return self.finding.severity == LEAK

    @property
    def in_process(self) -> list[Component]:
        return [component for component in self.components if not isinstance(component, OtherProcesses)]

    @property
    def members(self) -> set[Holder]:
        """The holders whose memory it has."""
        return {member for one in self.components if isinstance(one, HolderComponent) for member in one.members}

    @cached_property
    def series(self) -> list[float]:
        """The bytes of its components at each census."""
        nothing = [0.0] * len(self.data.window.moments) if self.data else []
        return add(nothing, *(component.series for component in self.in_process))

    @cached_property
    def slope(self) -> float:
        """Its growth along the window's axis. Components too small to rise alone are fitted together."""
        if self.pace is not None or not self.data:
            return self.pace or 0.0
        if self.components and self.components[0].trend.is_rising:
            onset = self.components[0].trend.onset
            if slope := slope_across_evaluations(self.data.window, self.data.sites, self.line, self.series, onset):
                return slope
        rest = [component.series for component in self.in_process if not component.trend.is_rising]
        together = max(self.data.window.slope(add(*rest)), 0) if rest else 0.0
        return together + sum(component.trend.slope for component in self.in_process)

    @property
    def growth(self) -> float:
        """The bytes that it has grown by, after warm-up or since it began."""
        if not self.data:
            return 0.0
        onset = self.components[0].trend.onset if self.components else None
        return self.slope * (self.data.window.span() if onset is None else self.data.window.xs[-1] - onset)

    @property
    def bytes(self) -> float:
        """What has piled up, or the most that was there if it is given back now and then."""
        if not self.series:
            return 0.0
        return self.series[-1] - min(self.series) if self.finding.accumulates else max(self.series)

    def saying(self, *evidence: str) -> "Label":
        """The same label with more evidence."""
        finding = dataclasses.replace(self.finding, evidence=(*self.finding.evidence, *evidence))
        return dataclasses.replace(self, finding=finding)

    def stored_by(self, storing: Storing) -> "Label":
        return dataclasses.replace(self, finding=storing.told_in(self.finding))

    def cured_by(self, cure: Cure | None) -> "Label":
        return dataclasses.replace(self, finding=dataclasses.replace(self.finding, cure=cure))

    def ending_in(self, bytes_to_come: float | None) -> "Label":
        to_come = None if bytes_to_come is None else round(bytes_to_come)
        return dataclasses.replace(self, finding=dataclasses.replace(self.finding, bytes_to_come=to_come))

    def joined_by(self, components: Sequence[Component]) -> "Label":
        """The same label with memory that comes with its growth, and so ends when that does."""
        joined = dataclasses.replace(self, components=(*self.components, *components))
        to_come = self.finding.bytes_to_come
        return joined.ending_in(to_come * joined.slope / self.slope) if to_come and self.slope else joined


def label_at(
    data: ProcessData,
    components: Sequence[Component],
    kind: str,
    fix: str | None,
    evidence: Sequence[str],
    line: tuple[Place, bool] | None = None,
    path: tuple[Link, ...] = (),
    severity: str = LEAK,
) -> Label:
    """A label on components that the censuses measured. `line` tells too whether it only stores them."""
    place, stored_here = line or (None, False)
    evidence = list(evidence)
    if place and (callers := data.sites.callers[place].most_common(1)):
        evidence.append(f"{place.function}() is called from {data.builder.where(callers[0][0])}.")
    finding = data.builder.finding(
        kind,
        severity,
        data.process,
        evidence,
        fix,
        data.builder.site(place, "Stored" if stored_here else "Allocated"),
        path,
        memory=data.memory,
    )
    label = Label(finding, data, tuple(components), line=place)
    # Where censuses fall on teeth that are as high as the growth, its two halves cannot be compared.
    is_under_teeth = any(one.trend.is_rising and one.trend.swing >= one.trend.growth / 2 for one in components[:1])
    return dataclasses.replace(label, is_slowing=not is_under_teeth and data.window.is_slowing(label.series))


def label_holder(
    data: ProcessData,
    holder: HolderComponent,
    kind: str,
    fix: str | None,
    evidence: Sequence[str],
    severity: str = LEAK,
) -> Label:
    """A label on one holder's growth, with its line, its path and its end."""
    evidence = list(evidence)
    if holder.shares_with:
        evidence.append(f"It keeps the items of {holder.shares_with}, so eviction there will free nothing.")
    if holder.unsampled_bytes:
        evidence.append(f"C memory that no Python object accounts for grew by {units.size(holder.unsampled_bytes)}.")
    to_come = holder.bound and holder.bound.bytes_to_come
    if stored := in_object_store(data, holder):
        evidence.append(stored.evidence)
        to_come = to_come if kind == "filling" else stored.room
    label = label_at(data, [holder], kind, fix, evidence, data.line_of(holder), data.path_to(holder), severity)
    return dataclasses.replace(label, holder=holder).stored_by(storing_in(data, holder)).ending_in(to_come)
