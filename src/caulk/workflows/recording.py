"""What `run` and `watch` share: a new record, and a line on stderr."""

import contextlib
import itertools
import os
import shlex
import socket
import sqlite3
import sys
import time
from pathlib import Path

import caulk
from caulk.errors import UsageError
from caulk.record import store
from caulk.record.run import Header
from caulk.supervisor.identity import identity
from caulk.workflows.judge import RUNS


def new_header(program: str) -> Header:
    now = time.time()
    return Header(program, os.getcwd(), socket.gethostname(), now, now, identity(os.getpid()) or "", caulk.__version__)


def report_command(writer: store.Writer) -> str:
    return f"caulk report {shlex.quote(str(writer.path.parent))}"


def say(text: str) -> None:
    with contextlib.suppress(OSError, AttributeError):  # stderr may be closed, or a pipe that nobody reads
        os.write(sys.stderr.fileno(), text.encode(sys.stderr.encoding, "backslashreplace"))


def open_record(out: Path | None, header: Header) -> store.Writer:
    try:
        if out is None:
            return store.Writer(new_folder(), header)
        out.mkdir(parents=True, exist_ok=True)
        if any(out.glob(store.PATTERN)):
            raise UsageError(f"{str(out)!r} already holds a record, which is never overwritten: choose another --out")
        return store.Writer(out, header)
    except (OSError, sqlite3.Error) as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else getattr(error, "strerror", error)
        raise UsageError(f"cannot write a record in {str(out or RUNS)!r} ({reason}): choose another --out") from error


def new_folder(prefix: str = "") -> Path:
    if not RUNS.is_dir():
        RUNS.mkdir(exist_ok=True)
        (RUNS / ".gitignore").write_text("*\n")
    stamp = prefix + time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    for attempt in itertools.count():
        folder = RUNS / (f"{stamp}-{attempt:03}" if attempt else stamp)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
