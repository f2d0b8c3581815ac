"""caulk.why and caulk.expect_freed."""

import sys
import weakref
from types import TracebackType
from typing import Any

from caulk.remedy import holders
from caulk.remedy.holders import HolderPath, Trace


def why(thing: object, /) -> HolderPath:
    """What holds an object, or the object behind a weak reference. The answer prints as in a verdict."""
    if type(thing) is weakref.ref and (thing := thing()) is None:
        return HolderPath("A freed object", ())
    trace, box = Trace.of(thing), [thing]
    del thing
    is_shared = _let_go(box)
    return holders.find([trace])[0] if is_shared or trace.reference else HolderPath(trace.what, ())


class expect_freed:
    """`with expect_freed(obj):` raises AssertionError, with the holder path, if the object outlives the block.

    It takes several objects too, and follows a weak reference to its object.
    """

    def __init__(self, thing: object, /, *more: object) -> None:
        holders.asking()
        self._followed: list[tuple[Trace, list[Any]]] = []
        for each in (thing, *more):
            if each is None or type(each) in (bool, int, float):
                raise TypeError(f"expect_freed() takes an object that can be freed, not {each!r}")
            if type(each) is not weakref.ref or (each := each()) is not None:
                trace = Trace.of(each)  # a list or dict can be followed only by holding it, in a box
                self._followed.append((trace, [] if trace.reference else [each]))

    def __enter__(self) -> None:
        if any(box and not _is_shared(box) for _, box in self._followed):
            raise TypeError("nothing else refers to this container, so it proves nothing: write expect_freed(a, b)")

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        alive = [trace for trace, box in self._followed if (_let_go(box) if box else trace.is_alive())]
        if kind is None and alive and (paths := list(filter(None, holders.find(alive)))):
            raise AssertionError("\n".join(f"This object was not freed: {path}" for path in paths))


def _is_shared(box: list[Any]) -> bool:
    """Whether something else refers to what is in the box."""
    alone = [[None]]
    return sys.getrefcount(box[0]) > sys.getrefcount(alone[0])


def _let_go(box: list[Any]) -> bool:
    is_shared = _is_shared(box)
    box.clear()
    return is_shared
