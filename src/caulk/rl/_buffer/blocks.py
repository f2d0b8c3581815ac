"""The blocks that hold records, and the byte budget.

A block has the records of a run of steps, and they refer to nothing outside it. So it can be dropped, spilled or saved
by itself. Each is a mapping of its own, which goes back to the system when it is dropped, whatever the allocator does.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import sys
from collections.abc import Iterator
from operator import setitem
from typing import Any

from caulk.rl._buffer.spill import SpillFile
from caulk.rl._errors import BudgetError
from caulk.rl._signals import Write, ignoring_system_errors, is_from_system, write_at_once

CHUNK = 1 << 16  # bytes that are copied at a time
_TRANSITIONS = 2048  # in a block
_LEAST_STEPS = 128  # in a block, where envs are many: each block stores every env's stack anew
_DEAD_SHARE = 16  # the oldest block is partly overwritten, so a block has at most a 16th of the ring
_BYTES = 32 << 20
_MOST_BYTES = 2 << 30  # offsets have 32 bits
_LARGEST_STEP = _MOST_BYTES // 2
_OFFSET_BITS = 32  # an address is a block's number, then an offset in that block
_FIRST_FORECAST = 100  # transitions
_HEADROOM = 1.1  # on an estimate that is given as advice


class Block:
    __slots__ = ("data", "number", "size", "start")

    def __init__(self, number: int, start: int, size: int, data: Any) -> None:
        self.number, self.size, self.data = number, size, data
        self.start = start  # its first step

    def chunks(self) -> Iterator[bytes]:
        return (self.data[at : min(at + CHUNK, self.size)] for at in range(0, self.size, CHUNK))


def allocate(size: int) -> mmap.mmap:
    try:
        if sys.platform == "win32":
            return mmap.mmap(-1, size)
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)  # the default would be shared with a forked child
    except OSError as error:
        if not is_from_system(error):
            raise
        raise MemoryError(
            f"The replay buffer cannot get {size:,} more bytes: give it max_bytes and spill_dir"
        ) from error
    with ignoring_system_errors():
        if hasattr(mmap, "MADV_NOHUGEPAGE"):  # a huge page would be resident before the budget counts it
            memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def paged(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


class Blocks:
    def __init__(self, rows: int, n_envs: int, step_size: int, fixed: int, max_bytes: int | None, folder: str | None):
        """Starts with no blocks, and raises BudgetError if the budget leaves no room for one.

        `step_size` is the most that a step can take, and `fixed` the part of the budget that is not for blocks.
        """
        self._rows, self._n_envs, self._fixed, self._max_bytes = rows, n_envs, fixed, max_bytes
        self.room = math.inf if max_bytes is None else max_bytes - fixed
        if self.room < (mmap.PAGESIZE if step_size else 0):
            need = f"{fixed:,} bytes for actions, rewards and other parts that stay in memory"
            if step_size:
                need += ", and more for observations"
            raise self._over_budget(need, fixed + paged(step_size))
        if step_size > _LARGEST_STEP:
            raise ValueError(
                f"One step of {n_envs} envs takes {step_size:,} bytes, over the 1 GB limit: use fewer envs"
            )
        self.file = None if folder is None else SpillFile(folder)
        self._block_steps = min(max(_TRANSITIONS // n_envs, _LEAST_STEPS), max(rows // _DEAD_SHARE, min(rows, 16)))
        self._block_size = min(max(_BYTES, 16 * step_size), self._block_steps * step_size, _MOST_BYTES)
        if self.file:
            self._block_size = int(min(self._block_size, self.room / 4))
        self.spilled: list[Block] = []
        self.resident_blocks: list[Block] = []
        # In transitions. `caulk run` takes the size at the end from these, and from what the blocks have grown by.
        self._gauge_reading, self._gauge_end = 0, rows * n_envs
        self._gauge_scale = n_envs * rows / (rows + self._block_steps)  # a full ring has a partly dead block too
        self._is_open = False  # whether the last resident block takes more records
        self._sealed_bytes = 0
        self._next_forecast = 0
        self._committed = 0  # the address at which the records end that the store's rows may refer to
        self._discounted = 0  # a block with a lower number is about to be dropped, and is not held against the budget

    def all(self) -> list[Block]:
        return self.spilled + self.resident_blocks if self.spilled else self.resident_blocks

    def committed(self) -> list[tuple[Block, int]]:
        """Each block with committed records, and their size."""
        blocks = self.spilled + self.resident_blocks
        sizes = ((block, min(block.size, self._committed - (block.number << _OFFSET_BITS))) for block in blocks)
        return [(block, size) for block, size in sizes if size > 0]

    def commitment(self) -> Write:
        """The write that commits every record so far."""
        block = (self.resident_blocks or self.spilled)[-1]
        return setattr, self, "_committed", block.number << _OFFSET_BITS | block.size

    def roll_back(self) -> None:
        """Drops the records that were not committed. If it is interrupted, it can be called again."""
        for blocks in self.resident_blocks, self.spilled:
            while blocks and blocks[-1].number << _OFFSET_BITS >= self._committed:
                self._is_open = False
                del blocks[-1]
        for block, size in self.committed()[-1:]:
            block.size = size
        self._discounted = 0
        self._count()

    @property
    def nbytes(self) -> int:
        return sum(paged(block.size) for block in self.resident_blocks)

    def end(self, step: int) -> int | None:
        """The address at which this step's records would follow those before, unless it must start a block."""
        if not self._is_open:
            return None
        block = self.resident_blocks[-1]
        return block.number << _OFFSET_BITS | block.size if step - block.start < self._block_steps else None

    def routine(self) -> tuple[int, int]:
        """The step before which, and the open block's size up to which, `extend` has nothing to do but write."""
        block = self.resident_blocks[-1]
        size = min(len(block.data), self.room - self._sealed_bytes - mmap.PAGESIZE)
        return min(block.start + self._block_steps, self._next_forecast), int(size)

    def next_start(self) -> int:
        blocks = self.resident_blocks or self.spilled
        return blocks[-1].number + 1 << _OFFSET_BITS if blocks else 0

    def extend(self, step: int, data: bytes) -> bool:
        """Writes at `end`. False if the block has no space left."""
        block = self.resident_blocks[-1]
        size = block.size + len(data)
        if size > len(block.data):
            return False
        if step >= self._next_forecast:
            self._forecast(step)
        if self._sealed_bytes + size + mmap.PAGESIZE > self.room:
            self._make_room(step, paged(size), len(data))
        block.data[block.size : size] = data
        block.size = size
        self._gauge_reading = min(int(step * self._gauge_scale), self._gauge_end)
        return True

    def begin(self, step: int, data: bytes) -> None:
        """Writes at `next_start`."""
        number = self.next_start() >> _OFFSET_BITS
        self._seal()
        self._forecast(step)
        self._make_room(step, paged(len(data)), len(data))
        block = Block(number, step, len(data), allocate(max(self._block_size, len(data))))
        block.data[: len(data)] = data
        self.resident_blocks.append(block)
        self._is_open = True
        self._gauge_reading = min(int(step * self._gauge_scale), self._gauge_end)

    def drop_before(self, step: int) -> int:
        """Drops the blocks that have only earlier steps. Gives the first step for which it may drop another."""
        while True:
            oldest = self.spilled or self.resident_blocks
            following = oldest[1:2] or (self.resident_blocks[:1] if self.spilled else None)
            if not following or following[0].start > step:
                return following[0].start if following else step + 1
            del oldest[0]
            self._count()

    def discount_before(self, step: int) -> None:
        """Stops counting the blocks with only earlier steps than this against the budget.

        It is for a long run of steps, whose commit will drop those blocks.
        """
        blocks = self.resident_blocks
        if not self.file:  # with one, they spill like any other
            following = max(self._discounted - blocks[0].number, 0) + 1
            if following < len(blocks) and blocks[following].start <= step:
                self._discounted = blocks[following].number
                self._count()

    def _seal(self) -> None:
        block, self._is_open = self.resident_blocks[-1] if self._is_open else None, False
        self._count()
        if block and sys.platform == "linux":
            # If this fails, it only keeps addresses that it never touched.
            with contextlib.suppress(BufferError), ignoring_system_errors():
                block.data.resize(block.size)
        elif block and sys.platform == "win32" and self._sealed_bytes + paged(block.size) <= self.room:
            exact = allocate(block.size)  # Windows charges for untouched pages too
            exact[:] = memoryview(block.data)[: block.size]
            block.data = exact

    def _count(self) -> None:
        sealed = self.resident_blocks[: -1 if self._is_open else None]
        self._sealed_bytes = sum(paged(block.size) for block in sealed if block.number >= self._discounted)

    def _make_room(self, step: int, open_size: int, step_size: int) -> None:
        self._count()
        if self.file and open_size > self.room:
            raise self._over_budget(f"{self._fixed + open_size:,} bytes to hold one step", self._fixed + 4 * open_size)
        while self._sealed_bytes + open_size > self.room:
            if not self.file:
                expected = self._bytes_a_step(step) or step_size
                raise self._too_large(expected, self._fixed + self._sealed_bytes + open_size)
            block = self.resident_blocks[0]
            extent = self.file.place(block.size)
            for index, chunk in enumerate(block.chunks()):
                self.file.write(extent.start + index * CHUNK, chunk)
            block.data = extent
            first, after_last = slice(1), slice(len(self.spilled), None)
            write_at_once([(setitem, self.resident_blocks, first, []), (setitem, self.spilled, after_last, [block])])
            self._count()

    def _bytes_a_step(self, step: int) -> float:
        blocks = self.all()
        return sum(block.size for block in blocks) / max(step - blocks[0].start, 1) if blocks else 0

    def _forecast(self, step: int) -> None:
        seen = step * self._n_envs
        if seen >= _FIRST_FORECAST and (each := self._bytes_a_step(step)):
            margin = 1 + 16 / math.sqrt(seen)  # the first episodes may not be typical
            if not self.file and step < self._rows and each * self._rows > margin * self.room:
                raise self._too_large(each, 0)
            if self.file and each * (self._rows + self._block_steps) > self.room:  # it stops growing when it spills
                self._gauge_scale = self._gauge_end * each / self.room
        self._next_forecast = step + 1 + max(step // 16, _FIRST_FORECAST // self._n_envs)

    def _too_large(self, each: float, at_least: int) -> BudgetError:
        blocks = self._rows // self._block_steps + 2
        whole = self._fixed + each * (self._rows + self._block_steps) + blocks * mmap.PAGESIZE
        needed = int(max(whole, at_least) * _HEADROOM)
        need = f"about {needed:,} bytes when full, at {each / self._n_envs:,.0f} a transition so far"
        return self._over_budget(need, needed, ", give spill_dir a folder")

    def _over_budget(self, need: str, needed: int, other_remedy: str = "") -> BudgetError:
        return BudgetError(
            f"A replay buffer of {self._rows * self._n_envs:,} transitions needs {need}, and max_bytes is "
            f"{self._max_bytes:,}. Raise max_bytes{other_remedy} or lower the capacity.",
            needed,
        )

    def restore(self, saved: list[tuple[int, int, int]]) -> Iterator[memoryview]:
        """Takes each block's number, start and size, and yields the memory into which its bytes must be read."""
        left = sum(paged(size) for _, _, size in saved)
        if left > self.room and not self.file:
            need = f"{self._fixed + left:,} bytes for what it holds already"
            raise self._over_budget(need, int((self._fixed + left) * _HEADROOM), ", give spill_dir a folder")
        scratch = memoryview(bytearray(CHUNK))
        for number, start, size in saved:
            if self.file and left > self.room:
                extent = self.file.place(size)
                for at in range(0, size, CHUNK):
                    chunk = scratch[: size - at]
                    yield chunk
                    self.file.write(extent.start + at, chunk)
                self.spilled.append(Block(number, start, size, extent))
            else:
                self.resident_blocks.append(Block(number, start, size, allocate(size)))
                yield memoryview(self.resident_blocks[-1].data)
            left -= paged(size)
            self._committed = number << _OFFSET_BITS | size
        self._count()
