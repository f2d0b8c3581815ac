"""Finds the functions around some addresses of an ELF file.

A library may have half a million symbols. They are read once, into an index of eight bytes for each function.
pyelftools is too slow for that many.
"""

import bisect
import os
import stat
import struct
from array import array
from collections.abc import Iterable
from typing import NamedTuple

_FINGERPRINTED = 1024  # bytes, as in native/sampler/unwind.h
_HEADER, _SECTION, _SYMBOL = struct.Struct("<40xQ12xH2x"), struct.Struct("<4xI16xQQI20x"), struct.Struct("<IBxHQQ")
_FULL_TABLE, _DYNAMIC_TABLE = 2, 11  # types of section
_FUNCTION = 2  # the low four bits of a symbol's info; the high ones are 0 for a local symbol
_CHUNK = 16384  # symbols
_HIGHEST_START = 2**64 // _CHUNK - 1
_LONGEST_NAME = 4096


# For each chunk of a table of symbols, its functions in order. Each is its start times _CHUNK, plus its place there.
Index = list["array[int]"]


class Function(NamedTuple):
    name: str  # as the linker has it
    start: int
    size: int


class _Section(NamedTuple):
    type: int
    offset: int
    size: int
    link: int  # of a table of symbols: the section that has their names


def functions_before(
    path: str, fingerprint: int, addresses: Iterable[int], index: Index | None = None
) -> dict[int, Function]:
    """For each address, the last function that starts at or before it.

    It is empty if the file is gone or damaged, or is no longer the one that was loaded. An empty `index` is filled, and
    makes the next call for this file quick.
    """
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError):
        return {}
    try:
        is_same = stat.S_ISREG(os.fstat(fd).st_mode) and _fingerprint(fd) == fingerprint
        return _search(fd, set(addresses), [] if index is None else index) if is_same else {}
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


def _search(fd: int, addresses: set[int], index: Index) -> dict[int, Function]:
    offset, count = _HEADER.unpack(os.pread(fd, _HEADER.size, 0))
    sections = [_Section(*row) for row in _SECTION.iter_unpack(os.pread(fd, count * _SECTION.size, offset))]
    tables = [section for kind in (_FULL_TABLE, _DYNAMIC_TABLE) for section in sections if section.type == kind]
    if not tables:
        return {}
    table, found = tables[0], {}
    if not index:
        index += _index_of(fd, table)
    for address in addresses:
        places = (table.offset + number * _SYMBOL.size for number in _nearest(index, address))
        if symbols := [_SYMBOL.unpack(os.pread(fd, _SYMBOL.size, place)) for place in places]:
            # Of those that start together, the longest, and then a global one before a local one.
            name, _, _, start, size = max(symbols, key=lambda symbol: (symbol[4], symbol[1]))
            text = os.pread(fd, _LONGEST_NAME, sections[table.link].offset + name).partition(b"\0")[0]
            found[address] = Function(text.decode(errors="replace"), start, size)
    return found


def _index_of(fd: int, table: _Section) -> Index:
    index, end = [], min(table.offset + table.size, os.fstat(fd).st_size)
    for offset in range(table.offset, end, _CHUNK * _SYMBOL.size):
        symbols = _SYMBOL.iter_unpack(os.pread(fd, min(_CHUNK * _SYMBOL.size, end - offset), offset))
        functions = [
            start * _CHUNK + place
            for place, (_, info, section, start, _) in enumerate(symbols)
            if info & 15 == _FUNCTION and section and start <= _HIGHEST_START
        ]
        index.append(array("Q", sorted(functions)))
    return index


def _nearest(index: Index, address: int) -> list[int]:
    """The numbers in the table of the functions that start last, at or before the address."""
    ends = [bisect.bisect_left(chunk, (address + 1) * _CHUNK) for chunk in index]
    start = max((chunk[end - 1] // _CHUNK for chunk, end in zip(index, ends, strict=True) if end), default=0)
    return [
        number * _CHUNK + entry % _CHUNK
        for number, (chunk, end) in enumerate(zip(index, ends, strict=True))
        for entry in chunk[bisect.bisect_left(chunk, start * _CHUNK) : end]
    ]
