"""`caulk run --on-limit`: signals the program once, while it still has the time and the room to save a checkpoint."""

import signal
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from caulk import units
from caulk.record.run import Reading
from caulk.supervisor import handlers
from caulk.supervisor.record_builder import RecordBuilder
from caulk.workflows.live.background import LiveResult

USUAL_SECONDS = 120.0  # that a handler is given

_SAVING_SHARE = 1 / 10  # of the limit, which is left free for the checkpoint
_EARLIEST_SHARE = 1 / 2  # of the room that the training began with, which must be gone
_RECENT_SHARE = 1 / 4  # of the run's age, over which growth is measured from outside
_MOST_RECENT = 600.0  # seconds
_LEAST_GAP, _GAP_SHARE = 1.0, 1 / 20  # between diagnoses: in seconds, and as a share of the time left
_COST_SHARE = 100  # the readings do not show growth in a GPU's pool, so a diagnosis is repeated after so many costs


@dataclass(frozen=True)
class OnLimit:
    signal: signal.Signals
    seconds: float | None  # that the handler needs, if the user has said


class LimitSignaller:
    """Sends the signal by the verdict's forecast, which knows a leak from a warm-up or from a buffer that will fit.

    A diagnosis is made only while the readings show a danger. If none comes in time, the readings decide.
    """

    def __init__(self, asked: OnLimit, builder: RecordBuilder, say: Callable[[str], None]) -> None:
        self._asked, self._builder, self._say = asked, builder, say
        self._lead = asked.seconds or USUAL_SECONDS
        self._highs: deque[Reading] = deque()  # the recent readings that were each the highest so far
        self._latest: Reading | None = None
        self._diagnosis_due = 0.0
        self._signal_due: float | None = None
        self._limit_reached_at = 0.0
        self._has_complained = False
        builder.header.on_limit = asked.signal.name

    def on_reading(self, reading: Reading) -> None:
        self._latest = reading
        if not self._highs or reading.bytes > self._highs[-1].bytes:
            self._highs.append(reading)
        while len(self._highs) > 1 and self._highs[1].time < reading.time - _recent(reading):
            self._highs.popleft()
        if self._builder.header.signalled_at is not None:
            return
        left = self._seconds_left(reading)
        if self._signal_due is not None and reading.time >= self._signal_due:
            self._send(reading, max(self._limit_reached_at - reading.time, 0))
        elif left is not None and left <= self._lead and reading.headroom <= _SAVING_SHARE * reading.limit:
            self._send(reading, left)

    def wants_diagnosis(self, reading: Reading) -> bool:
        if self._builder.header.signalled_at is not None or reading.time < self._diagnosis_due:
            return False
        left = self._seconds_left(reading)
        is_near = left is not None and (left <= 2 * self._lead or reading.headroom <= 2 * _SAVING_SHARE * reading.limit)
        return is_near or bool(reading.gpus) or self._signal_due is not None

    def on_start(self, reading: Reading) -> None:
        self._diagnosis_due = reading.time + _LEAST_GAP

    def on_result(self, result: LiveResult) -> None:
        verdict, reading = result.verdict, self._latest
        assert reading
        left, now = verdict.forecast.seconds_left, verdict.seconds
        if left is None:
            self._signal_due = None
            soon = self._seconds_left(reading) or _COST_SHARE * result.seconds / _GAP_SHARE
            self._diagnosis_due = now + max(_LEAST_GAP, _GAP_SHARE * min(soon, max(now, _LEAST_GAP)))
            return
        trained = sum(phase.seconds for phase in verdict.phases if phase.name not in ("imports", "set-up")) or now
        is_of_host = verdict.forecast.limit_source == reading.limit_source
        saving = _SAVING_SHARE * reading.limit * left / max(reading.headroom, 1) if is_of_host else 0
        ahead = max(min(self._lead + saving, (1 - _EARLIEST_SHARE) * (trained + left)), self._asked.seconds or 0)
        self._limit_reached_at, self._signal_due = now + left, now + left - ahead
        self._diagnosis_due = now + max(_LEAST_GAP, (left - ahead) / 2)

    def _seconds_left(self, reading: Reading) -> float | None:
        """By the recent rise of the highest reading. None if that has not risen."""
        first, last = self._highs[0], self._highs[-1]
        if last is first:
            return None
        return max(reading.headroom, 0) * (reading.time - first.time) / (last.bytes - first.bytes)

    def _send(self, reading: Reading, left: float) -> None:
        name, header = self._asked.signal.name, self._builder.header
        state = f"{units.size(max(reading.headroom, 0))} is left of the limit ({reading.limit_source})"
        if handlers.send(self._builder.tree, self._asked.signal):
            header.signalled_at = reading.time
            self._say(f"caulk: sent {name}, about {units.duration(left)} before memory runs out. {state}.\n")
        elif not self._has_complained:
            self._has_complained = True
            self._say(
                f"caulk: {state}, but the program has no handler for {name}, so that would kill it and is not sent. "
                f"Set one with signal.signal(signal.{name}, ...).\n"
            )


def _recent(reading: Reading) -> float:
    return min(_RECENT_SHARE * reading.time, _MOST_RECENT)
