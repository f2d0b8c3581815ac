"""Writes a record as its run goes on, and thins its past."""

import contextlib
import json
import sqlite3
import zlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from caulk.record import downsample, store
from caulk.record.census import ONE_OFF_TRIGGERS
from caulk.record.downsample import Point
from caulk.record.run import Event, Header, Process, Reading

_BRIEF_SHARE = 0.05  # of the run so far: a process that lived for less is never judged
_OVERRUN = 1.5  # times its budget of bytes, beyond which a table is said to be too full
_MOST_ONE_OFFS = 12  # of each process
_TOO_WIDE = (
    "So many processes had large heap snapshots that the record keeps only {} of each, and outgrows its usual size."
)
_TOO_EVENTFUL = "There were more events than the record keeps, so some collections, compiles or peaks are left out."


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=vars)


class Writer:
    def __init__(self, folder: Path, header: Header) -> None:
        self.path, self._header = store.path_for(folder, header.host, header.part), header
        self._db = store.create(self.path)
        self._points: list[Point] = []
        self._censuses: dict[tuple[int, bool], dict[float, int]] = {}  # by process and whether one-off: their lengths
        self._series: dict[int, dict[Hashable, list[tuple[Point, int | None]]]] = {}  # by process: with each row's id
        self._ended: dict[int, Process] = {}  # in the order of their ends
        self._census_bytes = self._reading_bytes = self._event_bytes = 0
        try:
            self.commit(header, [])
        except sqlite3.Error:
            self.path.unlink()
            raise

    def _note(self, problem: str) -> None:
        if problem not in self._header.problems:
            self._header.problems.append(problem)

    def add_reading(self, reading: Reading) -> None:
        text, points = _json(reading), self._points
        self._db.execute("INSERT OR REPLACE INTO samples VALUES (?, ?)", (reading.time, text))
        points.append(Point(reading.time, reading.bytes, len(text)))
        self._reading_bytes += len(text)
        while len(points) > (
            downsample.FEWEST_READINGS if self._reading_bytes > downsample.READING_BYTES else downsample.MOST_READINGS
        ):
            gone = points.pop(downsample.least_informative(points))
            self._reading_bytes -= gone.length
            self._db.execute("DELETE FROM samples WHERE time = ?", (gone.time,))

    def add_census(self, process: int, census: dict[str, Any]) -> None:
        packed, is_one_off = zlib.compress(_json(census).encode()), census["trigger"] in ONE_OFF_TRIGGERS
        self._db.execute("INSERT OR REPLACE INTO censuses VALUES (?, ?, ?)", (process, census["time"], packed))
        kept = self._censuses.setdefault((process, is_one_off), {})
        kept[census["time"]] = len(packed)
        self._census_bytes += len(packed)
        while len(kept) > (_MOST_ONE_OFFS if is_one_off else self._most_censuses()):
            times = list(kept)
            time = times[downsample.most_crowded(times, len(times) // 8)]
            self._census_bytes -= kept.pop(time)
            self._db.execute("DELETE FROM censuses WHERE process = ? AND time = ?", (process, time))
        if self._census_bytes > _OVERRUN * downsample.CENSUS_BYTES and len(kept) == downsample.FEWEST_CENSUSES:
            self._note(_TOO_WIDE.format(downsample.FEWEST_CENSUSES))

    def _most_censuses(self) -> int:
        """How many censuses a process may keep. It is the same for all."""
        count = sum(map(len, self._censuses.values()))
        processes = len({process for process, _ in self._censuses})
        fit = downsample.CENSUS_BYTES * count // (self._census_bytes * processes)
        return min(max(fit, downsample.FEWEST_CENSUSES), downsample.MOST_CENSUSES)

    def add_event(self, event: Event, series: Hashable) -> None:
        """Adds an event to its series.

        A series is thinned like the readings, but keeps its largest. Its counts are cumulative, so none is lost.
        """
        known = self._series.setdefault(event.process, {})
        if series not in known and (
            len(known) >= downsample.MOST_SERIES or self._event_bytes > _OVERRUN * downsample.EVENT_BYTES
        ):
            return self._note(_TOO_EVENTFUL)
        text, kept = _json(event), known.setdefault(series, [])
        row = self._db.execute("INSERT INTO events VALUES (NULL, ?)", (text,)).lastrowid
        kept.append((Point(event.time, event.facts.get("bytes", 0), len(text)), row))
        self._event_bytes += len(text)
        while len(kept) > (
            downsample.FEWEST_EVENTS if self._event_bytes > downsample.EVENT_BYTES else downsample.MOST_EVENTS
        ):
            largest = max(range(len(kept)), key=lambda index: kept[index][0].bytes)
            self._drop_event(*kept.pop(downsample.most_crowded([point.time for point, _ in kept], 4, spared=largest)))

    def _drop_event(self, point: Point, row: int | None) -> None:
        self._event_bytes -= point.length
        self._db.execute("DELETE FROM events WHERE id = ?", (row,))

    def add_source_line(self, file: str, line: int, text: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO source_lines VALUES (?, ?)", (_json([file, line]), _json(text)))

    def end_process(self, process: Process) -> None:
        self._ended[process.number] = process
        self._db.execute("INSERT OR REPLACE INTO processes VALUES (?, ?)", (process.number, _json(process)))

    def _forget_the_brief(self, header: Header) -> None:
        """Makes room at the cost of short-lived processes.

        First their censuses go. Then, if there are very many, the oldest go whole.
        """
        killed = [number for number, process in self._ended.items() if process.killed][-3:]

        def is_brief(process: Process) -> bool:
            is_wanted = process.number in (1, *killed) or process.pid == header.memory_error
            return not is_wanted and process.last_seen - process.began < _BRIEF_SHARE * header.seconds

        for key in [key for key in self._censuses if key[0] in self._ended and is_brief(self._ended[key[0]])]:
            self._census_bytes -= sum(self._censuses.pop(key).values())
            self._db.execute("DELETE FROM censuses WHERE process = ?", key[:1])
        excess = len(self._ended) - downsample.MOST_ENDED
        is_full = self._event_bytes > downsample.EVENT_BYTES
        brief = (
            [number for number, process in self._ended.items() if is_brief(process)] if excess > 0 or is_full else []
        )
        for index, number in enumerate(brief):
            if index < excess or self._event_bytes > downsample.EVENT_BYTES:
                for point, row in (entry for kept in self._series.pop(number, {}).values() for entry in kept):
                    self._drop_event(point, row)
            if index < excess:
                del self._ended[number]
                self._db.execute("DELETE FROM processes WHERE number = ?", (number,))

    def commit(self, header: Header, changed: list[Process]) -> None:
        self._forget_the_brief(header)
        self._db.execute("INSERT OR REPLACE INTO header VALUES (1, ?)", (_json(header),))
        rows = [(process.number, _json(process)) for process in changed]
        self._db.executemany("INSERT OR REPLACE INTO processes VALUES (?, ?)", rows)
        self._db.commit()

    def conclude(self, basis: str, text: str) -> None:
        """Stores a diagnosis's result under the key `basis`. It is only a shortcut for readers, so it may fail."""
        with contextlib.suppress(sqlite3.Error), self._db:
            self._db.execute("INSERT OR REPLACE INTO conclusion VALUES (?, ?)", (basis, text))

    def close(self) -> None:
        self._db.close()
