"""The record's SQLite file: one writer, any number of readers, and whole after a kill at any moment.

It keeps the rollback journal, because records often lie on network file systems, where WAL is not safe.
"""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from caulk.errors import UsageError
from caulk.record.census import ASIDES, Census
from caulk.record.run import Event, Header, Process, Record, Sample

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"calk", "big")
PATTERN = "record-*.sqlite"
MOST_CENSUSES = 64  # of each process
MOST_SAMPLES = 4000
MOST_EVENTS = 48  # of each series
MOST_SERIES = 500  # of each process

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


class Writer:
    def __init__(self, folder: Path, header: Header) -> None:
        self.path = folder / PATTERN.replace("*", re.sub(r"[^\w.-]", "_", header.host))
        os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
        self._census_times: dict[int, list[float]] = {}
        self._sample_times: list[float] = []
        self._series: dict[int, dict[Hashable, list[tuple[Event, int | None]]]] = {}
        try:
            self._db = sqlite3.connect(self.path, timeout=0.2)
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.executescript(f"BEGIN; {_SCHEMA}")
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
        self._db.execute("INSERT OR IGNORE INTO source_lines VALUES (?, ?)", (_json([file, line]), _json(text)))

    def commit(self, header: Header, changed: list[Process], patience: float = 0.2) -> None:
        """If a reader is in the way, what was written stays pending until the next call."""
        self._db.execute("INSERT OR REPLACE INTO header VALUES (1, ?)", (_json(header),))
        rows = [(process.number, _json(process)) for process in changed]
        self._db.executemany("INSERT OR REPLACE INTO processes VALUES (?, ?)", rows)
        self._db.execute(f"PRAGMA busy_timeout = {int(patience * 1000)}")
        try:
            self._db.commit()
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):
                raise

    def close(self) -> None:
        self._db.close()


def _most_crowded(times: list[float], recent: int, spared: int = 0) -> int:
    """Thins the past evenly. The first entry stays, and so do the most recent, for a post-mortem."""
    candidates = (index for index in range(1, len(times) - recent) if index != spared)
    return min(candidates, key=lambda index: times[index + 1] - times[index - 1])


def _pop_most_crowded(times: list[float], recent: int) -> float:
    return times.pop(_most_crowded(times, recent))


def find(run: Path) -> Path:
    """The record file for a run's folder, or for the file itself."""
    try:
        files = [run] if run.is_file() else sorted(run.glob(PATTERN))
        exists = run.exists()
    except OSError as error:
        raise UsageError(f"cannot read {str(run)!r}: {error.strerror}") from error
    if not files:
        problem = "holds no caulk record" if exists else "does not exist"
        raise UsageError(f"{str(run)!r} {problem}: name a folder that `caulk run` wrote, such as one in .caulk/")
    return files[0]


def read(path: Path) -> Record:
    try:
        try:
            return _read(path)
        except sqlite3.OperationalError:
            # A writer killed in mid-commit leaves a journal, and rolling it back needs a place that we may write.
            with tempfile.TemporaryDirectory() as folder:
                for part in (path, Path(f"{path}-journal")):
                    if part.exists():
                        shutil.copyfile(part, Path(folder, part.name))
                return _read(Path(folder, path.name), "rw")
    except (OSError, sqlite3.Error, zlib.error, ValueError, TypeError, LookupError) as error:
        raise UsageError(f"{str(path)!r} is not a readable caulk record ({error}): name another run") from error


def _read(path: Path, mode: str = "ro") -> Record:
    with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True, timeout=10)) as db:
        db.execute("BEGIN")
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise ValueError("it is some other kind of file")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise UsageError(f"{str(path)!r} has record format {version}, from a newer caulk: upgrade caulk to read it")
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
