"""Which growth is worth a finding, and how loud. Every script keeps a list of returns."""

import dataclasses
from collections.abc import Collection, Iterable

from caulk import units
from caulk.diagnosis.case import Case, Claim
from caulk.diagnosis.verdict import HOST, LEAK, NOTE, WASTE, Finding
from caulk.record.run import Sample

LEAST_RATE = 100  # bytes a step
HORIZON = 30 * 86400  # seconds
_ORDER = (LEAK, WASTE, NOTE)
_LEAST_GROWTH = 256e3
_LEAST_GROWTH_IN_LIBRARY = 1e6
_LEAST_SLOW_LEAK = 16e6  # a month's forecast needs this much seen


def is_worth_stating(case: Case, claim: Claim) -> bool:
    in_library = claim.grower and claim.grower.holder.latest.library and not (claim.line and claim.line[0].user)
    least = _LEAST_GROWTH_IN_LIBRARY if in_library else _LEAST_GROWTH
    return not claim.accumulates or claim.slope * (case.window.xs[-1] - case.window.xs[0]) >= least


def merge_workers(findings: Iterable[Finding]) -> list[Finding]:
    """The same leak in eight workers is one cause. Rates are by the whole run's steps, so they add up."""
    merged: dict[tuple[str, str], Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.bytes):
        key = finding.fingerprint, finding.memory.card
        first = merged.setdefault(key, finding)
        if first is not finding:
            sums = {
                name: None if None in (pair := (getattr(first, name), getattr(finding, name))) else sum(pair)
                for name in ("bytes", "bytes_per_step", "bytes_per_update", "bytes_per_second", "bytes_to_come")
            }
            pids = tuple(dict.fromkeys(first.pids + finding.pids))
            severity = min(first.severity, finding.severity, key=_ORDER.index)
            curves = first.curves + finding.curves
            merged[key] = dataclasses.replace(first, pids=pids, severity=severity, curves=curves, **sums)  # type: ignore[arg-type]
    return list(merged.values())


def grade(findings: list[Finding], then: Sample, ignored: Collection[str]) -> list[Finding]:
    """Sets the severity of the findings in one memory."""
    to_fill = sum(finding.bytes_to_come or 0 for finding in findings if finding.kind == "filling")
    graded = []
    for finding in findings:
        if finding.kind == "filling" and to_fill > then.headroom and (finding.bytes_to_come or 0) >= to_fill / 10:
            fix = (
                f"Filling needs {units.size(to_fill)} more, and {units.size(max(then.headroom, 0))} is left. Lower the "
                "capacity, store smaller items (uint8 frames, each frame once), or ask for more memory."
            )
            finding = dataclasses.replace(finding, severity=WASTE, fix=fix)
        elif finding.severity == LEAK and not finding.summary and _is_trickle(finding, then):
            finding = as_note(finding, "This is too slow to matter so far.")
        if finding.fingerprint in ignored and finding.severity != NOTE:
            finding = dataclasses.replace(as_note(finding, "Accepted by `ignore` under [tool.caulk]."), accepted=True)
        graded.append(finding)
    return graded


def in_order(findings: list[Finding]) -> list[Finding]:
    """By severity, and then by cost. A leak of GPU tensors is one cause, though their host halves grow too."""

    def cause(finding: Finding) -> tuple[object, ...]:
        return (
            finding.pids[0],
            next((link.text for link in finding.path if link.culprit), None),
            finding.path and finding.path[0].text,
        )

    on_devices = {cause(f): f.bytes for f in findings if f.memory is not HOST and f.path and f.severity == LEAK}
    kept = [f for f in findings if f.memory is not HOST or f.bytes > on_devices.get(cause(f), -1)]
    return sorted(kept, key=lambda finding: (_ORDER.index(finding.severity), -finding.bytes_per_second, -finding.bytes))


def as_note(finding: Finding, why: str) -> Finding:
    return dataclasses.replace(finding, severity=NOTE, evidence=(why, *finding.evidence))


def _is_trickle(finding: Finding, then: Sample) -> bool:
    rate = finding.bytes_per_step or finding.bytes_per_update
    if rate is not None and rate >= LEAST_RATE:
        return False
    reaches_limit = finding.bytes_per_second * HORIZON >= then.headroom
    return not (reaches_limit and finding.bytes >= (_LEAST_SLOW_LEAK if rate is not None else _LEAST_SLOW_LEAK / 4))
