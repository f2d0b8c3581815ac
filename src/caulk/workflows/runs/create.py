"""What the supervisors share: a new record, and a line on stderr."""

import contextlib
import itertools
import os
import shlex
import socket
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import caulk
from caulk.errors import UsageError, working_folder
from caulk.record import store
from caulk.record.run import ARGUMENTS, Header
from caulk.record.writer import Writer
from caulk.supervisor.identity import identity, is_silent
from caulk.supervisor.launchers import Task, array_element, attempt_of
from caulk.text import for_stream, printable
from caulk.workflows import user_python
from caulk.workflows.runs.load import JOB_PREFIX, RUNS, STAMP

_PRIVATE = 0o700  # of a run's folder. Several users may share .caulk/ itself.
_CLAIM = ".array"  # names the job of an array that has the folder
_CLAIM_WAIT = 5.0  # seconds, for the job that has made that file to write it


def new_header(program: str) -> Header:
    now = time.time()
    folder, supervisor = working_folder() or "(deleted)", identity(os.getpid()) or ""
    return Header(program, folder, socket.gethostname(), now, now, supervisor, caulk.__version__)


def without_arguments(command: list[str]) -> list[str]:
    """The words of a command that say what is run. The rest may hold secrets."""
    program, *rest = command
    named = 2 if rest[:1] == ["-m"] else 1 if rest and rest[0].endswith(".py") else 0
    program = "python" if program == user_python.default() else program
    return [program, *rest[:named], *([ARGUMENTS] if rest[named:] else [])]


def report_command(folder: Path) -> str:
    return f"caulk report {shlex.quote(str(folder))}"


def say(text: str) -> None:
    """Writes on stderr, unbuffered, if that can be done."""
    with contextlib.suppress(OSError, AttributeError):  # stderr may be closed, or a pipe that nobody reads
        os.write(sys.stderr.fileno(), for_stream(text, sys.stderr).encode(sys.stderr.encoding, "backslashreplace"))


def open_record(out: Path | None, header: Header, task: Task | None = None) -> Writer:
    """Makes the record in `out`, or in a new folder.

    With no `out`, a working folder that cannot take a record does not keep the program from running.
    """
    try:
        return _open_record(out, header, task)
    except UsageError as error:
        if out is not None or error.__cause__ is None:
            raise
        try:
            writer = Writer(Path(tempfile.mkdtemp(prefix="caulk-")), header)
        except (OSError, sqlite3.Error):
            raise error from None
        reason, folder = _reason(error.__cause__), writer.path.parent
        say(printable(f"caulk: cannot write in {RUNS}/ ({reason}), so the record goes in {folder}.") + "\n")
        return writer


def _open_record(out: Path | None, header: Header, task: Task | None) -> Writer:
    """Chooses the folder, and makes the record there.

    A task of a job shares its folder with the job's other tasks, and so may a run on another host.
    """
    with _explained(out):
        if task:
            header.part, header.job = task.part, task.job
            out = out or (_runs() / f"{JOB_PREFIX}{task.job}" if task.job else None)
        if out is None:
            return Writer(new_folder(), header)
        out = _folder_in(out, task)
        others = sorted(out.glob(store.PATTERN))
        if store.path_for(out, header.host, header.part) in others or not all(
            _is_of_same_run(f, header) for f in others[:2]
        ):
            raise _in_use(out)
        return Writer(out, header)


def unused_folder(out: Path | None) -> Path:
    with _explained(out):
        if out is None:
            return new_folder()
        out = _folder_in(out, None)
        if any(out.glob(store.PATTERN)):
            raise _in_use(out)
        return out


def _folder_in(out: Path, task: Task | None) -> Path:
    """Makes `out`, or a folder inside it for a job that a scheduler has started again with the same command line."""
    out.mkdir(_PRIVATE, parents=True, exist_ok=True)
    if (element := array_element(os.environ)) and _is_another_elements(out, *element):
        out /= f"{store.ELEMENT_PREFIX}{element[1]}"
        out.mkdir(_PRIVATE, exist_ok=True)
    if attempt := attempt_of(os.environ, task):
        out /= f"{store.RESTART_PREFIX}{attempt}"
        out.mkdir(_PRIVATE, exist_ok=True)
    return out


def _is_another_elements(out: Path, array: int, index: int) -> bool:
    """Whether another job of this array has claimed the folder. The first of an array's jobs to ask gets the folder."""
    claim, deadline = out / _CLAIM, time.monotonic() + _CLAIM_WAIT
    with contextlib.suppress(FileExistsError), claim.open("x") as file:
        file.write(f"{array}_{index}")
    while not (owner := claim.read_text()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return owner.startswith(f"{array}_") and owner != f"{array}_{index}"


def _in_use(out: Path) -> UsageError:
    return UsageError(f"{str(out)!r} already holds a record, which is never overwritten: choose another --out")


@contextlib.contextmanager
def _explained(out: Path | None) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        where = str(out or RUNS)
        raise UsageError(f"cannot write a record in {where!r} ({_reason(error)}): choose another --out") from error


def _reason(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError) and not working_folder():
        return "the working folder has been deleted"
    return "it is not a folder" if isinstance(error, FileExistsError) else str(getattr(error, "strerror", error))


def _is_of_same_run(file: Path, header: Header) -> bool:
    """Whether a record is of this run: of the same job, or where no launcher names one, still being written."""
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
