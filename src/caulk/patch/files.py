"""A source file's bytes, and edits to them that leave all else as it was."""

import ast
import io
import itertools
import re
import tokenize
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from caulk.check import syntax
from caulk.check.source import PARSE_ERRORS, explain, parse

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_PRIMARIES = (ast.Name, ast.Attribute, ast.Call, ast.Subscript)  # a method call may follow these with no parentheses


class NoPatch(Exception):
    """A finding gets no patch. The message says why, as a sentence."""


@dataclass(frozen=True)
class Edit:
    """Replaces the characters from `start` to `end`."""

    file: "SourceFile"
    start: int
    end: int
    text: str

    def overlaps(self, other: "Edit") -> bool:
        return self != other and self.file is other.file and self.start < other.end and other.start < self.end


class SourceFile:
    def __init__(self, path: Path) -> None:
        self.path, self.content = path, path.read_bytes()
        self._encoding = tokenize.detect_encoding(io.BytesIO(self.content).readline)[0]
        self.text = self.content.decode(self._encoding)
        self._lines: list[str] = _LINE.findall(self.text)
        self._starts = [0, *itertools.accumulate(map(len, self._lines))]

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The file's bytes after those edits. Insertions at one place keep their order."""
        pieces, done = [], 0
        for edit in sorted(dict.fromkeys(edits), key=lambda edit: (edit.start, edit.end)):
            pieces += [self.text[done : edit.start], edit.text]
            done = edit.end
        return "".join((*pieces, self.text[done:])).encode(self._encoding)

    def require_sound(self, edits: list[Edit]) -> None:
        """Raises NoPatch unless the edits change nothing else, and leave valid Python."""
        if self.edited([]) != self.content:
            raise NoPatch(f"{self.path.name} would not stay the same in {self._encoding}: save it as UTF-8.")
        try:
            parse(self.edited(edits).decode(self._encoding))
        except PARSE_ERRORS as error:
            raise NoPatch(f"The edit would break {self.path.name} ({explain(error)}).") from error

    def span(self, node: ast.AST) -> tuple[int, int]:
        return self._offset(*syntax.start(node)), self._offset(*syntax.end(node))

    def _offset(self, line: int, column: int) -> int:
        before = self._lines[line - 1].encode()[:column]  # a syntax tree counts the bytes of UTF-8
        return self._starts[line - 1] + len(before.decode())

    def source(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def string(self, value: str) -> str:
        """A literal, in the quotes that the file mostly uses."""
        literal = ascii(value)
        prefers_double = self.text.count('"') >= self.text.count("'")
        return f'"{literal[1:-1]}"' if prefers_double and '"' not in value else literal

    def replace(self, node: ast.AST, text: str) -> list[Edit]:
        return [Edit(self, *self.span(node), text)]

    def wrap(self, node: ast.AST, before: str, after: str) -> list[Edit]:
        start, end = self.span(node)
        return [Edit(self, offset, offset, text) for offset, text in ((start, before), (end, after)) if text]

    def call_method(self, node: ast.expr, method: str) -> list[Edit]:
        if isinstance(node, _PRIMARIES):
            return self.wrap(node, "", f".{method}()")
        return self.wrap(node, "(", f").{method}()")

    def has_own_lines(self, statement: ast.stmt) -> bool:
        """Whether no other statement shares a line with it."""
        start, end = self.span(statement)
        after = self.text[end : self._starts[syntax.end(statement)[0]]].strip()
        return not self.text[self._starts[statement.lineno - 1] : start].strip() and after[:1] in ("", "#")

    def indentation(self, statement: ast.stmt) -> str:
        line = self._lines[statement.lineno - 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def space_before(self, node: ast.AST) -> str:
        """What to put before an argument that is to follow this one: a new line if this one begins its own."""
        line = syntax.start(node)[0]
        before = self.text[self._starts[line - 1] : self.span(node)[0]]
        return " " if before.strip() else self._newline(line) + before

    def insert_before(self, statement: ast.stmt, *lines: str) -> list[Edit]:
        """New lines above a statement and its comment, at its depth."""
        if self.indentation(statement) != self.text[self._starts[statement.lineno - 1] : self.span(statement)[0]]:
            raise self._crowded(statement)
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        while first > 1 and self._is_remark(first - 1):
            first -= 1
        start, indentation, newline = self._starts[first - 1], self.indentation(statement), self._newline(first)
        return [Edit(self, start, start, "".join(f"{line and indentation}{line}{newline}" for line in lines))]

    def insert_after(self, statement: ast.stmt, *lines: str) -> list[Edit]:
        self._require_own_lines(statement)
        last = syntax.end(statement)[0]
        end, indentation, newline = self._starts[last], self.indentation(statement), self._newline(last)
        text = newline.join(f"{line and indentation}{line}" for line in lines)
        return [Edit(self, end, end, text + newline if self.text.endswith(newline, 0, end) else newline + text)]

    def put_under(self, statement: ast.stmt, heading: str) -> list[Edit]:
        """Makes a simple statement the body of a new `with` or `if`."""
        self._require_own_lines(statement)
        indentation = self.indentation(statement)
        first_block = re.search(r":[ \t]*[\r\n]+([ \t]+)\w", self.text)
        deeper = first_block[1] if first_block else "    "
        starts = self._starts[statement.lineno - 1 : syntax.end(statement)[0]]
        opening = Edit(self, starts[0], starts[0], f"{indentation}{heading}{self._newline(statement.lineno)}")
        return [opening, *(Edit(self, start, start, deeper) for start in starts)]

    def remove(self, statement: ast.stmt) -> list[Edit]:
        """Takes a statement out with its lines. One that shares a line becomes `pass`."""
        if not self.has_own_lines(statement):
            return self.replace(statement, "pass")
        return [Edit(self, self._starts[statement.lineno - 1], self._starts[syntax.end(statement)[0]], "")]

    def _is_remark(self, line: int) -> bool:
        """Whether the line is a comment. One of the first two may name the interpreter or the encoding."""
        text = self._lines[line - 1].lstrip()
        return text.startswith("#") and not (line <= 2 and re.match(r"#!|#.*coding[:=]", text))

    def _newline(self, line: int) -> str:
        """The end of that line, or of the one before if it has none."""
        ends = (text[len(text.rstrip("\r\n")) :] for text in reversed(self._lines[max(line - 2, 0) : line]))
        return next(filter(None, ends), "\n")

    def _require_own_lines(self, statement: ast.stmt) -> None:
        if not self.has_own_lines(statement):
            raise self._crowded(statement)

    def _crowded(self, statement: ast.stmt) -> NoPatch:
        return NoPatch(f"Line {statement.lineno} of {self.path.name} has several statements: give each its own line.")
