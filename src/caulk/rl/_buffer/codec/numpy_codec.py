"""Turns arrays into the records of a block, and back. The C beside it does the same, byte for byte.

An array is cut into planes. A plane that equals one in the same row, or in that env's row before, is not stored
again. Any other is stored whole, as a key, or as a patch on a key. docs/internals/file-formats.md has the format.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import lz4.block
import numpy as np

from caulk.rl._buffer.codec.numpy_patches import apply_patch, make_patch

if TYPE_CHECKING:
    from caulk.rl._buffer.blocks import Block
    from caulk.rl._fields import Array

_COMPRESSED, _PATCH, _PALETTE, _FLAG_BITS = 1, 2, 4, 3
_LEAST_COMPRESSED = 256  # bytes; for fewer, the call costs more than it can save
_LEAST_COMPRESSED_PATCH = 512  # every frame of a batch has a patch to decode, and only some have a key
_LONG_PATCH = 1024  # bytes; a shorter one is compressed only if it would otherwise cost as much as its key
_SMALL_PLANE = 4096  # bytes; a smaller one must halve to be worth decoding, a larger one lose an eighth
_LEAST_COLOURED = 64  # elements
_COLOURS = 256
_NARROWED_SIZES = (2, 4, 8)  # bytes in an element that a palette can stand for
_BEST_LZ4_RATIO = 255
_REST = 31  # small planes stored without a try, after two in a row that nothing would shrink: a vector, most likely
_U32 = struct.Struct("<I")


@dataclass
class _Key:
    plane: bytes
    offset: int
    flags: int
    cost: int
    rest: int
    uses: int = 1
    excess: int = 0  # the bytes of its patches that a newer key would have saved

    def serves(self, patch_size: int, since_key: int, since_before: int) -> bool:
        """Takes in a patch, and says whether that is still cheaper than a new key.

        The counts are of the elements that changed since the key, and since the frame before. What moves changes in
        every frame, and no key would save it. So a key that shows the bare background stays, however much moves
        in front of it, and one that the picture has left behind goes.
        """
        if since_key:
            # Even a new key soon differs by more than one step's change, so that counts 1.5 times.
            # A patch counts for the key by at most its own size, or a cut to another scene would excuse many.
            anyway = patch_size * min(3 * since_before, 4 * since_key) // (2 * since_key)
            self.excess = max(self.excess + patch_size - anyway, 0)
        return patch_size < self.cost and 2 * self.excess < self.cost


class Encoder:
    def __init__(self, n_envs: int, parts: int, size: int, item_size: int, tail: int, lead: int, trail: int) -> None:
        self._n_envs, self._item_size, self._tail, self._lead, self._trail = n_envs, item_size, tail, lead, trail
        self._plane_size = size // lead // trail
        self._output, self._base = bytearray(), 0
        self.forget()

    def forget(self) -> None:
        """Drops the keys and earlier rows, so that what is encoded from now on refers to nothing earlier."""
        self._recent: list[dict[bytes, int]] = [{} for _ in range(self._n_envs)]
        self._last_part: list[list[bytes]] = [[] for _ in range(self._n_envs)]  # the planes of each env's latest array
        self._keys: dict[tuple[int, int], _Key] = {}
        self._palette: dict[int, int] = {}
        self._palette_offset = 0

    def encode(self, arrays: tuple[Array, ...], address: int, addresses: Array) -> bytes:
        """The records of one step, for writing at `address`. Each env's row has its address put in `addresses`."""
        self._output, self._base = bytearray(), address & 0xFFFFFFFF
        parts = [self._planes(array) for array in arrays]
        for env in range(self._n_envs):
            recent, now, offsets = self._recent[env], dict[bytes, int](), []
            for planes in parts:
                before, self._last_part[env] = self._last_part[env], [view.tobytes() for view in planes[env]]
                for place, plane in enumerate(self._last_part[env]):
                    if plane in recent and plane not in now:
                        now[plane] = recent[plane]
                    elif plane not in now:
                        now[plane] = self._store(plane, before[place] if before else None, (env, place))
                    offsets.append(now[plane])
            self._recent[env] = now
            addresses[env] = address + len(self._output)
            self._output += struct.pack(f"<BB{len(offsets)}I", self._lead, self._trail, *offsets)
        output, self._output = self._output, bytearray()
        return bytes(output)

    def _planes(self, array: Array) -> Array:
        data: Array = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if self._trail > 1:
            data = data.reshape(self._n_envs * self._lead, -1, self._trail, self._tail // self._trail).swapaxes(1, 2)
        return data.reshape(self._n_envs, -1, self._plane_size)

    def _store(self, plane: bytes, before: bytes | None, place: tuple[int, int]) -> int:
        given, flags, key = plane, 0, self._keys.get(place)
        if key and key.rest:
            key.rest -= 1
            return self._emit(plane, flags)
        if codes := self._narrow(plane):
            plane, flags = codes, _PALETTE
        size = len(plane)
        if size < _LEAST_COMPRESSED:
            return self._emit(plane, flags)
        limit = size // 2 if size < _SMALL_PLANE else size - size // 8
        if key and key.flags == flags and (patch := make_patch(plane, key.plane, limit)):
            compressed = 0
            if len(patch) >= min(_LONG_PATCH, max(key.cost, _LEAST_COMPRESSED_PATCH)):
                patch, compressed = _compress_within(patch, len(patch) * 4 // 5)
            since_key = _count_changed(plane, key.plane, 1)
            since_before = _count_changed(given, before, len(given) // size) if before else since_key
            if key.serves(len(patch), since_key, since_before):
                key.uses += 1
                return self._emit(patch, flags | _PATCH | compressed, key.offset)
        whole, compressed = _compress_within(plane, limit)
        offset = self._emit(whole, flags | compressed)
        in_vain = size < _SMALL_PLANE and not flags and not compressed and key and (key.uses, key.cost) == (1, size)
        self._keys[place] = _Key(plane, offset, flags, len(whole), _REST if in_vain else 0)
        return offset

    def _narrow(self, plane: bytes) -> bytes | None:
        """One byte for each element, while the block has seen at most 256 bit patterns. That covers any scaling."""
        if self._item_size not in _NARROWED_SIZES or len(plane) // self._item_size < _LEAST_COLOURED:
            return None
        dtype = f"<u{self._item_size}"
        values, firsts, places = np.unique(np.frombuffer(plane, dtype), return_index=True, return_inverse=True)
        if len(values) > _COLOURS:
            return None
        new = [value for value in values[np.argsort(firsts)].tolist() if value not in self._palette]
        if len(self._palette) + len(new) > _COLOURS:
            return None
        if new:
            self._palette.update({value: code for code, value in enumerate(new, len(self._palette))})
            self._palette_offset = self._base + len(self._output)
            self._output += _U32.pack(len(self._palette)) + np.array(list(self._palette), dtype).tobytes()
        return np.array([self._palette[value] for value in values.tolist()], np.uint8)[places].tobytes()

    def _emit(self, payload: bytes, flags: int, key: int = 0) -> int:
        offset = self._base + len(self._output)
        self._output += _U32.pack(len(payload) << _FLAG_BITS | flags)
        if flags & _PATCH:
            self._output += _U32.pack(key)
        if flags & _PALETTE:
            self._output += _U32.pack(self._palette_offset)
        self._output += payload
        return offset


def append(store: object, values: object, rules: bytes, also: object) -> bool:
    """Declines the step. Only C can add one sooner than the store itself does."""
    return False


def _count_changed(these: bytes, those: bytes, item_size: int) -> int:
    dtype = f"u{item_size}"
    return int(np.count_nonzero(np.frombuffer(these, dtype) != np.frombuffer(those, dtype)))


def _compress_within(data: bytes, limit: int) -> tuple[bytes, int]:
    compressed = lz4.block.compress(data)
    return (compressed, _COMPRESSED) if len(compressed) <= limit else (data, 0)


def _number(data: Any, offset: int) -> int:
    return int(_U32.unpack(data[offset : offset + 4])[0])


def _read_plane(data: Any, offset: int, item_size: int, keys: dict[int, Array], is_key: bool = False) -> Array:
    word = _number(data, offset)
    start = offset + 4 + (4 if word & _PATCH else 0) + (4 if word & _PALETTE else 0)
    payload = data[start : start + (word >> _FLAG_BITS)]
    if word & _COMPRESSED:
        if _number(payload, 0) > _BEST_LZ4_RATIO * len(payload):  # LZ4 would first allocate that much
            raise ValueError("a stored record is damaged")
        payload = lz4.block.decompress(payload)
    plane: Array = np.frombuffer(payload, np.uint8)
    if word & _PATCH:
        if is_key:
            raise ValueError("a stored record is damaged")
        key = _number(data, offset + 4)
        if key not in keys:
            keys[key] = _read_plane(data, key, item_size, keys, is_key=True)
        plane = apply_patch(payload, keys[key])
    if word & _PALETTE and not is_key:
        palette = _number(data, start - 4)
        colours = data[palette + 4 : palette + 4 + _number(data, palette) * item_size]
        plane = np.frombuffer(colours, f"<u{item_size}").take(plane).view(np.uint8)
    return plane


def decode(
    blocks: list[Block],
    first: int,
    addresses: Array,
    outputs: Sequence[Array | None],
    size: int,
    item_size: int,
    tail: int,
) -> None:
    """Fills each output that is not None with that part of the rows at `addresses`. `first` numbers `blocks[0]`."""
    wanted = [(part, out.reshape(-1).view(np.uint8)) for part, out in enumerate(outputs) if out is not None]
    for index, address in enumerate(addresses.tolist()):
        data, start = blocks[(address >> 32) - first].data, address & 0xFFFFFFFF
        lead, trail = data[start : start + 2]
        count = lead * trail
        offsets = struct.unpack(f"<{len(outputs) * count}I", data[start + 2 : start + 2 + 4 * len(outputs) * count])
        keys: dict[int, Array] = {}
        planes: dict[int, Array] = {}
        for part, output in wanted:
            width = tail // trail if trail > 1 else size // lead
            array = output[index * size : (index + 1) * size].reshape(lead, -1, trail, width)
            for place, offset in enumerate(offsets[part * count : (part + 1) * count]):
                if offset not in planes:
                    planes[offset] = _read_plane(data, offset, item_size, keys).reshape(array.shape[1], width)
                array[place // trail, :, place % trail] = planes[offset]
