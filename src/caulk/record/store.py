"""The record's SQLite file: one writer, any number of readers, and whole after a kill at any moment.

Records often lie on network file systems, so it keeps the rollback journal and not WAL, and takes no locks.
"""

import dataclasses
import json
import os
import re
import sqlite3
import time
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from caulk.errors import UsageError
from caulk.record import unlocked
from caulk.record.census import ASIDES, Census
from caulk.record.run import Event, Header, Process, Record, Sample

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"calk", "big")
PATTERN = "record-*.sqlite"
MOST_CENSUSES = 64  # of each process
MOST_SAMPLES = 4000
MOST_EVENTS = 48  # of each series
MOST_SERIES = 500  # of each process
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
"""


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=dataclasses.asdict)


def path_for(folder: Path, host: str, part: str) -> Path:
    return folder / PATTERN.replace("*", re.sub(r"[^\w.-]", "_", f"{host}-{part}" if part else host))


def create(path: Path) -> sqlite3.Connection:
    """A file that is there is never overwritten."""
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
    try:
        db = sqlite3.connect(f"{path.absolute().as_uri()}?nolock=1", uri=True)
        db.execute("PRAGMA synchronous = NORMAL")
        db.executescript(f"BEGIN; {_SCHEMA}")
    except sqlite3.Error:
        path.unlink()
        raise
    return db


class Writer:
    def __init__(self, folder: Path, header: Header) -> None:
        self.path = path_for(folder, header.host, header.part)
        self._db = create(self.path)
        self._census_times: dict[int, list[float]] = {}
        self._sample_times: list[float] = []
        self._series: dict[int, dict[Hashable, list[tuple[Event, int | None]]]] = {}
        try:
            self.commit(header, [])
        except sqlite3.Error:
            self.path.unlink()
            raise

    def add_sample(self, sample: Sample) -> None:
        self._db.execute("INSERT OR REPLACE INTO samples VALUES (?, ?)", (sample.time, _json(sample)))
        self._sample_times.append(sample.time)
        if len(self._sample_times) > MOST_SAMPLES:
            self._db.execute("DELETE FROM samples WHERE time = ?", (_pop_most_crowded(self._sample_times, 100),))

    def add_census(self, process: int, census: dict[str, Any]) -> None:
        packed = zlib.compress(_json(census).encode())
        self._db.execute("INSERT OR REPLACE INTO censuses VALUES (?, ?, ?)", (process, census["time"], packed))
        times = self._census_times.setdefault(process, [])
        if census["trigger"] in ASIDES:  # a probe takes only a few
            return
        times.append(census["time"])
        if len(times) > MOST_CENSUSES:
            self._db.execute(
                "DELETE FROM censuses WHERE process = ? AND time = ?", (process, _pop_most_crowded(times, 8))
            )

    def add_event(self, event: Event, series: Hashable) -> None:
        """A series is thinned like the samples, but keeps its largest. Its counts are cumulative, so none is lost."""
        known_series = self._series.setdefault(event.process, {})
        if series not in known_series and len(known_series) >= MOST_SERIES:
            return
        kept = known_series.setdefault(series, [])
        kept.append((event, self._db.execute("INSERT INTO events VALUES (NULL, ?)", (_json(event),)).lastrowid))
        if len(kept) > MOST_EVENTS:
            largest = max(range(len(kept)), key=lambda index: kept[index][0].facts.get("bytes", 0))
            index = _most_crowded([known.time for known, _ in kept], 4, spared=largest)
            self._db.execute("DELETE FROM events WHERE id = ?", (kept.pop(index)[1],))

    def drop_censuses(self, process: int) -> None:
        """Of a process that has ended. Its events stay."""
        self._series.pop(process, None)
        if self._census_times.pop(process, None) is not None:
            self._db.execute("DELETE FROM censuses WHERE process = ?", (process,))

    def add_source_line(self, file: str, line: int, text: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO source_lines VALUES (?, ?)", (_json([file, line]), _json(text)))

    def commit(self, header: Header, changed: list[Process]) -> None:
        self._db.execute("INSERT OR REPLACE INTO header VALUES (1, ?)", (_json(header),))
        rows = [(process.number, _json(process)) for process in changed]
        self._db.executemany("INSERT OR REPLACE INTO processes VALUES (?, ?)", rows)
        self._db.commit()

    def close(self) -> None:
        self._db.close()


def _most_crowded(times: list[float], recent: int, spared: int = 0) -> int:
    """Thins the past evenly. The first entry stays, and so do the most recent, for a post-mortem."""
    candidates = (index for index in range(1, len(times) - recent) if index != spared)
    return min(candidates, key=lambda index: times[index + 1] - times[index - 1])


def _pop_most_crowded(times: list[float], recent: int) -> float:
    return times.pop(_most_crowded(times, recent))


def find_all(run: Path) -> list[Path]:
    """The record files in a run's folder, one for each supervisor; or the file itself."""
    try:
        files = [run] if run.is_file() else sorted(run.glob(PATTERN))
        exists = run.exists()
    except OSError as error:
        raise UsageError(f"cannot read {str(run)!r}: {error.strerror}") from error
    if not files:
        problem = "holds no caulk record" if exists else "does not exist"
        raise UsageError(f"{str(run)!r} {problem}: name a folder that `caulk run` wrote, such as one in .caulk/")
    return files


def find(run: Path) -> Path:
    return find_all(run)[0]


def read(path: Path) -> Record:
    return _reading(path, _record)


def read_header(path: Path) -> Header:
    return _reading(path, lambda db, version: Header(**json.loads(db.execute("SELECT json FROM header").fetchone()[0])))


def _reading(path: Path, take: Callable[[sqlite3.Connection, int], _T]) -> _T:
    for attempt in range(_ATTEMPTS):
        try:
            with unlocked.opened(path) as db:
                if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                    raise ValueError("it is some other kind of file")
                if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                    newer = f"has record format {version}, from a newer caulk: upgrade caulk to read it"
                    raise UsageError(f"{str(path)!r} {newer}")
                return take(db, version)
        except (OSError, sqlite3.Error, zlib.error, ValueError, TypeError, LookupError, AttributeError) as error:
            reason = error
            if not isinstance(error, sqlite3.Error):
                break
            time.sleep(0.1 * attempt)  # a network file system may show a commit before its journal
    raise UsageError(f"{str(path)!r} is not a readable caulk record ({reason}): name another run") from reason


def _record(db: sqlite3.Connection, version: int) -> Record:
    header, processes, samples, censuses, lines = [
        db.execute(f"SELECT * FROM {table} ORDER BY 1, 2").fetchall()
        for table in ("header", "processes", "samples", "censuses", "source_lines")
    ]
    events = db.execute("SELECT json FROM events").fetchall() if version >= 2 else []
    by_process: dict[int, list[Census]] = {}
    for process, _, packed in censuses:
        by_process.setdefault(process, []).append(Census.from_json(json.loads(zlib.decompress(packed))))
    return Record(
        Header(**json.loads(header[0][1])),
        [Process(**json.loads(text)) for _, text in processes],
        [Sample(**json.loads(text)) for _, text in samples],
        by_process,
        {tuple(json.loads(place)): json.loads(text) for place, text in lines},
        sorted((Event(**json.loads(text)) for (text,) in events), key=lambda event: event.time),
    )
