"""A stand-in for the `np.zeros` that holds a hand-written buffer's observations."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import lz4.block
import numpy as np
import numpy.typing as npt

from caulk.rl._compact.cells import DEAD_SHARE, FORMAT, LEAST_PACKED, Cells, check_format
from caulk.rl._fields import Array, whole_number
from caulk.rl._signals import interrupts_itself

_AXES_WITH_ENVS = 5  # as in (rows, envs, frames, height, width)
_ALL = slice(None)

Index = tuple[Any, ...]


class CompactArray:
    """An array of zeros whose rows are stored exactly, with whatever repeats from row to row stored once.

    It is read and written with any of NumPy's indices. What would be a view is a read-only copy. Where a row has
    under 512 bytes there is nothing to gain, and this gives `np.zeros(shape, dtype)` itself.
    """

    __array_ufunc__ = None  # arithmetic would unpack all of it
    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, shape: Any, dtype: npt.DTypeLike = float) -> Any:
        shape, dtype = _checked(shape, dtype)
        is_worth_it = len(shape) > 1 and shape[0] and math.prod(shape[1:]) * dtype.itemsize >= LEAST_PACKED
        return super().__new__(cls) if is_worth_it else np.zeros(shape, dtype)

    def __init__(self, shape: Any, dtype: npt.DTypeLike = float) -> None:
        self._shape, self._dtype = shape, dtype = _checked(shape, dtype)
        # Each env has cells of its own, so that a batch unpacks only what it asks for.
        has_envs = len(shape) >= _AXES_WITH_ENVS and math.prod(shape[2:]) * dtype.itemsize >= LEAST_PACKED
        self._outer = outer = 1 + has_envs  # the axes that choose a cell
        lanes = math.prod(shape[1:outer])
        self._cells = Cells(shape[outer:], dtype, lanes, shape[0] * lanes)
        self._zeros = self._cells.put(np.zeros(shape[outer:], dtype))
        self._addresses = np.full(shape[:outer], self._zeros, "<u8")
        self._lanes = np.broadcast_to(np.arange(lanes).reshape(shape[1:outer]), shape[:outer])
        self._lock = threading.RLock()
        self._is_writing = False
        self._changes = 0  # cells written since dead ones were last dropped
        self._progress = 0

    shape = property(lambda self: self._shape)
    dtype = property(lambda self: self._dtype)
    ndim = property(lambda self: len(self._shape))
    size = property(lambda self: math.prod(self._shape))
    itemsize = property(lambda self: self._dtype.itemsize)

    @property
    def nbytes(self) -> int:
        """The memory in use now."""
        return self._addresses.nbytes + self._cells.nbytes

    def __len__(self) -> int:
        return self._shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<CompactArray: {self._dtype} {self._shape} in {self.nbytes:,} bytes>"

    def __getitem__(self, index: Any) -> Any:
        parts = self._parts(index)
        outer, inner = parts[: self._outer], parts[self._outer :]
        with self._lock:
            if all(map(_takes_one_axis, outer)) and all(type(part) is slice or part is ... for part in inner):
                addresses = np.asarray(self._addresses[outer])
                result = self._cells.read(addresses)[(_ALL,) * addresses.ndim + inner]
            else:
                rows, among_them = self._by_rows(parts)
                result = self._cells.read(self._addresses[rows])[among_them]
        is_view = not any(type(part) is np.ndarray and (part.ndim or part.dtype == bool) for part in parts)
        if is_view and type(result) is np.ndarray:
            result.flags.writeable = False  # a write would be lost
        return result

    def __setitem__(self, index: Any, value: Any) -> None:
        parts = self._parts(index)
        outer, inner = parts[: self._outer], parts[self._outer :]
        with self._lock:
            if self._is_writing and interrupts_itself(self):
                raise RuntimeError(
                    "A signal handler cannot write to a CompactArray while it interrupts a write. It can pickle it."
                )
            try:
                self._is_writing = True
                if all(map(_takes_one_axis, outer)) and (not inner or self._takes_whole_cells(parts)):
                    self._write(outer, value)
                else:
                    rows, among_them = self._by_rows(parts)
                    unpacked = self._cells.read(self._addresses[rows])
                    unpacked[among_them] = value
                    self._write((rows,), unpacked)
            finally:
                self._is_writing = False

    def _takes_whole_cells(self, parts: Index) -> bool:
        inner = parts[self._outer :]
        is_whole = all(part is ... or (type(part) is slice and part == _ALL) for part in inner)
        return is_whole and len(parts) <= self.ndim and inner.count(...) <= 1

    def _parts(self, index: Any) -> Index:
        """The index as ints, slices, arrays, None and `...`. Its first part is for the rows, if it can be."""
        parts = tuple(map(_part, index if isinstance(index, tuple) else (index,))) or (_ALL,)
        first = parts[0]
        if type(first) is np.ndarray and first.dtype == bool and first.ndim:
            if first.shape != self._shape[: first.ndim]:
                raise IndexError(f"A mask of shape {first.shape} does not fit an array of shape {self._shape}")
            return (*first.nonzero(), *parts[1:])
        if first is ... and sum(map(_axes_of, parts)) < self.ndim:
            return (_ALL, *parts)
        return parts

    def _by_rows(self, parts: Index) -> tuple[Array, Index]:
        """The rows that an index touches, and the index that does the same in an array of only those."""
        first, rest = parts[0], parts[1:]
        if type(first) is slice:
            return np.arange(*first.indices(len(self))), (_ALL, *rest)
        if not _takes_one_axis(first):
            return np.arange(len(self)), parts
        self._addresses[first]  # raises if one is out of bounds
        rows, places = np.unique(np.asarray(first, np.int64) % len(self), return_inverse=True)
        return rows, (0 if type(first) is int else places.reshape(first.shape), *rest)

    def _write(self, outer: Index, value: Any) -> None:
        lanes, cell = self._lanes[outer], self._shape[self._outer :]
        shape = (*lanes.shape, *cell)
        if type(value) is not np.ndarray or value.dtype != self._dtype:
            converted = np.empty(np.shape(value), self._dtype)
            converted[...] = value  # as NumPy casts in an assignment
            value = converted
        is_one_cell = value.ndim <= len(cell)
        if value.shape != shape:
            extra = max(value.ndim - len(shape), 0)
            try:
                value = np.broadcast_to(value.reshape(value.shape[extra:]), shape)
            except ValueError:
                raise ValueError(f"could not broadcast input array from shape {value.shape} into {shape}") from None
        if not lanes.size:
            return
        if self._changes * DEAD_SHARE >= self._addresses.size:
            self._changes = 0
            self._cells.keep_only(np.append(self._addresses, np.uint64(self._zeros)), self._move)
        addresses = np.empty(lanes.shape, "<u8")
        if is_one_cell:
            addresses[...] = self._cells.put(value[(0,) * lanes.ndim], int(lanes.flat[0]))
        else:
            for place in np.ndindex(lanes.shape):
                addresses[place] = self._cells.put(value[place], int(lanes[place]))
        is_full = self._progress >= self._addresses.size
        self._progress += lanes.size if is_full else int(np.count_nonzero(self._addresses[outer] == self._zeros))
        self._changes += lanes.size
        self._addresses[outer] = addresses  # the write takes effect here, all at once
        self._cells.note_progress(self._progress)

    def _move(self, addresses: Array) -> None:
        self._addresses, self._zeros = addresses[:-1].reshape(self._addresses.shape), int(addresses[-1])

    def fill(self, value: Any) -> None:
        self[:] = np.full((), value, self._dtype)

    def take(self, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise") -> Any:
        if axis != 0 or out is not None or mode != "raise":
            raise ValueError("CompactArray.take() needs axis=0, and has no other options. Index the array instead.")
        return self[np.atleast_1d(indices)].reshape(*np.shape(indices), *self._shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A CompactArray has no memory to share. Index it, which gives a copy.")
        with self._lock:
            whole = self._cells.read(self._addresses)
        whole.flags.writeable = bool(copy)
        return whole if dtype is None else whole.astype(dtype, copy=False)

    def _refuse(self, *others: Any) -> NoReturn:
        raise TypeError("A CompactArray cannot be compared or tested as a whole. Index the rows that you need first.")

    __bool__ = __contains__ = __eq__ = __ne__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        advice = f" Index the rows that you need first, as in array[:100].{name}." if hasattr(np.ndarray, name) else ""
        raise AttributeError(f"CompactArray has no attribute {name!r}.{advice}")

    def copy(self) -> CompactArray:
        """Another CompactArray. The two share most of their memory, and a write to one leaves the other as it is."""
        array: CompactArray = _unpickled(*self.__reduce__()[1])
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            addresses = lz4.block.compress(self._addresses.tobytes())
            state = self._shape, self._dtype.str, addresses, self._zeros, self._cells.saved()
        return _unpickled, (FORMAT, *state)


def _unpickled(version: int, *state: Any) -> Any:
    """Saved pickles refer to it by name."""
    check_format(version, "CompactArray")
    shape, dtype, addresses, zeros, blocks = state
    array = CompactArray(shape, dtype)
    array._cells.restore(blocks)
    array._addresses.reshape(-1)[:] = np.frombuffer(lz4.block.decompress(addresses), "<u8")
    array._zeros, array._progress = zeros, int(np.count_nonzero(array._addresses != zeros))
    return array


def _checked(shape: Any, dtype: npt.DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    lengths = tuple(whole_number("Each length in shape", it, 0) for it in (shape if np.ndim(shape) else [shape]))
    if np.dtype(dtype).kind not in "biufc":
        raise TypeError(f"A CompactArray holds numbers, not {np.dtype(dtype)}. Keep anything else in np.zeros.")
    return lengths, np.dtype(dtype)


def _part(part: Any) -> Any:
    if type(part) in (int, slice) or part is None or part is ...:
        return part
    if isinstance(part, np.integer):
        return operator.index(part)
    array = np.asarray(part)
    if not array.size and not isinstance(part, np.ndarray):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError("only integers, slices, ..., None and arrays of integers or booleans are valid indices")
    return array if array.ndim or array.dtype == bool else int(array)


def _takes_one_axis(part: Any) -> bool:
    return type(part) in (int, slice) or (type(part) is np.ndarray and part.dtype != bool)


def _axes_of(part: Any) -> int:
    return 1 if _takes_one_axis(part) else part.ndim if type(part) is np.ndarray else 0


CompactArray.__module__ = "caulk.rl"
