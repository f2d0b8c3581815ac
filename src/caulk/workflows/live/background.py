"""Judges a running record in a process of its own, so that the supervisor stays small and its loop never waits."""

import contextlib
import gc
import json
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.record.plain import from_plain, to_plain
from caulk.record.run import Reading
from caulk.workflows import spawn

_LEAST_MEMORY, _TIMES_THE_FILE = 30e6, 15  # what a judgement takes
_NICENESS = 5


class Judgement(NamedTuple):
    verdict: Verdict
    part: str  # as JSON
    seconds: float  # of the CPU


class Judge:
    def __init__(self, file: Path, ignored: frozenset[str]) -> None:
        self._file, self._ignored = file.absolute(), ignored
        self._running: list[subprocess.Popen[bytes]] = []
        self._is_closed = False

    def fits(self, reading: Reading) -> bool:
        """It may be under the run's own limit, and must not be what pushes the run over."""
        with contextlib.suppress(OSError):
            need = _LEAST_MEMORY + _TIMES_THE_FILE * self._file.stat().st_size
            return reading.limit_source == "--limit" or reading.headroom > 2 * need
        return False

    def __call__(self) -> Judgement | None:
        """None if there can be none now."""
        with contextlib.suppress(OSError, ValueError):
            command = spawn.command(__name__, str(self._file), *self._ignored)
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, start_new_session=True, **pipes) as process:  # type: ignore[call-overload]
                self._running.append(process)
                if self._is_closed:
                    process.kill()
                output = process.communicate()[0]
            self._running.remove(process)
            seconds, part = output.decode().split("\n", 1)
            return Judgement(from_plain(Verdict, json.loads(part)["verdict"]), part, float(seconds))
        return None

    def close(self) -> None:
        self._is_closed = True
        for process in list(self._running):
            process.kill()


def main(arguments: list[str]) -> int:
    gc.disable()
    os.nice(_NICENESS)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if memory runs out meanwhile, the kernel takes this process first
    from caulk.diagnosis.diagnose import examine
    from caulk.diagnosis.merge import part_of
    from caulk.diagnosis.policy import Policy
    from caulk.workflows.runs.load import load

    try:
        part = json.dumps(
            part_of(examine(load(Path(arguments[0])), Policy(frozenset(arguments[1:])))), default=to_plain
        )
    except UsageError:
        return 1
    print(time.process_time(), part, sep="\n", end="", flush=True)
    os._exit(0)  # freeing millions of objects takes a while
