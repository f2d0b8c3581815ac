"""The one warning that a long run gets while it is still going."""

import contextlib
import threading
from collections.abc import Callable

from caulk.diagnosis.verdict import NOTE, Verdict
from caulk.errors import UsageError
from caulk.record.run import Sample
from caulk.report import terminal

_PATIENCE = 30.0  # seconds; a shorter run gets its verdict soon enough
_PATIENCE_IN_SET_UP = 600.0  # growth with no steps or updates may be a dataset that is loading
_URGENT = 300.0  # with only this many seconds left, there is no waiting
_LEAST_GROWTH = 1e6


class Warner:
    """Judges the run now and then, on a thread, so that the supervisor's loop never waits for it."""

    def __init__(self, judge: Callable[[], Verdict], say: Callable[[str], None], command: str) -> None:
        self._judge, self._say, self._command = judge, say, command
        self._due = 1.0
        self._previous: Sample | None = None
        self._judged_at_bytes = 0
        self._thread: threading.Thread | None = None
        self._suspects: set[str] = set()
        self._done = False

    def tick(self, sample: Sample) -> None:
        now = sample.time
        if not self._done and now >= self._due and not (self._thread and self._thread.is_alive()):
            self._due = now + min(max(now / 4, 1.5), 300)
            if self._suspects or self._could_warn(sample):
                self._judged_at_bytes = sample.bytes
                self._thread = threading.Thread(target=self._look, daemon=True)
                self._thread.start()
            self._previous = sample

    def _could_warn(self, sample: Sample) -> bool:
        """A judgement takes a tenth of a second or more, so the outside view says when one is worth making."""
        if self._previous is None or sample.bytes - self._judged_at_bytes < _LEAST_GROWTH:
            return False
        rate = (sample.bytes - self._previous.bytes) / (sample.time - self._previous.time)
        return sample.time >= 0.75 * _PATIENCE or sample.headroom < 2 * _URGENT * rate

    def close(self) -> None:
        self._done = True
        if self._thread:
            self._thread.join()

    def _look(self) -> None:
        with contextlib.suppress(UsageError):
            self._consider(self._judge())

    def _consider(self, verdict: Verdict) -> None:
        alarms = [finding for finding in verdict.findings if finding.severity != NOTE]
        confirmed = [finding for finding in alarms if finding.fingerprint in self._suspects]  # twice running
        self._suspects = {finding.fingerprint for finding in alarms}
        left = verdict.forecast.seconds_left
        if self._done or not confirmed:
            return
        first = confirmed[0]
        in_training = first.bytes_per_step is not None or first.bytes_per_update is not None
        if verdict.seconds < (_PATIENCE if in_training else _PATIENCE_IN_SET_UP) and (left is None or left > _URGENT):
            return
        self._done = True
        site = f" at {first.site.file}:{first.site.line}" if first.site else ""
        holder = f", held by {first.holder}" if first.holder else ""
        cause = f"Cause: {first.kind}, {terminal.rate(first)}{site}{holder}."
        self._say(terminal.printable(f"caulk: {terminal.headline(verdict)} {cause} More: {self._command}") + "\n")
