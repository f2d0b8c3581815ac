"""TorchRL's samplers take `storage[:]` to read one small column. So in a slice, a column is decoded only when used.

Whatever would be a view of a tensor storage is read-only here, since a write to it would be lost.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from caulk.rl._fields import Array

_DESCRIPTIONS = {
    *("shape", "dtype", "device", "ndim", "layout", "names", "requires_grad", "is_nested", "is_cuda", "is_meta"),
    *("size", "dim", "ndimension", "numel", "__len__", "element_size", "is_shared", "is_floating_point"),
}
_JOINS = {"cat", "stack"}  # they make a batch, which shares no memory, and so need none of the checks
_ASSIGNMENTS = {"__setitem__", "__set__"} | {
    f"__i{name}__" for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()
}


class ReadOnly(torch.Tensor):  # type: ignore[misc]
    """A tensor that gets its data when an operation needs it. Writing to it, or to a view of it, raises."""

    _data: Callable[[], Any]

    @staticmethod
    def __new__(cls: Any, data: Callable[[], Any], shape: tuple[int, ...], like: Any) -> Any:
        tensor = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=like.dtype, device=like.device)
        tensor._data = data
        return tensor

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options, name = options or {}, getattr(function, "__name__", "")
        if name in _JOINS and arguments and isinstance(arguments[0], list | tuple) and "out" not in options:
            return function([_decoded(one) for one in arguments[0]], *arguments[1:], **options)
        if (function.__self__.__name__ if name == "__get__" else name) in _DESCRIPTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **options)
        in_place = name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__")) or options.get("inplace")
        written = [options.get("out"), arguments[0] if in_place and arguments else None]
        if any(
            isinstance(one, ReadOnly)
            for part in written
            for one in (part if isinstance(part, list | tuple) else [part])
        ):
            raise TypeError(
                "A compact buffer's tensors cannot be changed in place: clone() the data, or add it to the buffer anew"
            )
        if name == "__getitem__" and isinstance(column := arguments[0], Column):
            index = arguments[1][0] if isinstance(arguments[1], tuple) and len(arguments[1]) == 1 else arguments[1]
            if isinstance(index, slice):
                return Column(column._read, column._slots[index])
            if type(index) is int or (type(index) is torch.Tensor and index.dtype == torch.int64):
                slots = np.asarray(column._slots[index if isinstance(index, int) else index.cpu().numpy()])
                rows = column._read(slots.reshape(-1)).reshape(slots.shape + column.shape[1:])
                return rows if slots.ndim else read_only(rows)
        given = arguments, options
        plain = tree_map(_decoded, given)
        pairs = zip(tree_leaves(given), tree_leaves(plain), strict=True)
        memory = {_memory(data) for value, data in pairs if isinstance(value, ReadOnly)} - {0}
        return tree_map(functools.partial(_protected, memory), function(*plain[0], **plain[1]))

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return cls.__torch_function__(function, types, arguments, options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _decoded(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _decoded(self).clone()


class Column(ReadOnly):
    """Some slots of one field. Indexing it decodes only the rows that are asked for."""

    _read: Callable[[Array], Any]
    _slots: Array

    @staticmethod
    def __new__(cls: Any, read: Callable[[Array], Any], slots: Array) -> Any:
        none = read(slots[:0])
        column = ReadOnly.__new__(cls, functools.partial(read, slots), (len(slots), *none.shape[1:]), none)
        column._read, column._slots = read, slots
        return column


def read_only(tensor: Any) -> Any:
    return ReadOnly(lambda: tensor, tensor.shape, tensor)


def _decoded(value: Any) -> Any:
    return value._data() if isinstance(value, ReadOnly) else value


def _memory(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr()) if tensor.layout == torch.strided else 0


def _protected(memory: set[int], result: Any) -> Any:
    """Makes a result read-only if it is a view of that memory."""
    if type(result) is torch.Tensor and _memory(result) in memory:
        return read_only(result)
    if isinstance(result, np.ndarray) and isinstance(result.base, torch.Tensor) and _memory(result.base) in memory:
        result.flags.writeable = False
    return result
