"""The memory of another process, and the ELF files that are loaded in it.

Symbols are read from memory, since after hours of running a file on disk may have been replaced.
"""

import os
import struct
from collections.abc import Iterator

PAGE = 4096
_HEADER, _SEGMENT = struct.Struct("<4sB13xH12xQ16xH6x"), struct.Struct("<II8xQ16xQ8x")
_TAG, _SYMBOL = struct.Struct("<qQ"), struct.Struct("<I2xHQ8x")
_LOAD, _DYNAMIC, _EXECUTABLE = 1, 2, 1
_STRINGS, _SYMBOLS, _GNU_HASH = 5, 6, 0x6FFFFEF5
_64_BITS, _X86_64 = 2, 62


class Memory:
    """It stays with the program that was running when it was opened: after an exec, reads and writes fail."""

    def __init__(self, pid: int) -> None:
        self._pid, self._fd = pid, os.open(f"/proc/{pid}/mem", os.O_RDWR)

    def read(self, address: int, size: int) -> bytes:
        data = os.pread(self._fd, size, address)
        if len(data) < size:
            raise ProcessLookupError("its memory has gone")
        return data

    def word(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def write(self, address: int, data: bytes) -> None:
        if os.pwrite(self._fd, data, address) < len(data):
            raise ProcessLookupError("its memory has gone")

    def is_there(self) -> bool:
        """False once the process has ended, or has become another program."""
        try:
            return bool(os.pread(self._fd, 1, 0))
        except OSError:  # nothing is mapped there, which only a living address space can say
            return True

    def files(self) -> Iterator[tuple[str, int]]:
        """The path and the first address of each mapped file that has code."""
        starts: dict[str, int] = {}
        with open(f"/proc/{self._pid}/maps", errors="surrogateescape") as lines:
            for span, permissions, offset, _, _, *rest in (line.rstrip("\n").split(None, 5) for line in lines):
                path = rest[0].removesuffix(" (deleted)") if rest else ""
                if path.startswith("/") and not int(offset, 16):
                    starts[path] = int(span.partition("-")[0], 16)
                if "x" in permissions and path in starts:
                    yield path, starts.pop(path)

    def close(self) -> None:
        os.close(self._fd)


class Image:
    """One loaded file. Raises ValueError if it is no 64-bit ELF file."""

    def __init__(self, memory: Memory, start: int) -> None:
        self._memory = memory
        magic, width, machine, table, count = _HEADER.unpack(memory.read(start, _HEADER.size))
        if (magic, width) != (b"\x7fELF", _64_BITS):
            raise ValueError("this is no 64-bit ELF file")
        self.is_x86_64 = machine == _X86_64
        segments = list(_SEGMENT.iter_unpack(memory.read(start + table, count * _SEGMENT.size)))
        loads = [(flags, address, size) for kind, flags, address, size in segments if kind == _LOAD]
        self._bias = start - min(address for _, address, _ in loads) // PAGE * PAGE
        spans = [(flags, range(self._bias + address, self._bias + address + size)) for flags, address, size in loads]
        self.code = [span for flags, span in spans if flags & _EXECUTABLE]
        # The rest of the page in which some code ends is executable too, and belongs to nothing.
        tails = [range(-(-span.stop // 16) * 16, -(-span.stop // PAGE) * PAGE) for span in self.code]
        free = [tail for tail in tails if not any(s.start < tail.stop and tail.start < s.stop for _, s in spans)]
        self.spare = max(free, key=len, default=range(0))
        self._tags: dict[int, int] = {}
        for _, _, address, size in (segment for segment in segments if segment[0] == _DYNAMIC):
            tags = _TAG.iter_unpack(memory.read(self._bias + address, size // _TAG.size * _TAG.size))
            self._tags = {tag: value + (self._bias if value < start else 0) for tag, value in tags}

    def symbol(self, name: str) -> int | None:
        """The address of what this file exports under that name."""
        if not {_STRINGS, _SYMBOLS, _GNU_HASH} <= self._tags.keys():
            return None
        memory, table, wanted, code = self._memory, self._tags[_GNU_HASH], name.encode() + b"\0", 5381
        for letter in wanted[:-1]:
            code = (33 * code + letter) % 2**32
        bucket_count, first, filter_words = struct.unpack("<III", memory.read(table, 12))
        buckets = table + 16 + 8 * filter_words
        index = memory.word(buckets + 4 * (code % bucket_count), 4) if bucket_count else 0
        while index >= max(first, 1):
            link = memory.word(buckets + 4 * (bucket_count + index - first), 4)
            if link | 1 == code | 1:
                text, section, value = _SYMBOL.unpack(memory.read(self._tags[_SYMBOLS] + 24 * index, _SYMBOL.size))
                if section and memory.read(self._tags[_STRINGS] + text, len(wanted)) == wanted:
                    return int(self._bias + value)
            if link & 1:
                break
            index += 1
        return None
