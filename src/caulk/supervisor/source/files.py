"""The user's source files, read once each, when a census first names them. People edit scripts while they run."""

import ast
import contextlib
import hashlib
import os
import tokenize
import warnings
from collections.abc import Callable
from typing import NamedTuple

from caulk.supervisor.source.masking import masked_lines

_LARGEST_FILE = 2_000_000
_LONGEST_LINE = 160
_MOST_CELLS = 2000
_UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError, tokenize.TokenError)


def read_file(file: str) -> str:
    if not os.path.isfile(file) or os.path.getsize(file) >= _LARGEST_FILE:
        return ""
    with tokenize.open(file) as stream:
        return stream.read()


def digest_of(text: str) -> str:
    """What tells later whether a file's text is still the same."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


class Cell(NamedTuple):
    """A cell of a notebook. It is in no file, so the probe sends it."""

    number: int
    text: str


class Sources:
    def __init__(
        self, read_text: Callable[[str], str] = read_file, may_come: Callable[[str], bool] = lambda file: False
    ) -> None:
        """`may_come` tells whether a file that is not here yet will be sent from another machine."""
        self._read_file, self.may_come = read_text, may_come
        self.cells: dict[str, Cell] = {}  # by the file name that its code has
        self.trees: dict[str, ast.Module] = {}
        self._texts: dict[str, str] = {}  # of the files that were parsed; empty if one could not be
        self._lines: dict[str, list[str]] = {}

    def add_cell(self, file: str, cell: Cell) -> None:
        self.cells[file] = cell
        if len(self.cells) > _MOST_CELLS:
            del self.cells[next(iter(self.cells))]

    def _read_text(self, file: str) -> str:
        return self.cells[file].text if file in self.cells else self._read_file(file)

    def text(self, file: str) -> str:
        """A file's text. Empty if it cannot be read. It is neither parsed nor kept."""
        with contextlib.suppress(*_UNREADABLE):
            return "" if self.may_come(file) else self._texts.get(file) or self._read_text(file)
        return ""

    def read(self, file: str) -> None:
        """Parses the file, if that has not been tried."""
        if file in self._texts or self.may_come(file):
            return
        self._texts[file] = ""
        with contextlib.suppress(*_UNREADABLE), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if text := self._read_text(file).replace("\r\n", "\n").replace("\r", "\n"):
                self.trees[file], self._texts[file] = ast.parse(text), text

    def line(self, file: str, number: int) -> str:
        """A source line, without its secrets. If it is empty, the verdict has the line's number and not its text."""
        self.read(file)
        if file in self.trees and file not in self._lines:
            self._lines[file] = []
            with contextlib.suppress(*_UNREADABLE), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._lines[file] = masked_lines(self._texts[file], self.trees[file])
        lines = self._lines.get(file, [])
        return lines[number - 1].strip()[:_LONGEST_LINE] if 0 < number <= len(lines) else ""
