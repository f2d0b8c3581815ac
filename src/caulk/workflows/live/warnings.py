"""The warnings that a run gets while it is still going: one for a leak, and one for a buffer that will not fit."""

from collections.abc import Callable

from caulk.diagnosis.verdict import LEAK, WASTE, Finding, Verdict
from caulk.record.run import Reading
from caulk.report import kinds, places, summary
from caulk.supervisor.record_builder import RecordBuilder
from caulk.text import file_and_line, printable
from caulk.workflows.live.background import LiveResult

_PATIENCE = 30.0  # seconds; a shorter run gets its verdict soon enough
_FIRST_LOOK = 0.75 * _PATIENCE  # so that a second diagnosis can confirm a leak by then
_SET_UP = _PATIENCE / 2  # a run that has not grown since then needs no first look
_PATIENCE_IN_SET_UP = 600.0  # growth with no steps or updates may be a dataset that is loading
_URGENT = 300.0  # with only this many seconds left, there is no waiting
_URGENT_IN_SET_UP = 60.0  # the same in a run's imports and first compiles, which take memory fast too
_SHORTEST_GAP, _LONGEST_GAP = 1.5, 300.0  # seconds between two looks at the readings
_COST_SHARE = 800  # a diagnosis that found nothing is repeated after so many times its cost
_LEAST_GROWTH = 1e6
_TRUSTED_FILL = 0.9  # of the growth that buffers account for. That is an estimate, and a leak may hide in its error.
_MUCH_GROWTH, _MUCH_GROWTH_SHARE = 20e6, 0.1  # of the run's memory. So much is judged at once, whatever that costs.
_LEAST_NEW_HANDLES = 8


class LiveWarnings:
    """Asks for a diagnosis when the readings look bad, and warns of a finding that two in a row agree on."""

    def __init__(self, builder: RecordBuilder, say: Callable[[str], None], report_command: str) -> None:
        self._bytes_still_to_fill, self._is_compiling = builder.bytes_still_to_fill, builder.is_compiling
        self._say, self._command = say, report_command
        self._due, self._affordable = 1.0, 0.0
        self._previous: Reading | None = None  # when it last thought about a diagnosis
        self._judged: Reading | None = None  # when it last had one
        self._after_set_up: Reading | None = None
        self._to_fill_when_judged = self._to_fill_after_set_up = 0
        self._suspects: set[str] = set()
        self._unsaid = {LEAK, WASTE}

    def wants_diagnosis(self, reading: Reading) -> bool:
        now = reading.time
        if not self._unsaid or now < self._due:
            return False
        if self._is_compiling() and not self._is_urgent(reading):
            self._due, self._previous = now + _SHORTEST_GAP, reading
            return False
        self._due = now + min(max(now / 4, _SHORTEST_GAP), _LONGEST_GAP)
        is_worth = bool(self._suspects) or (LEAK in self._unsaid and self._may_leak(reading))
        is_due = now >= self._affordable or self._is_urgent(reading) or self._has_grown_much(reading)
        self._previous = reading
        if now <= _SET_UP:
            self._after_set_up, self._to_fill_after_set_up = reading, self._bytes_still_to_fill()
        return self._may_overflow(reading) or (is_worth and is_due)

    def on_start(self, reading: Reading) -> None:
        self._judged, self._to_fill_when_judged = reading, self._bytes_still_to_fill()

    def on_result(self, result: LiveResult) -> None:
        self._consider(result.verdict)
        age = self._judged.time if self._judged else 0
        if not self._suspects and age >= (_PATIENCE if result.verdict.verdict == "inconclusive" else _FIRST_LOOK):
            self._affordable = age + min(_COST_SHARE * result.seconds, 2 * age)

    # A diagnosis takes a tenth of a second or more, so the outside view says when one is worth making.

    def _may_overflow(self, reading: Reading) -> bool:
        return WASTE in self._unsaid and self._to_fill_when_judged != self._bytes_still_to_fill() > reading.headroom

    def _may_leak(self, reading: Reading) -> bool:
        if self._previous is None:
            return False
        patient = reading.time >= _FIRST_LOOK
        if reading.gpus and patient:  # a leak inside a pool shows neither here nor to the driver
            return True
        start = self._judged or (self._after_set_up if patient else None)
        if _handles(reading) - _handles(start) >= _LEAST_NEW_HANDLES:
            is_training = self._previous.steps or self._previous.updates  # before that, a pool is being started
            if patient or (is_training and _handles(reading) - _handles(self._previous) >= _LEAST_NEW_HANDLES):
                return True
        to_fill_then = self._to_fill_when_judged if self._judged else self._to_fill_after_set_up
        filled = _TRUSTED_FILL * max(to_fill_then - self._bytes_still_to_fill(), 0) if start else 0
        if reading.bytes - filled - (start.bytes if start else 0) < _LEAST_GROWTH:
            return False
        return patient or self._is_urgent(reading)

    def _has_grown_much(self, reading: Reading) -> bool:
        """Whether it has since the last diagnosis, beyond what its buffers were yet to take."""
        then = (self._judged.bytes if self._judged else 0) + self._to_fill_when_judged
        return reading.bytes + self._bytes_still_to_fill() - then >= max(_MUCH_GROWTH, _MUCH_GROWTH_SHARE * then)

    def _is_urgent(self, reading: Reading) -> bool:
        before = self._previous or reading
        is_setting_up = self._is_compiling() or (not (before.steps or before.updates) and reading.time < _FIRST_LOOK)
        horizon = _URGENT_IN_SET_UP if is_setting_up else 2 * _URGENT
        return reading.headroom * (reading.time - before.time) < horizon * (reading.bytes - before.bytes)

    def _consider(self, verdict: Verdict) -> None:
        alarms = [finding for finding in verdict.findings if finding.severity in self._unsaid and _is_alarm(finding)]
        confirmed = [finding for finding in alarms if finding.fingerprint in self._suspects]  # twice running
        self._suspects = {finding.fingerprint for finding in alarms}
        for finding in confirmed:
            if finding.severity in self._unsaid and (finding.severity == WASTE or _is_time_to_tell(finding, verdict)):
                self._unsaid = self._unsaid - {finding.severity}
                self._say(printable(f"caulk: {_warning(finding, verdict)} More: {self._command}") + "\n")


def _handles(reading: Reading | None) -> int:
    return sum(map(sum, reading.handles.values())) if reading else 0


def _is_alarm(finding: Finding) -> bool:
    return finding.severity == LEAK or finding.kind == "filling"


def _is_time_to_tell(finding: Finding, verdict: Verdict) -> bool:
    in_training = finding.bytes_per_step is not None or finding.bytes_per_update is not None
    times_left = (verdict.forecast.seconds_left, *(handles.seconds_left for handles in finding.handles))
    urgent = any(left is not None and left <= _URGENT for left in times_left)
    return urgent or verdict.seconds >= (_PATIENCE if in_training else _PATIENCE_IN_SET_UP)


def in_brief(verdict: Verdict) -> str:
    leak = next((finding for finding in verdict.findings if finding.severity == LEAK), None)
    return f"{summary.ending(verdict)} {_warning(leak, verdict) if leak else summary.headline(verdict)}".strip()


def _warning(finding: Finding, verdict: Verdict) -> str:
    line = finding.stored_at if finding.stored_at and not finding.stored_at.is_likely else finding.site
    site = f" at {file_and_line(line.file, line.line)}" if line else ""
    if finding.severity == WASTE:
        return f"A buffer{site} will not fit the {summary.limit_of(verdict)}: {finding.evidence[0]} {finding.fix}"
    holder = f", held by {finding.shown_holder}" if finding.holder else ""
    inside = f" In {places.whereabouts(finding, verdict)}" if places.is_distributed(finding, verdict) else ""
    cause = f"Cause: {finding.kind}, {summary.rate(finding)}{site}{holder}."
    return f"{summary.headline(verdict)} {cause}{inside} {kinds.meaning(finding)}"
