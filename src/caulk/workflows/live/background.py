"""Diagnoses a running record in a process of its own, so that the supervisor stays small and its loop never waits."""

import contextlib
import gc
import json
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.record.run import Reading
from caulk.record.schema import from_plain, to_plain
from caulk.workflows import spawn

_LEAST_MEMORY, _TIMES_THE_FILE = 30e6, 15  # what a diagnosis takes
_NICENESS = 5


class LiveResult(NamedTuple):
    verdict: Verdict
    part: str  # as JSON
    seconds: float  # of the CPU


class Listener(Protocol):
    """Says when it wants a diagnosis, and is given the result of each that it asked for."""

    def wants_diagnosis(self, reading: Reading) -> bool:
        """Asked at each reading, unless a diagnosis is running."""

    def on_start(self, reading: Reading) -> None:
        """Told that the diagnosis which it asked for has begun."""

    def on_result(self, result: LiveResult) -> None:
        """Given the result, on the diagnosis's thread."""


class BackgroundDiagnosis:
    """Runs one diagnosis at a time, whenever a listener wants one and there is memory for it."""

    def __init__(self, file: Path, ignored: frozenset[str], listeners: Sequence[Listener]) -> None:
        self._file, self._ignored, self._listeners = file.absolute(), ignored, listeners
        self._thread: threading.Thread | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def tick(self, reading: Reading) -> None:
        """Starts a diagnosis if one is due."""
        if self._thread and self._thread.is_alive():
            return
        asking = [listener for listener in self._listeners if listener.wants_diagnosis(reading)]
        if asking and self._fits(reading):
            for listener in asking:
                listener.on_start(reading)
            thread = threading.Thread(target=self._serve, args=(asking,), daemon=True)
            thread.start()
            self._thread = thread

    def close(self) -> None:
        """Ends a diagnosis that is running. No listener hears of it."""
        self._is_closed = True
        if process := self._process:
            process.kill()
        if self._thread:
            self._thread.join()

    def _fits(self, reading: Reading) -> bool:
        """Whether there is room for a diagnosis. It may be under the run's limit, and must not push the run over."""
        with contextlib.suppress(OSError):
            need = _LEAST_MEMORY + _TIMES_THE_FILE * self._file.stat().st_size
            return reading.limit_source == "--limit" or reading.headroom > 2 * need
        return False

    def _serve(self, listeners: list[Listener]) -> None:
        if (result := self._diagnose()) and not self._is_closed:
            for listener in listeners:
                listener.on_result(result)

    def _diagnose(self) -> LiveResult | None:
        """Runs `main` in a process, and waits for it. None if there can be no diagnosis now."""
        with contextlib.suppress(OSError, ValueError):
            command = spawn.command(__name__, str(self._file), *self._ignored)
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, start_new_session=True, **pipes) as process:  # type: ignore[call-overload]
                self._process = process
                if self._is_closed:
                    process.kill()
                output = process.communicate()[0]
            self._process = None
            seconds, part = output.decode().split("\n", 1)
            return LiveResult(from_plain(Verdict, json.loads(part)["verdict"]), part, float(seconds))
        return None


def main(arguments: list[str]) -> int:
    gc.disable()
    os.nice(_NICENESS)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if memory runs out meanwhile, the kernel takes this process first
    from caulk.workflows.runs.load import diagnose_file

    try:
        diagnosed = diagnose_file(Path(arguments[0]), frozenset(arguments[1:]))
    except UsageError:
        return 1
    print(time.process_time(), json.dumps(diagnosed.part, default=to_plain), sep="\n", end="", flush=True)
    os._exit(0)  # freeing millions of objects takes a while
