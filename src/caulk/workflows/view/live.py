"""caulk report --live: judges a running run again and again, at a small and bounded cost to it."""

import contextlib
import gc
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

from caulk.diagnosis.charts.model import History
from caulk.diagnosis.verdict import Verdict
from caulk.report import live
from caulk.workflows.runs.analysis import RunAnalysis, records_of
from caulk.workflows.view.screen import Screen

_SHARE_OF_A_CORE = 0.05
_NICENESS = 10
_LEAST_PAUSE, _LEAST_PAUSE_IN_A_LOG = 1.0, 5.0  # seconds


class _Look(NamedTuple):
    verdict: Verdict
    histories: list[History]
    pause: float  # that makes up for its cost

    @property
    def is_last(self) -> bool:
        return self.verdict.ended != "running" or (self.verdict.watched and self.verdict.interrupted)


def follow(run: Path, ignored: frozenset[str], redact: bool) -> Verdict:
    """Shows the run until it ends or the user leaves, and returns the last verdict."""
    with contextlib.suppress(OSError, AttributeError):
        os.nice(_NICENESS)
    look = _look(run, ignored, redact)
    if look.is_last:
        return look.verdict
    with contextlib.suppress(KeyboardInterrupt), Screen() as screen:
        chosen = 0
        while not look.is_last:
            due = time.monotonic() + max(look.pause, _LEAST_PAUSE if screen.is_terminal else _LEAST_PAUSE_IN_A_LOG)
            for history in () if screen.is_terminal else look.histories:
                line = live.log_line(look.verdict, history, time.time(), len(look.histories) > 1)
                print(line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)
            while (left := due - time.monotonic()) > 0:
                if screen.is_terminal:  # also between looks, for a window that changes its size
                    chosen %= len(look.histories)
                    screen.show(
                        live.frame(look.verdict, look.histories, chosen, screen.size, time.time(), screen.is_plain)
                    )
                keys = screen.wait(min(left, _LEAST_PAUSE))
                if "q" in keys.lower():
                    return look.verdict
                chosen += keys.count("\t")
            look = _look(run, ignored, redact)
    return look.verdict


def _look(run: Path, ignored: frozenset[str], redact: bool) -> _Look:
    began = time.process_time()
    analysis = RunAnalysis(records_of(run), ignored, redact)
    verdict, histories = analysis.verdict, analysis.histories
    del analysis
    gc.collect()  # the holders are in cycles, and we may share the run's memory limit
    return _Look(verdict, histories, (time.process_time() - began) * (1 / _SHARE_OF_A_CORE - 1))
