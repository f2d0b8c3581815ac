"""One phase of `caulk env`, in a process of its own. It leaves its answer in a file."""

import contextlib
import faulthandler
import mmap
import os
import pickle
import resource
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from caulk.imports import unshadowed
from caulk.workflows.env.loops import CONSTRUCT, IMPORT, RENDER, Loop
from caulk.workflows.leak_test import open_tester
from caulk.workflows.leak_test.options import Options, Result

ORDER, ANSWER, PROGRESS = "order", "answer", "progress"  # files
UNMADE, SKIPPED, CRASHED = "unmade", "skipped", "crashed"  # outcomes, besides a leak test's
_FILE = "<caulk env>"  # not a user's file, so that the line that is blamed is the env's


class Order(NamedTuple):
    phase: str
    loop: Loop
    options: Options


def main(folder: str) -> None:
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    order: Order = pickle.loads(Path(folder, ORDER).read_bytes())
    with open(Path(folder, PROGRESS), "r+b") as file:
        progress = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    space = vars(sys.modules["__main__"])
    result = _run(order, space, progress)
    Path(folder, f"{ANSWER}.part").write_bytes(pickle.dumps(result))
    Path(folder, f"{ANSWER}.part").rename(Path(folder, ANSWER))
    with contextlib.suppress(Exception):
        space["env"].close()
    os._exit(0)  # an env's threads may never end


def _run(order: Order, space: dict[str, Any], progress: memoryview) -> Result:
    def compiled(lines: list[str]) -> Callable[[], None]:
        code = compile("\n".join(lines), _FILE, "exec")

        def run() -> None:
            progress[0] += 1  # odd within a call
            exec(code, space)
            progress[0] += 1

        return run

    phase, loop = order.phase, order.loop
    try:
        exec(compile("\n".join([IMPORT, f"env = {loop.make}"]), _FILE, "exec"), space)
    except Exception as error:
        if phase == RENDER and isinstance(error, TypeError) and "keyword argument 'render_mode'" in str(error):
            return Result(SKIPPED, "its constructor takes no render_mode")
        return Result(SKIPPED if phase == RENDER else UNMADE, _describe(error))
    try:
        compiled(loop.setup or ["env.close()", "del env"])()
    except Exception as error:
        return Result(CRASHED, f"its first {'reset' if loop.setup else 'close'} raised {_describe(error)}")
    if phase == RENDER and (obstacle := _obstacle_to_rendering(space["env"], compiled(loop.body))):
        return Result(SKIPPED, obstacle)
    with unshadowed():
        tester = open_tester(phase, {}, order.options)
    if isinstance(tester, Result):
        return tester
    try:
        with contextlib.closing(tester):
            return tester.by_calls(compiled(loop.body), collect=phase == CONSTRUCT, stride=loop.first_stride)
    except Exception as error:
        if tester.so_far and tester.so_far.leaks:
            return tester.so_far
        return Result(CRASHED, f"call {tester.calls + 1:,} raised {_describe(error)}", calls=tester.calls)


def _obstacle_to_rendering(env: Any, render: Callable[[], None]) -> str | None:
    modes = env.metadata.get("render_modes") or []
    if env.render_mode is None or (modes and env.render_mode.removesuffix("_list") not in modes):
        other = f": add render_mode={modes[0]}" if modes else ""
        return f"it does not offer this render mode{other}"
    try:
        render()
    except Exception as error:
        return _describe(error)
    return None


def _describe(error: Exception) -> str:
    last = traceback.extract_tb(error.__traceback__)[-1]
    where = "" if last.filename == _FILE else f" (at {last.filename.rpartition('-packages/')[2]}:{last.lineno})"
    return f"{type(error).__name__}: {' '.join(str(error).split()):.400}".removesuffix(": ") + where
