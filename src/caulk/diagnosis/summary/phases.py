"""The phases of a run, found from its counts, with the trend of its memory in each."""

import bisect
import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Sequence

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.trends import readings
from caulk.diagnosis.trends.trials import find_trials
from caulk.diagnosis.verdict import LEAK, RISING, Finding, Phase
from caulk.record.run import Reading

_NOT_JUDGED = ("imports", "set-up")
_TRIAL, _MOST_TRIALS = "trial", 100


def phases_of(run: RunData, findings: Sequence[Finding]) -> tuple[Phase, ...]:
    """The phases in order of time, and then the evaluations together, which lie within them."""
    seen = [reading for reading in run.record.readings if reading.bytes]
    if not seen or not (seen[-1].steps or seen[-1].updates):
        return ()
    starts = sorted(_starts(run, seen), key=lambda start: start[1])
    for onset in {finding.since_step for finding in findings if finding.severity == LEAK and finding.since_step}:
        time = _time_of(seen, onset)  # a change of slope splits its phase in two
        index = bisect.bisect_right(starts, time, key=lambda start: start[1])
        if (
            index
            and not starts[index - 1][0].startswith(_TRIAL)
            and time - starts[index - 1][1] >= thresholds.MIN_PHASE_SECONDS
        ):
            starts.insert(index, (starts[index - 1][0], time))
    ends = itertools.pairwise([*(time for _, time in starts), seen[-1].time])
    phases = [
        _phase(run, name, start, end) for (name, _), (start, end) in zip(starts, ends, strict=True) if end > start
    ]
    phases = [_with_leaks(run, phase, findings) for phase in phases]
    return (*phases, *_evaluations(run))


def _with_leaks(run: RunData, phase: Phase, findings: Sequence[Finding]) -> Phase:
    """The phase as rising if a leak ran through it, although that may be too small for the readings to show.

    One with too few readings for a trend of its own needs a leak that was seen to begin.
    """
    middle = run.record.reading_at(phase.start_seconds + phase.seconds / 2).steps
    leaks = (finding for finding in findings if finding.severity == LEAK and finding.accumulates and not finding.trial)
    onsets = (leak.since_step or 0 for leak in leaks if phase.trend or leak.since_step)
    is_leaking = phase.steps and any(onset < middle for onset in onsets)
    return dataclasses.replace(phase, trend=RISING) if is_leaking else phase


def _time_of(seen: list[Reading], steps: int) -> float:
    return next((reading.time for reading in seen if reading.steps >= steps), seen[-1].time)


def _starts(run: RunData, seen: list[Reading]) -> Iterator[tuple[str, float]]:
    """The name and the starting time of each phase."""
    pairs = itertools.pairwise([seen[0], *seen])
    began = next(before.time for before, now in pairs if now.steps or now.updates)
    last = next(now for now in seen if (now.steps, now.updates) == (seen[-1].steps, seen[-1].updates))
    imports = [event.time for event in run.events("reader") if event.facts["stage"] == "import" and event.time < began]
    yield from (("imports", 0.0), ("set-up", max(imports))) if imports else [("set-up", 0.0)]
    learning = next((now.time for now in seen if now.updates), None)
    trials = max((find_trials(run.censuses(data.process)) for data in run.host_data), key=len, default=[])
    if 1 < len(trials) <= _MOST_TRIALS:
        for number, trial in enumerate(trials, 1):
            first = trial.censuses[0] if trial.censuses else None
            steps = trial.first_step + (first.steps - first.own_steps if first else 0)
            yield f"{_TRIAL} {number}", _time_of(seen, steps + 1) if number > 1 else began
    elif learning is None:
        yield "collecting" if run.has_yet_to_learn else "stepping", began
    elif learning - began >= thresholds.MIN_PHASE_SECONDS and any(now.steps and not now.updates for now in seen):
        yield from (("collecting", began), ("learning", learning))
    else:
        yield "learning", began
    if seen[-1].time - last.time >= max(thresholds.MIN_PHASE_SECONDS, thresholds.MIN_OTHER_WORK_SHARE * seen[-1].time):
        yield "other work", last.time


def _phase(run: RunData, name: str, start: float, end: float) -> Phase:
    steps = run.record.reading_at(end).steps - (run.record.reading_at(start).steps if start else 0)
    warm = start + min(thresholds.WARM_UP_SHARE * (end - start), thresholds.MAX_WARM_UP_SECONDS)
    judged = [reading for reading in run.record.readings if warm <= reading.time < end and reading.bytes]
    # A phase gives back what it had as it ends.
    top = max(range(len(judged)), key=lambda index: judged[index].bytes, default=0)
    judged = judged[: top + 1] if top >= (1 - thresholds.WARM_UP_SHARE) * len(judged) else judged
    if name in _NOT_JUDGED or len(judged) <= 2 * thresholds.MIN_TREND_POINTS:
        return Phase(name, start, end - start, max(steps, 0), None)
    trend = readings.trend_of([reading.time for reading in judged], [reading.bytes for reading in judged])
    return Phase(name, start, end - start, max(steps, 0), trend.state)


def _evaluations(run: RunData) -> Iterator[Phase]:
    """One phase for all the evaluations, whose time is estimated from their share of the steps between censuses.

    That is never more than the time that the updates there have left.
    """
    start, seconds, steps = float("inf"), 0.0, 0
    for process in run.record.processes:
        gaps = list(itertools.pairwise(run.censuses(process)))
        plain = [(a, b) for a, b in gaps if b.evaluation_steps == a.evaluation_steps and b.updates > a.updates]
        pace = statistics.median((b.time - a.time) / (b.updates - a.updates) for a, b in plain) if plain else 0.0
        for before, now in gaps:
            if (count := now.evaluation_steps - before.evaluation_steps) > 0:
                start, steps = min(start, before.time), steps + count
                rest = max(now.time - before.time - pace * (now.updates - before.updates), 0)
                seconds += min(rest, (now.time - before.time) * count / max(now.own_steps - before.own_steps, count))
    if steps:
        yield Phase("evaluation", start, seconds, steps, None)
