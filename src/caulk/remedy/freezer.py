"""Keeps long-lived objects out of the governor's collections, with gc.freeze(). The state is the process's."""

import gc

from caulk.remedy import telling

_FROZEN_BY_PYTHON = 2000  # 3.12 starts with some hundreds

_users = 0
_is_frozen = False  # by us
_is_the_programs = _is_ours = False  # the freeze, and the collection that is running


def join() -> None:
    global _users, _is_the_programs
    if not _users:
        _is_the_programs = gc.get_freeze_count() > _FROZEN_BY_PYTHON  # then thawing is not for us to do
        gc.callbacks.append(_before_the_programs_collection)
    _users += 1


def leave() -> None:
    """Also at exit, since the finalizer of a frozen object in a cycle, such as an unflushed file, would never run."""
    global _users
    _users -= 1
    if not _users:
        thaw()
        if _before_the_programs_collection in gc.callbacks:
            gc.callbacks.remove(_before_the_programs_collection)


def is_frozen() -> bool:
    return _is_frozen


def freeze() -> None:
    """Only at the start, and after a full collection. What is frozen in use may soon be garbage that nothing sees."""
    global _is_frozen
    if not _is_the_programs:
        gc.freeze()
        _is_frozen = True


def thaw() -> None:
    global _is_frozen
    if _is_frozen:
        gc.unfreeze()
        _is_frozen = False


def collect_the_rest() -> None:
    global _is_ours
    _is_ours = True
    try:
        telling.collect()
    finally:
        _is_ours = False


def _before_the_programs_collection(phase: str, info: dict[str, int]) -> None:
    """Its own gc.collect() must free all that it would without us. An automatic collection has a full youngest
    generation, and stays quick."""
    if info["generation"] == 2 and phase == "start" and not _is_ours:
        if not (gc.isenabled() and gc.get_count()[0] > gc.get_threshold()[0] > 0):
            thaw()
