"""Dataclasses as JSON values and back, by their annotations. Reading makes only the types that those name."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
_LARGEST = 1e100  # so that products stay finite


def to_plain(value: Any) -> Any:
    """For json.dumps's `default`. A field that takes no part in comparisons is left out."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}


def from_plain(kind: type[_T], value: Any) -> _T:
    """Raises TypeError, ValueError or LookupError if it does not fit."""
    result: _T = _reader(kind)(value)  # type: ignore[arg-type]
    return result


@functools.cache
def _reader(hint: Any) -> Callable[[Any], Any]:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint) and isinstance(hint, type):
        fields = {name: _reader(part) for name, part in typing.get_type_hints(hint).items()}
        return lambda value: hint(**{name: fields[name](part) for name, part in dict.items(value)})
    if origin is types.UnionType:
        read = _reader(inner[0])
        return lambda value: None if value is None else read(value)
    if origin is list or (origin is tuple and inner[1:] == (...,)):
        read = _reader(inner[0])
        return lambda value: origin(map(read, _checked((list, tuple), value)))
    if origin is tuple:
        readers = list(map(_reader, inner))
        return lambda value: tuple(
            read(part) for read, part in zip(readers, _checked((list, tuple), value), strict=True)
        )
    if origin is dict:
        read = _reader(inner[1])
        return lambda value: {name: read(part) for name, part in dict.items(value)}
    return (lambda value: value) if hint is Any else functools.partial(_checked, str if hint is str else (int, float))


def _checked(kinds: Any, value: Any) -> Any:
    if not isinstance(value, kinds) or (isinstance(value, int | float) and not abs(value) < _LARGEST):
        raise TypeError(f"{value!r:.40} is of the wrong type")
    return value
