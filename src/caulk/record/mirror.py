"""Keeps a copy of a record that is being written on another machine, from the rows that have changed."""

import json
from pathlib import Path
from typing import Any

from caulk.record import lockless_read, store

# How many of each table's first columns are its key.
_KEYS = {"header": 1, "processes": 1, "samples": 1, "censuses": 2, "events": 1, "source_lines": 1, "conclusion": 1}

Row = tuple[Any, ...]
# For each table: its new and changed rows, and the keys of those that are gone.
Changes = dict[str, tuple[list[Row], list[Row]]]


class Original:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._sent: dict[str, dict[Row, int]] = {}

    def changes(self, everything: bool) -> Changes:
        """The rows that have changed since the last call, or all of them."""
        changes, known, sent = {}, {} if everything else self._sent, {}
        with lockless_read.opened(self._path) as db:
            for table, width in _KEYS.items():
                rows, before = db.execute(f"SELECT * FROM {table}").fetchall(), known.get(table, {})
                now = sent[table] = {row[:width]: hash(row) for row in rows}
                fresh = [row for row in rows if before.get(row[:width]) != now[row[:width]]]
                changes[table] = fresh, list(before.keys() - now.keys())
        self._sent = sent
        return changes


class Mirror:
    def __init__(self, path: Path) -> None:
        self.path, self._db = path, store.create(path)

    def apply(self, changes: Changes, everything: bool) -> None:
        with self._db:
            for table, width in _KEYS.items():
                fresh, gone = changes[table]
                columns = [column[1] for column in self._db.execute(f"PRAGMA table_info({table})")]
                same_key = " AND ".join(f"{column} = ?" for column in columns[:width])
                if everything:
                    self._db.execute(f"DELETE FROM {table}")
                self._db.executemany(f"DELETE FROM {table} WHERE {same_key}", gone)
                self._db.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(columns))})", fresh)

    def close(self, ended: str) -> None:
        """Closes the copy. If it does not yet say how it ended, it is given `ended`."""
        with self._db:
            for (text,) in self._db.execute("SELECT json FROM header").fetchall():
                if (header := json.loads(text))["ended"] == "running":
                    self._db.execute("UPDATE header SET json = ?", (json.dumps(header | {"ended": ended}),))
        self._db.close()
