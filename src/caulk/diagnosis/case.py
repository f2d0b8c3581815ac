"""All that is known of one process, as the causes see it, and the way that they state a finding."""

import hashlib
import os
from dataclasses import dataclass, field

from caulk.diagnosis import naming
from caulk.diagnosis.growers import Grower, find_growers
from caulk.diagnosis.holders import Holder, grow_forest
from caulk.diagnosis.lines import Lines
from caulk.diagnosis.sharing import move_shared
from caulk.diagnosis.unheld import attach_unheld, garbage_of, remainder
from caulk.diagnosis.verdict import LEAK, Finding, Link, Site
from caulk.diagnosis.window import Window
from caulk.record.census import Place
from caulk.record.run import Record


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


class Case:
    def __init__(self, window: Window, record: Record) -> None:
        self.window, self._record = window, record
        self.forest = grow_forest(window.censuses)
        self.lines = Lines(window, self.forest)
        self.growers = find_growers(window, self.forest)  # each cause removes those that it explains
        self.garbage = garbage_of(self.forest, self.lines)
        taken = self.garbage.native_lines if self.garbage else []
        self.loose_lines = attach_unheld(window, self.forest, self.lines, self.growers, taken, record.source_lines)
        move_shared(window, self.forest, self.lines, self.growers)
        self.remainder = remainder(window, self.forest, self.lines)
        self.claims: list[Claim] = []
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

    def source(self, line: Place) -> str:
        return self._record.source_lines.get((line.file, line.line), "")

    def file_name(self, line: Place) -> str:
        folder = self._record.header.folder.rstrip(os.sep) + os.sep
        return line.file.removeprefix(folder) if line.user else line.file

    def where(self, line: Place) -> str:
        return f"{self.file_name(line).rpartition('-packages/')[2]}:{line.line}"

    def finding(self, claim: Claim) -> Finding:
        site = None
        evidence = list(claim.evidence)
        if claim.line:
            line, stored_here = claim.line
            site = Site(self.file_name(line), line.line, line.function, self.source(line), stored_here)
            evidence += [f"Called from {self.where(caller)}." for caller, _ in self.lines.callers[line].most_common(1)]
        # No line number, and a line only where there is no holder, so that edits elsewhere leave it the same.
        culprit = next((index for index, link in enumerate(claim.path) if link.culprit), None)
        if culprit is not None:
            identity = "".join(link.text for link in claim.path[: culprit + 1])
        else:
            identity = f"{os.path.basename(site.file)} {site.function}" if site else ""
        process = self.window.process
        return Finding(
            kind=claim.kind,
            severity=claim.severity,
            pids=(process.pid,),
            bytes=round(claim.series[-1] - min(claim.series) if claim.accumulates else max(claim.series)),
            bytes_per_step=self.window.per("steps", claim.slope),
            bytes_per_update=self.window.per("updates", claim.slope),
            bytes_per_second=self.window.per("time", claim.slope) or 0.0,
            site=site,
            path=claim.path,
            evidence=tuple(evidence),
            fix=claim.fix,
            fingerprint=hashlib.sha256(f"{claim.kind} {identity}".encode(errors="replace")).hexdigest()[:12],
            bytes_to_come=None if claim.bytes_to_come is None else round(claim.bytes_to_come),
            accumulates=claim.accumulates,
            in_workers=any(other.pid == process.parent_pid and other.python for other in self._record.processes),
        )
