"""TorchRL's samplers take `storage[:]` to read one small column. So in a slice, a column is decoded only when used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from caulk.rl._fields import Array

_DESCRIPTIONS = {
    *("shape", "dtype", "device", "ndim", "layout", "names", "requires_grad", "is_nested", "is_cuda", "is_meta"),
    *("size", "dim", "ndimension", "numel", "__len__", "element_size", "is_shared", "is_floating_point"),
}
_ASSIGNMENTS = {"__setitem__", "__set__"} | {
    f"__i{name}__" for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()
}


class Column(torch.Tensor):  # type: ignore[misc]
    """A tensor that has no data until an operation needs it. Writing to it raises, as the write would be lost."""

    _read: Callable[[Array], Any]
    _slots: Array

    @staticmethod
    def __new__(cls: Any, read: Callable[[Array], Any], slots: Array) -> Any:
        none = read(slots[:0])
        column = torch.Tensor._make_wrapper_subclass(
            cls, (len(slots), *none.shape[1:]), dtype=none.dtype, device=none.device
        )
        column._read, column._slots = read, slots
        return column

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options, name = options or {}, getattr(function, "__name__", "")
        if (function.__self__.__name__ if name == "__get__" else name) in _DESCRIPTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **options)
        in_place = name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__")) or options.get("inplace")
        written = [options.get("out"), arguments[0] if in_place and arguments else None]
        if any(
            isinstance(one, Column) for part in written for one in (part if isinstance(part, list | tuple) else [part])
        ):
            raise TypeError(
                "A TorchRLStorage cannot be changed in place: clone() the data, or extend the buffer with it"
            )
        if name == "__getitem__" and isinstance(column := arguments[0], Column):
            index = arguments[1][0] if isinstance(arguments[1], tuple) and len(arguments[1]) == 1 else arguments[1]
            if isinstance(index, slice):
                return Column(column._read, column._slots[index])
            if type(index) is int or (type(index) is torch.Tensor and index.dtype == torch.int64):
                slots = np.asarray(column._slots[index if isinstance(index, int) else index.cpu().numpy()])
                return column._read(slots.reshape(-1)).reshape(slots.shape + column.shape[1:])
        return function(*tree_map(_decoded, arguments), **tree_map(_decoded, options))

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return cls.__torch_function__(function, types, arguments, options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _decoded(self).__reduce_ex__(protocol)


def _decoded(value: Any) -> Any:
    return value._read(value._slots) if isinstance(value, Column) else value
