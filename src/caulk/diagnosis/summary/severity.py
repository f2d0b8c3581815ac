"""Which growth is worth a finding, and how loud. Every script keeps a list of returns."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterable

from caulk import units
from caulk.diagnosis.growth.process import Label, ProcessData
from caulk.diagnosis.summary.workers import joined
from caulk.diagnosis.verdict import HOST, LEAK, NOTE, WASTE, Finding
from caulk.record.run import Reading

LEAST_RATE = 100  # bytes a step
HORIZON = 30 * 86400  # seconds
_ORDER = (LEAK, WASTE, NOTE)
_SUMS = ("bytes", "bytes_per_step", "bytes_per_update", "bytes_per_second", "bytes_to_come")
_LEAST_GROWTH = 256e3
_LEAST_GROWTH_IN_LIBRARY = 1e6
_LEAST_GROWTH_AS_LEARNING_BEGINS = 8e6
_LEAST_SLOW_LEAK = 16e6  # a month's forecast needs this much seen


def is_worth_stating(data: ProcessData, label: Label) -> bool:
    in_library = label.grower and label.grower.holder.latest.library and not (label.line and label.line[0].user)
    least = _LEAST_GROWTH_IN_LIBRARY if in_library else _LEAST_GROWTH
    if data.window.has_just_begun_to_learn and label.severity == LEAK:
        least = _LEAST_GROWTH_AS_LEARNING_BEGINS
    return not label.accumulates or label.slope * (data.window.xs[-1] - data.window.xs[0]) >= least


def merge_workers(findings: Iterable[Finding], place: Callable[[Finding], Hashable]) -> list[Finding]:
    """The same leak in eight workers is one cause, if it is in one `place`. Rates are by the whole run's steps."""
    groups: dict[tuple[str, Hashable], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: -finding.bytes):
        groups.setdefault((finding.fingerprint, place(finding)), []).append(finding)
    return [_merged(group) if len(group) > 1 else group[0] for group in groups.values()]


def _merged(group: list[Finding]) -> Finding:
    loudest = min(group, key=lambda finding: _ORDER.index(finding.severity))
    workers = joined(worker for finding in group for worker in finding.workers)
    figures = {name: [getattr(finding, name) for finding in group] for name in _SUMS}
    return dataclasses.replace(
        loudest,
        pids=tuple(worker.pid for worker in workers) or loudest.pids,
        curves=tuple(curve for finding in group for curve in finding.curves),
        workers=workers,
        **{name: None if None in values else sum(values) for name, values in figures.items()},  # type: ignore[arg-type]
    )


def grade(findings: list[Finding], then: Reading, ignored: Collection[str]) -> list[Finding]:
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
            finding = finding.as_note("This is too slow to matter so far.")
        if finding.fingerprint in ignored and finding.severity != NOTE:
            finding = dataclasses.replace(finding.as_note("Accepted by `ignore` under [tool.caulk]."), accepted=True)
        graded.append(finding)
    return graded


def in_order(findings: list[Finding]) -> list[Finding]:
    """As `by_cost` has them. A leak of GPU tensors is one cause, though their host halves grow too."""

    def cause(finding: Finding) -> tuple[object, ...]:
        return (
            finding.pids[0],
            next((link.text for link in finding.path if link.culprit), None),
            finding.path and finding.path[0].text,
        )

    on_devices = {cause(f): f.bytes for f in findings if f.memory is not HOST and f.path and f.severity == LEAK}
    kept = [f for f in findings if f.memory is not HOST or f.bytes > on_devices.get(cause(f), -1)]
    return by_cost(kept)


def by_cost(findings: list[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda finding: (_ORDER.index(finding.severity), -finding.bytes_per_second, -finding.bytes)
    )


def _is_trickle(finding: Finding, then: Reading) -> bool:
    rate = finding.bytes_per_step or finding.bytes_per_update
    if rate is not None and rate >= LEAST_RATE:
        return False
    reaches_limit = finding.bytes_per_second * HORIZON >= then.headroom
    return not (reaches_limit and finding.bytes >= (_LEAST_SLOW_LEAK if rate is not None else _LEAST_SLOW_LEAK / 4))
