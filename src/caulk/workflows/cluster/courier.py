"""The actor that carries a node's record to the driver."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

from caulk import boot
from caulk.record.mirror import Changes, Original
from caulk.remedy import probe_link
from caulk.workflows.cluster.spool import Spool

_PATIENCE = 8.0  # seconds, for the supervisor's last rows


class Delivery(NamedTuple):
    file: str  # the record's name
    number: int
    is_everything: bool
    changes: Changes
    said: str  # all that the supervisor has said


class Courier:
    """Reads its node's record for the driver.

    It keeps nothing that it cannot send again, since Ray may kill it for memory too.
    """

    def __init__(self, script: bytes) -> None:
        self._script, self._number = script, 0
        self._spool: Spool | None = None
        self._original: Original | None = None

    def fetch(self, received: int, is_last: bool) -> Delivery | str:
        """The rows that changed after delivery number `received`. On a node under `caulk run`, that one's record."""
        if probe_link.probe():
            return boot.record_in_use()
        if self._spool is None:
            self._spool = Spool.of_this_worker()
            self._spool.publish(self._spool.script, self._script)
        spool = self._spool
        spool.visit.touch()
        if is_last:
            spool.stop.touch()
            deadline = time.monotonic() + _PATIENCE
            while not spool.ended.exists() and time.monotonic() < deadline:
                time.sleep(0.02)
        record = Path(spool.address.read_text().split("\n")[1])
        is_everything = self._original is None or received != self._number
        self._original, self._number = self._original or Original(record), self._number + 1
        delivery = Delivery(
            record.name,
            self._number,
            is_everything,
            self._original.changes(is_everything),
            spool.said.read_text(errors="replace")[:8000],
        )
        if is_last:
            shutil.rmtree(spool.folder, ignore_errors=True)
        return delivery
