"""A CSV file that gains a column when a new name comes."""

from __future__ import annotations

import csv
import io
from pathlib import Path

from caulk.rl._files import replacing

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{name}" if name.startswith(_FORMULA) else name


class Table:
    """The file is open only while a row is written. One that is there already is continued."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()
        try:
            with path.open(newline="", encoding="utf-8-sig") as file:
                self._columns = next(csv.reader(file), [])
        except (UnicodeError, csv.Error):
            self._columns = [""]
        if self._columns[:1] != ["step"] and path.stat().st_size:
            raise ValueError(f"{str(path)!r} is not a log that begins with the column 'step': choose another folder")
        self._is_tidy = False  # a kill may have cut its last row short

    def add(self, step: int, values: dict[str, float]) -> None:
        cells = {"step": step, **{_as_text(name): value for name, value in values.items()}}
        new = [name for name in cells if name not in self._columns]
        if new or not self._is_tidy:
            self._rewrite([*self._columns, *new])
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow([cells.get(name, "") for name in self._columns])

    def _rewrite(self, columns: list[str]) -> None:
        with replacing(self._path) as raw, self._path.open(newline="", encoding="utf-8-sig") as old:
            rows, new = csv.reader(old), io.TextIOWrapper(raw, "utf-8", newline="")
            next(rows, None)
            writer = csv.writer(new)
            writer.writerow(columns)
            writer.writerows(row + [""] * (len(columns) - len(row)) for row in rows if row)
            new.detach()
        self._columns, self._is_tidy = columns, True
