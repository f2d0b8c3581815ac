"""caulk.ray_runtime_env."""

import atexit
import contextlib
import functools
import os
import secrets
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from caulk import boot, units
from caulk.errors import UsageError
from caulk.remedy import probe_link
from caulk.text import printable
from caulk.workflows.cluster.spool import COURIER_VARIABLE, IGNORE_VARIABLE, JOB_VARIABLE
from caulk.workflows.runs.create import report_command, say, unused_folder
from caulk.workflows.runs.load import ignored_fingerprints
from caulk.workflows.runs.merge import diagnose_run

_HOOK = "worker_process_setup_hook"

_job: "_Job | None" = None


def ray_runtime_env(
    runtime_env: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    limit: int | str | None = None,
) -> dict[str, Any]:
    """Your runtime env for `ray.init`, plus a probe in each worker and a supervisor on each node.

    The nodes' records come back through Ray: into the record's folder under `caulk run`, or else into `out`, by
    default a new folder in .caulk/. `limit` is each node's, as for `caulk run`. Your own setup hook still runs.
    """
    global _job
    try:
        import ray
    except ModuleNotFoundError:
        raise ModuleNotFoundError("caulk.ray_runtime_env needs Ray: pip install ray") from None
    if ray.is_initialized():
        raise RuntimeError("Ray has started already: write ray.init(runtime_env=caulk.ray_runtime_env())")
    if not isinstance(runtime_env, Mapping | None):
        raise TypeError(f"runtime_env is a dict, as for ray.init, not {type(runtime_env).__name__}")
    result, stated = dict(runtime_env or {}), units.size_argument("limit", limit)
    variables = result["env_vars"] = dict(result.get("env_vars") or {})
    if JOB_VARIABLE in variables:
        raise ValueError("this runtime env has been through caulk.ray_runtime_env already: pass it to ray.init")
    script = os.path.abspath(file) if (file := getattr(sys.modules["__main__"], "__file__", None)) else ""
    try:
        ignored = ignored_fingerprints()
        job = _Job(Path(out) if out is not None else None, script, ignored)
    except UsageError as error:
        raise ValueError(str(error).replace("--out", "out=")) from None
    if _job is None:
        _follow(ray)
    _job = job
    variables[JOB_VARIABLE] = "\n".join((secrets.token_hex(16), script.replace("\n", " "), str(stated or "")))
    variables[IGNORE_VARIABLE] = " ".join(ignored)
    if plan := os.environ.get(boot.PLAN_VARIABLE):
        variables[boot.PLAN_VARIABLE] = plan
    if sampler := boot.preloadable("_preload"):  # Ray fills in the node's own value
        variables["LD_PRELOAD"] = f"{sampler}:{variables.get('LD_PRELOAD', '${LD_PRELOAD}')}"
    return result | {_HOOK: _chained(result.get(_HOOK), COURIER_VARIABLE)}


def _chained(theirs: Callable[[], object] | str | None, courier_variable: str) -> Callable[[], None]:
    """A worker's setup hook that starts the probe, and then calls the user's own.

    Ray pickles the inner function whole, so it runs even on a node that has no caulk. A worker dies if it raises.
    """

    def set_up() -> None:
        import importlib
        import os

        if courier_variable in os.environ:
            return
        try:
            importlib.import_module("caulk.workflows.cluster.worker").join()
        except Exception as error:
            print(
                f"caulk: this worker goes on without caulk inside it ({error!r:.200})",
                file=importlib.import_module("sys").stderr,
            )
        if isinstance(theirs, str):
            module, _, name = theirs.rpartition(":" if ":" in theirs else ".")
            getattr(importlib.import_module(module), name)()
        elif theirs:
            theirs()

    return set_up


def _follow(ray: Any) -> None:
    """Hooks into Ray's start and end.

    The job begins when ray.init has connected, and its last rows are fetched before Ray disconnects.
    """
    worker = ray._private.worker
    disconnect = worker.disconnect

    @functools.wraps(disconnect)
    def finish_first(*given: Any, **named: Any) -> Any:
        if _job:
            _job.finish()
        return disconnect(*given, **named)

    worker.disconnect = finish_first
    worker._post_init_hooks.append(lambda: _job.begin() if _job else None)


class _Job:
    def __init__(self, out: Path | None, script: str, ignored: frozenset[str]) -> None:
        record = probe_link.probe() and boot.record_in_use()
        if record and out is not None:
            raise UsageError("under `caulk run` the nodes' records go beside the driver's: pass no out=")
        self._is_supervised, self._script, self._ignored = bool(record), script, ignored
        self._out = Path(record).parent if record else unused_folder(out).absolute()
        self._collector: Any = None
        self._has_begun, self._pid = False, os.getpid()

    def begin(self) -> None:
        from caulk.workflows.cluster.collector import Collector

        if not self._has_begun:
            self._has_begun, text = True, b""
            with contextlib.suppress(OSError):
                text = Path(self._script).read_bytes()
            self._collector = Collector(self._out, text, self._pass_on, self._problem)
            atexit.register(self.finish)

    def _pass_on(self, said: str) -> None:
        for line in said.splitlines():
            if line.endswith("caulk report"):  # a node does not know the run's folder
                line = line.removesuffix("caulk report") + report_command(self._out)
            say(printable(line) + "\n")

    def _problem(self, text: str) -> None:
        say(printable(f"caulk: {text}") + "\n")
        if probe := probe_link.probe():
            probe.tell(f"problem {printable(text)}")

    def finish(self) -> None:
        collector, self._collector = self._collector, None
        if not collector or os.getpid() != self._pid:
            return
        collector.finish()
        if not self._is_supervised:
            from caulk.report import terminal

            try:
                verdict = diagnose_run(self._out, self._ignored)
                say("\n" + terminal.render(verdict, report_command(self._out)))
            except Exception as error:  # the program's end matters more than our verdict
                say(printable(f"caulk: no verdict ({error}).") + "\n")
