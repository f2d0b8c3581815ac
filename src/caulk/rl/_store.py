"""A ring of steps, each with one value of every field for every env. The buffer and both adapters are built on it."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import lz4.block
import numpy as np

from caulk.rl import _numpy_codec
from caulk.rl._blocks import Blocks
from caulk.rl._fields import MOST_PLANES, Array, Field, whole_number
from caulk.rl._stacks import StackFinder

codec: Any
try:
    codec = import_module("caulk.rl._c_codec")
except ImportError:
    codec = _numpy_codec

Folder = str | os.PathLike[str] | None
Step = list[tuple[Array, ...]]  # for each field, its parts, each with a leading env axis
ALIGNMENT = 64  # torch's and XLA's. Matrix products can round differently on memory that is aligned otherwise.
_DAMAGE = (lz4.block.LZ4BlockError, struct.error, ArithmeticError, LookupError, TypeError, ValueError)


class _Packer:
    """Writes the records of one field."""

    def __init__(self, index: int, field: Field, n_envs: int) -> None:
        self.index, self.field = index, field
        self.sizes = field.size, field.dtype.itemsize, field.tail
        self.addresses = np.zeros(n_envs, "<u8")  # of the step being added
        self.finder, self.cut = StackFinder(field), (1, 1)
        self.encoder = codec.Encoder(n_envs, field.parts, *self.sizes, *self.cut)

    def learn(self, before: Array, after: Array) -> bool:
        learned = self.finder.learn(before, after)
        if (cut := self.finder.cut()) != self.cut:
            self.encoder, self.cut = codec.Encoder(len(self.addresses), self.field.parts, *self.sizes, *cut), cut
        return learned


class Store:
    def __init__(
        self,
        fields: Sequence[Field],
        rows: int,
        n_envs: int,
        max_bytes: int | None = None,
        spill_dir: Folder = None,
        reserved: int = 0,
    ) -> None:
        """`reserved` is what the owner keeps beside it, in bytes."""
        if spill_dir is not None and max_bytes is None:
            raise ValueError("spill_dir takes what does not fit in max_bytes, so give max_bytes too")
        self.fields, self.rows, self.n_envs, self.reserved = list(fields), rows, n_envs, reserved
        self.max_bytes = None if max_bytes is None else whole_number("max_bytes", max_bytes)
        self.spill_dir = None if spill_dir is None else os.path.abspath(os.path.expanduser(spill_dir))
        self.steps = 0  # ever added
        self.lock = threading.RLock()
        packed = [field for field in fields if field.tail]
        self._row_bytes = n_envs * sum(8 if field.tail else field.parts * field.size for field in fields)
        self._step_size = n_envs * sum(field.parts * (field.size + 16) for field in packed)
        self._working = reserved + sum(_encoder_bytes(field, n_envs) for field in packed)
        self.blocks = self._new_blocks()
        # For each field, an array for each part, or else one with the addresses of its rows in the blocks.
        self.columns: list[list[Array]] = [
            [np.zeros((rows, n_envs), "<u8")]
            if field.tail
            else [np.zeros((rows, n_envs, *field.shape), field.dtype) for _ in range(field.parts)]
            for field in fields
        ]
        self._packers = {index: _Packer(index, field, n_envs) for index, field in enumerate(fields) if field.tail}
        self._added = self._next_trial = self._next_drop = 0

    def _new_blocks(self) -> Blocks:
        fixed = self.rows * self._row_bytes + self._working
        return Blocks(self.rows, self.n_envs, self._step_size, fixed, self.max_bytes, self.spill_dir)

    @property
    def filled(self) -> int:
        return min(self.steps, self.rows)

    @property
    def nbytes(self) -> int:
        return self.filled * self._row_bytes + self._working + self.blocks.nbytes

    def clear(self) -> None:
        with self.lock:
            self.blocks, self.steps, self._next_drop = self._new_blocks(), 0, 0

    def add(self, values: Step) -> None:
        """Takes arrays of the fields' shapes and dtypes, and uses up the list. If it raises, no row is harmed."""
        with self.lock:
            step, blocks = self.steps, self.blocks
            if self._packers:
                try:
                    if self._added >= self._next_trial:
                        self._look_for_stacks(step, values)
                    self._added += 1
                    address = blocks.end(step)
                    if address is None or not blocks.extend(step, self._encode(values, address)):
                        self._forget()
                        blocks.begin(step, self._encode(values, blocks.next_start()))
                except BaseException:
                    self._forget()  # or later rows would refer to records that were never written
                    raise
                for index, packer in self._packers.items():
                    values[index] = (packer.addresses,)
            try:
                self._commit(step, values)
            except BaseException:  # Ctrl-C, after which the program may well save a row that is half written
                self._commit(step, values)
                raise
            if step - self.rows >= self._next_drop and self._packers:
                self._next_drop = blocks.drop_before(step + 1 - self.rows) - 1

    def _commit(self, step: int, values: Step) -> None:
        row = step % self.rows
        for columns, parts in zip(self.columns, values):  # noqa: B905 (strict= would take a tenth of the call)
            columns[0][row] = parts[0]
            if len(parts) > 1:
                columns[1][row] = parts[1]
        self.steps = step + 1

    def _encode(self, values: Step, address: int) -> bytes:
        data = b""
        for index, packer in self._packers.items():
            data += packer.encoder.encode(values[index], address + len(data), packer.addresses)
        return data

    def _forget(self) -> None:
        for packer in self._packers.values():
            packer.encoder.forget()

    def _look_for_stacks(self, step: int, values: Step) -> None:
        env, learned = self._added % self.n_envs, False
        for index, packer in self._packers.items():
            parts = [np.ascontiguousarray(part[env : env + 1]) for part in values[index]]
            if len(parts) == 1 and step:
                parts[:0] = self.read(index, np.array([(step - 1) % self.rows * self.n_envs + env]))
            learned |= len(parts) == 2 and packer.learn(*parts)
        self._next_trial = self._added + 1 + self._added // (4 if learned else 16)

    def read(self, index: int, slots: Array, part: int | None = None) -> list[Array]:
        """New arrays of one part of a field, or of each. A slot is row * n_envs + env, and must have been filled."""
        field = self.fields[index]
        parts = range(field.parts) if part is None else (part,)
        with self.lock:
            if not field.tail:
                shape = (self.rows * self.n_envs, *field.shape)
                return [self.columns[index][one].reshape(shape).take(slots, axis=0) for one in parts]
            sizes = self._packers[index].sizes
            arrays = _new_arrays(len(parts), (*slots.shape, *field.shape), field.dtype, slots.size * sizes[0])
            if slots.size:
                outputs = arrays if part is None else [arrays[0] if one == part else None for one in range(field.parts)]
                blocks, addresses = self.blocks.all(), self.columns[index][0].take(slots.reshape(-1))
                try:
                    codec.decode(blocks, blocks[0].number, addresses, tuple(outputs), *sizes)
                except _DAMAGE as error:
                    raise ValueError("a stored record is damaged") from error
            return arrays


def _encoder_bytes(field: Field, n_envs: int) -> int:
    """Each env's last row and keys, and some scratch."""
    planes = min(MOST_PLANES, field.size // 32)
    return n_envs * ((field.parts + 1) * field.size + 40 * planes + 8) + (field.parts + 3) * field.size


def _new_arrays(count: int, shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> list[Array]:
    if size < 1 << 16:  # a copy, where one is needed, is quicker than finding the address
        return [np.empty(shape, dtype) for _ in range(count)]
    # One allocation: glibc would give two of this size back to the system after each batch, and fault them in again.
    stride = size + -size % ALIGNMENT
    memory = np.empty(count * stride + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return [np.ndarray(shape, dtype, memory, start + index * stride) for index in range(count)]
