"""The record's SQLite file: one writer, any number of readers, and whole after a kill at any moment.

Records often lie on network file systems, so it keeps the rollback journal and not WAL, and takes no locks.
"""

import itertools
import json
import os
import re
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from caulk.errors import UsageError
from caulk.record import lockless_read
from caulk.record.census import Census
from caulk.record.run import Event, Header, Process, Reading, Record

FORMAT_VERSION = 4  # 4 has the tables of 3, and fields that a reader of 3 would take for damage
_EVENTS_SINCE, _CONCLUSIONS_SINCE = 2, 3  # the formats that added those tables
APPLICATION_ID = int.from_bytes(b"calk", "big")
PATTERN = "record-*.sqlite"
# Of folders inside a run's: for each later start of a requeued job, and for the other jobs of an array.
RESTART_PREFIX, ELEMENT_PREFIX = "restart-", "array-"
_ATTEMPTS = 3
_T = TypeVar("_T")

_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE header (id INTEGER PRIMARY KEY CHECK (id = 1), json TEXT NOT NULL);
CREATE TABLE processes (number INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE samples (time REAL PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE censuses (process INTEGER, time REAL, zlib_json BLOB NOT NULL, PRIMARY KEY (process, time));
CREATE TABLE events (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE source_lines (place TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE conclusion (basis TEXT PRIMARY KEY, json TEXT NOT NULL);
"""
_STATEMENTS = {None, *(line.rstrip(";") for line in _SCHEMA.splitlines() if line.startswith("CREATE"))}
_MOST_SCHEMA_WORK = 10  # thousands of SQLite's instructions, to list the tables
_UNPACKED_ANYWAY = 32 << 20  # bytes of censuses
_BEST_PACKING = 100  # beyond those
_DAMAGE = (OSError, zlib.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def path_for(folder: Path, host: str, part: str) -> Path:
    return folder / PATTERN.replace("*", re.sub(r"[^\w.-]", "_", f"{host}-{part}" if part else host))


def create(path: Path) -> sqlite3.Connection:
    """Makes an empty record. A file that is there is never overwritten."""
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    try:
        db = sqlite3.connect(f"{path.absolute().as_uri()}?nolock=1", uri=True)
        db.execute("PRAGMA synchronous = NORMAL")
        db.executescript(f"BEGIN; {_SCHEMA}")
    except sqlite3.Error:
        path.unlink()
        raise
    return db


def find_all(run: Path) -> list[Path]:
    """The record files in a run's folder, one for each supervisor; or the file itself.

    If the job wrote none before it was requeued, they are those of its latest start.
    """
    try:
        files = [run] if run.is_file() else sorted(run.glob(PATTERN))
        if not files and (later := runs_inside(run, RESTART_PREFIX)):
            return find_all(later[-1])
        exists = run.exists()
    except OSError as error:
        raise UsageError(f"cannot read {str(run)!r}: {error.strerror}") from error
    if not files:
        problem = "holds no caulk record" if exists else "does not exist"
        raise UsageError(f"{str(run)!r} {problem}: name a folder that `caulk run` wrote, such as one in .caulk/")
    return files


def runs_inside(run: Path, prefix: str) -> list[Path]:
    """The folders with that prefix that have records, in the order of their numbers."""
    folders = {run / file.relative_to(run).parts[0] for file in run.glob(f"{prefix}*/**/{PATTERN}")}
    return sorted(folders, key=lambda folder: [int(number) for number in re.findall(r"[0-9]+", folder.name)])


def read(path: Path) -> Record:
    return _read_with(path, _record)


def read_header(path: Path) -> Header:
    return _read_with(path, _header)


def read_latest(path: Path) -> tuple[Header, Reading]:
    def take(db: sqlite3.Connection, version: int) -> tuple[Header, Reading]:
        (text,) = db.execute("SELECT json FROM samples ORDER BY time DESC LIMIT 1").fetchone()
        return _header(db, version), Reading(**json.loads(text))

    return _read_with(path, take)


def read_sources(path: Path) -> tuple[Header, set[str]]:
    """The header, and the user's files that the record has lines of."""

    def take(db: sqlite3.Connection, version: int) -> tuple[Header, set[str]]:
        places = db.execute("SELECT place FROM source_lines").fetchall()
        return _header(db, version), {str(json.loads(place)[0]) for (place,) in places}

    return _read_with(path, take)


def _header(db: sqlite3.Connection, version: int) -> Header:
    return Header(**json.loads(db.execute("SELECT json FROM header").fetchone()[0]))


def read_conclusion(path: Path, basis: str) -> str | None:
    def take(db: sqlite3.Connection, version: int) -> str | None:
        if version < _CONCLUSIONS_SINCE:
            return None
        rows = db.execute("SELECT json FROM conclusion WHERE basis = ?", (basis,)).fetchall()
        if rows:
            json.loads(rows[0][0])  # it may be nested too deeply for any reader
        return str(rows[0][0]) if rows else None

    return _read_with(path, take)


def _read_with(path: Path, take: Callable[[sqlite3.Connection, int], _T]) -> _T:
    for attempt in range(_ATTEMPTS):
        try:
            with lockless_read.opened(path) as db:
                if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                    raise ValueError("it is some other kind of file")
                if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                    newer = f"has record format {version}, from a newer caulk: upgrade caulk to read it"
                    raise UsageError(f"{str(path)!r} {newer}")
                _distrust(db)
                return take(db, version)
        except (sqlite3.Error, *_DAMAGE) as error:
            reason = error
            if not isinstance(error, sqlite3.Error):
                break
            time.sleep(0.1 * attempt)  # a network file system may show a commit before its journal
    advice = "record it first, with `caulk run`" if path.suffix == ".py" else "name another run"
    raise UsageError(f"{str(path)!r} is not a readable caulk record ({reason}): {advice}") from reason


def _distrust(db: sqlite3.Connection) -> None:
    """Raises unless the file has only our tables, and sound pages.

    A view or a computed column is a program, and pages that share their children make rows without end.
    """
    steps = itertools.count()
    db.set_progress_handler(lambda: next(steps) > _MOST_SCHEMA_WORK, 1000)  # the list of tables has pages too
    if not {sql for (sql,) in db.execute("SELECT sql FROM sqlite_master")} <= _STATEMENTS:
        raise ValueError("it has a table, a view or a trigger that caulk did not write")
    db.set_progress_handler(None, 0)
    if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise sqlite3.DatabaseError("its pages are damaged")


def _unpacked(rows: list[bytes]) -> Iterator[bytes]:
    room = _UNPACKED_ANYWAY
    for packed in rows:
        room += _BEST_PACKING * len(packed)
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(packed, room)
        room -= len(text)
        if not unpacker.eof:
            raise ValueError(
                "a heap snapshot is cut short" if room else "its heap snapshots unpack to far more than any run's"
            )
        yield text


def _record(db: sqlite3.Connection, version: int) -> Record:
    header, processes, readings, censuses, lines = [
        db.execute(f"SELECT * FROM {table} ORDER BY 1, 2").fetchall()
        for table in ("header", "processes", "samples", "censuses", "source_lines")
    ]
    events = db.execute("SELECT json FROM events").fetchall() if version >= _EVENTS_SINCE else []
    by_process: dict[int, list[Census]] = {}
    for row, text in zip(censuses, _unpacked([packed for _, _, packed in censuses]), strict=True):
        by_process.setdefault(row[0], []).append(Census.from_json(json.loads(text)))
    return Record(
        Header(**json.loads(header[0][1])),
        [Process(**json.loads(text)) for _, text in processes],
        [Reading(**json.loads(text)) for _, text in readings],
        by_process,
        {tuple(json.loads(place)): json.loads(text) for place, text in lines},
        sorted((Event(**json.loads(text)) for (text,) in events), key=lambda event: event.time),
    )
