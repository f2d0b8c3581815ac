"""What one stretch of a trial shows: the diagnosis, held to the caller's limit."""

from dataclasses import dataclass, replace

from caulk import units
from caulk.diagnosis import causes, severity
from caulk.diagnosis.case import Case, Claim
from caulk.diagnosis.causes import unsampled
from caulk.diagnosis.diagnose import conclude
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.verdict import LEAK, Finding, Verdict
from caulk.record.census import FRAME, Census
from caulk.record.run import Sample
from caulk.workflows.trial.evidence import Evidence
from caulk.workflows.trial.terms import Terms, rate_of

_LEAST_STIR = 4e3  # bytes: less is the interpreter's own coming and going
_LEAST_STIR_IN_PAGES = 256e3  # for resident sizes and garbage, which are noisy
_LEAST_DOUBT_IN_C = 64e3
_LEAST_DOUBT_IN_PAGES = 16e6
_SLOP = 1.25  # a holder's growth costs the allocator a little more than the census counts


@dataclass(frozen=True)
class Reading:
    verdict: Verdict  # with only the findings that count
    doubt: str | None  # why it cannot be called flat
    stirs: bool  # something moved, so a longer look is worth its time
    local: frozenset[str]  # the fingerprints of the findings that a running function's variable holds


def read(evidence: Evidence, terms: Terms) -> Reading | None:
    """None if the censuses are too few, or have no counts to go by."""
    inquiry = Inquiry(evidence.record)
    if not inquiry.cases or inquiry.cases[0].window.axis == "time":
        return None
    host = inquiry.cases[0]
    for cause in causes.FIRST:
        cause.examine(inquiry)
    for case in inquiry.all_cases:
        for cause in causes.IN_EACH_PROCESS:
            if cause is unsampled and case is host:
                unsampled.examine_count(case, evidence.unsized)
            cause.examine(case)
    claims = {claim: (case, case.finding(claim)) for case in inquiry.all_cases for claim in case.claims}
    verdict = conclude(inquiry, terms.ignored)
    limit = severity.LEAST_RATE if terms.per_step is None else terms.per_step
    unbounded = {
        claim: finding
        for claim, (_, finding) in claims.items()
        if claim.severity == LEAK and not claim.slowing and finding.fingerprint not in terms.ignored
    }
    firm = {finding.fingerprint for claim, finding in unbounded.items() if _is_firm(claims[claim][0], claim, terms)}
    others = [finding for finding in verdict.findings if finding.severity == LEAK and finding.summary]
    if terms.per_step is None:
        leaks = [f for f in verdict.findings if f.severity == LEAK and (f.summary or f.fingerprint in firm)]
        too_fast = [claim for claim in unbounded if claim.slope >= limit]
    else:
        leaks = _over(limit, [*others, *(finding for finding in unbounded.values() if finding.fingerprint in firm)])
        too_fast = list(unbounded) if sum(claim.slope for claim in unbounded) > limit else []
    slowing = [claim for claim in claims if claim.slowing and claims[claim][1].fingerprint not in terms.ignored]
    explained = sum(host.window.change(claim.series) for claim in host.claims + host.absorbed if claim not in slowing)
    explained, allowed = _SLOP * max(explained, 0), limit * (host.window.xs[-1] - host.window.xs[0])
    doubt = _doubt(host, evidence, too_fast, explained + allowed) or next(iter(inquiry.doubts), None)
    stirs = bool(leaks or doubt) or _stirs(host, evidence, explained + allowed / 2)
    functions = tuple(f"{root.latest.name}()" for root in host.forest.roots if root.latest.edge == FRAME)
    local = frozenset(leak.fingerprint for leak in leaks if (leak.holder or "").startswith(functions))
    return Reading(replace(verdict, findings=tuple(leaks)), doubt, stirs, local)


def _is_firm(case: Case, claim: Claim, terms: Terms) -> bool:
    """A caller who names a limit or a number of calls has asked for a finer look at the program's own holders."""
    is_asked = terms.per_step is not None or (terms.calls or 0) > 1
    is_the_users = claim.grower is not None and not claim.grower.holder.latest.library
    return severity.is_worth_stating(case, claim) or (is_asked and is_the_users)


def _over(limit: float, findings: list[Finding]) -> list[Finding]:
    """Handles run out whatever their size."""
    is_over = sum(map(rate_of, findings)) > limit
    return severity.in_order([finding for finding in findings if is_over or finding.handles])


def _doubt(host: Case, evidence: Evidence, too_fast: list[Claim], allowed: float) -> str | None:
    window = host.window
    if too_fast:
        rate, growth = units.size(sum(c.slope for c in too_fast)), sum(window.change(c.series) for c in too_fast)
        return (
            f"memory grew by {rate} a step, but {units.size(growth)} in all is too little to tell a leak from a cache"
        )
    for where, series, least in (
        ("in Python objects", evidence.held, _LEAST_STIR),
        ("in C memory", evidence.unsized, _LEAST_DOUBT_IN_C),
        ("in this process", evidence.resident, _LEAST_DOUBT_IN_PAGES),
        ("in child processes, which `caulk run` can look into,", evidence.children, _LEAST_DOUBT_IN_PAGES),
    ):
        trend = window.rise(series, allowed + least)
        if trend and (trend.growth >= _LEAST_DOUBT_IN_PAGES or not window.is_slowing(series)):
            return f"memory {where} grew by {units.size(trend.growth)}, too little or too unevenly to name a cause"
    return None


def _stirs(host: Case, evidence: Evidence, allowed: float) -> bool:
    window, samples = host.window, evidence.record.samples
    on_devices = list(map(_on_devices, window.censuses))
    return (
        any(series[-1] - series[0] > allowed + _LEAST_STIR for series in (evidence.held, on_devices))
        or _handles(samples[-1]) > _handles(samples[0])
        or window.change(evidence.unsized) > allowed + _LEAST_STIR_IN_PAGES
        or window.rise(evidence.unsized, allowed + _LEAST_STIR) is not None
        or any(
            window.rise(s, allowed + _LEAST_STIR_IN_PAGES)
            for s in (evidence.resident, evidence.garbage, evidence.children)
        )
    )


def outlasts(reading: Reading, during: Evidence, after: Evidence) -> bool:
    """Whether a leak is still there once the call has returned, and not only because a fixture is."""
    first, last, now = map(_handles, (during.record.samples[0], during.record.samples[-1], after.record.samples[0]))
    left = after.held[0] - during.held[0] + max(after.unsized[0] - during.unsized[0], 0)
    left += _on_devices(after.censuses[0]) - _on_devices(during.censuses[0])
    return any(
        now - first > (last - first) / 2 if leak.handles and last > first else left > leak.bytes / 2 > 0
        for leak in reading.verdict.findings
        if leak.fingerprint not in reading.local and leak.kind != "cycle"
    )


def _handles(sample: Sample) -> int:
    return len(sample.by_process) + sum(map(sum, sample.handles.values()))


def _on_devices(census: Census) -> int:
    return sum(pool.in_use for pool in census.pools)
