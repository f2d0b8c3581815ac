"""Finds the damage that SQLite and JSON let through, before a verdict is built on it."""

import dataclasses
import functools
import itertools
import math
import types
import typing
from collections.abc import Iterator, Sequence
from typing import Any

from caulk.record.census import Census, Node
from caulk.record.run import Event, Header, Process, Reading, Record

_ENDINGS = ("running", "exited", "signalled", "out-of-memory", "lost")
_LARGEST = 2.0**64
_LATEST = 1e11  # seconds since the epoch; a later moment has no date


def flaw_of(record: Record) -> str | None:
    return next(_flaws(record), None)


def require(kind: type, *rows: Any) -> None:
    """Raises ValueError unless these may go into a record."""
    if not _fit(rows, kind):
        raise ValueError(f"a {kind.__name__.lower()} has a wrong value")
    if kind is Node and _has_an_orphan(rows):
        raise ValueError("a census has a holder with no parent")


def _has_an_orphan(nodes: Sequence[Node]) -> bool:
    return any(not 0 <= node.parent <= index for index, node in enumerate(nodes))


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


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
        hints = _hints(kind)
        for field in dataclasses.fields(kind):
            if not _fit([getattr(row, field.name) for row in rows], hints[field.name]):
                yield f"a {kind.__name__.lower()} has a wrong `{field.name}`"
    if not _fit(list(record.source_lines.values()), str):
        yield "a source line is no text"
    if record.header.ended not in _ENDINGS:
        yield "its header has a wrong `ended`"
    if not 0 <= record.header.started < _LATEST:
        yield "its header has a wrong `started`"
    timed: list[Sequence[Reading | Census]] = [record.readings, *record.censuses.values()]
    if any(later.time < earlier.time for rows in timed for earlier, later in itertools.pairwise(rows)):
        yield "its times are out of order"
    if any(_has_an_orphan(census.nodes) for census in censuses):
        yield "a census has a holder with no parent"


def _fit(values: Sequence[Any], hint: Any) -> bool:
    """A whole column at once, which keeps a long record quick."""
    origin, inner, found = typing.get_origin(hint), typing.get_args(hint), set(map(type, values))
    if hint is Any or not values:
        return True
    if hint in (int, float):  # a bool stands for 0 or 1, and JSON does not tell 1.0 from 1
        return found <= {int, float, bool} and max(map(abs, values)) < _LARGEST and not math.isnan(sum(values))
    if origin is types.UnionType and inner[1:] == (types.NoneType,):
        return _fit([value for value in values if value is not None], inner[0])
    if origin is list:
        # zlib's checksum covers the nodes, which are too many to go through.
        items = (value[:1] if inner[0] is Node else value for value in values)
        return found == {list} and _fit(list(itertools.chain.from_iterable(items)), inner[0])
    if origin is dict:
        return found == {dict} and _fit(list(itertools.chain.from_iterable(map(dict.values, values))), inner[1])
    if origin:  # a form that this does not know is no reason to refuse a record
        return True
    if issubclass(hint, tuple):
        columns = zip(zip(*values, strict=True), _hints(hint).values(), strict=True)
        return found == {hint} and all(_fit(column, part) for column, part in columns)
    if hint in (Census, Event):
        return all(_fit([getattr(value, name) for value in values], part) for name, part in _hints(hint).items())
    return found == {hint} or (hint is bool and found <= {bool, int})
