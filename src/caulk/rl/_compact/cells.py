"""Arrays of one shape and dtype, packed by the replay buffer's codec, each at an address.

Their owner may drop them in any order. It keeps the addresses, and now and then says which it still has.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from caulk.rl._buffer.codec.stacks import StackFinder
from caulk.rl._buffer.store import DAMAGE, codec, new_arrays
from caulk.rl._errors import CheckpointError
from caulk.rl._fields import Array, field_of

LEAST_PACKED = 512  # bytes in a cell
FORMAT = 1  # of the pickles of both stand-ins

_OFFSET_BITS = 32  # an address is a block's number, then an offset in that block
_BLOCK_BYTES = 4 << 20
_MOST_IN_A_BLOCK, _LEAST_IN_A_BLOCK = 2048, 32  # cells of each lane
DEAD_SHARE = 16  # a block has at most a 16th of the cells, and dead blocks are dropped after that many changes


def check_format(version: int, name: str) -> None:
    if version > FORMAT:
        raise CheckpointError(f"The pickled {name} has format {version}, and this caulk reads {FORMAT}. Upgrade caulk.")


class _Block:
    """Records that refer to nothing outside it."""

    __slots__ = ("count", "data")

    def __init__(self, data: bytes | bytearray = b"", count: int = 0) -> None:
        self.data, self.count = data, count


class _Shelf:
    """The blocks, and how far they are from their last size, from which `caulk run` takes its forecast."""

    def __init__(self, capacity: int | None) -> None:
        self.blocks: list[_Block] = []
        self._gauge_reading, self._gauge_end = 0, capacity or 0


class _Lane:
    """Cells that follow each other in time, as one env's observations do."""

    __slots__ = ("address", "encoder", "latest")

    def __init__(self) -> None:
        self.encoder: Any = None
        self.latest, self.address = b"", 0


class Cells:
    """The caller holds a lock."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], lanes: int, capacity: int | None) -> None:
        self.field = field = field_of(("A row",), shape, dtype)
        self._sizes = field.size, dtype.itemsize, field.tail
        each = _MOST_IN_A_BLOCK if capacity is None else capacity // lanes // DEAD_SHARE
        self._block_count = lanes * min(max(each, _LEAST_IN_A_BLOCK), _MOST_IN_A_BLOCK)
        self._block_bytes = min(max(_BLOCK_BYTES, 16 * lanes * field.size), 1 << 30)
        self._shelf = _Shelf(capacity and capacity // lanes)
        self._dead_cells = self._block_count + (capacity or 0) // DEAD_SHARE  # at the most, in a ring that is full
        self._open: int | None = None
        self._lanes = [_Lane() for _ in range(lanes)]
        self._finder, self._cut = StackFinder(field), (1, 1)
        self._packed = self._next_trial = 0
        self._address = np.zeros(1, "<u8")

    @property
    def nbytes(self) -> int:
        working = sum(7 * self.field.size for lane in self._lanes if lane.encoder)  # the most that one needs
        return working + sum(len(block.data) for block in self._shelf.blocks)

    def saved(self) -> list[tuple[bytes, int]]:
        return [(bytes(block.data), block.count) for block in self._shelf.blocks]

    def restore(self, saved: list[tuple[bytes, int]]) -> None:
        self._close()
        self._shelf.blocks = [_Block(data, count) for data, count in saved]

    def note_progress(self, cells: int) -> None:
        """Takes the number of cells that its owner has filled, with those that it has overwritten since it was full."""
        end = self._shelf._gauge_end
        self._shelf._gauge_reading = min(cells * end // (end * len(self._lanes) + self._dead_cells), end)

    def put(self, cell: Array, number: int = 0) -> int:
        """Packs a cell of the lane with that number, and gives its address."""
        lane, data = self._lanes[number], cell.tobytes()
        if data == lane.latest:
            return lane.address
        following = self._lanes[(number + 1) % len(self._lanes)]
        try:
            # The lanes may be the frames of a stack.
            address = following.address if data == following.latest else self._pack(lane, data)
            lane.latest, lane.address = data, address
        except BaseException:
            self._close()  # an encoder may remember a record that was not written
            raise
        return address

    def _pack(self, lane: _Lane, data: bytes) -> int:
        self._packed += 1
        if self._packed > self._next_trial and lane.latest:
            self._look_for_stacks(lane.latest, data)
        if self._open is None:
            self._begin()
        assert self._open is not None
        block = self._shelf.blocks[self._open]
        lane.encoder = lane.encoder or codec.Encoder(1, 1, *self._sizes, *self._cut)
        cell = np.frombuffer(data, self.field.dtype).reshape(1, *self.field.shape)
        block.data += lane.encoder.encode((cell,), self._open << _OFFSET_BITS | len(block.data), self._address)
        block.count += 1
        if block.count >= self._block_count or len(block.data) >= self._block_bytes:
            self._close()
        return int(self._address[0])

    def _look_for_stacks(self, before: bytes, after: bytes) -> None:
        self._finder.learn(np.frombuffer(before, np.uint8), np.frombuffer(after, np.uint8))
        self._next_trial = self._packed + self._packed // 4
        if (cut := self._finder.cut()) != self._cut:
            self._cut = cut
            for lane in self._lanes:
                lane.encoder = None

    def _begin(self) -> None:
        for lane in self._lanes:
            if lane.encoder:
                lane.encoder.forget()
        number = next(
            (number for number, block in enumerate(self._shelf.blocks) if not block.data), len(self._shelf.blocks)
        )
        self._shelf.blocks[number : number + 1] = [_Block(bytearray())]
        self._open = number

    def _close(self) -> None:
        number, self._open = self._open, None
        if number is not None:
            self._shelf.blocks[number].data = bytes(self._shelf.blocks[number].data)

    def read(self, addresses: Array) -> Array:
        """A new array, with the cell at each of these."""
        field = self.field
        [cells] = new_arrays(1, (*addresses.shape, *field.shape), field.dtype, addresses.size * field.size)
        if addresses.size:
            try:
                codec.decode(self._shelf.blocks, 0, addresses.ravel(), (cells,), *self._sizes)
            except DAMAGE as error:
                raise ValueError("a stored record is damaged") from error
        return cells

    def keep_only(self, addresses: Array, move: Callable[[Array], None]) -> None:
        """Drops the blocks that have none of these.

        If the others are mostly dead, as writes at random places leave them, it packs their cells anew, and gives
        `move` the addresses as they are then.
        """
        numbers = (addresses >> np.uint64(_OFFSET_BITS)).astype(np.intp)
        live = self._drop_unless_in(numbers)
        sizes = np.array([0 if at == self._open else len(block.data) for at, block in enumerate(self._shelf.blocks)])
        shares = np.minimum(live / [max(block.count, 1) for block in self._shelf.blocks], 1)
        if np.count_nonzero(sizes) > 1 and 2 * (sizes * shares).sum() < sizes.sum():
            places = np.flatnonzero(((shares < 0.5) & (sizes > 0))[numbers])
            old, first, where = np.unique(addresses[places], return_index=True, return_inverse=True)
            lanes = (places[first] % len(self._lanes)).tolist()
            new = [self._repack(old[at : at + 1], lane) for at, lane in enumerate(lanes)]
            addresses = addresses.copy()
            addresses[places] = np.array(new, "<u8")[where]
            move(addresses)
            self._drop_unless_in((addresses >> np.uint64(_OFFSET_BITS)).astype(np.intp))

    def _repack(self, address: Array, number: int) -> int:
        try:
            return self._pack(self._lanes[number], self.read(address).tobytes())
        except BaseException:
            self._close()
            raise

    def _drop_unless_in(self, numbers: Array) -> Array:
        """Gives how often each block is among them."""
        live = np.bincount(numbers, minlength=len(self._shelf.blocks))
        for lane in self._lanes:
            if lane.latest and not live[lane.address >> _OFFSET_BITS]:
                lane.latest = b""
        for number in np.flatnonzero(live == 0).tolist():
            if number != self._open:
                self._shelf.blocks[number] = _Block()
        return live
