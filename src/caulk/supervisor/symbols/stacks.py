"""Turns a census's native stacks, which are addresses in files, into the named ones that the record stores."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from caulk.record.census import NativeBlocks, NativeFrame
from caulk.record.names import is_symbol_name
from caulk.supervisor.symbols.demangle import demangled
from caulk.supervisor.symbols.elf import Function, Index, functions_before

_LEAST_BYTES = 256_000  # from one Python stack; no file is opened for less
_MOST_OF_A_STACK, _MOST_STORED = 16, 32  # native stacks: below one Python stack, and in one census
_MOST_REMEMBERED = 50_000  # addresses
_MOST_INDEXED = 1_500_000  # functions
_LONGEST_SYMBOL = 200
_RUNTIME = re.compile(r"(libc|libpthread|libstdc\+\+|libc\+\+(abi)?|libgcc_s|_operators)[.-]")
_FOREIGN_CALLS = re.compile(r"(libffi|_ctypes|_cffi_backend)[.-]")  # the interpreter's way into C
_ALLOCATOR = re.compile(r"operator new|__rust_\w*alloc|__rdl_\w*alloc")  # where it is linked statically


class _File(NamedTuple):
    path: str
    fingerprint: int


class NativeStacks:
    """Names each address once, for all the processes of a run."""

    def __init__(self) -> None:
        self._frames: dict[tuple[_File, int], NativeFrame] = {}
        self._indexes: dict[_File, Index] = defaultdict(list)

    def name(self, unwound: Sequence[Sequence[Any]], objects: Iterable[Sequence[Any]]) -> list[NativeBlocks]:
        """The largest of the stacks that `put_unwound` in native/census/emit.c wrote."""
        files = {
            number: _File(os.fsdecode(path.encode("latin-1")).removesuffix(" (deleted)"), fingerprint)
            for number, fingerprint, path in objects
        }
        totals: Counter[int] = Counter()
        for stack, size, _ in unwound:
            totals[stack] += size
        rows = [
            (stack, size, [(files[number], address) for number, address in calls])
            for stack, size, calls in unwound
            if totals[stack] >= _LEAST_BYTES
        ]
        self._look_up({call for _, _, calls in rows for call in calls})
        return _largest(
            NativeBlocks(stack, size, _trimmed([self._frames[call] for call in calls])) for stack, size, calls in rows
        )

    def _look_up(self, calls: set[tuple[_File, int]]) -> None:
        if len(self._frames) > _MOST_REMEMBERED:
            self._frames.clear()
        if sum(len(chunk) for index in self._indexes.values() for chunk in index) > _MOST_INDEXED:
            self._indexes.clear()
        missing: dict[_File, list[int]] = defaultdict(list)
        for file, address in calls - self._frames.keys():
            missing[file].append(address)
        for file, addresses in missing.items():
            functions = functions_before(*file, addresses, self._indexes[file])
            for address in addresses:
                self._frames[file, address] = _frame(file.path, address, functions.get(address))


def _frame(path: str, address: int, function: Function | None) -> NativeFrame:
    symbol = demangled(function.name)[:_LONGEST_SYMBOL] if function else ""
    if not function or not symbol or not is_symbol_name(symbol):
        return NativeFrame(path, "", address)
    return NativeFrame(path, symbol, address - function.start, address >= function.start + function.size)


def _trimmed(frames: list[NativeFrame]) -> tuple[NativeFrame, ...]:
    """The frames between the allocator and the interpreter, or the thread's start.

    A call such as `strdup` is left out with the allocator, unless the program made it itself, through ctypes.
    """
    names = [os.path.basename(frame.object) for frame in frames]
    end = next((index for index, name in enumerate(names) if _FOREIGN_CALLS.match(name)), len(frames))
    own = [
        index for index in range(end) if not _RUNTIME.match(names[index]) and not _ALLOCATOR.match(frames[index].symbol)
    ]
    if not own:
        return tuple(frame for frame in frames[:end] if not _ALLOCATOR.match(frame.symbol))
    return tuple(frames[own[0] : own[-1] + 1])


def _largest(rows: Iterable[NativeBlocks]) -> list[NativeBlocks]:
    """Sums the stacks that go through the same functions, under the addresses of the first, and keeps the largest."""
    sums: dict[object, NativeBlocks] = {}
    for row in rows:
        key = (row.stack, *((frame.object, frame.symbol) for frame in row.frames))
        sums[key] = sums[key]._replace(bytes=sums[key].bytes + row.bytes) if key in sums else row
    kept: list[NativeBlocks] = []
    for row in sorted(sums.values(), key=lambda row: -row.bytes):
        if len(kept) < _MOST_STORED and sum(other.stack == row.stack for other in kept) < _MOST_OF_A_STACK:
            kept.append(row)
    return kept
