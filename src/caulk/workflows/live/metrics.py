"""Posts the state of a run as it goes on: for `caulk.metrics`, for TensorBoard, and in the record of a task."""

from collections.abc import Callable

from caulk.diagnosis.verdict import Verdict
from caulk.record.run import Reading
from caulk.report import numbers
from caulk.supervisor.counters import Counters
from caulk.supervisor.tree import Tree
from caulk.workflows.live.background import LiveResult
from caulk.workflows.live.tensorboard import TensorBoardCurves

_SHORTEST_GAP, _SHORTEST_UNREAD_GAP = 1.0, 60.0  # seconds; the second if only the record wants it
_COST_SHARE = 200  # in the end, a diagnosis that took a second is made again after this many


class LiveMetrics:
    """Posts the readings and the ledger. It asks for a diagnosis only if somebody wants the result."""

    def __init__(self, tree: Tree, tensorboard: TensorBoardCurves | None, keep: Callable[[str], None] | None) -> None:
        """`keep` is given the JSON of each result, on the supervisor's own thread."""
        self._tree, self._tensorboard, self._keep = tree, tensorboard, keep
        self._ledger: dict[str, float] = {}
        self._fresh: LiveResult | None = None  # not posted yet
        self._started_at = self._cost = self._point_due = 0.0

    def wants_diagnosis(self, reading: Reading) -> bool:
        if self._fresh or not reading.bytes:
            return False
        if self._tensorboard or self._readers():
            gap = max(min(_COST_SHARE * self._cost, self._started_at / 8), 10 * self._cost, _SHORTEST_GAP)
        elif self._keep:
            gap = max(_COST_SHARE * self._cost, _SHORTEST_UNREAD_GAP)
        else:
            return False
        return reading.time >= self._started_at + gap

    def on_start(self, reading: Reading) -> None:
        self._started_at = reading.time

    def on_result(self, result: LiveResult) -> None:
        self._fresh = result

    def post(self, reading: Reading) -> None:
        """Posts a reading, with the latest result."""
        if not reading.bytes:
            return
        if fresh := self._fresh:
            self._fresh, self._cost = None, fresh.seconds
            self._post_verdict(fresh.verdict)
            if self._keep:
                self._keep(fresh.part)
        for counters in self._readers():
            counters.post(numbers.of_reading(reading) | self._ledger)
        if self._tensorboard and reading.time >= self._point_due:
            self._point_due = reading.time + min(max(reading.time / 100, 0.25), 30)
            self._tensorboard.add(numbers.of_reading(reading), reading.steps, reading.updates, reading.time)

    def _readers(self) -> list[Counters]:
        """The shared counters of the processes that have called `caulk.metrics`."""
        return [member.counters for member in self._tree.living.values() if member.counters.ledger_wanted]

    def _post_verdict(self, verdict: Verdict) -> None:
        """Takes the verdict's figures as the current ones.

        A part that has left the ledger goes to zero, so that its curve does not seem to hold.
        """
        gone = {name: 0.0 for name in self._ledger if name.startswith("ledger/")}
        self._ledger = gone | numbers.of_verdict(verdict)
        if self._tensorboard:
            self._tensorboard.add(self._ledger, verdict.steps or 0, verdict.updates or 0, verdict.seconds)

    def finish(self, verdict: Verdict) -> None:
        """Posts the final verdict."""
        self._post_verdict(verdict)
        if self._tensorboard:
            self._tensorboard.flush()
