"""Posts the ledger while a run goes on: to each process that has called `caulk.metrics`, and to TensorBoard."""

import contextlib
import threading
import time
from collections.abc import Callable

from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.record.run import Sample
from caulk.report import numbers
from caulk.supervisor.tree import Tree
from caulk.workflows.curves import Curves

_SHORTEST_GAP = 1.0  # seconds
_COST_SHARE = 200  # in the end, a judgement that took a second is made again after this many


class Poster:
    """Judges on a thread, so that the supervisor's loop never waits, and only if somebody wants the numbers."""

    def __init__(self, judge: Callable[[], Verdict], tree: Tree, curves: Curves | None = None) -> None:
        self._judge, self._tree, self._curves = judge, tree, curves
        self._ledger: dict[str, float] = {}
        self._fresh: Verdict | None = None
        self._due = self._point_due = 0.0
        self._thread: threading.Thread | None = None

    def tick(self, sample: Sample) -> None:
        readers = [member.counters for member in self._tree.living.values() if member.counters.ledger_wanted]
        if not (readers or self._curves) or not sample.bytes:
            return
        if not (self._thread and self._thread.is_alive()):
            if verdict := self._fresh:
                self._fresh = None
                self._take(verdict)
            if sample.time >= self._due:
                self._thread = threading.Thread(target=self._look, args=(sample.time,), daemon=True)
                self._thread.start()
        for counters in readers:
            counters.post(numbers.of_sample(sample) | self._ledger)
        if self._curves and sample.time >= self._point_due:
            self._point_due = sample.time + min(max(sample.time / 100, 0.25), 30)
            self._curves.add(numbers.of_sample(sample), sample.steps, sample.updates, sample.time)

    def _look(self, now: float) -> None:
        began = time.thread_time()
        with contextlib.suppress(UsageError):
            self._fresh = self._judge()
        cost = time.thread_time() - began
        self._due = now + max(min(_COST_SHARE * cost, now / 8), 20 * cost, _SHORTEST_GAP)

    def _take(self, verdict: Verdict) -> None:
        """A part that has left the ledger goes to zero, so that its curve does not seem to hold."""
        gone = {name: 0.0 for name in self._ledger if name.startswith("ledger/")}
        self._ledger = gone | numbers.of_verdict(verdict)
        if self._curves:
            self._curves.add(self._ledger, verdict.steps or 0, verdict.updates or 0, verdict.seconds)

    def finish(self, verdict: Verdict) -> None:
        self._take(verdict)
        if self._curves:
            self._curves.flush()
