"""All that is known of one process, as the causes see it, and the way that they state a finding."""

import dataclasses
from dataclasses import dataclass, field

from caulk.diagnosis import naming
from caulk.diagnosis.growers import Grower, find_growers
from caulk.diagnosis.holders import Holder, grow_forest
from caulk.diagnosis.lines import Lines, add
from caulk.diagnosis.occasions import with_occasion
from caulk.diagnosis.scene import Scene
from caulk.diagnosis.sharing import move_shared
from caulk.diagnosis.unheld import attach_to_any_graph, attach_unheld, garbage_of, remainder
from caulk.diagnosis.verdict import HOST, LEAK, Finding, Link, Memory
from caulk.diagnosis.window import Window
from caulk.record.census import Place


@dataclass(eq=False)
class Claim:
    """Growth that a cause has taken for its own."""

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
        """Memory that comes with its own, and so ends when that does."""
        if self.bytes_to_come:
            self.bytes_to_come *= 1 + slope / self.slope
        self.series, self.slope = add(self.series, series), self.slope + slope


class Case:
    def __init__(self, window: Window, scene: Scene, memory: Memory = HOST) -> None:
        self.window, self.scene, self.memory = window, scene, memory
        self.forest = grow_forest(window.censuses)
        self.lines = Lines(window, self.forest)
        self.growers = find_growers(window, self.forest)  # each cause removes those that it explains
        self.garbage = garbage_of(self.forest, self.lines)
        taken = self.garbage.native_lines if self.garbage else []
        sources = scene.record.source_lines
        self.loose_lines = attach_unheld(window, self.forest, self.lines, self.growers, taken, sources)
        if memory is not HOST:
            attach_to_any_graph(window, self.forest, self.lines, self.growers, self.loose_lines)
        move_shared(window, self.forest, self.lines, self.growers)
        self.remainder = remainder(window, self.forest, self.lines)
        self.claims: list[Claim] = []
        self.absorbed: list[Claim] = []  # in the ledger like the claims, but with findings of their own
        self.slack_is_claimed = False

    def below(self, grower: Grower) -> list[Holder]:
        return naming.heaviest_below(self.window, grower.holder, grower.members)

    def claim_grower(self, grower: Grower, kind: str, fix: str | None, evidence: list[str]) -> Claim:
        self.growers.remove(grower)
        if grower.shares_with:
            evidence = [*evidence, f"It keeps the items of {grower.shares_with}, so eviction there will free nothing."]
        series = grower.series(self.lines)
        trend = self.window.rise(series, 0)
        claim = Claim(
            kind,
            series,
            trend.slope if trend else self.window.slope(series),
            fix,
            evidence,
            line=self.lines.blame(grower.members, grower.graph_lines + grower.native_lines),
            path=naming.path_of(grower.holder, self.below(grower)),
            grower=grower,
            slowing=self.window.is_slowing(series),
        )
        self.claims.append(claim)
        return claim

    def absorb(self, kind: str, growers: list[Grower], lines: list[Place], with_slack: bool) -> Claim:
        """Takes the memory that goes with a finding made from other evidence, so that no other cause claims it."""
        parts = [grower.series(self.lines) for grower in growers] + [self.lines.unheld[line] for line in lines]
        if with_slack and not self.slack_is_claimed and self.window.rise(self.remainder, 0):
            parts.append([value - self.remainder[self.window.start] for value in self.remainder])
            self.slack_is_claimed = True
        self.growers[:] = [grower for grower in self.growers if grower not in growers]
        self.loose_lines[:] = [line for line in self.loose_lines if line not in lines]
        series = add([0] * len(self.window.censuses), *parts)
        claim = Claim(kind, series, max(self.window.slope(series), 0), None)
        self.absorbed.append(claim)
        return claim

    def with_rates(self, finding: Finding, claim: Claim) -> Finding:
        return dataclasses.replace(
            finding,
            bytes=round(claim.series[-1] - min(claim.series) if claim.accumulates else max(claim.series)),
            bytes_per_step=self.window.per("steps", claim.slope),
            bytes_per_update=self.window.per("updates", claim.slope),
            bytes_per_second=self.window.per("time", claim.slope) or 0.0,
            curves=(tuple(zip((census.time for census in self.window.censuses), claim.series, strict=True)),),
        )

    def finding(self, claim: Claim) -> Finding:
        line, stored_here = claim.line or (None, False)
        callers = self.lines.callers[line].most_common(1) if line else []
        finding = self.scene.finding(
            claim.kind,
            claim.severity,
            self.window.process,
            [*claim.evidence, *(f"Called from {self.scene.where(caller)}." for caller, _ in callers)],
            claim.fix,
            self.scene.site(line, "Stored" if stored_here else "Allocated"),
            claim.path,
            memory=self.memory,
        )
        to_come = None if claim.bytes_to_come is None else round(claim.bytes_to_come)
        finding = dataclasses.replace(finding, bytes_to_come=to_come, accumulates=claim.accumulates)
        finding = dataclasses.replace(finding, governed=bool(claim.governed), summary=claim.governed)
        return with_occasion(self.with_rates(finding, claim), self.window, self.lines, line, claim.grower)
