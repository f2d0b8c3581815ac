"""A file's text and syntax tree."""

import ast
import importlib.util
import warnings
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Source:
    """A file's code.

    A notebook's code cells are joined into one source. One that cannot be read is empty, with a problem.
    """

    tree: ast.Module = field(default_factory=lambda: ast.Module([], []))
    lines: list[str] = field(default_factory=list)
    cells: list[tuple[int, int]] = field(default_factory=list)  # for each line of a notebook: its cell, its line there
    problems: list[str] = field(default_factory=list)

    def place(self, line: int) -> tuple[int | None, int]:
        """The cell, and the line as the user sees it."""
        return self.cells[line - 1] if self.cells else (None, line)


# Besides SyntaxError: a bad encoding or a NUL (ValueError), a codec that is not for text, and very deep nesting.
PARSE_ERRORS = (SyntaxError, ValueError, LookupError, RecursionError, MemoryError)


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a bad escape in a string is not our business
        return ast.parse(text)


def explain(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"line {error.lineno}: {error.msg}" if error.lineno else error.msg
    if isinstance(error, UnicodeDecodeError):
        return f"it is not valid {error.encoding}: save it as UTF-8, or declare its encoding"
    if isinstance(error, RecursionError | MemoryError):
        return "it is nested too deeply"
    return getattr(error, "strerror", None) or str(error)


def read_script(path: Path) -> Source:
    try:
        text = importlib.util.decode_source(path.read_bytes())
        return Source(parse(text), text.split("\n"))
    except (OSError, *PARSE_ERRORS) as error:
        return Source(problems=[explain(error)])
