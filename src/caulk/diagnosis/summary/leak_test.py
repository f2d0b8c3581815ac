"""Holds a verdict to a leak test's rules: the caller's limit, and no growth that the exact counts leave unexplained."""

from dataclasses import replace

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.label import Label
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.policy import LeakTest
from caulk.diagnosis.resolve.resolution import Resolution, finding_of, is_worth_stating
from caulk.diagnosis.summary import instruments, severity
from caulk.diagnosis.verdict import LEAK, Finding, Verdict
from caulk.record.census import Census
from caulk.record.run import ExactCounts, Reading


def under_leak_test(resolution: Resolution, verdict: Verdict, rules: LeakTest) -> Verdict:
    """The verdict with only the leaks that count. It has `seconds_needed` if a longer round would tell more."""
    run = resolution.run
    if not run.host_data or run.host_data[0].window.axis == "time":
        too_few = "its steps came in too few bursts"
        return replace(verdict, verdict="inconclusive", findings=(), reason=too_few, seconds_needed=None)
    host, exact = run.host_data[0], run.record.exact
    assert exact
    limit = thresholds.MIN_LEAK_BYTES_PER_STEP if rules.per_step is None else rules.per_step
    labelled = {label: finding_of(label) for label in resolution.labels if label.data and not label.has_own_evidence}
    labelled = {label: finding for label, finding in labelled.items() if finding.fingerprint not in run.policy.ignored}
    unbounded = {label: finding for label, finding in labelled.items() if label.is_leak and not label.is_slowing}
    firm = {finding.fingerprint for label, finding in unbounded.items() if _is_firm(label, rules)}
    found = [finding for finding in verdict.findings if finding.severity == LEAK]
    if rules.per_step is None:
        leaks = [finding for finding in found if not finding.graded_by_rate or finding.fingerprint in firm]
        too_fast = [label for label in unbounded if label.slope >= limit]
    else:
        counted = [finding for finding in found if not finding.graded_by_rate]
        leaks = _over(limit, counted + [finding for finding in unbounded.values() if finding.fingerprint in firm])
        too_fast = list(unbounded) if sum(label.slope for label in unbounded) > limit else []

    slowing = [label for label in labelled if label.is_slowing]
    explained = sum(host.window.change(label.series) for label in resolution.of(host) if label not in slowing)
    explained = thresholds.ALLOCATOR_OVERHEAD_RATIO * max(explained, 0)
    allowed = limit * host.window.span()
    reasons = (label.inconclusive.reason for label in resolution.labels if label.inconclusive)
    reason = _why_not_flat(host, exact, too_fast, explained + allowed) or next(reasons, None)
    is_moving = bool(leaks or reason) or _is_moving(host, exact, explained + allowed / 2)
    reason = reason or instruments.doubt(run)  # which no longer round would lift
    return replace(
        verdict,
        verdict="growing" if leaks else "inconclusive" if reason else "steady",
        findings=tuple(leaks),
        blind_spots=tuple(instruments.blind_spots(run)),
        reason=None if leaks else reason,
        seconds_needed=verdict.seconds if is_moving else None,
    )


def _is_firm(label: Label, rules: LeakTest) -> bool:
    """Whether enough growth was seen to tell a leak from a cache."""
    is_the_users = label.holder is not None and not label.holder.holder.latest.library
    return is_worth_stating(label) or (rules.counts_small_growth and is_the_users)


def _over(limit: float, findings: list[Finding]) -> list[Finding]:
    """All the findings if together they exceed the limit, and otherwise those of handles, which run out anyway."""
    is_over = sum(finding.bytes_per_step or finding.bytes_per_update or 0.0 for finding in findings) > limit
    return severity.in_order([finding for finding in findings if is_over or finding.handles])


def _why_not_flat(host: ProcessData, exact: ExactCounts, too_fast: list[Label], allowed: float) -> str | None:
    """Why a round with no leak does not pass. `allowed` is the growth that the limit and the findings account for."""
    window = host.window
    if too_fast:
        rate = units.size(sum(label.slope for label in too_fast))
        growth = units.size(sum(window.change(label.series) for label in too_fast))
        return f"memory grew by {rate} a step, but {growth} in all is too little to tell a leak from a cache"
    for where, series, least in (
        ("in Python objects", exact.held, thresholds.TEST_NOISE_BYTES),
        ("in C memory", exact.unsized, thresholds.TEST_MIN_C_BYTES),
        ("in this process", _resident(host), thresholds.TEST_MIN_RESIDENT_BYTES),
        ("in child processes, which `caulk run` can look into,", exact.children, thresholds.TEST_MIN_RESIDENT_BYTES),
    ):
        trend = window.rise(series, allowed + least)
        if trend and (trend.growth >= thresholds.TEST_MIN_RESIDENT_BYTES or not window.is_slowing(series)):
            return f"memory {where} grew by {units.size(trend.growth)}, too little or too unevenly to name a cause"
    return None


def _is_moving(host: ProcessData, exact: ExactCounts, allowed: float) -> bool:
    """Whether anything rose by more than its noise, so that a longer round is worth its time."""
    window, readings = host.window, host.record.readings
    above_noise = allowed + thresholds.TEST_NOISE_BYTES
    above_page_noise = allowed + thresholds.TEST_RESIDENT_NOISE_BYTES
    return (
        any(series[-1] - series[0] > above_noise for series in (exact.held, list(map(on_gpus, window.moments))))
        or handle_count(readings[-1]) > handle_count(readings[0])
        or window.change(exact.unsized) > above_page_noise
        or window.rise(exact.unsized, above_noise) is not None
        or any(window.rise(series, above_page_noise) for series in (_resident(host), exact.garbage, exact.children))
    )


def _resident(host: ProcessData) -> list[float]:
    """Resident bytes at each census, less the test runner's."""
    return [census.resident - census.minor_bytes for census in host.record.censuses[host.process.number]]


def handle_count(reading: Reading) -> int:
    """Processes, descriptors and threads together."""
    return len(reading.by_process) + sum(map(sum, reading.handles.values()))


def on_gpus(census: Census) -> int:
    """The bytes in use in all of a process's GPU pools."""
    return sum(pool.in_use for pool in census.pools)
