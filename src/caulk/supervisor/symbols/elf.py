"""Finds the functions around some addresses of an ELF file.

A library may have half a million symbols. They are read as a stream, once for each batch of addresses, and not kept.
pyelftools is too slow for that many.
"""

import bisect
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_FINGERPRINTED = 1024  # bytes, as in native/sampler/unwind.h
_HEADER, _SECTION, _SYMBOL = struct.Struct("<40xQ12xH2x"), struct.Struct("<4xI16xQQI20x"), struct.Struct("<IBxHQQ")
_FULL_TABLE, _DYNAMIC_TABLE = 2, 11  # types of section
_FUNCTION = 2  # the low four bits of a symbol's info; the high ones are 0 for a local symbol
_CHUNK = 16384 * _SYMBOL.size
_LONGEST_NAME = 4096


class Function(NamedTuple):
    name: str  # as the linker has it
    start: int
    size: int


class _Section(NamedTuple):
    type: int
    offset: int
    size: int
    link: int  # of a table of symbols: the section that has their names


def functions_before(path: str, fingerprint: int, addresses: Iterable[int]) -> dict[int, Function]:
    """For each address, the last function that starts at or before it.

    It is empty if the file is gone or damaged, or is no longer the one that was loaded.
    """
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError):
        return {}
    try:
        is_same = stat.S_ISREG(os.fstat(fd).st_mode) and _fingerprint(fd) == fingerprint
        return _search(fd, sorted(set(addresses))) if is_same else {}
    except (OSError, OverflowError, IndexError, struct.error):
        return {}
    finally:
        os.close(fd)


def _fingerprint(fd: int) -> int:
    """The hash that native/sampler/objects.c takes of a loaded file."""
    value = 0
    for (word,) in struct.iter_unpack("<Q", os.pread(fd, _FINGERPRINTED, 0).ljust(_FINGERPRINTED, b"\0")):
        value = (value ^ word) * 0x9E3779B97F4A7C15 % 2**64
        value ^= value >> 32
    return value


def _search(fd: int, addresses: list[int]) -> dict[int, Function]:
    offset, count = _HEADER.unpack(os.pread(fd, _HEADER.size, 0))
    sections = [_Section(*row) for row in _SECTION.iter_unpack(os.pread(fd, count * _SECTION.size, offset))]
    tables = [section for kind in (_FULL_TABLE, _DYNAMIC_TABLE) for section in sections if section.type == kind]
    if not tables:
        return {}
    # Between each address and the one below it: the start, size, binding and name of the last function.
    nearest: dict[int, tuple[int, int, int, int]] = {}
    for name, info, section, start, size in _symbols(fd, tables[0]):
        if info & 15 == _FUNCTION and section:
            index = bisect.bisect_left(addresses, start)
            if index not in nearest or (start >= nearest[index][0] and (start, size, info) > nearest[index][:3]):
                nearest[index] = start, size, info, name
    found, function = {}, None
    for index, address in enumerate(addresses):
        if index in nearest:
            start, size, _, name = nearest[index]
            text = os.pread(fd, _LONGEST_NAME, sections[tables[0].link].offset + name).partition(b"\0")[0]
            function = Function(text.decode(errors="replace"), start, size)
        if function:
            found[address] = function
    return found


def _symbols(fd: int, table: _Section) -> Iterator[tuple[int, ...]]:
    end = min(table.offset + table.size, os.fstat(fd).st_size)
    for start in range(table.offset, end, _CHUNK):
        yield from _SYMBOL.iter_unpack(os.pread(fd, min(_CHUNK, end - start), start))
