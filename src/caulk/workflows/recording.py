"""What the supervisors share: a new record, and a line on stderr."""

import contextlib
import itertools
import os
import shlex
import socket
import sqlite3
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import caulk
from caulk.errors import UsageError
from caulk.record import store
from caulk.record.run import Header
from caulk.record.writer import Writer
from caulk.supervisor.identity import identity, is_silent
from caulk.supervisor.launchers import Task
from caulk.workflows.judge import JOB_PREFIX, RUNS, STAMP

_PRIVATE = 0o700  # of a run's folder. Several users may share .caulk/ itself.


def new_header(program: str) -> Header:
    now = time.time()
    return Header(program, os.getcwd(), socket.gethostname(), now, now, identity(os.getpid()) or "", caulk.__version__)


def report_command(folder: Path) -> str:
    return f"caulk report {shlex.quote(str(folder))}"


def say(text: str) -> None:
    with contextlib.suppress(OSError, AttributeError):  # stderr may be closed, or a pipe that nobody reads
        os.write(sys.stderr.fileno(), text.encode(sys.stderr.encoding, "backslashreplace"))


def open_record(out: Path | None, header: Header, task: Task | None = None) -> Writer:
    """A task of a job shares its folder with the job's other tasks, and so may a run on another host."""
    with _explained(out):
        if task:
            header.part, header.job = task.part, task.job
            out = out or (_runs() / f"{JOB_PREFIX}{task.job}" if task.job else None)
            out = out / f"restart-{task.restarts}" if out and task.restarts else out
        if out is None:
            return Writer(new_folder(), header)
        out.mkdir(_PRIVATE, parents=True, exist_ok=True)
        others = sorted(out.glob(store.PATTERN))
        if store.path_for(out, header.host, header.part) in others or not all(
            _is_fellow(f, header) for f in others[:2]
        ):
            raise _in_use(out)
        return Writer(out, header)


def unused_folder(out: Path | None) -> Path:
    with _explained(out):
        if out is None:
            return new_folder()
        out.mkdir(_PRIVATE, parents=True, exist_ok=True)
        if any(out.glob(store.PATTERN)):
            raise _in_use(out)
        return out


def _in_use(out: Path) -> UsageError:
    return UsageError(f"{str(out)!r} already holds a record, which is never overwritten: choose another --out")


@contextlib.contextmanager
def _explained(out: Path | None) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else getattr(error, "strerror", error)
        raise UsageError(f"cannot write a record in {str(out or RUNS)!r} ({reason}): choose another --out") from error


def _is_fellow(file: Path, header: Header) -> bool:
    """Whether it is of the same run: of the same job, or where no launcher names one, still being written."""
    try:
        other = store.read_header(file)
    except UsageError:
        return not is_silent(file)  # it is only just being made
    if header.job or other.job:
        return header.job == other.job
    return not is_silent(file) and (other.host != header.host or bool(other.part and header.part))


def _runs() -> Path:
    if not RUNS.is_dir():
        RUNS.mkdir(exist_ok=True)
        (RUNS / ".gitignore").write_text("*\n")
    return RUNS


def new_folder(prefix: str = "") -> Path:
    stamp = prefix + time.strftime(STAMP, time.gmtime())
    for attempt in itertools.count():
        folder = _runs() / (f"{stamp}-{attempt:03}" if attempt else stamp)
        with contextlib.suppress(FileExistsError):
            folder.mkdir(_PRIVATE)
            break
    return folder
