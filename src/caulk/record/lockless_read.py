"""Opens a record's file without locks, which a network file system may lack, fake, or hang on.

A reader takes a copy of the file and its journal as a kill at one instant would have left them, and SQLite recovers
that copy as it would after the kill. So a reader never holds up the writer, and never writes to the record.
"""

import contextlib
import sqlite3
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_ATTEMPTS = 40
_SQLITE = b"SQLite format 3\0"
_JOURNAL = bytes.fromhex("d9d505f920a163d7")


def _is_sqlite(path: Path) -> bool:
    if not stat.S_ISREG(path.stat().st_mode):  # a pipe would be waited for
        return False
    with open(path, "rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


def _journal_of(path: Path) -> bytes:
    try:
        file = Path(f"{path.resolve()}-journal")
        journal = file.read_bytes() if file.is_file() else b""
    except OSError:
        return b""
    # Such an ending names another file, anywhere, which SQLite reads and then deletes.
    if journal.endswith(_JOURNAL):
        raise ValueError("it has a journal that caulk did not write")
    return journal


def _copy(path: Path) -> tuple[bytes, bytes]:
    if not _is_sqlite(path):  # before a file of any size is read whole
        raise ValueError("it is some other kind of file")
    content = path.read_bytes()
    for attempt in range(_ATTEMPTS):
        journal = _journal_of(path)
        before, content = content, path.read_bytes()
        if before == content:
            return content, journal if any(journal[:8]) else b""  # its header is blank until the file is written to
        time.sleep(0.002 * attempt)
    raise ValueError("it changes faster than it can be read")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    content, journal = _copy(path)
    with contextlib.ExitStack() as cleanup:
        if journal or not hasattr(sqlite3.Connection, "deserialize"):
            copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "record")
            copy.write_bytes(content)
            Path(f"{copy}-journal").write_bytes(journal)
            db = cleanup.enter_context(contextlib.closing(sqlite3.connect(copy)))
        else:
            db = cleanup.enter_context(contextlib.closing(sqlite3.connect(":memory:")))
            db.deserialize(content)
        del content
        db.execute("PRAGMA trusted_schema = OFF")
        yield db
