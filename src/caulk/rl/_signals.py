"""Keeps an object whole when a signal handler interrupts one of its methods.

Python runs a handler between any two bytecodes. The handler may save the object and never return, or it may raise.
So a method prepares its change out of sight, and then makes all of it in one call into C, which has no bytecodes.
"""

from __future__ import annotations

import contextlib
import operator
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, starmap
from types import BuiltinFunctionType, FrameType
from typing import Any

Write = tuple[Any, Any, Any, Any]  # operator.setitem or setattr, and its arguments

_PATIENCE = 0.5  # seconds; a call that adds or samples takes far less
_call: Any = getattr(operator, "call", BuiltinFunctionType.__call__)  # Python 3.10 has only the second
_exhaust = deque[Any](maxlen=0).extend


def call_at_once(*calls: Iterable[Any]) -> None:
    """Runs lazy maps of functions that are written in C. No signal handler runs between two of the calls."""
    _exhaust(chain(*calls))


def setting(owner: Any, **attributes: Any) -> list[Write]:
    return [(setattr, owner, name, value) for name, value in attributes.items()]


def write_at_once(writes: list[Write]) -> None:
    """Assigns to arrays, lists and plain attributes. No signal handler runs between two of the writes."""
    left = iter(writes)
    try:
        _exhaust(starmap(_call, left))
    except BaseException:
        if 0 < len(list(left)) < len(writes):  # a write ran Python code after all, as an array's subclass may
            _exhaust(starmap(_call, writes))
        raise


@contextlib.contextmanager
def holding_if_free(lock: Any) -> Iterator[bool]:
    """Says whether it got the lock. The holder may be stopped in a signal handler, which waits for this thread."""
    got: list[bool] = []
    try:
        call_at_once(map(got.append, map(lock.acquire, [True], [_PATIENCE])))
        yield got[0]
    finally:
        if True in got:
            lock.release()


def callers() -> list[FrameType]:
    """The frames above the function that asks, innermost first. In a handler they include the interrupted ones."""
    frame = sys._getframe(1).f_back
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def interrupts_itself(owner: Any) -> bool:
    """Whether the method that asks is already running on this object, further up the stack."""
    asking, *above = callers()
    return any(frame.f_code is asking.f_code and frame.f_locals["self"] is owner for frame in above)


def is_from_system(error: OSError) -> bool:
    """Whether a system call raised the error.

    False for the TimeoutError that an alarm's handler raises, which must reach the program as it is.
    """
    return error.errno is not None


class ignoring_system_errors:
    """On Python 3.12 and 3.13, a generator that swallowed the error would leave the callers' frames in a cycle."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, OSError) and is_from_system(error)
