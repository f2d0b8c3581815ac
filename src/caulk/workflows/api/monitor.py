"""caulk.monitor: the verdict for one block of a program that is already running."""

import contextlib
import dataclasses
import html
import json
import linecache
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from types import TracebackType
from typing import Any

from caulk import boot, streams, units
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError, working_folder
from caulk.record import store
from caulk.record.run import Record
from caulk.record.span import span_of
from caulk.remedy import probe_link
from caulk.remedy.holders import asking
from caulk.report import as_json, terminal
from caulk.supervisor.source.files import Sources
from caulk.text import for_stream
from caulk.workflows import spawn
from caulk.workflows.runs.load import diagnose_file, ignored_fingerprints

_PATIENCE = 30.0  # seconds, for the supervisor to write

_own_record: Path | None = None  # of the outermost monitor


class monitor:
    """`with monitor() as run:` judges the block, and shows the verdict at its end unless `quiet`.

    `out` is the folder for the record, and `limit` the memory limit, in bytes or as "16GB", as for `caulk run`.
    """

    def __init__(
        self, *, out: str | os.PathLike[str] | None = None, limit: int | str | None = None, quiet: bool = False
    ) -> None:
        self._out, self._limit, self._quiet = os.fspath(out or ""), units.size_argument("limit", limit), quiet
        self._supervisor: subprocess.Popen[str] | None = None
        self._began: float | None = None
        self._verdict: Verdict | None = None
        self._failure = "the block has not begun: write `with caulk.monitor() as run:`"

    def __enter__(self) -> "monitor":
        if self._began is not None:
            raise RuntimeError("a monitor is entered only once: make a new one with caulk.monitor()")
        asking()
        try:
            self._ignored = ignored_fingerprints()
        except UsageError as error:
            raise ValueError(str(error)) from None
        self._pid = os.getpid()
        if core := sys.modules.get("caulk.native._core"):
            core.leave()  # `caulk attach` gives way to the program's own use of the probe
        if (leak_test := sys.modules.get("caulk.probe.leak_test")) and not probe_link.probe():
            leak_test.give_way("it uses caulk.monitor")
        if probe := probe_link.probe():  # under `caulk run` or another monitor, the block is a span of that record
            self._file = _own_record or Path(os.environ[boot.RECORD_VARIABLE])
            probe.start_afresh()
        else:
            self._start_supervisor()
        self._began, self._ended = time.time(), False
        return self

    def _start_supervisor(self) -> None:
        """Starts the supervisor, and the probe in this process.

        The supervisor is a process of its own, as under `caulk run`, so the record outlives a kill and we start no
        thread.
        """
        global _own_record
        from caulk import probe

        with contextlib.ExitStack() as cleanup:
            for fd in streams.fill_closed():  # or what the block writes to its stdout could reach our pipe
                cleanup.callback(os.close, fd)
            supervisor = subprocess.Popen(
                spawn.command(
                    "caulk.workflows.api.monitor_supervisor", str(self._pid), self._out, str(self._limit or "")
                ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,  # Ctrl-C is for the block
            )
        self._supervisor = supervisor
        try:
            greeting = json.loads((supervisor.stdout and supervisor.stdout.readline()) or "{}")
            if "address" not in greeting:
                raise (ValueError if greeting else RuntimeError)(
                    greeting.get("error", "caulk's recording process did not start")
                )
            probe.start(greeting["address"], greeting["plugins"])
        except BaseException:
            self._stop_supervisor()
            raise
        self._file = _own_record = Path(greeting["file"])

    def _stop_supervisor(self) -> None:
        global _own_record
        supervisor, self._supervisor, _own_record = self._supervisor, None, None
        if supervisor:
            try:
                supervisor.communicate("\n", _PATIENCE)  # a forked child may keep the pipe open
            except subprocess.TimeoutExpired:
                supervisor.kill()
                supervisor.wait()

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        if os.getpid() != self._pid:
            return
        try:
            try:
                self._verdict = self._diagnose()
            finally:
                self._ended = True
                if self._supervisor:
                    from caulk import probe

                    probe.stop()
                    self._stop_supervisor()
        except Exception as failure:  # the block's result, or its own error, matters more than our verdict
            self._failure = f"the record could not be analysed ({failure!r})"
        if not self._quiet:
            _show(self)

    @property
    def verdict(self) -> Verdict:
        """The block's verdict. Inside the block, it is the verdict so far."""
        if self._began is not None and not self._ended:
            return self._diagnose()
        if self._verdict is None:
            raise RuntimeError(f"there is no verdict: {self._failure}")
        return self._verdict

    def as_json(self) -> dict[str, Any]:
        """The verdict, as `caulk report --json` gives it."""
        return dict(json.loads(as_json.render(self.verdict)))

    def __repr__(self) -> str:
        try:
            verdict = self.verdict
        except RuntimeError as error:
            return f"caulk: {error}"
        folder = os.path.relpath(self._file.parent) if working_folder() else str(self._file.parent)
        command = f"caulk report {shlex.quote(folder)}"
        return for_stream(terminal.render(verdict, command), sys.stdout).rstrip("\n")

    def _repr_html_(self) -> str:
        headline, _, rest = html.escape(repr(self)).partition("\n\n")
        return f'<p><strong>{headline}</strong></p><pre style="overflow-x: auto">{rest}</pre>'

    def _diagnose(self) -> Verdict:
        return diagnose_file(self._file, self._ignored, self._read_block).part.verdict

    def _read_block(self, file: Path) -> Record:
        """The block's span of the record, once the supervisor has written all that has happened."""
        assert self._began is not None
        now, deadline = time.time(), time.monotonic() + _PATIENCE
        if probe := probe_link.probe():
            if tally := sys.modules.get("caulk.remedy.governor.tally"):
                tally.flush()
            probe.flush()
        while (record := store.read(file)).header.heartbeat < now and probe_link.probe():
            if time.monotonic() > deadline or (self._supervisor and self._supervisor.poll() is not None):
                break
            time.sleep(0.05)
        # A record of its own begins with the block, and its first reading may already have some of the steps.
        record = span_of(record, 0 if self._supervisor else self._began - record.header.started)
        if limit := self._limit:
            record.readings[:] = [
                dataclasses.replace(reading, limit=limit, limit_source="limit=", headroom=limit - reading.bytes)
                for reading in record.readings
            ]
        _add_typed_lines(record)
        return record


def _add_typed_lines(record: Record) -> None:
    """Fills in the source lines that only this process has, such as those typed at Python's own prompt."""
    sources = Sources(lambda file: "".join(linecache.getlines(file)))
    for (file, line), known in record.source_lines.items():
        record.source_lines[file, line] = known or sources.line(file, line)


def _show(run: monitor) -> None:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    with contextlib.suppress(OSError):
        if shell:
            sys.modules["IPython.display"].display(run)
        elif sys.stderr:
            print(run, file=sys.stderr)
