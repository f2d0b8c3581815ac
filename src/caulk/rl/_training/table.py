"""A CSV file that gains a column when a new name comes."""

from __future__ import annotations

import codecs
import csv
import errno
import io
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO, cast

from caulk.rl._files import replacing
from caulk.rl._signals import call_at_once

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")
_LONGEST_HEADER = 131_000  # characters
_WRITING = threading.RLock()  # so that only a signal handler can interrupt an attempt, and no other thread


def _as_text(name: str) -> str:
    """Escapes a name for a cell. A spreadsheet would run a cell that begins like a formula."""
    return f"'{name}" if name.startswith(_FORMULA) else name


class _Attempt:
    """One try at writing a row. A signal handler that writes a row of its own cancels it, and it is tried again."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self.partial: str | None = None  # the new file of a rewrite, which would lack the handler's row
        self.appending: io.FileIO | None = None  # the handler may replace the file that this has open

    def check(self) -> None:
        if self.is_cancelled:
            raise ValueError("cancelled")

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.appending:
            self.appending.close()
        if self.partial:
            Path(self.partial).unlink(missing_ok=True)


class Table:
    """Appends rows to a CSV file.

    The file is open only while a row is written, and its header is read each time: someone may have edited it.
    """

    _attempt: _Attempt | None = None

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_header()

    def _open(self, mode: str) -> TextIO:
        encoding = "utf-8-sig" if mode == "r" else "utf-8"
        return cast(TextIO, self._path.open(mode, newline="", encoding=encoding, errors="surrogateescape"))

    def _read_header(self) -> list[str]:
        self._path.touch()
        with self._open("r") as file:
            header = file.read(_LONGEST_HEADER)
        columns = [name.strip(" ") for name in next(csv.reader(io.StringIO(header.replace("\0", "?"), newline="")), [])]
        if header.strip() and "step" not in columns:
            raise ValueError(
                f"{str(self._path)!r} is not a comma-separated log with a column 'step': move it, or choose another "
                "folder"
            )
        return columns

    def _ends_a_row(self) -> bool:
        with self._path.open("rb") as file:
            file.seek(max(self._path.stat().st_size - 1, 0))
            return file.read(1) in b"\r\n"

    def add(self, step: int, values: dict[str, float], also: Iterable[Any] = ()) -> None:
        """Appends a row. `also` is for `call_at_once`, and is run together with the write of the row."""
        cells = {"step": step, **{_as_text(name.strip(" ")): value for name, value in values.items()}}
        with _WRITING:
            while True:
                if interrupted := self._attempt:
                    interrupted.cancel()
                attempt = self._attempt = _Attempt()
                try:
                    self._try_adding(attempt, cells, also)
                    return
                except (FileNotFoundError, ValueError):
                    if not attempt.is_cancelled:
                        raise

    def _try_adding(self, attempt: _Attempt, cells: dict[str, float], also: Iterable[Any]) -> None:
        columns = self._read_header()
        new = [name for name in cells if name not in columns]
        if new or not self._ends_a_row():  # a kill may have cut the last row short
            self._rewrite(attempt, columns := [*columns, *new])
        csv.writer(line := io.StringIO(newline="")).writerow([cells.get(name, "") for name in columns])
        data, counts = line.getvalue().encode("utf-8", "surrogateescape"), list[int]()
        with io.FileIO(self._path, "a") as file:
            attempt.appending = file
            attempt.check()
            call_at_once(map(counts.append, map(file.write, [data])), also)
        if counts != [len(data)]:
            raise OSError(errno.ENOSPC, "The row was cut short. Free some space", str(self._path))

    def _rewrite(self, attempt: _Attempt, columns: list[str]) -> None:
        with replacing(self._path) as raw, self._open("r") as old:
            attempt.partial = raw.name
            attempt.check()
            rows, new = csv.reader(old), codecs.getwriter("utf-8")(raw, "surrogateescape")
            next(rows, None)
            writer = csv.writer(new)
            writer.writerow(columns)
            writer.writerows(row + [""] * (len(columns) - len(row)) for row in rows if row)

    def __getstate__(self) -> dict[str, Any]:
        return {"_path": self._path}
