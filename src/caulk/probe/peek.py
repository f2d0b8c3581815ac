"""Looks at the program's objects without running any of the program's code."""

from __future__ import annotations

from caulk.native import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FUNCTION: Any = type(lambda: None)
_C_DESCRIPTORS = (type(_FUNCTION.__code__), type(_FUNCTION.__globals__))  # getset and member
_bases_of, _dict_of = type.__dict__["__mro__"].__get__, type.__dict__["__dict__"].__get__


def of_class(cls: type, name: str) -> Any:
    """What the class or its nearest base stores under that name; else None."""
    return next((_dict_of(base)[name] for base in _bases_of(cls) if name in _dict_of(base)), None)


def attributes(owner: Any) -> dict[str, Any]:
    """The object's own `__dict__`. Empty if it has none, or if only the program's code could give it."""
    descriptor = of_class(type(owner), "__dict__")
    own = descriptor.__get__(owner) if issubclass(type(descriptor), _C_DESCRIPTORS) else None
    return own if type(own) is dict else {}


def attribute(owner: Any, name: str) -> Any:
    """What is stored under that name, in the object or its class; else None. A property comes back uncalled."""
    own = attributes(owner)
    return own[name] if name in own else of_class(type(owner), name)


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
