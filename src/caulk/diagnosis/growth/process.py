"""One process's growth in one memory, as the causes see it, and the labels that they put on it."""

import dataclasses
from dataclasses import dataclass, field

from caulk.diagnosis.growth.env_phase import with_occasion
from caulk.diagnosis.growth.finding_builder import FindingBuilder
from caulk.diagnosis.growth.growers import Grower, find_growers
from caulk.diagnosis.growth.native_owners import attach_to_any_graph, attach_unheld, garbage_of, remainder
from caulk.diagnosis.growth.shared_items import move_shared
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import AllocationSites, add
from caulk.diagnosis.heap.tree import Holder, build_tree
from caulk.diagnosis.trends.window import CensusWindow
from caulk.diagnosis.verdict import HOST, LEAK, Finding, Link, Memory
from caulk.record.census import Place
from caulk.record.run import Process


@dataclass(eq=False)
class Label:
    """Growth that a cause has explained."""

    kind: str
    series: list[float]  # what the ledger charges to it
    slope: float
    fix: str | None
    evidence: list[str] = field(default_factory=list)
    line: tuple[Place, bool] | None = None
    path: tuple[Link, ...] = ()
    grower: Grower | None = None
    bytes_to_come: float | None = None
    severity: str = LEAK
    accumulates: bool = True
    slowing: bool = False
    governed: str = ""  # if the governor holds it down, a summary

    def add_growth(self, series: list[float], slope: float) -> None:
        """Adds memory that comes with this growth, and so ends when it does."""
        if self.bytes_to_come:
            self.bytes_to_come *= 1 + slope / self.slope
        self.series, self.slope = add(self.series, series), self.slope + slope


class ProcessData:
    def __init__(self, process: Process, window: CensusWindow, builder: FindingBuilder, memory: Memory = HOST) -> None:
        self.window, self.builder, self.memory, self.record = window, builder, memory, builder.record
        self.process = process
        self.tree = build_tree(window.moments)
        self.sites = AllocationSites(window, self.tree)
        self.growers = find_growers(window, self.tree)  # each cause removes those that it explains
        self.garbage = garbage_of(self.tree, self.sites)
        taken = self.garbage.native_lines if self.garbage else []
        sources = builder.record.source_lines
        self.loose_lines = attach_unheld(window, self.tree, self.sites, self.growers, taken, sources)
        if memory != HOST:
            attach_to_any_graph(window, self.tree, self.sites, self.growers, self.loose_lines)
        move_shared(window, self.tree, self.sites, self.growers)
        self.remainder = remainder(window, self.tree, self.sites)
        self.labels: list[Label] = []
        self.absorbed: list[Label] = []  # in the ledger like the labels, but with findings of their own
        self.slack_is_explained = False

    @property
    def free_bytes(self) -> list[float]:
        """What malloc and Python's own allocator hold and have not handed out, resident or not."""
        return [max(census.malloc_free, 0) + census.arena_free for census in self.window.moments]

    def below(self, grower: Grower) -> list[Holder]:
        """The way down from the grower to where most of its growth is."""
        return paths.heaviest_below(self.window, grower.holder, grower.members)

    def label_grower(self, grower: Grower, kind: str, fix: str | None, evidence: list[str]) -> Label:
        """Takes the grower off the list, and labels its growth with this kind."""
        self.growers.remove(grower)
        if grower.shares_with:
            evidence = [*evidence, f"It keeps the items of {grower.shares_with}, so eviction there will free nothing."]
        series = grower.series(self.sites)
        trend = self.window.rise(series, 0)
        label = Label(
            kind,
            series,
            trend.slope if trend else self.window.slope(series),
            fix,
            evidence,
            line=self.sites.blame(grower.members, grower.graph_lines + grower.native_lines),
            path=paths.path_of(grower.holder, self.below(grower)),
            grower=grower,
            slowing=self.window.is_slowing(series),
        )
        self.labels.append(label)
        return label

    def absorb(self, kind: str, growers: list[Grower], lines: list[Place], with_slack: bool) -> Label:
        """Takes the memory that goes with a finding made from other evidence, so that no other cause labels it."""
        parts = [grower.series(self.sites) for grower in growers] + [self.sites.unheld[line] for line in lines]
        if with_slack and not self.slack_is_explained and self.window.rise(self.remainder, 0):
            parts.append([value - self.remainder[self.window.start] for value in self.remainder])
            self.slack_is_explained = True
        self.growers[:] = [grower for grower in self.growers if grower not in growers]
        self.loose_lines[:] = [line for line in self.loose_lines if line not in lines]
        series = add([0] * len(self.window.moments), *parts)
        label = Label(kind, series, max(self.window.slope(series), 0), None)
        self.absorbed.append(label)
        return label

    def with_rates(self, finding: Finding, label: Label) -> Finding:
        return dataclasses.replace(
            finding,
            bytes=round(label.series[-1] - min(label.series) if label.accumulates else max(label.series)),
            bytes_per_step=self.window.per("steps", label.slope),
            bytes_per_update=self.window.per("updates", label.slope),
            bytes_per_second=self.window.per("time", label.slope) or 0.0,
            curves=(tuple(zip((census.time for census in self.window.moments), label.series, strict=True)),),
        )

    def finding(self, label: Label) -> Finding:
        line, stored_here = label.line or (None, False)
        callers = self.sites.callers[line].most_common(1) if line else []
        finding = self.builder.finding(
            label.kind,
            label.severity,
            self.process,
            [*label.evidence, *(f"Called from {self.builder.where(caller)}." for caller, _ in callers)],
            label.fix,
            self.builder.site(line, "Stored" if stored_here else "Allocated"),
            label.path,
            memory=self.memory,
        )
        to_come = None if label.bytes_to_come is None else round(label.bytes_to_come)
        finding = dataclasses.replace(finding, bytes_to_come=to_come, accumulates=label.accumulates)
        finding = dataclasses.replace(finding, governed=bool(label.governed), summary=label.governed)
        return with_occasion(self.with_rates(finding, label), self.window, self.sites, line, label.grower)
