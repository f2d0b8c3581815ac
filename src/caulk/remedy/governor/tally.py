"""What a governor has done, for its summary and for the verdict."""

import atexit
import os
import time

from caulk import units
from caulk.remedy import probe_link

LOOK = "look"  # reading the figures, which costs time too
_TELL_GAP = 0.5  # seconds; a worker may end with no chance to tell
_LOOK_TELL_GAP = 5.0
_MOST_CENSUSES = 4
_CENSUS_SPACING = 4  # times as many paid collections as before the last


class Tally:
    def __init__(self) -> None:
        self.by_action: dict[str, dict[str, float]] = {}

    def note(self, action: str, paid: bool, gain: int, seconds: float) -> None:
        for tally in (self, _whole_process()):
            figures = tally.by_action.setdefault(action, {"runs": 0, "paid": 0, "seconds": 0.0, "bytes": 0})
            figures["runs"] += 1
            figures["paid"] += paid
            figures["seconds"] += seconds
            figures["bytes"] += gain
        for name in _whole_process().by_action:
            _whole_process().tell_of(name, _LOOK_TELL_GAP if name == LOOK else _TELL_GAP)

    def note_look(self, seconds: float) -> None:
        self.note(LOOK, False, 0, seconds)

    def before_collection(self) -> None:
        _whole_process().show_garbage()

    def __str__(self) -> str:
        parts = [
            f"{action} ran {figures['runs']}x, gave back {units.size(figures['bytes'])} in {figures['seconds']:.3f} s"
            for action, figures in self.by_action.items()
            if action != LOOK
        ]
        return "; ".join(parts) or "found no memory to free"


class _ProcessTally(Tally):
    """The totals of all the process's governors, since the record wants counts that only rise."""

    def __init__(self) -> None:
        super().__init__()
        self.pid = os.getpid()
        self._told: dict[str, tuple[float, float]] = {}  # when, and at how many runs
        self._censuses = 0

    def tell_of(self, action: str, gap: float) -> None:
        told_at, told_runs = self._told.get(action, (-gap, 0))
        if time.monotonic() - told_at >= gap and told_runs < self.by_action[action]["runs"]:
            self._told[action] = time.monotonic(), self.by_action[action]["runs"]
            probe_link.tell("governor", 0, name=action, **self.by_action[action])

    def flush(self) -> None:
        for action in self.by_action:
            self.tell_of(action, 0)

    def show_garbage(self) -> None:
        """Asks for a census before a few of the collections.

        The verdict must name the cycle, which can be seen only just before it is collected.
        """
        probe = probe_link.probe()
        paid = sum(figures["paid"] for action, figures in self.by_action.items() if action.endswith("collect"))
        if probe and self._censuses < _MOST_CENSUSES and paid >= _CENSUS_SPACING**self._censuses:
            self._censuses += 1
            probe.one_off_census("collect")


_of_process = _ProcessTally()


def _whole_process() -> _ProcessTally:
    global _of_process
    if _of_process.pid != os.getpid():
        _of_process = _ProcessTally()
    return _of_process


@atexit.register
def flush() -> None:
    _whole_process().flush()
