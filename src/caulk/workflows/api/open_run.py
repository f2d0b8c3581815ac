"""caulk.open_run: a record's verdict and series, for a notebook or a script."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from caulk.diagnosis.charts.model import History, Series
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.report import as_json, terminal
from caulk.text import for_stream
from caulk.workflows.runs.analysis import RunAnalysis, records_of
from caulk.workflows.runs.load import ignored_fingerprints


def open_run(path: str | os.PathLike[str] | None = None) -> "OpenedRun":
    """Reads and judges a run's folder or record, by default the newest in .caulk/. It may still be going.

    Raises FileNotFoundError if there is no record, and ValueError if it is damaged or from a newer caulk.
    """
    try:
        files = records_of(None if path is None else Path(path))
    except UsageError as error:
        raise FileNotFoundError(str(error)) from None
    try:
        analysis = RunAnalysis(files, ignored_fingerprints())
        return OpenedRun(analysis.verdict, analysis.histories, os.fspath(path or files[0].parent))
    except UsageError as error:
        raise ValueError(str(error)) from None


class OpenedRun:
    """A run as it was when it was opened. It keeps no file open."""

    def __init__(self, verdict: Verdict, histories: Sequence[History], path: str) -> None:
        self._verdict, self._histories, self._path = verdict, histories, path

    @property
    def verdict(self) -> Verdict:
        return self._verdict

    @property
    def names(self) -> list[str]:
        """The names of its records."""
        return [history.name for history in self._histories]

    def as_json(self) -> dict[str, Any]:
        """The verdict, as `caulk report --json` gives it."""
        return dict(json.loads(as_json.render(self._verdict)))

    def series(self, name: str | None = None) -> dict[str, Any]:
        """Tables, each a dict of lists of one length: `memory` and `ledger`, and by name `processes`, `devices` and
        `findings`. `name` picks one of `names`, if there are several."""
        chosen = [history for history in self._histories if name in (None, history.name)]
        if len(chosen) != 1:
            raise ValueError(f"series() takes the name of one of the run's records, {self.names}, not {name!r}")
        history, stack = chosen[0], chosen[0].whole.stack

        def moments(seconds: Sequence[float]) -> dict[str, list[Any]]:
            steps = [history.steps.at(time) if history.steps.values else None for time in seconds]
            return {"seconds": list(seconds), "steps": steps}

        def table(series: Series, column: str = "bytes") -> dict[str, list[Any]]:
            return {**moments(series.seconds), column: list(series.values)}

        parts = {part: list(sizes) for part, sizes in stack.parts} if stack else {}
        return {
            "memory": table(history.whole.total),
            "ledger": {**moments(stack.seconds if stack else ()), **parts},
            "processes": _by_name([(view.name, table(view.total)) for view in history.processes]),
            "devices": _by_name([(view.memory.name, table(view.total)) for view in history.devices if view.memory]),
            "findings": _by_name(
                [
                    (trace.fingerprint, table(trace.series, trace.measure if trace.is_count else "bytes"))
                    for trace in history.traces
                    if trace.is_own
                ]
            ),
        }

    def __repr__(self) -> str:
        command = f"caulk report {shlex.quote(self._path)}"
        return for_stream(terminal.render(self._verdict, command), sys.stdout).rstrip("\n")


def _by_name(tables: list[tuple[str, Any]]) -> dict[str, Any]:
    """The tables by name, with a number added to a name that repeats.

    A pid may be used again, and two processes may give one name to different cards.
    """
    named: dict[str, Any] = {}
    for name, table in tables:
        unique, number = name, 1
        while unique in named:
            number += 1
            unique = f"{name} #{number}"
        named[unique] = table
    return named
