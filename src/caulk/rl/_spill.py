"""The file that takes old blocks. It has no name, so it goes when the process does, however that ends."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable


class SpillFile:
    def __init__(self, folder: str) -> None:
        self._folder, self._pid = folder, os.getpid()
        try:
            os.makedirs(folder, exist_ok=True)
            self._file = tempfile.TemporaryFile(buffering=0, prefix="caulk-replay-", dir=folder)
        except OSError as error:
            raise self._cannot_write(error) from error
        weakref.finalize(self, self._file.close).atexit = False  # a handler of the program's may yet save the buffer

    def place(self, size: int, taken: Iterable[Extent]) -> Extent:
        """The first gap that is large enough, so that the file stops growing once the ring is full."""
        start = 0
        for extent in sorted(taken, key=lambda extent: extent.start):
            if extent.start - start >= size:
                break
            start = extent.start + extent.size
        return Extent(self, start, size)

    def write(self, start: int, data: bytes | memoryview) -> None:
        self._seek(start)
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise self._cannot_write(error) from error

    def read(self, start: int, size: int) -> bytes:
        # Not mapped: mapped pages would count as the process's resident memory.
        self._seek(start)
        data = self._file.read(size)
        while len(data) < size:
            if not (more := self._file.read(size - len(data))):
                raise OSError(f"The replay buffer's file in {self._folder} was cut short. Load its last checkpoint.")
            data += more
        return data

    def _seek(self, start: int) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "This replay buffer spills to a file that the parent process is still using. "
                "Use the buffer in that process, or load a checkpoint of it in this one."
            )
        self._file.seek(start)

    def _cannot_write(self, error: OSError) -> OSError:
        advice = "Nothing stored was lost. Free some space there, or choose another spill_dir"
        return OSError(error.errno, f"The replay buffer cannot spill to {self._folder}: {error.strerror}. {advice}.")


class Extent:
    """A block on disk, which is sliced like one in memory."""

    __slots__ = ("file", "size", "start")

    def __init__(self, file: SpillFile, start: int, size: int) -> None:
        self.file, self.start, self.size = file, start, size

    def __getitem__(self, part: slice) -> bytes:
        return self.file.read(self.start + part.start, max(min(part.stop, self.size) - part.start, 0))
