"""Puts a verdict together."""

import statistics
from collections.abc import Collection

from caulk.diagnosis import causes, phases, severity, workers
from caulk.diagnosis.case import Case
from caulk.diagnosis.causes.wasted_cleanup import cleanups_of
from caulk.diagnosis.devices import device_of, memories_of, room_on
from caulk.diagnosis.doubts import blind_spots, doubt_of
from caulk.diagnosis.forecast import against_address_space, forecast_of, most_pressing
from caulk.diagnosis.inquiry import Inquiry
from caulk.diagnosis.ledger import ledger_from_outside, ledger_of, sample_at
from caulk.diagnosis.post_mortem import post_mortem_of
from caulk.diagnosis.remedies import buffers_of, governing_of
from caulk.diagnosis.setup import setup_of
from caulk.diagnosis.verdict import HOST, LEAK, Device, Finding, Forecast, Verdict
from caulk.record.run import Record, Sample


def diagnose(record: Record, ignored: Collection[str] = ()) -> Verdict:
    return conclude(examine(record), ignored)


def conclude(inquiry: Inquiry, ignored: Collection[str] = ()) -> Verdict:
    record, header = inquiry.record, inquiry.record.header
    cases, last = inquiry.cases, record.samples[-1] if record.samples else None
    findings: list[Finding] = []
    devices: list[Device] = []
    forecast = Forecast()
    if last:
        end = _end_of_evidence(inquiry)
        then = sample_at(record, end)
        found = [*inquiry.findings, *(finding for case in inquiry.all_cases for finding in _findings(case))]
        found, pace = (
            severity.merge_workers(workers.with_workers(inquiry, found), lambda f: f.memory.card),
            _steps_a_second(inquiry),
        )
        findings = severity.grade([finding for finding in found if finding.memory is HOST], then, ignored)
        forecast = forecast_of(findings, then, header.seconds - end, pace)
        forecast = against_address_space(forecast, findings, then, header.seconds - end, pace)
        for memory in memories_of(inquiry):
            own = [finding for finding in found if finding.memory.card == memory.card]
            own = severity.grade(own, room_on(inquiry, memory, end) or then, ignored)
            devices.append(device_of(inquiry, memory, own, end, pace))
            findings += own
        findings = severity.merge_workers(findings, _place)
        judged = workers.judged_workers(inquiry)
        findings = [workers.among_peers(finding, judged) for finding in severity.in_order(findings)]
        forecast = most_pressing(forecast, [device.forecast for device in devices])
    leaks = any(finding.severity == LEAK for finding in findings)
    doubt = None if leaks else doubt_of(inquiry)
    if inquiry.of_steps and not leaks and not doubt:
        doubt = phases.doubt_about(inquiry.of_steps, conclude(inquiry.of_steps, ignored))
    fills = any(finding.kind == "filling" and finding.bytes_to_come for finding in findings)
    shares = [
        process.census_seconds / header.seconds for process in record.processes if process.python and header.seconds
    ]
    return Verdict(
        verdict="growing" if leaks else "inconclusive" if doubt else "bounded" if fills else "steady",
        ended=header.ended,
        status=header.status,
        interrupted=header.interrupted,
        seconds=header.seconds,
        steps=(last and last.steps) or None,
        episodes=last.episodes if last and last.steps else None,
        resets=last.resets if last and last.steps else None,
        updates=(last and last.updates) or None,
        peak_bytes=max(
            [*(sample.bytes for sample in record.samples), *causes.spike.peak_totals(inquiry)], default=None
        ),
        census_share=max(shares, default=None),
        findings=tuple(findings),
        forecast=forecast,
        ledger=ledger_of(record, cases, inquiry.explains_others) if cases else ledger_from_outside(inquiry),
        reason=doubt and doubt.reason,
        seconds_needed=doubt and doubt.seconds_needed,
        blind_spots=(*blind_spots(record, cases), *(() if doubt else phases.blind_spots(inquiry))),
        watched=header.watched,
        ran_out_of=header.ran_out_of,
        cleanups=cleanups_of(inquiry),
        post_mortem=post_mortem_of(inquiry),
        devices=tuple(devices),
        applied=tuple(header.applied.items()),
        governor=governing_of(inquiry.scene),
        buffers=buffers_of(inquiry.scene),
        steps_per_second=_speed(inquiry),
        usual_bytes=_usual(inquiry),
        setup=setup_of(inquiry),
    )


def examine(record: Record) -> Inquiry:
    inquiry = _examined(Inquiry(record))
    if phases.leaves_steps_out(inquiry):
        inquiry.of_steps = _examined(Inquiry(record, stall_share=1))
        if phases.was_training(inquiry.of_steps) and _leaks(inquiry.of_steps) and not _leaks(inquiry):
            return inquiry.of_steps
    return inquiry


def _leaks(inquiry: Inquiry) -> bool:
    return any(finding.severity == LEAK for finding in conclude(inquiry).findings)


def _examined(inquiry: Inquiry) -> Inquiry:
    if not inquiry.record.samples:
        return inquiry
    for cause in causes.FIRST:
        cause.examine(inquiry)
    for case in inquiry.all_cases:
        for cause in causes.IN_EACH_PROCESS:
            cause.examine(case)
        case.claims[:] = [claim for claim in case.claims if severity.is_worth_stating(case, claim)]
    for cause in causes.LAST:
        cause.examine(inquiry)
    return inquiry


def _findings(case: Case) -> list[Finding]:
    return [
        severity.as_note(case.finding(claim), "It is levelling off.") if claim.slowing else case.finding(claim)
        for claim in case.claims
    ]


def _place(finding: Finding) -> str:
    """Each rank or actor may have a GPU of its own."""
    is_labelled = any(worker.role or worker.rank is not None for worker in finding.workers)
    return "a GPU" if is_labelled and finding.memory is not HOST else finding.memory.card


def room_of(inquiry: Inquiry) -> Sample | None:
    return sample_at(inquiry.record, _end_of_evidence(inquiry)) if inquiry.record.samples else None


def _end_of_evidence(inquiry: Inquiry) -> float:
    if inquiry.cases:
        return max(case.window.judged[-1].time for case in inquiry.cases)
    living = [sample for sample in inquiry.record.samples if sample.bytes] or inquiry.record.samples
    return (inquiry.timeline.samples if inquiry.timeline else living)[-1].time


def _usual(inquiry: Inquiry) -> int | None:
    sizes = [sample.bytes for sample in (inquiry.timeline or inquiry.record).samples]
    return statistics.median_high(sizes[len(sizes) // 2 :]) if sizes else None


def _speed(inquiry: Inquiry) -> float | None:
    timeline = inquiry.timeline
    if timeline and timeline.axis == "steps":
        return timeline.span() / timeline.span("time")
    return _steps_a_second(inquiry)


def _steps_a_second(inquiry: Inquiry) -> float | None:
    windows = [case.window for case in inquiry.cases if case.window.axis == "steps" and case.window.seconds]
    return max(((window.xs[-1] - window.xs[0]) / window.seconds for window in windows), default=None)
