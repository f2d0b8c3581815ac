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
    """`with expect_freed(obj):` raises AssertionError, with the holder path, if the object outlives the block."""

    def __init__(self, thing: object, /) -> None:
        if thing is None or type(thing) in (bool, int, float):
            raise TypeError(f"expect_freed() takes an object that can be freed, not {thing!r}")
        holders.asking()
        self._trace = Trace.of(thing)
        self._box = [] if self._trace.reference else [thing]  # a list or dict can be followed only by holding it

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        is_alive = self._trace.is_alive() if self._trace.reference else _let_go(self._box)
        if kind is None and is_alive and (path := holders.find([self._trace])[0]):
            raise AssertionError(f"This object was not freed: {path}")


def _let_go(box: list[Any]) -> bool:
    """Empties the box, and returns whether something else refers to what was in it."""
    alone = [[None]]
    is_shared = bool(box) and sys.getrefcount(box[0]) > sys.getrefcount(alone[0])
    box.clear()
    return is_shared
