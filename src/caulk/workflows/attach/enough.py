"""Ends an attach once its evidence is enough."""

from caulk.diagnosis.verdict import LEAK, Finding, Verdict
from caulk.record.run import Reading
from caulk.workflows.live.background import LiveResult

_FIRST_LOOK, _SHORTEST_GAP, _GAP_SHARE = 8.0, 4.0, 0.25  # seconds, seconds, and of the time so far
_LEAST_FOR_A_LEAK = 12.0  # seconds
# Any other verdict takes a share of the run's age, since an old run may have a slow leak or a long cycle.
_LEAST_OTHERWISE, _SHARE_OF_AGE, _MOST_OTHERWISE = 30.0, 0.01, 180.0
_LONGEST = 300.0
_OLD_LEAK_SHARE = 0.25  # of what a leak's rate would have come to over the whole run


class Enough:
    """Has the record diagnosed now and then, until two verdicts in a row agree."""

    def __init__(self) -> None:
        self.is_reached, self.latest = False, ""
        self._due = _FIRST_LOOK
        self._last: object = None

    def wants_diagnosis(self, reading: Reading) -> bool:
        self.is_reached |= reading.time >= _LONGEST
        return reading.time >= self._due

    def on_start(self, reading: Reading) -> None:
        self._due = reading.time + max(_SHORTEST_GAP, _GAP_SHARE * reading.time)

    def on_result(self, result: LiveResult) -> None:
        verdict = result.verdict
        gist = verdict.verdict, {finding.fingerprint for finding in verdict.findings if finding.severity == LEAK}
        self.is_reached |= gist == self._last and verdict.seconds >= least_seconds(verdict)
        self._last, self.latest = gist, verdict.verdict


def least_seconds(verdict: Verdict) -> float:
    """How long an attach must have lasted for this verdict to end it."""
    if not verdict.setup.python:
        return _LEAST_OTHERWISE
    if verdict.verdict == "inconclusive":
        return _MOST_OTHERWISE
    leaks = [finding for finding in verdict.findings if finding.severity == LEAK]
    if leaks and all((leak.site or leak.path) and _has_long_grown(leak, verdict) for leak in leaks):
        return _LEAST_FOR_A_LEAK
    return min(max(_LEAST_OTHERWISE, _SHARE_OF_AGE * (verdict.age_seconds or 0)), _MOST_OTHERWISE)


def _has_long_grown(leak: Finding, verdict: Verdict) -> bool:
    """Whether there is so much that it cannot have been emptied lately. Only a census knows what was there before."""
    size = leak.bytes if leak.kind == "retained" else verdict.peak_bytes or 0
    return size >= _OLD_LEAK_SHARE * leak.bytes_per_second * ((verdict.age_seconds or 0) + verdict.seconds)
