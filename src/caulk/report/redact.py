"""--redact: takes source lines, keys, paths and the names of machines and users out of any value that is shown.

The verdict is made from the whole record first, so it stays the same. Then every text in it is cleaned, wherever it
lies, of all that the records know to be private and of whatever looks like a key or a path.
"""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from caulk.diagnosis.verdict import Site
from caulk.record.census import FRAME, INSIDE, LAST_TRACEBACK, MODULE, OUTPUT_HISTORY, Census, Place
from caulk.record.names import suits_edge
from caulk.record.run import ARGUMENTS, MONITOR, Record

_Value = TypeVar("_Value")

# Fields that hold only caulk's own words, which a machine may be named after.
_OWN_WORDS = frozenset({"verdict", "ended", "kind", "severity", "fingerprint", "outcome", "action", "call", "verb"})
_PLAIN_NAMES = re.compile(r"(python|pypy)[\d.]*t?|java|(ba|da|z)?sh|pt_main_thread|host|localhost|root|caulk")
_IN_LIBRARY = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python3[\d.]*t?)/(.+)")
_IN_SYSTEM = re.compile(r"(?:/usr)?/lib(?:64)?/(?:[\w-]+-linux-gnu/)?([^/]+)")
_HOME = re.compile(r"/(?:home|Users|users)/([^/]+)")
_LONG_SOURCE = 30  # characters; a shorter line, such as gc.collect(), is also a part of honest advice
_SHAPES = (
    r"(?P<error>(?<= \()(?P<type>\w+)\(.*(?=\)\.$))",  # an exception's repr, whose message may hold anything
    r"""(?P<key>\[(?P<quote>["']).*?(?P=quote)\])""",
    r"(?P<kept>/dev/shm\b(?!/))",
    r"(?P<address>(?<=[ (=@/])\d{1,3}(?:\.\d{1,3}){3}\b)",  # a text of its own may be a version
    r"(?P<card>\b(?:GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*)",
    r"""(?P<path>(?<![\w>)\]])(?:~|\.\.?)?/[^\s'",:;()]*[^\s'",:;().]|[\w./-]*\w\.(?:pyx?|ipynb)\b)""",
)


class Redactor:
    """Cleans values of what is private. One thing gets the same stand-in throughout, so that a report still reads."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._numbers: dict[str, dict[str, int]] = {}
        self._known: dict[str, tuple[str, str]] = {}  # a text, its sort ("" if it may stay) and what it stands for
        self._cleaned: dict[str, str] = {}
        self._sources: set[str] = set()
        for record in records:
            self._sources.update(filter(None, record.source_lines.values()))
            self._learn(record)
        texts = sorted(filter(None, self._known), key=len, reverse=True)
        known = "|".join(_whole(text, self._known[text][0]) for text in texts) or "(?!)"
        self._pattern = re.compile("|".join((_SHAPES[0], f"(?P<known>{known})", *_SHAPES[1:])), re.DOTALL)

    def __call__(self, value: _Value) -> _Value:
        cleaned: _Value = self._clean(value)
        return cleaned

    def _learn(self, record: Record) -> None:
        header, known = record.header, self._known
        files = {place.file: bool(place.user) for place in sorted(set(_places(record)), key=lambda place: place.user)}
        for file, is_users in files.items():
            library = None if is_users else _IN_LIBRARY.fullmatch(file)
            forms = [file, file.rpartition("-packages/")[2]]
            if is_users:
                forms += [file.removeprefix(header.folder.rstrip("/") + "/"), os.path.basename(file)]
            if library or not file.startswith("<frozen "):
                known |= dict.fromkeys(forms, ("", library[1]) if library else ("file", file))
        censuses = [census for group in record.censuses.values() for census in group]
        objects = {frame.object for census in censuses for blocks in census.native_blocks for frame in blocks.frames}
        for file in sorted(objects):
            library = _IN_LIBRARY.fullmatch(file) or _IN_SYSTEM.fullmatch(file)
            forms = [file, file.rpartition("-packages/")[2], *([] if library else [os.path.basename(file)])]
            known |= dict.fromkeys(forms, ("", library[1]) if library else ("file", file))
        names = [("machine", header.host), ("machine", header.host.partition(".")[0])]
        names += [("user", home[1]) for path in (header.folder, *files, *objects) if (home := _HOME.match(path))]
        programs = (header.program, *_named_in(header.command), *(process.name for process in record.processes))
        names += [("program", name) for name in programs]
        names += [("actor", process.role_name) for process in record.processes if len(process.role_name) > 2]
        for sort, name in names:
            if name != MONITOR and not _PLAIN_NAMES.fullmatch(name):
                known.setdefault(name, (sort, header.host if sort == "machine" else name))
        if header.folder.strip("/"):
            known.setdefault(header.folder, ("folder", header.folder))
        for name in _keys(censuses, _places(record)):
            if not _PLAIN_NAMES.fullmatch(name):
                known.setdefault(name, ("key", name))
        roots = {node.name for census in censuses for node in census.nodes if node.edge == MODULE and not node.library}
        for name in roots - {"__main__", OUTPUT_HISTORY, LAST_TRACEBACK}:  # a module's name shows its path
            known.setdefault(name, ("module", name))
        known |= {source: ("source", source) for source in self._sources if len(source) >= _LONG_SOURCE}

    def _clean(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, Site):
            return dataclasses.replace(self._fields(value), source="")
        if dataclasses.is_dataclass(value):
            return self._fields(value)
        if isinstance(value, dict):
            return {self._clean(key): self._clean(item) for key, item in value.items()}
        if isinstance(value, tuple | list | set | frozenset):
            if set(map(type, value)) <= {int, float}:
                return value
            return getattr(value, "_make", type(value))(map(self._clean, value))
        if value is None or isinstance(value, int | float):
            return value
        raise TypeError(f"cannot redact a {type(value).__name__}")

    def _fields(self, value: Any) -> Any:
        """A dataclass with its fields cleaned. One with nothing to hide stays the same object."""
        old = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        new = {
            name: part if name in _OWN_WORDS and isinstance(part, str) else self._clean(part)
            for name, part in old.items()
        }
        return value if new == old else dataclasses.replace(value, **new)

    def _text(self, text: str) -> str:
        if text not in self._cleaned:
            start, colon, rest = text.partition(": ")
            cut = f"{start}: <source>" if colon and rest in self._sources else text
            self._cleaned[text] = self._pattern.sub(self._replacement, cut)
        return self._cleaned[text]

    def _replacement(self, match: re.Match[str]) -> str:
        if match["error"] or match["kept"]:
            return match["type"] or match["kept"]
        if match["key"]:
            return f"[{self._stand_in('key', match['key'][2:-2])}]"
        if not match["known"]:
            return self._stand_in("GPU" if match["card"] else "address" if match["address"] else "path", match[0])
        sort, meaning = self._known.get(match[0], ("path", match[0]))
        return "<source>" if sort == "source" else self._stand_in(sort, meaning) if sort else meaning

    def _stand_in(self, sort: str, meaning: str) -> str:
        numbers = self._numbers.setdefault(sort, {})
        return f"<{sort} {numbers.setdefault(meaning, len(numbers) + 1)}>"


def _named_in(command: list[str]) -> list[str]:
    return [word for word in command if word not in ("-m", ARGUMENTS)]


def _whole(text: str, sort: str) -> str:
    """A pattern for the text, but not as a part of a longer word. A folder goes with whatever is below it."""
    start = r"(?<!\w)" if text[0].isalnum() else ""
    end = r"(?!\w)" if text[-1].isalnum() else ""
    if sort == "module" and "." not in text:  # `agent` may well be a variable too, but a holder starts with its module
        start = "^"
    return start + re.escape(text) + (r"""[^\s'",:;()]*""" if sort == "folder" else end)


def _keys(censuses: list[Census], places: Iterable[Place]) -> set[str]:
    """Names that are the program's data. An earlier caulk stored them whatever their shape."""
    edges = {(row.edge, row.name) for census in censuses for row in census.nodes}
    edges |= {(row.edge, row.name) for census in censuses for row in census.closers}
    edges |= {(INSIDE, node.type) for census in censuses for node in census.nodes}
    edges |= {(FRAME, place.function) for place in places}
    misshapen = {name for edge, name in edges if not suits_edge(edge, name)}
    shortened = {name.rpartition(".")[2] for edge, name in edges if edge == INSIDE and name in misshapen}  # as shown
    return misshapen | shortened | {name for census in censuses for name in census.keys}


def _places(record: Record) -> Iterator[Place]:
    for process in record.processes:
        yield from process.origin
    for event in record.events:
        yield from event.stack
        yield from (Place(*place) for line in event.facts.get("lines", ()) for place in line[-1])
    for census in (census for group in record.censuses.values() for census in group):
        yield from (place for stack in census.stacks.values() for place in stack)
        yield from (Place(eviction.file, eviction.line, "", 0) for eviction in census.evictions)
        yield from (store.place for store in census.stores if store.file)
        yield from (recursion.place for recursion in census.recursions)
    yield from (Place(file, line, "", 1) for file, line in record.source_lines)
