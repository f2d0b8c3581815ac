"""Puts a verdict together."""

import statistics
from collections.abc import Collection

from caulk.diagnosis import causes, waste
from caulk.diagnosis.growth.fix_log import buffers_of, governing_of
from caulk.diagnosis.growth.gpu_cards import memories_of, room_on
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.policy import DEFAULT, Policy
from caulk.diagnosis.summary import severity, step_phase, workers
from caulk.diagnosis.summary.forecast import against_address_space, forecast_of, most_pressing
from caulk.diagnosis.summary.gpus import device_of
from caulk.diagnosis.summary.inconclusive import blind_spots, why_inconclusive
from caulk.diagnosis.summary.leak_test import under_leak_test
from caulk.diagnosis.summary.ledger import ledger_from_outside, ledger_of
from caulk.diagnosis.summary.post_mortem import post_mortem_of
from caulk.diagnosis.summary.setup import setup_of
from caulk.diagnosis.verdict import HOST, LEAK, Device, Finding, Forecast, Verdict
from caulk.diagnosis.waste.spike import peak_totals
from caulk.diagnosis.waste.wasted_cleanup import cleanups_of
from caulk.record.run import Reading, Record


def diagnose(record: Record, policy: Policy = DEFAULT) -> Verdict:
    """The verdict on one record."""
    return conclude(examine(record, policy))


def conclude(run: RunData) -> Verdict:
    """The verdict on a run that the causes have examined, under its policy."""
    verdict = _summarize(run, run.policy.ignored)
    return under_leak_test(run, verdict, run.policy.leak_test) if run.policy.leak_test else verdict


def _summarize(run: RunData, ignored: Collection[str]) -> Verdict:
    record, header = run.record, run.record.header
    host_data, last = run.host_data, record.readings[-1] if record.readings else None
    findings: list[Finding] = []
    devices: list[Device] = []
    forecast = Forecast()
    if last:
        end = _end_of_evidence(run)
        then = record.reading_at(end)
        found = [*run.findings, *(finding for data in run.all_data for finding in _findings(data))]
        found, pace = (
            severity.merge_workers(workers.with_workers(run, found), lambda f: f.memory.card),
            _steps_a_second(run),
        )
        findings = severity.grade([finding for finding in found if finding.memory == HOST], then, ignored)
        forecast = forecast_of(findings, then, header.seconds - end, pace)
        forecast = against_address_space(forecast, findings, then, header.seconds - end, pace)
        for memory in memories_of(run):
            own = [finding for finding in found if finding.memory.card == memory.card]
            own = severity.grade(own, room_on(run, memory, end) or then, ignored)
            devices.append(device_of(run, memory, own, end, pace))
            findings += own
        findings = severity.merge_workers(findings, _place)
        judged = workers.judged_workers(run)
        findings = [workers.among_peers(finding, judged) for finding in severity.in_order(findings)]
        forecast = most_pressing(forecast, [device.forecast for device in devices])
    leaks = any(finding.severity == LEAK for finding in findings)
    inconclusive = None if leaks else why_inconclusive(run)
    if run.of_steps and not leaks and not inconclusive:
        inconclusive = step_phase.why_inconclusive(run.of_steps, conclude(run.of_steps))
    fills = any(finding.kind == "filling" and finding.bytes_to_come for finding in findings)
    shares = [
        process.census_seconds / header.seconds for process in record.processes if process.python and header.seconds
    ]
    return Verdict(
        verdict="growing" if leaks else "inconclusive" if inconclusive else "bounded" if fills else "steady",
        ended=header.ended,
        status=header.status,
        interrupted=header.interrupted,
        seconds=header.seconds,
        steps=(last and last.steps) or None,
        episodes=last.episodes if last and last.steps else None,
        resets=last.resets if last and last.steps else None,
        updates=(last and last.updates) or None,
        peak_bytes=max([*(reading.bytes for reading in record.readings), *peak_totals(run)], default=None),
        census_share=max(shares, default=None),
        findings=tuple(findings),
        forecast=forecast,
        ledger=ledger_of(record, host_data, run.explains_others) if host_data else ledger_from_outside(run),
        reason=inconclusive and inconclusive.reason,
        seconds_needed=inconclusive and inconclusive.seconds_needed,
        blind_spots=(*blind_spots(record, host_data), *(() if inconclusive else step_phase.blind_spots(run))),
        watched=header.watched,
        ran_out_of=header.ran_out_of,
        cleanups=cleanups_of(run),
        post_mortem=post_mortem_of(run),
        devices=tuple(devices),
        applied=tuple(header.applied.items()),
        governor=governing_of(run.builder),
        buffers=buffers_of(run.builder),
        steps_per_second=_speed(run),
        usual_bytes=_usual(run),
        setup=setup_of(run),
    )


def examine(record: Record, policy: Policy = DEFAULT) -> RunData:
    """Runs the causes, on the env steps if those leaked while training, and otherwise on the run's main phase."""
    run = _examined(RunData(record, policy))
    if not policy.leak_test and step_phase.leaves_steps_out(run):
        run.of_steps = _examined(RunData(record, policy, stall_share=1))
        if step_phase.was_training(run.of_steps) and _leaks(run.of_steps) and not _leaks(run):
            return run.of_steps
    return run


def _leaks(run: RunData) -> bool:
    return any(finding.severity == LEAK for finding in _summarize(run, ()).findings)


def _examined(run: RunData) -> RunData:
    if not run.record.readings:
        return run
    for cause in causes.FROM_EVENTS:
        cause.examine(run)
    for data in run.all_data:
        for cause in causes.IN_EACH_PROCESS:
            cause.examine(data)
    if run.policy.leak_test:  # it decides for itself what is large enough, and waste fails no test
        return run
    for data in run.all_data:
        data.labels[:] = [label for label in data.labels if severity.is_worth_stating(data, label)]
    for cause in (*causes.ACROSS_PROCESSES, *waste.CHECKS):
        cause.examine(run)
    return run


def _findings(data: ProcessData) -> list[Finding]:
    return [
        data.finding(label).as_note("It is levelling off.") if label.slowing else data.finding(label)
        for label in data.labels
    ]


def _place(finding: Finding) -> str:
    """The key under which findings merge. Ranks and actors merge across GPUs, since each may have its own."""
    is_labelled = any(worker.role or worker.rank is not None for worker in finding.workers)
    return "a GPU" if is_labelled and finding.memory != HOST else finding.memory.card


def room_of(run: RunData) -> Reading | None:
    """The reading at the end of the evidence, which has the headroom that a forecast starts from."""
    return run.record.reading_at(_end_of_evidence(run)) if run.record.readings else None


def _end_of_evidence(run: RunData) -> float:
    if run.host_data:
        return max(data.window.judged[-1].time for data in run.host_data)
    living = [reading for reading in run.record.readings if reading.bytes] or run.record.readings
    return (run.window.judged if run.window else living)[-1].time


def _usual(run: RunData) -> int | None:
    sizes = [reading.bytes for reading in (run.window.judged if run.window else run.record.readings)]
    return statistics.median_high(sizes[len(sizes) // 2 :]) if sizes else None


def _speed(run: RunData) -> float | None:
    window = run.window
    if window and window.axis == "steps":
        return window.span() / window.seconds
    return _steps_a_second(run)


def _steps_a_second(run: RunData) -> float | None:
    windows = [data.window for data in run.host_data if data.window.axis == "steps" and data.window.seconds]
    return max((window.span() / window.seconds for window in windows), default=None)
