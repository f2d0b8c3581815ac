"""Measures where this build of torch keeps a tensor's fields, so that the census can read them without calling torch.

It makes a few small CPU tensors and looks for their known values. It computes nothing and builds no graph, so torch
starts no thread pool, draws no random number and numbers its autograd nodes as it would have.
"""

from __future__ import annotations

import sys

from caulk.native import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# As in native/census/torch_layout.h.
_IMPL_WORDS, _STORAGE_WORDS, _INLINE_AXES, _TABLE_ROWS, _NAME_BYTES = 32, 10, 5, 256, 30
_AUTOGRAD_WORDS, _VIEW_WORDS = 10, 32
_CPU = 0  # in c10::DeviceType
_SHAPE, _STRIDES, _OFFSET, _ELEMENTS = (5, 7), (11, 13), 17, 211  # numbers that no other field has


def measure(torch: Any) -> dict[str, int]:
    """The numbers in `struct torch_layout`, in its order. Raises ValueError or LookupError if one is not found."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        leaf, gradient = (torch.empty(_ELEMENTS, dtype=torch.float64, device="cpu") for _ in range(2))
        view = gradient.as_strided(_SHAPE, _STRIDES, _OFFSET)
        words, storage = _words(view._cdata, _IMPL_WORDS), view.untyped_storage()
        stored = _words(storage._cdata, _STORAGE_WORDS)
        rank = words.index(_SHAPE[0]) - 1
        offset = words.index(_OFFSET, rank)
        dtype = 8 * (offset + 2)
        found = words[rank], words[rank + 1 + _INLINE_AXES], words[offset + 1], *_core.peek(view._cdata + dtype, 3)
        if found != (len(_SHAPE), _STRIDES[0], view.numel(), _number_of(torch.float64), 0, _CPU):
            raise ValueError("a TensorImpl has an unknown layout")

        storage_word = words.index(storage._cdata)
        autograd = storage_word + 1
        leaf.requires_grad = True
        meta = _words(leaf._cdata, _IMPL_WORDS)[autograd]
        without_gradient = _words(meta, _AUTOGRAD_WORDS)
        leaf.grad = gradient
        grad = _words(meta, _AUTOGRAD_WORDS).index(gradient._cdata)
        if without_gradient[grad + 1]:  # a leaf has no grad_fn
            raise ValueError("an AutogradMeta has an unknown layout")
        view_vtable, base = _view_fields(words[autograd], gradient._cdata)

        return {
            "impl": _words(id(view), 4).index(view._cdata),
            "storage": storage_word,
            "autograd": autograd,
            "rank": rank,
            "offset": offset,
            "end": offset + 3,
            "dtype": dtype,
            "device_type": dtype + 2,
            "device_index": dtype + 3,
            "data": stored.index(gradient.data_ptr()),
            "size": stored.index(storage.nbytes()),
            "grad": grad,
            "node_pointer_words": (torch._C._functions.AccumulateGrad.__basicsize__ - object.__basicsize__) // 8,
            "vtable": words[0],
            "undefined": without_gradient[grad],
            "view_vtable": view_vtable,
            "base": base,
        }


def _view_fields(meta: int, base: int) -> tuple[int, int]:
    """The vtable of a view's AutogradMeta, and its word for the base. In inference mode a view has none."""
    words = _words(meta, _VIEW_WORDS) if meta else []
    return (words[0], words.index(base)) if base in words else (0, 0)


def pack(fields: dict[str, int], torch: Any, memories: bytes = b"hc") -> bytes:
    """The bytes of a `struct torch_layout`.

    `memories` has a letter for each device type in turn: the host for the CPU, and then CUDA.
    """
    dtypes = [bytes(_NAME_BYTES + 2)] * _TABLE_ROWS
    for dtype in [value for value in vars(torch).values() if type(value) is torch.dtype]:
        name = repr(dtype).removeprefix("torch.").encode()[: _NAME_BYTES - 1].ljust(_NAME_BYTES, b"\0")
        dtypes[_number_of(dtype)] = name + bytes([_item_size(torch, dtype), dtype.is_floating_point])
    numbers = [number.to_bytes(8, sys.byteorder, signed=True) for number in fields.values()]
    return b"".join([*numbers, memories.ljust(_TABLE_ROWS, b"\0"), *dtypes])


def _words(address: int, count: int) -> list[int]:
    return memoryview(_core.peek(address, 8 * count)).cast("q").tolist()


def _number_of(dtype: Any) -> int:
    """A dtype's c10::ScalarType, which is the first field of its Python object."""
    return _core.peek(id(dtype) + object.__basicsize__, 1)[0]


def _item_size(torch: Any, dtype: Any) -> int:
    return int(dtype.itemsize if hasattr(dtype, "itemsize") else torch._utils._element_size(dtype))  # new in 2.1
