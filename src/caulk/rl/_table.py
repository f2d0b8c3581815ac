"""A CSV file that gains a column when a new name comes."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import TextIO, cast

from caulk.rl._files import replacing

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")
_LONGEST_HEADER = 131_000  # characters


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{name}" if name.startswith(_FORMULA) else name


class Table:
    """The file is open only while a row is written, and its header is read each time: someone may have edited it."""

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

    def add(self, step: int, values: dict[str, float]) -> None:
        cells = {"step": step, **{_as_text(name.strip(" ")): value for name, value in values.items()}}
        columns = self._read_header()
        new = [name for name in cells if name not in columns]
        if new or not self._ends_a_row():  # a kill may have cut the last row short
            self._rewrite(columns := [*columns, *new])
        with self._open("a") as file:
            csv.writer(file).writerow([cells.get(name, "") for name in columns])

    def _rewrite(self, columns: list[str]) -> None:
        with replacing(self._path) as raw, self._open("r") as old:
            rows, new = csv.reader(old), io.TextIOWrapper(raw, "utf-8", "surrogateescape", newline="")
            next(rows, None)
            writer = csv.writer(new)
            writer.writerow(columns)
            writer.writerows(row + [""] * (len(columns) - len(row)) for row in rows if row)
            new.detach()
