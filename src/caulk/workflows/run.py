"""Runs a program under the supervisor, and prints its verdict."""

import contextlib
import itertools
import os
import shlex
import socket
import sqlite3
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import caulk
from caulk import boot
from caulk.diagnosis.verdict import Verdict
from caulk.errors import UsageError
from caulk.record import store
from caulk.record.run import Header
from caulk.report import terminal
from caulk.supervisor.child import Child
from caulk.supervisor.identity import identity
from caulk.supervisor.inbox import Inbox
from caulk.supervisor.limits import Limits
from caulk.supervisor.recorder import Recorder
from caulk.supervisor.tree import Tree
from caulk.supervisor.watch import Budget, watch
from caulk.workflows.judge import RUNS, ignored_fingerprints, judge
from caulk.workflows.warn import Warner


@dataclass(frozen=True)
class Outcome:
    status: int  # the program's, or minus its signal; 0 if it ended because we interrupted it
    verdict: Verdict | None  # None if the record could not be judged


def run(command: list[str], name: str, out: Path | None, limit: int | None, budget: Budget) -> Outcome:
    if sys.platform != "linux":
        raise UsageError("`caulk run` needs Linux; `caulk report` can read its records anywhere")
    ignored = ignored_fingerprints(Path.cwd())
    now = time.time()
    header = Header(name, os.getcwd(), socket.gethostname(), now, now, identity(os.getpid()) or "", caulk.__version__)
    writer = _open_record(out, header)
    report_command = f"caulk report {shlex.quote(str(writer.path.parent))}"
    limits = Limits(limit)
    with contextlib.closing(writer), contextlib.closing(Inbox()) as inbox:
        began = time.monotonic()
        try:
            child = Child(command, boot.environment(inbox.address))
        except OSError as error:
            writer.path.unlink()
            with contextlib.suppress(OSError):
                if out is None:
                    writer.path.parent.rmdir()
            raise UsageError(f"cannot run {command[0]!r}: {error.strerror}; check the command") from error
        recorder = Recorder(writer, header, Tree(child.pid), limits, began)
        warner = Warner(lambda: judge(writer.path, ignored), recorder.promised, _say, report_command)
        with contextlib.closing(child), contextlib.closing(warner):
            watch(child, inbox, recorder, limits, budget, warner.tick)
    verdict = None
    try:
        if recorder.failure:
            _say(f"caulk: the record stops early ({recorder.failure}); this verdict is from the part before.\n")
        verdict = judge(writer.path, ignored)
        _say("\n" + terminal.render(verdict, report_command, getattr(sys.stderr, "encoding", None)))
    except Exception as error:  # the program's exit status matters more than our verdict
        _say(terminal.printable(f"caulk: no verdict ({error!r}). The record is in {writer.path.parent}.") + "\n")
    return Outcome(0 if header.interrupted else header.status or 0, verdict)


def _say(text: str) -> None:
    with contextlib.suppress(OSError, AttributeError):  # stderr may be closed, or a pipe that nobody reads
        os.write(sys.stderr.fileno(), text.encode(sys.stderr.encoding, "backslashreplace"))


def _open_record(out: Path | None, header: Header) -> store.Writer:
    try:
        if out is None:
            return store.Writer(_new_folder(), header)
        out.mkdir(parents=True, exist_ok=True)
        if any(out.glob(store.PATTERN)):
            raise UsageError(f"{str(out)!r} already holds a record, which is never overwritten: choose another --out")
        return store.Writer(out, header)
    except (OSError, sqlite3.Error) as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else getattr(error, "strerror", error)
        raise UsageError(f"cannot write a record in {str(out or RUNS)!r} ({reason}): choose another --out") from error


def _new_folder() -> Path:
    if not RUNS.is_dir():
        RUNS.mkdir(exist_ok=True)
        (RUNS / ".gitignore").write_text("*\n")
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    for attempt in itertools.count():
        folder = RUNS / (f"{stamp}-{attempt:03}" if attempt else stamp)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
