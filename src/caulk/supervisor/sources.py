"""The user's source files, read once each, when a census first names them. People edit scripts while they run."""

import ast
import os
import tokenize
import warnings
from collections.abc import Callable

from caulk.settings import SETTINGS
from caulk.supervisor.rings import Ring, find_rings

_LARGEST_FILE = 2_000_000
_LONGEST_LINE = 160
_LONGEST_STRING = 24


def read_file(file: str) -> str:
    if not os.path.isfile(file) or os.path.getsize(file) >= _LARGEST_FILE:
        return ""
    with tokenize.open(file) as stream:
        return stream.read()


class Sources:
    def __init__(
        self, read_text: Callable[[str], str] = read_file, may_come: Callable[[str], bool] = lambda file: False
    ) -> None:
        """`may_come` tells whether a file that is not here yet will be sent from another machine."""
        self._read_text, self.may_come = read_text, may_come
        self.rings: list[Ring] = []
        self.trees: dict[str, ast.Module] = {}
        self._lines: dict[str, list[str]] = {}

    def read(self, file: str) -> list[str]:
        if self.may_come(file):
            return []
        if file not in self._lines:
            self._lines[file] = []
            try:
                if text := self._read_text(file):
                    self._analyse(file, text)
            except (OSError, SyntaxError, ValueError, RecursionError):
                pass  # the verdict then has the line's number and not its text
        return self._lines[file]

    def _analyse(self, file: str, text: str) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
        self.rings += find_rings(tree)
        self.trees[file] = tree
        self._lines[file] = _without_secrets(text, tree)

    def line(self, file: str, number: int) -> str:
        lines = self.read(file)
        return lines[number - 1].strip()[:_LONGEST_LINE] if 0 < number <= len(lines) else ""


def _without_secrets(text: str, tree: ast.Module) -> list[str]:
    """Records get attached to bug reports, and a long string in a script may be a key."""
    lines = [line.encode() for line in text.split("\n")]
    strings = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes) and len(node.value) > _LONGEST_STRING
        if node.value not in SETTINGS
    ]
    for start, end, number in sorted(
        {
            (node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None, node.lineno)
            for node in strings
        },
        key=lambda span: -span[0],
    ):
        line = lines[number - 1]
        lines[number - 1] = line[:start] + b'"..."' + (line[end:] if end else b"")
    return [line.decode(errors="replace") for line in lines]
