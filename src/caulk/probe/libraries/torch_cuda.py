"""torch's CUDA allocator: its figures, the lines in its history, and calls of empty_cache().

Nothing here runs before torch has started CUDA by itself, and every call reads only the allocator's own books.
"""

from __future__ import annotations

import sys
import time

from caulk.faults import described
from caulk.native import _core
from caulk.probe import devices, environment, library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_EARLY_CENSUSES = 4  # with the history on, for the lines of what set-up allocates
_RISES = 3  # new highs, in the last four censuses, that turn it on again
_TRACE_ENTRIES = 4000  # of several kB each
_MOST_BLOCKS = 50_000  # a snapshot of more takes seconds, and by then the sampler has their host halves' lines
_TAKEN_BACK = 0.5
_LONGEST_WAIT = 1 << 16  # steps
_TELL_GAP = 0.5


def _stats(core: Any) -> dict[int, dict[str, Any]]:
    found = {ordinal: core._cuda_memoryStats(ordinal) for ordinal in range(core._cuda_getDeviceCount())}
    return {ordinal: stats for ordinal, stats in found.items() if stats["reserved_bytes"]["all"]["peak"]}


def _pool(stats: dict[str, Any]) -> int:
    return int(stats["reserved_bytes"]["all"]["current"])


def _snapshot(cuda: Any) -> Any:
    """The allocator's blocks and history, without the import of the whole compiler that torch would make for them.

    To name frames it looks for `torch._inductor`, and that look imports it. So a blank stands there meanwhile. The
    three calls are made from C, with no bytecode between them at which another thread could see the blank."""
    from functools import partial

    torch = sys.modules["torch"]
    if "_inductor" in vars(torch) or "torch._inductor" in sys.modules:
        return cuda.memory._snapshot()
    take = torch._C._cuda_memorySnapshot
    takes_pool = cuda.memory.memory_snapshot.__code__.co_argcount > 0  # from 2.8 on
    calls = (
        partial(vars(torch).setdefault, "_inductor", None),
        partial(take, None) if takes_pool else partial(take),
        partial(vars(torch).pop, "_inductor"),
    )
    try:
        return list(map(partial.__call__, calls))[1]
    finally:
        if vars(torch).get("_inductor", torch) is None:
            del torch._inductor


class _History:
    """Reads the pools, with the lines in the allocator's history.

    The history costs microseconds an allocation, so it is on only at first, and while memory in use keeps rising.
    """

    def __init__(self, cuda: Any, core: Any) -> None:
        self._cuda, self._core = cuda, core
        self._on = self._switching = False
        self._levels: list[int] = []
        try:
            self._ours = not getattr(core, "_cuda_isHistoryEnabled", bool)()
        except RuntimeError:  # the cudaMallocAsync backend has no history
            self._ours = False
        for name in ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy"):
            if hasattr(core, name):
                setattr(core, name, self._yielding(getattr(core, name)))
        self._switch(True)
        devices.exit_hooks.append(lambda: self._switch(False))

    def _yielding(self, switch: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps torch's switch of the history, so that ours goes off before the program's own begins.

        Otherwise torch would shrink its ring without emptying it.
        """

        def record_memory_history(*arguments: Any, **keywords: Any) -> Any:
            if not self._switching:
                self._switch(False)
                self._ours = False
            return switch(*arguments, **keywords)

        return record_memory_history

    def _switch(self, on: bool) -> None:
        if not self._ours or on == self._on:
            return
        self._switching = True
        try:
            record = self._cuda.memory._record_memory_history
            if on:
                record("all", "alloc", "python", _TRACE_ENTRIES)
            else:
                record(None)
            self._on = on
        except library.own_errors():
            self._ours = self._on = False
        finally:
            self._switching = False

    def read(self) -> list[dict[str, Any]]:
        stats = _stats(self._core)
        pools = {
            ordinal: {"ordinal": ordinal, "pool": _pool(found), "in_use": used["current"], "peak": used["peak"]}
            for ordinal, found in stats.items()
            for used in [found["allocated_bytes"]["all"]]
        }
        few = sum(found["allocation"]["all"]["current"] for found in stats.values()) <= _MOST_BLOCKS
        if self._on and few:
            snapshot = _snapshot(self._cuda)
            for ordinal, pool in pools.items():
                pool.update(_lines(snapshot, ordinal))
        if pools:
            self._levels = [*self._levels[-_EARLY_CENSUSES:], sum(pool["in_use"] for pool in pools.values())]
        rises = sum(level > max(self._levels[:index]) for index, level in enumerate(self._levels) if index)
        self._switch(few and (len(self._levels) < _EARLY_CENSUSES or rises >= _RISES))
        return list(pools.values())


def _lines(snapshot: dict[str, Any], ordinal: int) -> dict[str, Any]:
    numbers: dict[tuple[Any, ...], int] = {}
    is_users: dict[str, bool] = {}

    def number(frames: list[dict[str, Any]]) -> int:
        """Numbers a stack, in the form of the sampler's: the innermost frame, then the user's innermost."""
        places: list[tuple[str, int, str, bool]] = []
        for frame in frames:
            file = frame["filename"]
            user = is_users[file] if file in is_users else is_users.setdefault(file, _core.is_user_file(file))
            if (user or not places) and len(places) < 4:
                places.append((file, frame["line"], frame["name"], user))
        return numbers.setdefault(tuple(places), len(numbers))

    blocks = []
    for segment in (segment for segment in snapshot["segments"] if segment["device"] == ordinal):
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated" and block.get("frames"):
                blocks.append((address, block["size"], number(block["frames"])))
            address += block["size"]
    level, highest, frames = 0, 0, []
    for entry in snapshot["device_traces"][ordinal]:
        level += entry.get("size", 0) * {"alloc": 1, "free_completed": -1}.get(entry["action"], 0)
        if level > highest:
            highest, frames = level, entry.get("frames", [])
    return {"blocks": blocks, "peak_stack": number(frames), "peak_over_now": highest - level, "stacks": list(numbers)}


class _CacheReleases:
    """Times each empty_cache(), and looks after 1, 2, 4... steps whether the pool has taken the bytes back."""

    def __init__(self, core: Any) -> None:
        self._core = core
        self._sites: dict[int, dict[str, Any]] = {}
        self._told_at: dict[int, float] = {}
        self._watched: tuple[dict[str, Any], float, float] | None = None  # a site, the pool that counts, and when
        self._steps = 0
        for name in ("_cuda_emptyCache", "_accelerator_emptyCache"):
            if hasattr(core, name):
                setattr(core, name, self._timed(getattr(core, name)))
        devices.exit_hooks.append(self._flush)

    def _reserved(self) -> int:
        try:
            return sum(map(_pool, _stats(self._core).values()))
        except library.own_errors():
            return 0

    def _timed(self, release: Callable[[], None]) -> Callable[[], None]:
        def empty_cache() -> None:
            self._look()
            before, began = self._reserved(), time.monotonic()
            release()
            now, freed = time.monotonic(), max(before - self._reserved(), 0)
            stack = _core.stack_number()
            site = self._sites.setdefault(
                stack, dict.fromkeys(("calls", "microseconds", "bytes", "returns", "waited"), 0)
            )
            site["calls"] += 1
            site["microseconds"] += round(1e6 * (now - began))
            site["bytes"] += freed
            if freed:
                self._watched, self._steps = (site, before - (1 - _TAKEN_BACK) * freed, now), 1
                _core.call_later(1, self._look_again)
            if now - self._told_at.get(stack, 0) >= _TELL_GAP:
                self._told_at[stack] = now
                library.event("empty_cache", stack, **site)

        vars(empty_cache)["__wrapped__"] = release  # for the governor
        return empty_cache

    def _look(self) -> None:
        if self._watched and self._reserved() >= self._watched[1]:
            site, _, then = self._watched
            site["returns"] += 1
            site["waited"] += round(1e6 * (time.monotonic() - then))
            self._watched = None

    def _look_again(self) -> None:
        self._look()
        if self._watched and self._steps < _LONGEST_WAIT:
            _core.call_later(self._steps, self._look_again)
            self._steps *= 2

    def _flush(self) -> None:
        for stack, site in self._sites.items():
            library.event("empty_cache", stack, **site)


def _cuda(cuda: Any) -> None:
    core = sys.modules["torch"]._C

    def on_start() -> None:
        try:  # an error here would stop CUDA from starting
            environment.on_start("torch")
            devices.add_reader("torch", _History(cuda, core).read)
            _CacheReleases(core)
        except library.own_errors() as error:
            _core.tell(f"problem The GPU memory of this version of torch cannot be read ({described(error)}).")

    if cuda.is_initialized():  # before caulk.monitor()
        return on_start()
    if hasattr(core, "_cuda_getDeviceCount"):  # which torch.cuda.is_available() calls
        library.after_first_call(core, "_cuda_getDeviceCount", lambda: environment.on_start("CUDA"))
    cuda._queued_calls.append((on_start, []))


HOOKS = {"torch.cuda": _cuda}
