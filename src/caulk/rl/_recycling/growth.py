"""How far this process has grown, in memory and in open files."""

from __future__ import annotations

import os
import re
from importlib import import_module

_KILOBYTES = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", re.MULTILINE)


def _memory() -> int:
    """The bytes that the system cannot take back by dropping pages of files."""
    try:
        with open("/proc/self/status", "rb", 0) as file:
            sizes = _KILOBYTES.findall(file.read(8192))
    except OSError:
        sizes = []
    if len(sizes) > 1:
        return 1024 * sum(map(int, sizes))
    return int(import_module("psutil").Process().memory_info().rss)


def _files_left(descriptor: int) -> int:
    """How many more files it could open, going by the lowest number that is free."""
    try:
        os.close(lowest := os.dup(descriptor))
    except OSError:
        return 0
    limit = os.sysconf("SC_OPEN_MAX")
    return (limit if limit > 0 else 1 << 30) - lowest


class Growth:
    """Counts from when it is made. `descriptor` is any that stays open."""

    def __init__(self, max_growth: int, descriptor: int) -> None:
        self._descriptor = descriptor
        self._most_memory, self._least_files = _memory() + max_growth, _files_left(descriptor) // 2

    def is_too_much(self) -> bool:
        return _files_left(self._descriptor) < self._least_files or _memory() > self._most_memory
