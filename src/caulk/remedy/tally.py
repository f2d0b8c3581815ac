"""What a governor has done, for its summary and for the verdict."""

import atexit
import os
import time

from caulk import units
from caulk.remedy import telling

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
        _whole_process().tell_of(action, _LOOK_TELL_GAP if action == LOOK else _TELL_GAP)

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
        return "; ".join(parts) or "nothing was called for"


class _ProcessTally(Tally):
    """Of all its governors, since the record wants counts that only rise."""

    def __init__(self) -> None:
        super().__init__()
        self.pid = os.getpid()
        self._told: dict[str, tuple[float, float]] = {}  # when, and at how many runs
        self._censuses = 0

    def tell_of(self, action: str, gap: float) -> None:
        now = time.monotonic()
        if now - self._told.get(action, (-gap, 0))[0] >= gap:
            self.flush()

    def flush(self) -> None:
        for action, figures in self.by_action.items():
            if self._told.get(action, (0, 0))[1] < figures["runs"]:
                self._told[action] = time.monotonic(), figures["runs"]
                telling.tell("governor", 0, name=action, **figures)

    def show_garbage(self) -> None:
        """The verdict must name the cycle, which can be seen only just before it is collected."""
        probe = telling.probe()
        paid = sum(figures["paid"] for action, figures in self.by_action.items() if action.endswith("collect"))
        if probe and self._censuses < _MOST_CENSUSES and paid >= _CENSUS_SPACING**self._censuses:
            self._censuses += 1
            probe.census_aside("collect")


_of_process = _ProcessTally()


def _whole_process() -> _ProcessTally:
    global _of_process
    if _of_process.pid != os.getpid():
        _of_process = _ProcessTally()
    return _of_process


@atexit.register
def flush() -> None:
    _whole_process().flush()
