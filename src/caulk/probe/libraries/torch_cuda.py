"""torch's CUDA allocator: its figures, the lines of its blocks, and calls of empty_cache().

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

_TAKEN_BACK = 0.5
_LONGEST_WAIT = 1 << 16  # steps
_TELL_GAP = 0.5


def _stats(core: Any) -> dict[int, dict[str, Any]]:
    found = {ordinal: core._cuda_memoryStats(ordinal) for ordinal in range(core._cuda_getDeviceCount())}
    return {ordinal: stats for ordinal, stats in found.items() if stats["reserved_bytes"]["all"]["peak"]}


def _pool(stats: dict[str, Any]) -> int:
    return int(stats["reserved_bytes"]["all"]["current"])


def _read_pools(core: Any) -> list[dict[str, Any]]:
    pools = []
    for ordinal, stats in _stats(core).items():
        used = stats["allocated_bytes"]["all"]
        pools.append({"ordinal": ordinal, "pool": _pool(stats), "in_use": used["current"], "peak": used["peak"]})
        if stats["allocation"]["all"]["peak"] and "requested_bytes" in stats:  # not under backend:cudaMallocAsync
            pools[-1]["requested"] = stats["requested_bytes"]["all"]["current"]
            pools[-1]["allocations"] = stats["allocation"]["all"]["current"]
    return pools


def _callers_stack() -> int:
    """The number of the stack that called empty_cache(), without our function and torch's of that name."""
    frame, codes, offsets = sys._getframe(1).f_back, [], []
    while frame and frame.f_code.co_name == "empty_cache" and not _core.is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    while frame:
        codes.append(frame.f_code)
        offsets.append(frame.f_lasti)
        frame = frame.f_back
    return _core.stack_number_of(codes, offsets)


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
                _core.swap(core, name, self._timed(getattr(core, name)))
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
            stack = _callers_stack()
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
            devices.add_reader("torch", lambda: _read_pools(core))
            _CacheReleases(core)
            if not _core.sample_device_blocks():
                _core.tell(
                    "problem The GPU blocks of this build of torch cannot be tracked, so most of their lines are "
                    "missing."
                )
        except library.own_errors() as error:
            _core.tell(f"problem The GPU memory of this version of torch cannot be read ({described(error)}).")

    if cuda.is_initialized():  # before caulk.monitor()
        return on_start()
    if hasattr(core, "_cuda_getDeviceCount"):  # which torch.cuda.is_available() calls
        library.after_first_call(core, "_cuda_getDeviceCount", lambda: environment.on_start("CUDA"))
    cuda._queued_calls.append((on_start, []))


HOOKS = {"torch.cuda": _cuda}
