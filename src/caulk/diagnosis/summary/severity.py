"""Which growth is worth a finding, and how loud. Every script keeps a list of returns."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterable

from caulk.diagnosis import thresholds
from caulk.diagnosis.summary.capacity import too_large_for
from caulk.diagnosis.summary.workers import joined
from caulk.diagnosis.verdict import HOST, LEAK, NOTE, WASTE, Finding
from caulk.record.run import Reading

_ORDER = (LEAK, WASTE, NOTE)
_SUMS = ("bytes", "bytes_per_step", "bytes_per_update", "bytes_per_second", "bytes_to_come")


def merge_workers(findings: Iterable[Finding], place: Callable[[Finding], Hashable]) -> list[Finding]:
    """Merges findings with one fingerprint and one `place`, as of the same leak in eight workers."""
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
    buffers = [finding for finding in findings if finding.kind == "filling" or _is_a_buffers_slack(finding)]
    too_large = too_large_for(buffers, then.headroom)
    if then.address_space and then.limit_source != "--limit":
        unmapped = [buffer for buffer in buffers if not buffer.is_preallocated]
        too_large |= too_large_for(unmapped, then.address_space[1]) if then.address_space[1] < then.headroom else {}
    graded = []
    for finding in findings:
        if finding in too_large:
            finding = too_large[finding]
        elif finding.severity == LEAK and finding.graded_by_rate and is_trickle(finding, then):
            finding = finding.as_note("This is too slow to matter so far.")
        if finding.severity != NOTE and any(name in ignored for name in (finding.fingerprint, *finding.aliases)):
            finding = dataclasses.replace(finding.as_note("Accepted by `ignore` under [tool.caulk]."), accepted=True)
        graded.append(finding)
    return graded


def _is_a_buffers_slack(finding: Finding) -> bool:
    return (finding.kind, finding.severity) == ("fragmentation", NOTE) and bool(finding.bytes_to_come)


def in_order(findings: list[Finding]) -> list[Finding]:
    """Sorts the findings by cost, and drops the host halves of a leak of GPU tensors."""

    def cause(finding: Finding) -> tuple[object, ...]:
        return (
            finding.pids[0],
            next((link.text for link in finding.path if link.culprit), None),
            finding.path and finding.path[0].text,
        )

    leaks = [f for f in findings if f.severity == LEAK or f.accepted]
    on_devices = {cause(f): f.bytes for f in leaks if f.memory != HOST and f.path}
    kept = [f for f in findings if f.memory != HOST or f.bytes > on_devices.get(cause(f), -1)]
    return by_cost(kept)


def by_cost(findings: list[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda finding: (_ORDER.index(finding.severity), -finding.bytes_per_second, -finding.bytes)
    )


def is_trickle(finding: Finding, then: Reading) -> bool:
    """Whether a leak is so slow that it is only a note."""
    rate = finding.bytes_per_step or finding.bytes_per_update
    if rate is not None and rate >= thresholds.MIN_LEAK_BYTES_PER_STEP:
        return False
    if finding.bytes >= thresholds.SURE_LEAK_BYTES:
        return False
    reaches_limit = finding.bytes_per_second * thresholds.SLOW_LEAK_HORIZON_SECONDS >= then.headroom
    least = thresholds.MIN_SLOW_LEAK_BYTES if rate is not None else thresholds.MIN_SLOW_LEAK_WITHOUT_STEPS_BYTES
    return not (reaches_limit and finding.bytes >= least)
