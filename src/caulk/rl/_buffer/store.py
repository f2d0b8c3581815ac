"""A ring of steps, each with one value of every field for every env. The buffer and both adapters are built on it.

A change takes effect in one commit, which no signal handler can split. Until then it has only put records after the
committed ones, where no row and no snapshot refers to them.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from operator import setitem
from typing import Any

import lz4.block
import numpy as np

from caulk.rl._buffer.blocks import Blocks
from caulk.rl._buffer.codec import numpy_codec
from caulk.rl._buffer.codec.stacks import StackFinder
from caulk.rl._buffer.routine import ALL_EXACT, layout_of
from caulk.rl._buffer.snapshot import Snapshot
from caulk.rl._fields import ALIGNMENT, MOST_PLANES, PAIR, Array, Field
from caulk.rl._signals import Write, callers, holding_if_free, setting, write_at_once
from caulk.rl._sizes import size_in_bytes

codec: Any
try:
    codec = import_module("caulk.rl._c_codec")
except ImportError:
    codec = numpy_codec

Folder = str | os.PathLike[str] | None
Step = list[tuple[Array, ...]]  # for each field, its parts, each with a leading env axis
_LEAST_ALIGNED = 1 << 16  # bytes in an array of a batch
DAMAGE = (lz4.block.LZ4BlockError, struct.error, ArithmeticError, LookupError, TypeError, ValueError)


def has_c_codec() -> bool:
    return codec is not numpy_codec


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
        max_bytes: int | str | None = None,
        spill_dir: Folder = None,
        reserved: int = 0,
    ) -> None:
        """Makes an empty ring of `rows` steps. `reserved` is what the owner keeps beside it, in bytes."""
        if spill_dir is not None and max_bytes is None:
            raise ValueError("spill_dir takes what does not fit in max_bytes, so give max_bytes too")
        self.fields, self.rows, self.n_envs, self.reserved = list(fields), rows, n_envs, reserved
        self.max_bytes = None if max_bytes is None else size_in_bytes("max_bytes", max_bytes)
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
        self._is_unfinished = False  # from the start of a change until its commit, and so after one that failed
        self._snapshots: list[weakref.ref[Snapshot]] = []  # that share the columns
        self._commits = 0  # twice their number, and odd during one: NumPy may let another thread run then
        # codec/append.c reads these, and reads and sets the other attributes that `_add` does.
        self._layouts = [layout_of(field, n_envs) for field in fields]
        self._routine_steps = 0 if packed else sys.maxsize  # the first step that is not routine
        self._routine_bytes = 0  # the size that routine steps may give the open block

    def _new_blocks(self) -> Blocks:
        fixed = self.rows * self._row_bytes + self._working
        return Blocks(self.rows, self.n_envs, self._step_size, fixed, self.max_bytes, self.spill_dir)

    @property
    def filled(self) -> int:
        return min(self.steps, self.rows)

    @property
    def nbytes(self) -> int:
        return self.filled * self._row_bytes + self._working + self.blocks.nbytes

    def snapshot(self, owner_state: Callable[[], dict[str, Any]] = dict) -> Snapshot:
        """The store and its owner's state, as of one moment. Any thread or signal handler may take one at any time."""
        while True:
            with holding_if_free(self.lock) as is_held:
                commits = self._commits
                snapshot = Snapshot(self, owner_state())
                if is_held:
                    self._snapshots = [*(other for other in self._snapshots if other()), weakref.ref(snapshot)]
                else:
                    snapshot.detach()
                if commits == self._commits and (is_held or commits % 2 == 0):
                    return snapshot

    def commit(self, writes: list[Write]) -> None:
        """Makes the writes as one change. Every change to the columns goes through here. The caller holds the lock."""
        if self._snapshots:
            for reference in self._snapshots:
                if snapshot := reference():
                    snapshot.detach()
            self._snapshots = []
        during = self._commits | 1
        write_at_once([(setattr, self, "_commits", during), *writes, (setattr, self, "_commits", during + 1)])

    def clear(self) -> None:
        with self.lock:
            self._begin()
            old = self.blocks
            self.commit(setting(self, blocks=self._new_blocks(), steps=0, _next_drop=0))  # unfinished: encoders forget
            del old  # only now, since closing its file runs Python code

    def add(self, values: Step, also: Sequence[Write] = ()) -> None:
        """Adds one step, from arrays of the fields' shapes and dtypes.

        It uses up the list. `also` sets attributes, as part of the same commit.
        """
        with self.lock:
            if not self.add_if_routine(values, ALL_EXACT, also):
                self._add(values, also)

    def add_if_routine(self, values: list[tuple[Any, ...]], rules: bytes, also: Sequence[Write] = ()) -> bool:
        """Adds one step from values that nobody has checked, if they keep the rules and the step is routine.

        Otherwise it changes nothing, and returns False.
        """
        with self.lock:
            is_added: bool = codec.append(self, values, rules, also)
            return is_added

    def _add(self, values: Step, also: Sequence[Write]) -> None:
        if self._is_unfinished:
            self._begin()
        self._is_unfinished = True
        step, writes = self.steps, [*also]
        if self._packers:
            try:
                self._pack(step, values, None)
            except BaseException:
                self.blocks.roll_back()
                raise
            for index, packer in self._packers.items():
                values[index] = (packer.addresses,)
            writes.append(self.blocks.commitment())
            self._plan_routine(step + 1)
        row = step % self.rows
        for columns, parts in zip(self.columns, values):  # noqa: B905 (strict= would take a tenth of the call)
            writes.append((setitem, columns[0], row, parts[0]))
            if len(parts) > 1:
                writes.append((setitem, columns[1], row, parts[1]))
        writes += (setattr, self, "steps", step + 1), (setattr, self, "_is_unfinished", False)
        self.commit(writes)
        if step - self.rows >= self._next_drop and self._packers:
            self._next_drop = self.blocks.drop_before(step + 1 - self.rows) - 1

    def _plan_routine(self, step: int) -> None:
        """Works out how long the steps from this one on need only their records put in the open block."""
        if has_c_codec():
            due, self._routine_bytes = self.blocks.routine()
            self._routine_steps = min(due, step + self._next_trial - self._added, self.rows + self._next_drop)

    def extend(self, values: Step, count: int, also: Sequence[Write] = ()) -> None:
        """Adds all of `count` steps or none. Each array has an axis of steps before that of the envs."""
        with self.lock:
            self._begin()
            start, stop = self.steps, self.steps + count
            writes = [*also]
            if self._packers:
                try:
                    values = self._pack_all(values, count)
                except BaseException:
                    self.blocks.roll_back()
                    raise
                writes.append(self.blocks.commitment())
            kept = max(start, stop - self.rows)  # the first step that the later ones do not overwrite
            rows = np.arange(kept, stop) % self.rows
            for columns, parts in zip(self.columns, values, strict=True):
                for column, part in zip(columns, parts, strict=True):
                    writes.append((setitem, column, rows, part[kept - start :]))
            self.commit(writes + setting(self, steps=stop, _is_unfinished=False))
            if stop - self.rows > self._next_drop and self._packers:
                self._next_drop = self.blocks.drop_before(stop - self.rows) - 1

    def _begin(self) -> None:
        """Starts a change, and first undoes what is left of one that failed."""
        if self._is_unfinished:
            changes = [change.__code__ for change in (Store._add, Store.add_if_routine, Store.extend, Store.clear)]
            if any(frame.f_code in changes and frame.f_locals["self"] is self for frame in callers()[1:]):
                raise RuntimeError(
                    "A signal handler cannot add to the replay buffer, or empty it, while it interrupts a call that "
                    "does. It can save the buffer. For anything else, set a flag that the training loop reads."
                )
            self.blocks.roll_back()
            self._forget()  # or later rows would refer to records that were never committed
        self._is_unfinished = True
        if self._packers:
            self._routine_steps = 0

    def _pack_all(self, values: Step, count: int) -> Step:
        """Gives the values with addresses in place of the packed fields."""
        addresses = {index: np.zeros((count, self.n_envs), "<u8") for index in self._packers}
        before = None
        for row in range(count):
            step = [tuple([part[row] for part in parts]) for parts in values]
            self._pack(self.steps + row, step, before)
            self.blocks.discount_before(self.steps + row + 1 - self.rows)
            for index, packer in self._packers.items():
                addresses[index][row] = packer.addresses
            before = step
        return [(addresses[index],) if index in addresses else parts for index, parts in enumerate(values)]

    def _pack(self, step: int, values: Step, before: Step | None) -> None:
        """Writes a step's records. `before` is the step before it, if that is not committed yet."""
        if self._added >= self._next_trial:
            self._look_for_stacks(step, values, before)
        self._added += 1
        blocks = self.blocks
        address = blocks.end(step)
        if address is None or not blocks.extend(step, self._encode(values, address)):
            self._forget()
            blocks.begin(step, self._encode(values, blocks.next_start()))

    def _encode(self, values: Step, address: int) -> bytes:
        data = b""
        for index, packer in self._packers.items():
            data += packer.encoder.encode(values[index], address + len(data), packer.addresses)
        return data

    def _forget(self) -> None:
        for packer in self._packers.values():
            packer.encoder.forget()

    def _look_for_stacks(self, step: int, values: Step, before: Step | None) -> None:
        env, learned = self._added % self.n_envs, False
        for index, packer in self._packers.items():
            parts = [np.ascontiguousarray(part[env : env + 1]) for part in values[index]]
            if len(parts) == 1 and before:
                parts.insert(0, np.ascontiguousarray(before[index][0][env : env + 1]))
            elif len(parts) == 1 and step:
                parts[:0] = self.read(index, np.array([(step - 1) % self.rows * self.n_envs + env]))
            learned |= len(parts) == PAIR and packer.learn(*parts)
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
            arrays = new_arrays(len(parts), (*slots.shape, *field.shape), field.dtype, slots.size * sizes[0])
            if slots.size:
                outputs = arrays if part is None else [arrays[0] if one == part else None for one in range(field.parts)]
                blocks, addresses = self.blocks.all(), self.columns[index][0].take(slots.reshape(-1))
                try:
                    codec.decode(blocks, blocks[0].number, addresses, tuple(outputs), *sizes)
                except DAMAGE as error:
                    raise ValueError("a stored record is damaged") from error
            return arrays


def _encoder_bytes(field: Field, n_envs: int) -> int:
    """The memory that a field's encoder needs: each env's last row and keys, and some scratch."""
    planes = min(MOST_PLANES, field.size // 32)
    return n_envs * ((field.parts + 1) * field.size + 40 * planes + 8) + (field.parts + 3) * field.size


def new_arrays(count: int, shape: tuple[int, ...], dtype: np.dtype[Any], size: int) -> list[Array]:
    if size < _LEAST_ALIGNED:  # a copy, where one is needed, is quicker than finding the address
        return [np.empty(shape, dtype) for _ in range(count)]
    # One allocation: glibc would give two of this size back to the system after each batch, and fault them in again.
    stride = size + -size % ALIGNMENT
    memory = np.empty(count * stride + ALIGNMENT, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % ALIGNMENT  # sooner than memory.ctypes.data
    return [np.ndarray(shape, dtype, memory, start + index * stride) for index in range(count)]
