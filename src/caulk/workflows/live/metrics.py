"""Posts the state of a run as it goes on: for `caulk.metrics`, for TensorBoard, and in the record of a task."""

import threading
from collections.abc import Callable

from caulk.diagnosis.verdict import Verdict
from caulk.record.run import Reading
from caulk.report import numbers
from caulk.supervisor.tree import Tree
from caulk.workflows.live.background import Judge, Judgement
from caulk.workflows.live.tensorboard import Curves

_SHORTEST_GAP, _SHORTEST_UNREAD_GAP = 1.0, 60.0  # seconds; the second if only the record wants it
_COST_SHARE = 200  # in the end, a judgement that took a second is made again after this many


class Poster:
    """It judges only if somebody wants the result. `keep` is given each one's JSON."""

    def __init__(
        self, judge: Judge, tree: Tree, curves: Curves | None = None, keep: Callable[[str], None] | None = None
    ) -> None:
        self._judge, self._tree, self._curves, self._keep = judge, tree, curves, keep
        self._ledger: dict[str, float] = {}
        self._fresh: Judgement | None = None
        self._judged_at = self._cost = self._point_due = 0.0
        self._thread: threading.Thread | None = None

    def tick(self, reading: Reading) -> None:
        readers = [member.counters for member in self._tree.living.values() if member.counters.ledger_wanted]
        if not (readers or self._curves or self._keep) or not reading.bytes:
            return
        if not (self._thread and self._thread.is_alive()):
            self._take_fresh()
            gap = max(_COST_SHARE * self._cost, _SHORTEST_UNREAD_GAP)
            if readers or self._curves:
                gap = max(min(_COST_SHARE * self._cost, self._judged_at / 8), 10 * self._cost, _SHORTEST_GAP)
            if reading.time >= self._judged_at + gap and self._judge.fits(reading):
                self._judged_at, self._thread = reading.time, threading.Thread(target=self._look, daemon=True)
                self._thread.start()
        for counters in readers:
            counters.post(numbers.of_reading(reading) | self._ledger)
        if self._curves and reading.time >= self._point_due:
            self._point_due = reading.time + min(max(reading.time / 100, 0.25), 30)
            self._curves.add(numbers.of_reading(reading), reading.steps, reading.updates, reading.time)

    def _look(self) -> None:
        self._fresh = self._judge()

    def _take_fresh(self) -> None:
        if fresh := self._fresh:
            self._fresh, self._cost = None, fresh.seconds
            self._post(fresh.verdict)
            if self._keep:
                self._keep(fresh.part)

    def _post(self, verdict: Verdict) -> None:
        """A part that has left the ledger goes to zero, so that its curve does not seem to hold."""
        gone = {name: 0.0 for name in self._ledger if name.startswith("ledger/")}
        self._ledger = gone | numbers.of_verdict(verdict)
        if self._curves:
            self._curves.add(self._ledger, verdict.steps or 0, verdict.updates or 0, verdict.seconds)

    def finish(self, verdict: Verdict) -> None:
        self._post(verdict)
        if self._curves:
            self._curves.flush()
