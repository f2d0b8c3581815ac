"""caulk env: runs each phase in a process of its own, so that a crash or a hang in one leaves the others."""

import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from caulk import boot, native
from caulk.errors import UsageError
from caulk.workflows import user_python
from caulk.workflows.env.child import ANSWER, CRASHED, ORDER, PROGRESS, UNMADE, Order
from caulk.workflows.env.loops import RESET, STEP, Loop, loop_of
from caulk.workflows.leak_test.options import FLAT, Options, Result, rate_of

HUNG = "hung"
# The env's own modules may be in the working folder or on PYTHONPATH, so this process keeps both. It binds no names.
_START = """exec({!a}, {{}})
with __import__('caulk.imports').imports.unshadowed():
    __import__('caulk.workflows.env.child'), __import__('caulk.workflows.leak_test.runner')
__import__('caulk').workflows.env.child.main(__import__('sys').argv.pop())"""
# By its path, since that Python may have no caulk installed.
_LOAD_CAULK = """import sys
spec = sys.modules['_frozen_importlib_external'].spec_from_file_location('caulk', {!a})
if 'caulk' not in sys.modules:
    sys.modules['caulk'] = sys.modules['_frozen_importlib'].module_from_spec(spec)
    spec.loader.exec_module(sys.modules['caulk'])"""
_LEAST_PATIENCE = 60.0  # seconds, for the imports, the first make and our own work
_TIME_TO_END = 5.0
_RESETS_SLOP = 1.5
_FEWEST_SHOWN_BYTES = 20e6  # that the reproducer is to gain


@dataclass(frozen=True)
class Phase:
    name: str
    result: Result
    loop: Loop

    @property
    def reproducer(self) -> str | None:
        leaks = self.result.leaks
        if not leaks:
            return None
        rate = sum(map(rate_of, leaks))
        by_size = round(_FEWEST_SHOWN_BYTES / rate) if rate and not any(leak.handles for leak in leaks) else 0
        return self.loop.script(int(float(f"{max(min(by_size, 10**6) or self.result.calls, 20):.1g}")))


def examine(
    env_id: str, keywords: Mapping[str, object], names: Sequence[str], options: Options, timeout: float
) -> Iterator[Phase]:
    if sys.platform != "linux" or not native.library_path("_preload"):
        raise UsageError("`caulk env` needs Linux with glibc, and caulk built for this Python")
    at_reset = None
    for name in names:
        loop = loop_of(name, env_id, keywords)
        result = _run(Order(name, loop, options), timeout)
        if name == names[0] and result.outcome == UNMADE:
            raise UsageError(f"gym.make({env_id!r}) failed with {result.reason}. {_advice(result.reason)}")
        if result.outcome == UNMADE:
            result = replace(result, outcome=CRASHED, reason=f"gym.make raised {result.reason}")
        if name == RESET:
            at_reset = result
        yield Phase(name, _without_resets(result, at_reset) if name == STEP and at_reset else result, loop)


def _advice(reason: str) -> str:
    if "No module named 'gymnasium'" in reason:
        return f"Install Gymnasium for {user_python.default()}."
    if reason.startswith(("NameNotFound", "NamespaceNotFound")):
        return "If importing a module registers this env, write MODULE:ID."
    return "Check the id and the keyword arguments."


def _without_resets(step: Result, reset: Result) -> Result:
    """The step phase's result, less the leaks that its resets explain.

    Stepping needs resets, whose leak is not its own.
    """
    shares = {leak.fingerprint: rate_of(leak) * step.resets_a_step for leak in reset.leaks}
    own = tuple(
        leak
        for leak in step.leaks
        if leak.fingerprint not in shares
        or (not leak.handles and rate_of(leak) > _RESETS_SLOP * shares[leak.fingerprint])
    )
    if own or not step.leaks:
        return replace(step, verdict=step.verdict and replace(step.verdict, findings=own))
    return replace(step, outcome=FLAT, reason="It grows only by the leak of its resets.", verdict=None)


def _run(order: Order, timeout: float) -> Result:
    # The sampler is preloaded, so that C memory has its line. There is no supervisor.
    environment = {**os.environ, "LD_PRELOAD": boot.environment("", "", []).get("LD_PRELOAD", "")}
    python = user_python.default()
    start = _START.format(_LOAD_CAULK.format(os.path.join(user_python.package_for([python]), "__init__.py")))
    with tempfile.TemporaryDirectory(prefix="caulk-") as name, tempfile.TemporaryFile() as output:
        folder = Path(name)
        (folder / ORDER).write_bytes(pickle.dumps(order))
        (folder / PROGRESS).write_bytes(bytes(8))
        child = subprocess.Popen(
            [python, "-c", start, name],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=output,
            start_new_session=True,  # so that the env's own workers can be ended with it
        )
        try:
            has_hung = _wait(child.pid, folder, timeout)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # not yet reaped, so the number is still its own
            child.wait()
        if (folder / ANSWER).exists():
            answer: Result = pickle.loads((folder / ANSWER).read_bytes())
            return answer
        output.seek(max(output.seek(0, os.SEEK_END) - 65536, 0))
        where = _last_words(output.read().decode(errors="replace"))
    if has_hung:
        return Result(HUNG, f"it made no progress{where}")
    signals = {-number.value: number.name for number in signal.Signals}
    ending = (
        f"was ended by {signals[child.returncode]}"
        if child.returncode in signals
        else f"exited with status {child.returncode}"
    )
    return Result(CRASHED, f"its process {ending}{where}")


def _wait(pid: int, folder: Path, timeout: float) -> bool:
    """Waits for the child to end, answer or hang, and returns whether it hung. It is left unreaped."""
    last, deadline, has_hung = bytes(8), time.monotonic() + max(timeout, _LEAST_PATIENCE), False
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        time.sleep(0.05)
        if (progress := (folder / PROGRESS).read_bytes()) != last and not has_hung:
            is_in_a_call = int.from_bytes(progress, sys.byteorder) % 2
            last, deadline = progress, time.monotonic() + (timeout if is_in_a_call else max(timeout, _LEAST_PATIENCE))
        if (folder / ANSWER).exists():
            deadline = min(deadline, time.monotonic() + _TIME_TO_END)
        if time.monotonic() > deadline:
            if has_hung or (folder / ANSWER).exists():
                break
            has_hung, deadline = True, time.monotonic() + _TIME_TO_END
            os.kill(pid, signal.SIGABRT)  # its fault handler prints where it is
    return has_hung


def _last_words(output: str) -> str:
    if place := re.search(r'^Current thread .*\n +File "(.*)", line (\d+) in (.*)', output, re.MULTILINE):
        return f", in {place[3]}() at {place[1].rpartition('-packages/')[2]}:{place[2]}"
    lines = output.strip().splitlines()
    return f", after it printed: {lines[-1]:.200}" if lines else ""
