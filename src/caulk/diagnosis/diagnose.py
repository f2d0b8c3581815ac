"""Puts a verdict together."""

import dataclasses
import statistics
from collections.abc import Collection
from dataclasses import dataclass

from caulk.diagnosis import waste
from caulk.diagnosis.growth.fix_log import buffers_of, governing_of
from caulk.diagnosis.growth.gpu_cards import memories_of, room_on
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.policy import DEFAULT, Policy
from caulk.diagnosis.resolve.resolution import Resolution, resolve
from caulk.diagnosis.summary import overhead, severity, step_phase, workers
from caulk.diagnosis.summary.blind_spots import blind_spots
from caulk.diagnosis.summary.forecast import against_address_space, forecast_of, most_pressing
from caulk.diagnosis.summary.gpus import blind_spots_on_gpus, device_of
from caulk.diagnosis.summary.inconclusive import why_inconclusive
from caulk.diagnosis.summary.leak_test import under_leak_test
from caulk.diagnosis.summary.ledger import ledger_from_outside, ledger_of
from caulk.diagnosis.summary.phases import phases_of
from caulk.diagnosis.summary.post_mortem import post_mortem_of
from caulk.diagnosis.summary.setup import setup_of
from caulk.diagnosis.verdict import HOST, LEAK, Device, Finding, Forecast, Inconclusive, LimitSignal, Verdict
from caulk.diagnosis.waste.spike import peak_totals
from caulk.diagnosis.waste.wasted_cleanup import cleanups_of
from caulk.record.run import Reading, Record


@dataclass(frozen=True)
class Examination:
    """A run's labels and its findings, before those are graded."""

    resolution: Resolution
    findings: tuple[Finding, ...]
    of_steps: "Examination | None" = None  # that of the env steps, if this one is of the work that followed them

    @property
    def run(self) -> RunData:
        return self.resolution.run


def diagnose(record: Record, policy: Policy = DEFAULT) -> Verdict:
    """The verdict on one record."""
    return conclude(examine(record, policy))


def examine(record: Record, policy: Policy = DEFAULT) -> Examination:
    """Runs the causes, on the env steps if those leaked while training, and otherwise on the run's main phase."""
    main = _examined(RunData(record, policy))
    if policy.leak_test or not step_phase.leaves_steps_out(main.run):
        return main
    of_steps = _examined(RunData(record, policy, stall_share=1))
    if step_phase.was_training(of_steps.run) and _leaks(of_steps) and not _leaks(main):
        return of_steps
    return dataclasses.replace(main, of_steps=of_steps)


def _examined(run: RunData) -> Examination:
    resolution = resolve(run)
    checks = waste.CHECKS if run.record.readings and not run.policy.leak_test else ()  # waste fails no test
    wasted = (finding for check in checks for finding in check.examine(resolution))
    return Examination(resolution, (*resolution.findings(), *wasted))


def _leaks(examination: Examination) -> bool:
    return any(finding.severity == LEAK for finding in _graded(examination, ())[0])


def conclude(examination: Examination) -> Verdict:
    """The verdict on a run that has been examined, under its policy."""
    resolution, run = examination.resolution, examination.run
    record, header = run.record, run.record.header
    last = record.readings[-1] if record.readings else None
    findings, forecast, devices = _graded(examination, run.policy.ignored)
    leaks = any(finding.severity == LEAK for finding in findings)
    inconclusive = None if leaks else _why_inconclusive(examination)
    fills = any(finding.kind == "filling" and finding.bytes_to_come for finding in findings)
    unjudged_steps = () if inconclusive or examination.of_steps else step_phase.blind_spots(run)
    verdict = Verdict(
        verdict="growing" if leaks else "inconclusive" if inconclusive else "bounded" if fills else "steady",
        ended=header.ended,
        status=header.status,
        interrupted=header.interrupted,
        seconds=header.seconds,
        steps=(last and last.steps) or None,
        episodes=last.episodes if last and last.steps else None,
        resets=last.resets if last and last.steps else None,
        updates=(last and last.updates) or None,
        peak_bytes=max(
            [*(reading.bytes for reading in record.readings), *(size for _, size in peak_totals(run))], default=None
        ),
        census_share=overhead.census_share(record),
        overhead=overhead.of_record(header),
        findings=tuple(findings),
        forecast=forecast,
        ledger=ledger_of(resolution) if run.host_data else ledger_from_outside(run),
        reason=inconclusive and inconclusive.reason,
        seconds_needed=inconclusive and inconclusive.seconds_needed,
        blind_spots=(*blind_spots(run), *blind_spots_on_gpus(run), *unjudged_steps),
        watched=header.watched,
        age_seconds=header.age,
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
        phases=phases_of(run, findings),
        fixed=header.fixed,
        on_limit=LimitSignal(header.on_limit, header.signalled_at) if header.on_limit else None,
    )
    return under_leak_test(resolution, verdict, run.policy.leak_test) if run.policy.leak_test else verdict


def _why_inconclusive(examination: Examination) -> Inconclusive | None:
    inconclusive, of_steps = why_inconclusive(examination.resolution), examination.of_steps
    if inconclusive or not of_steps:
        return inconclusive
    return step_phase.why_inconclusive(of_steps.run, conclude(of_steps))


def _graded(examination: Examination, ignored: Collection[str]) -> tuple[list[Finding], Forecast, list[Device]]:
    """The findings with their severities and in order, the most pressing forecast, and the account of each GPU."""
    run = examination.run
    if not run.record.readings:
        return [], Forecast(), []
    end, pace = _end_of_evidence(run), _steps_a_second(run)
    then, since = run.record.reading_at(end), run.record.header.seconds - end
    found = severity.merge_workers(workers.with_workers(run, examination.findings), lambda f: f.memory.card)
    findings = severity.grade([finding for finding in found if finding.memory == HOST], then, ignored)
    forecast = against_address_space(forecast_of(findings, then, since, pace), findings, then, since, pace)
    devices = []
    for memory in memories_of(run):
        own = [finding for finding in found if finding.memory.card == memory.card]
        own = severity.grade(own, room_on(run, memory, end) or then, ignored)
        devices.append(device_of(examination.resolution, memory, own, end, pace))
        findings += own
    judged = workers.judged_workers(run)
    findings = severity.in_order(severity.merge_workers(findings, _place))
    findings = [workers.among_peers(finding, judged) for finding in findings]
    return findings, most_pressing(forecast, [device.forecast for device in devices]), devices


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
