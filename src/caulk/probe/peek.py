"""Looks at the program's objects without running any of the program's code."""

from __future__ import annotations

import sys

from caulk.native import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MOST_WRAPPERS = 100
_FUNCTION: Any = type(lambda: None)
_C_DESCRIPTORS = (type(_FUNCTION.__code__), type(_FUNCTION.__globals__))  # getset and member
bases, _dict_of = type.__dict__["__mro__"].__get__, type.__dict__["__dict__"].__get__
_flags_of, _HEAP_TYPE = type.__dict__["__flags__"].__get__, 1 << 9


def of_class(cls: type, name: str) -> Any:
    """What the class or its nearest base stores under that name; else None."""
    for base in bases(cls):  # a generator would take twice as long, at every step
        if name in (stored := _dict_of(base)):
            return stored[name]
    return None


def is_written_in_python(cls: type) -> bool:
    """Whether the class was made as the program ran. Those of some extension modules are too."""
    return bool(_flags_of(cls) & _HEAP_TYPE)


def attributes(owner: Any) -> dict[str, Any]:
    """The object's own `__dict__`. Empty if it has none, or if only the program's code could give it."""
    descriptor = of_class(type(owner), "__dict__")
    own = descriptor.__get__(owner) if issubclass(type(descriptor), _C_DESCRIPTORS) else None
    return own if type(own) is dict else {}


def attribute(owner: Any, name: str) -> Any:
    """What is stored under that name, in the object or its class; else None. A property comes back uncalled."""
    own = attributes(owner)
    return own[name] if name in own else of_class(type(owner), name)


def layers(env: Any, inner: str = "env") -> Iterator[Any]:
    """The env, and then each that it wraps under that name, from the outside in."""
    for _ in range(_MOST_WRAPPERS):
        yield env
        if (env := attributes(env).get(inner)) is None:
            return


def item(owner: Any, index: int) -> Any:
    """That item of a tuple or a list; None if there is no such item, or it is neither."""
    base: Any = tuple if issubclass(type(owner), tuple) else list if issubclass(type(owner), list) else None
    return base.__getitem__(owner, index) if base and -base.__len__(owner) <= index < base.__len__(owner) else None


def integers(value: Any) -> list[int]:
    """The values of an int or a bool, or of a NumPy scalar, a NumPy array or a list of them.

    Empty for anything else: to read another library's array might wait for a GPU.
    """
    kind = type(value)
    if issubclass(kind, int):
        return [int.__index__(value)]
    if kind is list:
        return [number for part in value if type(part) is not list for number in integers(part)]
    numpy = sys.modules.get("numpy")
    if numpy and (kind is numpy.ndarray or (not is_written_in_python(kind) and issubclass(kind, numpy.generic))):
        return value.ravel().tolist() if value.dtype.kind in "biu" else []
    return []


def length(owner: Any) -> int | None:
    """The object's length.

    None if it has none, or only the program's own code knows it. A library's `__len__` may raise.
    """
    if flags := _core.read_flags(owner):  # a tensor's __len__ is seen by torch's modes and tracers
        return flags[0]
    method = of_class(type(owner), "__len__")
    if method is None or (type(method) is _FUNCTION and _core.is_user_file(method.__code__.co_filename)):
        return None
    return len(owner)
