"""Shared memory that holds one message at a time, between an env's owner and its worker.

A message is a pickle, with its large arrays beside it. The two sides take turns, so it needs no lock.
"""

from __future__ import annotations

import copyreg
import io
import mmap
import os
import pickle
import struct
import tempfile
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

from caulk.rl._fields import ALIGNMENT, USER_DEFINED, Array

plain: Any
try:
    plain = import_module("caulk.rl._c_plain")
except ImportError:
    plain = None

_HEADER = struct.Struct("QQ")  # where the pickle starts and ends
_LENGTH = struct.Struct("Q")  # in front of each large array
_FIRST_SIZE = 1 << 16
_LARGE = 4096  # bytes from which an array is not copied through the pickle
_SCALARS = "?bBhHiIlLqQefd"
_PLAIN_KINDS = "biufc"  # dtypes that their `str` describes in full


def dumps(value: Any) -> bytes:
    """Pickles by name what has one, so that the other side gets its own classes. Lambdas and the like go by value."""
    try:
        return pickle.dumps(value, 5)
    except (pickle.PicklingError, AttributeError, TypeError):
        return by_value(value)


def by_value(value: Any) -> bytes:
    data: bytes = import_module("cloudpickle").dumps(value)  # Gymnasium installs it
    return data


def _reduce_scalar(scalar: np.generic) -> tuple[Any, ...]:
    return type(scalar), (scalar.item(),)


class _Area:
    """A nameless file, mapped by both sides. Either side may enlarge it."""

    def __init__(self) -> None:
        if hasattr(os, "memfd_create"):
            self._file: Any = open(os.memfd_create("caulk-env"), "r+b", 0)
        else:
            self._file = tempfile.TemporaryFile()
        self._file.truncate(_FIRST_SIZE)
        self.memory = mmap.mmap(self._file.fileno(), 0)
        self.end = ALIGNMENT  # of the large arrays of the message being written

    def reach(self, size: int) -> None:
        if os.fstat(self._file.fileno()).st_size < size:
            self._file.truncate(2 * size)
        self.memory = mmap.mmap(self._file.fileno(), 0)

    def reduce_array(self, array: Array) -> Any:
        """Is quicker than NumPy's own way, and keeps the order of the axes in memory."""
        dtype = array.dtype
        if dtype.kind not in _PLAIN_KINDS or dtype.isbuiltin == USER_DEFINED or not array.size:
            return array.__reduce__()
        if not array.flags.c_contiguous:
            array = array.copy("K")
            return np.ndarray, (array.shape, dtype.str, self._bytes_of(array.ravel("K")), 0, array.strides)
        return np.ndarray, (array.shape, dtype.str, self._bytes_of(array))

    def _bytes_of(self, array: Array) -> bytearray | pickle.PickleBuffer:
        size = array.nbytes
        if size < _LARGE:
            return bytearray(array.data)
        start = self.end + ALIGNMENT
        if start + size > len(self.memory):
            self.reach(start + size)
        _LENGTH.pack_into(self.memory, self.end, size)
        self.memory[start : start + size] = array.data
        self.end = start + size + -size % ALIGNMENT
        return pickle.PickleBuffer(bytearray())  # its place in the pickle

    def large_arrays(self) -> Iterator[Array]:
        """A copy of the bytes of each, in order."""
        at = ALIGNMENT
        while True:
            (size,) = _LENGTH.unpack_from(self.memory, at)
            yield np.frombuffer(self.memory, np.uint8, size, at + ALIGNMENT).copy()
            at += ALIGNMENT + size + -size % ALIGNMENT

    def close(self) -> None:
        self._file.close()
        self.memory = mmap.mmap(-1, 1)  # the old one goes with its last view


class Mailbox:
    def __init__(self) -> None:
        self._area = _Area()
        self._stream = io.BytesIO()
        self._pickler = pickle.Pickler(self._stream, 5, buffer_callback=lambda buffer: False)
        scalars = {np.dtype(code).type: _reduce_scalar for code in _SCALARS}
        self._pickler.dispatch_table = {**copyreg.dispatch_table, **scalars, np.ndarray: self._area.reduce_array}

    def put(self, message: Any) -> None:
        area, stream = self._area, self._stream
        area.end = ALIGNMENT
        try:
            self._pickler.dump(message)
            data = stream.getvalue()
        except (pickle.PicklingError, AttributeError, TypeError):
            data = by_value(message)
        finally:
            self._pickler.memo = {}  # clear_memo() would keep, and wipe each time, the largest table so far
            stream.seek(0)
            stream.truncate()
        start, end = area.end, area.end + len(data)
        if end > len(area.memory):
            area.reach(end)
        area.memory[start:end] = data
        _HEADER.pack_into(area.memory, 0, start, end)

    def take(self) -> Any:
        """The message. It shares no memory with the mailbox."""
        area = self._area
        start, end = _HEADER.unpack_from(area.memory)
        if end > len(area.memory):
            area.reach(end)
        return pickle.loads(area.memory[start:end], buffers=area.large_arrays() if start > ALIGNMENT else None)

    def put_plain(self, value: Any) -> bool:
        """A quicker `put`, which gives False if it cannot take the value."""
        return plain is not None and plain.write(self._area.memory, value)

    def take_plain(self) -> Any:
        try:
            return plain.read(self._area.memory)
        except BufferError:  # the other side has enlarged it
            self._area.reach(0)
            return plain.read(self._area.memory)

    def close(self) -> None:
        self._area.close()
