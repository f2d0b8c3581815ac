"""Who is running: scopes nest only within one thread, one asyncio task and one generator.

A task or a generator can be suspended with its scope open, so neither may close another's scope, nor lose its own.
"""

import sys
from _thread import get_ident
from types import FrameType
from typing import Any

Runner = tuple[int, int, int]  # 0 for no task, or no generator

_GENERATOR = 0x20 | 0x200  # CO_GENERATOR, CO_ASYNC_GENERATOR
_open_in: dict[int, int] = {}  # the scopes that are open in each generator, by its frame's address


def enter(frame: FrameType) -> Runner:
    """The thread, task and generator that are opening a scope in `frame`."""
    asyncio: Any = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    task = id(current) if loop and (current := asyncio.current_task(loop)) else 0
    generator = _generator_of(frame) if _open_in or frame.f_code.co_flags & _GENERATOR else 0
    if generator:
        _open_in[generator] = _open_in.get(generator, 0) + 1
    return get_ident(), task, generator


def leave(runner: Runner) -> None:
    if (count := _open_in.pop(runner[2], 0)) > 1:
        _open_in[runner[2]] = count - 1


def encloses(outer: Runner, inner: Runner) -> bool:
    return outer == inner or (not outer[1] and (outer[0], outer[2]) == (inner[0], inner[2]))  # as around asyncio.run


def _generator_of(opener: FrameType) -> int:
    caller = opener.f_back
    is_context_manager = caller and caller.f_globals.get("__name__") == "contextlib"
    if opener.f_code.co_flags & _GENERATOR and not is_context_manager:
        return id(opener)
    while caller and not (caller.f_code.co_flags & _GENERATOR and id(caller) in _open_in):
        caller = caller.f_back
    return id(caller) if caller else 0
