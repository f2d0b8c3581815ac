"""Keeps long-lived objects out of the governor's collections, with gc.freeze(). The state is the process's.

The program's own gc.collect() must free all that it would without us, so a callback thaws before it. An automatic
collection stays quick. Where that callback was not built, nothing is frozen.
"""

import gc
from typing import Any

from caulk.remedy import probe_link

_FROZEN_BY_PYTHON = 2000  # 3.12 starts with some hundreds

_state: dict[str, Any] = {"gc": gc, "is_frozen": False, "is_ours": False}  # is_ours: the collection that is running
_users = 0
_may_freeze = False
_frozen_by_us = 0
is_in_set_up = False  # only then is that counted, since it takes a walk over them all

try:
    from caulk.native._core import thawing_callback

    _callback: Any = thawing_callback(_state)
except ImportError:
    _callback = None


def join() -> None:
    global _users, _may_freeze
    if not _users and _callback:
        _may_freeze = gc.get_freeze_count() <= _FROZEN_BY_PYTHON  # what the program froze is not ours to thaw
        gc.callbacks.append(_callback)
    _users += 1


def leave() -> None:
    """Takes one user away, and thaws after the last.

    It also runs at exit, since the finalizer of a frozen object in a cycle would never run.
    """
    global _users
    _users -= 1
    if not _users:
        thaw()
        if _callback in gc.callbacks:
            gc.callbacks.remove(_callback)


def is_frozen() -> bool:
    return bool(_state["is_frozen"])


def freeze() -> None:
    """Freezes all objects, if the program has frozen none of its own.

    Call it only at the start, and after a full collection. What is frozen in use may soon be garbage that nothing sees.
    """
    global _frozen_by_us
    if _may_freeze:
        gc.freeze()
        _state["is_frozen"], _frozen_by_us = True, gc.get_freeze_count() if is_in_set_up else 0


def leave_to_the_program() -> None:
    """Gives up the frozen objects, if the program has frozen more since we did."""
    if is_frozen() and gc.get_freeze_count() > _frozen_by_us:
        _state["is_frozen"] = False


def thaw() -> None:
    if is_frozen():
        gc.unfreeze()
        _state["is_frozen"] = False


def collect_the_rest() -> None:
    _state["is_ours"] = True
    try:
        probe_link.collect()
    finally:
        _state["is_ours"] = False
