"""Checks and converts stored data by the annotations of its classes.

`flaw_of` and `require` find the damage that SQLite and JSON let through, before a verdict is built on it. `to_plain`
and `from_plain` turn dataclasses into JSON values and back.
"""

import dataclasses
import functools
import itertools
import math
import types
import typing
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from caulk.record.census import Census, Node
from caulk.record.run import Event, Header, Process, Reading, Record

_T = TypeVar("_T")
_ENDINGS = ("running", "exited", "signalled", "out-of-memory", "lost")
_LARGEST_MEASURED = 2.0**64
_LARGEST_DERIVED = 1e100  # in a conclusion, so that products stay finite
_LATEST = 1e11  # seconds since the epoch; a later moment has no date


def flaw_of(record: Record) -> str | None:
    """The first thing that is wrong with a record, in words, or None if it is sound."""
    return next(_flaws(record), None)


def _noun(kind: type) -> str:
    return {Census: "heap snapshot", Node: "heap snapshot's entry"}.get(kind, kind.__name__.lower())


def require(kind: type, *rows: Any) -> None:
    """Raises ValueError unless these may go into a record."""
    if not _shape_of(kind).fits(rows):
        raise ValueError(f"a {_noun(kind)} has a wrong value")
    if kind is Node and _has_an_orphan(rows):
        raise ValueError("a heap snapshot has an entry with no parent")


def to_plain(value: Any) -> Any:
    """A dataclass as a dict, for json.dumps's `default`. A field that takes no part in comparisons is left out."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}


def from_plain(kind: type[_T], value: Any) -> _T:
    """Builds a dataclass from its JSON value. It makes only the types that the annotations name.

    Raises TypeError, ValueError or LookupError if the value does not fit.
    """
    result: _T = _shape_of(kind).read(value)  # type: ignore[arg-type]
    return result


def _has_an_orphan(nodes: Sequence[Node]) -> bool:
    return any(not 0 <= node.parent <= index for index, node in enumerate(nodes))


def _flaws(record: Record) -> Iterator[str]:
    censuses = [census for group in record.censuses.values() for census in group]
    tables: dict[type, Sequence[Any]] = {
        Header: [record.header],
        Process: record.processes,
        Reading: record.readings,
        Census: censuses,
        Event: record.events,
    }
    for kind, rows in tables.items():
        for name, shape in _fields_of(kind).items():
            if not shape.fits([getattr(row, name) for row in rows]):
                yield f"a {_noun(kind)} has a wrong `{name}`"
    if not _shape_of(str).fits(list(record.source_lines.values())):
        yield "a source line is no text"
    if record.header.ended not in _ENDINGS:
        yield "its header has a wrong `ended`"
    if not 0 <= record.header.started < _LATEST:
        yield "its header has a wrong `started`"
    timed: list[Sequence[Reading | Census]] = [record.readings, *record.censuses.values()]
    if any(later.time < earlier.time for rows in timed for earlier, later in itertools.pairwise(rows)):
        yield "its times are out of order"
    if any(_has_an_orphan(census.nodes) for census in censuses):
        yield "a heap snapshot has an entry with no parent"


@functools.cache
def _shape_of(hint: Any) -> "_Shape":
    """The shape that an annotation describes."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if hint in (int, float, bool):
        return _Number(hint)
    if hint is str:
        return _Text(hint)
    if origin is types.UnionType and inner[1:] == (types.NoneType,):
        return _Optional(hint, _shape_of(inner[0]))
    if origin is list or (origin is tuple and inner[1:] == (...,)):
        return _Sequence(origin, _shape_of(inner[0]))
    if origin is tuple:
        return _Tuple(origin, *map(_shape_of, inner))
    if origin is dict:
        return _Dict(origin, _shape_of(inner[1]))
    if dataclasses.is_dataclass(hint):
        return _Dataclass(hint)
    if hasattr(hint, "_fields"):
        return _Tuple(hint, *_fields_of(hint).values())
    return _Shape(hint)


@functools.cache
def _fields_of(kind: type) -> dict[str, "_Shape"]:
    return {name: _shape_of(hint) for name, hint in typing.get_type_hints(kind).items()}


class _Shape:
    """What one annotation allows. This base is for `Any`, and for a form that no subclass knows."""

    def __init__(self, kind: Any, *inner: "_Shape") -> None:
        self.kind, self.inner = kind, inner

    def read(self, value: Any) -> Any:
        """Builds one value from its JSON."""
        if self.kind is not Any:
            raise TypeError(f"a {self.kind} cannot be read from JSON")
        return value

    def fits(self, column: Sequence[Any]) -> bool:
        """Whether all these values have the shape. A whole column at once keeps a long record quick."""
        return not column or self._fits(column, set(map(type, column)))

    def _fits(self, column: Sequence[Any], found: set[type]) -> bool:
        return True  # an unknown form is no reason to refuse a record


class _Number(_Shape):
    """A bool stands for 0 or 1, and JSON does not tell 1.0 from 1."""

    def read(self, value: Any) -> Any:
        if not abs(_checked((int, float), value)) < _LARGEST_DERIVED:
            raise TypeError(f"{value!r:.40} is out of range")
        return value

    def _fits(self, column: Sequence[Any], found: set[type]) -> bool:
        if self.kind is bool:
            return found <= {bool, int}
        return found <= {int, float, bool} and max(map(abs, column)) < _LARGEST_MEASURED and not math.isnan(sum(column))


class _Text(_Shape):
    def read(self, value: Any) -> Any:
        return _checked(str, value)

    def _fits(self, column: Sequence[Any], found: set[type]) -> bool:
        return found == {str}


class _Optional(_Shape):
    def read(self, value: Any) -> Any:
        return None if value is None else self.inner[0].read(value)

    def _fits(self, column: Sequence[Any], found: set[type]) -> bool:
        return self.inner[0].fits([value for value in column if value is not None])


class _Sequence(_Shape):
    """A list, or a tuple of any length."""

    def read(self, value: Any) -> Any:
        return self.kind(map(self.inner[0].read, _checked((list, tuple), value)))

    def _fits(self, column: Sequence[Any], found: set[type]) -> bool:
        [item] = self.inner
        # zlib's checksum covers the nodes, which are too many to go through.
        items = (value[:1] if item.kind is Node else value for value in column)
        return found == {self.kind} and item.fits(list(itertools.chain.from_iterable(items)))


class _Tuple(_Shape):
    """A tuple of fixed length, named or not."""

    def read(self, value: Any) -> Any:
        items = zip(self.inner, _checked((list, tuple), value), strict=True)
        return getattr(self.kind, "_make", tuple)(shape.read(item) for shape, item in items)

    def _fits(self, column: Sequence[Any], found: set[type]) -> bool:
        fields = zip(self.inner, zip(*column, strict=True), strict=True)
        return found == {self.kind} and all(shape.fits(values) for shape, values in fields)


class _Dict(_Shape):
    """Only its values are looked at."""

    def read(self, value: Any) -> Any:
        return {name: self.inner[0].read(item) for name, item in dict.items(value)}

    def _fits(self, column: Sequence[Any], found: set[type]) -> bool:
        return found == {dict} and self.inner[0].fits(list(itertools.chain.from_iterable(map(dict.values, column))))


class _Dataclass(_Shape):
    def read(self, value: Any) -> Any:
        fields = _fields_of(self.kind)
        return self.kind(**{name: fields[name].read(item) for name, item in dict.items(value)})

    def _fits(self, column: Sequence[Any], found: set[type]) -> bool:
        if self.kind not in (Census, Event):  # of a census's pools, only the class is checked
            return found == {self.kind}
        fields = _fields_of(self.kind).items()
        return all(shape.fits([getattr(value, name) for value in column]) for name, shape in fields)


def _checked(kinds: Any, value: Any) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"{value!r:.40} is of the wrong type")
    return value
