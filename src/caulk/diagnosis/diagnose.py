"""Puts a verdict together."""

from collections.abc import Collection

from caulk.diagnosis import causes, severity
from caulk.diagnosis.case import Case
from caulk.diagnosis.doubts import blind_spots, doubt_of
from caulk.diagnosis.forecast import forecast_of
from caulk.diagnosis.ledger import ledger_of, sample_at
from caulk.diagnosis.verdict import LEAK, Finding, Forecast, Verdict
from caulk.diagnosis.window import window_of
from caulk.record.run import Record

_LASTING_SHARE = 0.25  # of the longest-lived probed process: a briefer one takes its leaks with it


def diagnose(record: Record, ignored: Collection[str] = ()) -> Verdict:
    header = record.header
    cases = _cases(record) if record.samples else []
    last = record.samples[-1] if record.samples else None
    findings: list[Finding] = []
    forecast = Forecast(last.limit, last.limit_source) if last else Forecast()
    if cases:
        end = max(case.window.judged[-1].time for case in cases)
        then = sample_at(record, end)
        findings = severity.grade(severity.merge_workers(f for case in cases for f in _findings(case)), then, ignored)
        paces = [1 / pace for case in cases if case.window.axis == "steps" and (pace := _seconds_a_step(case))]
        forecast = forecast_of(findings, then, header.seconds - end, max(paces, default=None))
    leaks = any(finding.severity == LEAK for finding in findings)
    doubt = None if leaks else doubt_of(record, cases)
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
        peak_bytes=max((sample.bytes for sample in record.samples), default=None),
        census_share=max(shares, default=None),
        findings=tuple(findings),
        forecast=forecast,
        ledger=ledger_of(record, cases),
        reason=doubt and doubt.reason,
        seconds_needed=doubt and doubt.seconds_needed,
        blind_spots=blind_spots(record, cases),
    )


def _cases(record: Record) -> list[Case]:
    lives = {process.number: process.last_seen - process.began for process in record.processes if process.python}
    cases = []
    for process in record.processes:
        if process.python and lives[process.number] >= _LASTING_SHARE * max(lives.values()):
            if window := window_of(process, record.censuses.get(process.number, [])):
                case = Case(window, record)
                for cause in causes.IN_ORDER:
                    cause.examine(case)
                case.claims[:] = [claim for claim in case.claims if severity.is_worth_stating(case, claim)]
                cases.append(case)
    return cases


def _findings(case: Case) -> list[Finding]:
    return [
        severity.as_note(case.finding(claim), "It is levelling off.") if claim.slowing else case.finding(claim)
        for claim in case.claims
    ]


def _seconds_a_step(case: Case) -> float:
    return case.window.seconds / (case.window.xs[-1] - case.window.xs[0])
