"""The lines that open scopes, and what the probe is told of them."""

import atexit
import time
import warnings
from types import FrameType

from caulk.remedy import probe_link

FEWEST_TOLD = 8  # scopes that are open, or things that one owns
_SPACING = 1.15
_STREAK_END = 1 / 2  # of the open scopes that the probe last heard of: when fewer are left, a new streak starts
_TELL_GAP = 0.1  # seconds
_MOST_LINES = 4096  # a program may compile new code for ever

by_place: dict[tuple[int, int], "Opening"] = {}


class Opening:
    def __init__(self, frame: FrameType) -> None:
        self._code = frame.f_code  # so that its id stays its own
        self.file, self.line, self.function = self._code.co_filename, frame.f_lineno, self._code.co_name
        self.opened = self.unclosed = 0
        self.unclosed_to_tell = FEWEST_TOLD
        self.check_due = 0.0  # for survivors
        self._stack: int | None = None
        self._told_at = dict.fromkeys(("open", "owns", "dropped"), -_TELL_GAP)
        self._streak = self._told_unclosed = 0
        self.locate()
        if len(by_place) >= _MOST_LINES:
            by_place.clear()
        by_place[id(self._code), frame.f_lasti] = self

    def locate(self) -> None:
        """Asks the probe for this line's stack. It must be called while the line is running."""
        if self._stack is None and (probe := probe_link.probe()):
            self._stack = probe.stack_number()

    def tell_count(self, name: str, streak: int, count: int) -> int:
        """Tells the probe a count, and returns the next count that is worth an event.

        A streak is one scope's life, or a time in which few were closed.
        """
        now = time.monotonic()
        if now - self._told_at[name] >= _TELL_GAP or count == FEWEST_TOLD:
            self._told_at[name] = now
            if self._stack is not None:
                probe_link.tell("scope", self._stack, name=name, spell=streak, count=count)  # the record's keys
        return int(_SPACING * count) + 1

    def tell_unclosed(self) -> None:
        self._told_unclosed = self.unclosed
        self.unclosed_to_tell = self.tell_count("open", self._streak, self.unclosed)

    def note_closed(self) -> None:
        self.unclosed -= 1
        if self.unclosed < _STREAK_END * self._told_unclosed:
            self._streak, self._told_unclosed, self.unclosed_to_tell = self._streak + 1, 0, FEWEST_TOLD

    def tell_left_open(self) -> None:
        self.tell_count("dropped", 0, self.unclosed)

    def warn(self, message: str, category: type[Warning]) -> None:
        warnings.warn_explicit(message, category, self.file, self.line)


@atexit.register
def _at_exit() -> None:
    for opening in list(by_place.values()):
        if opening.unclosed and opening._stack is not None:
            probe_link.tell("scope", opening._stack, name="left", spell=0, count=opening.unclosed)
