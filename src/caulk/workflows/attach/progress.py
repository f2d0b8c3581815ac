"""What an attach says on stderr while it waits: the largest holders, and a progress line."""

import contextlib
import sys
from pathlib import Path

from caulk import units
from caulk.diagnosis.growth.largest import holdings_of
from caulk.diagnosis.growth.run import RunData
from caulk.diagnosis.policy import DEFAULT
from caulk.diagnosis.verdict import Holding
from caulk.errors import UsageError
from caulk.record import store
from caulk.record.run import Reading
from caulk.supervisor.tree import Tree
from caulk.text import printable
from caulk.workflows.runs.create import say

_FIRST_HOLDERS, _HOLDERS_GAP = 2.0, 1.0  # seconds
_MOST_HOLDERS, _MOST_PROCESSES, _LEAST_SHARE = 5, 8, 0.02
_GAP_ON_A_TERMINAL, _GAP_IN_A_LOG = 0.5, 10.0  # seconds
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    def __init__(self, tree: Tree, file: Path) -> None:
        self._tree, self._file = tree, file
        self._is_terminal = bool(sys.stderr and sys.stderr.isatty())
        self._holders_due, self._line_due = _FIRST_HOLDERS, _FIRST_HOLDERS

    def say(self, text: str) -> None:
        self.clear()
        say("".join(printable(line) + "\n" for line in text.split("\n")))

    def clear(self) -> None:
        if self._is_terminal:
            say(_CLEAR_LINE)

    def on_reading(self, reading: Reading, so_far: str) -> None:
        members = self._tree.living.values()
        if reading.time >= self._holders_due and any(member.counters.censuses for member in members):
            self._holders_due = float("inf") if self._show_holders() else reading.time + _HOLDERS_GAP
        if reading.time >= self._line_due:
            self._line_due = reading.time + (_GAP_ON_A_TERMINAL if self._is_terminal else _GAP_IN_A_LOG)
            parts = (
                units.duration(reading.time),
                units.size(reading.bytes),
                f"{units.count(reading.steps)} steps" if reading.steps else "",
                f"inside {sum(bool(member.process.python) for member in members)} of {len(members)} processes",
                so_far and f"so far {so_far}",
            )
            self.clear()
            say(f"caulk: {', '.join(filter(None, parts))}" + ("" if self._is_terminal else "\n"))

    def _show_holders(self) -> bool:
        """False if no census is on disk yet."""
        with contextlib.suppress(UsageError):
            if (record := store.read(self._file)).censuses:
                lines = [
                    f"  {units.size(part.bytes):>8}  {part.shown_holder}  (pid {part.pid})"
                    for part in _largest(RunData(record, DEFAULT))
                ]
                self.say(
                    "\n".join(["caulk: what holds the most memory now:", *lines])
                    if lines
                    else "caulk: no variable holds much memory."
                )
                return True
        return False


def _largest(run: RunData) -> list[Holding]:
    latest = [(censuses[-1], run.processes.get(number)) for number, censuses in run.record.censuses.items() if censuses]
    found: list[Holding] = []
    for census, process in sorted(latest, key=lambda pair: -pair[0].resident)[:_MOST_PROCESSES]:
        found += holdings_of(run.snapshot(process, census), _LEAST_SHARE * census.resident) if process else ()
    return sorted((part for part in found if part.holder), key=lambda part: -part.bytes)[:_MOST_HOLDERS]
