"""The file that takes old blocks. It has no name, so it goes when the process does, however that ends."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Any

from caulk.rl._signals import is_from_system

_SEEKING = threading.RLock()  # guards the files' positions


def _seeking(transfer: Callable[[int, Any], Any]) -> Callable[[int, Any, int], Any]:
    """os.pread or os.pwrite for Windows. It puts the position back, for the call that a signal handler interrupted."""

    def transfer_at(descriptor: int, what: Any, start: int) -> Any:
        with _SEEKING:
            position = os.lseek(descriptor, 0, os.SEEK_CUR)
            try:
                os.lseek(descriptor, start, os.SEEK_SET)
                return transfer(descriptor, what)
            finally:
                os.lseek(descriptor, position, os.SEEK_SET)

    return transfer_at


_read_at: Callable[[int, int, int], bytes] = getattr(os, "pread", _seeking(os.read))
_write_at: Callable[[int, memoryview, int], int] = getattr(os, "pwrite", _seeking(os.write))


class SpillFile:
    def __init__(self, folder: str) -> None:
        self._folder, self._pid = folder, os.getpid()
        self._extents: list[weakref.ref[Extent]] = []
        try:
            os.makedirs(folder, exist_ok=True)
            self._file = tempfile.TemporaryFile(buffering=0, prefix="caulk-replay-", dir=folder)
        except OSError as error:
            if not is_from_system(error):
                raise
            raise self._cannot_write(error) from error
        weakref.finalize(self, self._file.close).atexit = False  # a handler of the program's may yet save the buffer

    def place(self, size: int) -> Extent:
        """The first gap that is large enough, so that the file stops growing once the ring is full.

        An extent is taken for as long as anything refers to it: the store, or a checkpoint that is being written.
        """
        taken = [extent for reference in self._extents if (extent := reference())]
        start = 0
        for extent in sorted(taken, key=lambda extent: extent.start):
            if extent.start - start >= size:
                break
            start = extent.start + extent.size
        placed = Extent(self, start, size)
        self._extents = [weakref.ref(extent) for extent in (*taken, placed)]
        return placed

    def write(self, start: int, data: bytes | memoryview) -> None:
        self._check_process()
        rest = memoryview(data)
        try:
            while rest:
                count = _write_at(self._file.fileno(), rest, start)
                rest, start = rest[count:], start + count
        except OSError as error:
            if not is_from_system(error):
                raise
            raise self._cannot_write(error) from error

    def read(self, start: int, size: int) -> bytes:
        # Not mapped: mapped pages would count as the process's resident memory.
        self._check_process()
        data = _read_at(self._file.fileno(), size, start)
        while len(data) < size:
            if not (more := _read_at(self._file.fileno(), size - len(data), start + len(data))):
                raise OSError(f"The replay buffer's file in {self._folder} was cut short. Load its last checkpoint.")
            data += more
        return data

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "This replay buffer spills to a file that the parent process is still using. "
                "Use the buffer in that process, or load a checkpoint of it in this one."
            )

    def _cannot_write(self, error: OSError) -> OSError:
        advice = "Nothing stored was lost. Free some space there, or choose another spill_dir"
        return OSError(error.errno, f"The replay buffer cannot spill to {self._folder}: {error.strerror}. {advice}.")


class Extent:
    """A block on disk, which is sliced like one in memory."""

    __slots__ = ("__weakref__", "file", "size", "start")

    def __init__(self, file: SpillFile, start: int, size: int) -> None:
        self.file, self.start, self.size = file, start, size

    def __getitem__(self, part: slice) -> bytes:
        return self.file.read(self.start + part.start, max(min(part.stop, self.size) - part.start, 0))
