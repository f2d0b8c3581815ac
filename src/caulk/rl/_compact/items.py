"""Turns a transition into one short `bytes`, with its large arrays packed apart, and back.

A record has two u16, the number of its form and how many addresses follow. Then come the addresses, as u64 with the
number of their Cells in the top byte, and a pickle of the small values. A form is the nesting, types and shapes.
"""

from __future__ import annotations

import pickle
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

import lz4.block
import numpy as np

from caulk.rl._compact.cells import LEAST_PACKED, Cells
from caulk.rl._fields import Array
from caulk.rl._frameworks import to_array, to_tensor

_HEAD = struct.Struct("<HH")
_MOST_FORMS = 1024  # any further form is kept in its record, under this number
_MOST_CELLS = 16  # shapes that are packed. An array of any further shape is compressed by itself.
_MOST_ADDRESSES = 65535
_CELLS_SHIFT = 56
_ADDRESS_MASK = (1 << _CELLS_SHIFT) - 1
_PYTHON_VALUES = frozenset([bool, int, float, complex, str, bytes, type(None)])
_SMALL, _COMPRESSED = -1, -2  # where an array is, if not in the Cells of that number

Form = tuple[Any, ...]


def _refuse_write(*arguments: Any, **options: Any) -> NoReturn:
    raise TypeError(
        "This is a copy of what a CompactDeque holds, so a change to it would be lost. Change a copy of your own, and "
        "assign that to the deque's item."
    )


class ReadOnlyList(list[Any]):
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse_write
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_write

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[Any, Any]):
    clear = pop = popitem = setdefault = update = __setitem__ = __delitem__ = __ior__ = _refuse_write

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Items:
    """The caller holds a lock."""

    def __init__(self, capacity: int | None) -> None:
        self._capacity = capacity
        self._forms: list[Form] = []
        self._numbers: dict[Form, int] = {}
        self._kinds: list[tuple[Any, ...]] = []  # of each Cells: the shape, the dtype and the key in a dict
        self._cells: list[Cells] = []

    @property
    def nbytes(self) -> int:
        return sum(cells.nbytes for cells in self._cells)

    def saved(self) -> tuple[Any, ...]:
        return list(self._forms), [(kind, cells.saved()) for kind, cells in zip(self._kinds, self._cells, strict=False)]

    def restore(self, forms: list[Form], packed: list[Any]) -> None:
        self._forms, self._numbers = list(forms), {form: number for number, form in enumerate(forms)}
        for kind, blocks in packed:
            self._cells[self._place_for(kind)].restore(blocks)

    def note_progress(self, items: int) -> None:
        for cells in self._cells:
            cells.note_progress(items)

    def pack(self, item: Any) -> bytes:
        addresses: list[int] = []
        values: list[Any] = []
        form = self._take_apart(item, None, addresses, values)
        number = self._numbers.get(form)
        if number is None and len(self._forms) < _MOST_FORMS:
            self._forms.append(form)
            number = self._numbers[form] = len(self._forms) - 1
        elif number is None:
            number, values = _MOST_FORMS, [form, *values]
        return struct.pack(f"<HH{len(addresses)}Q", number, len(addresses), *addresses) + pickle.dumps(tuple(values), 4)

    def _take_apart(self, value: Any, key: Any, addresses: list[int], values: list[Any]) -> Form:
        kind = type(value)
        if kind in _PYTHON_VALUES:
            values.append(value)
            return ("value",)
        if kind is np.ndarray and value.dtype.kind in "biufc":
            return "array", *self._store(value, key, addresses, values)
        if isinstance(value, np.number | np.bool_):
            values.append(value.tobytes())
            return "number", value.dtype
        if kind in (tuple, list, ReadOnlyList) or (isinstance(value, tuple) and _is_named(value)):
            forms = tuple([self._take_apart(part, key, addresses, values) for part in value])
            return ("list", forms) if isinstance(value, list) else ("tuple", forms, kind)
        if kind in (dict, ReadOnlyDict) and _PYTHON_VALUES.issuperset(map(type, value)):
            parts = ((str(name).removeprefix("next_"), part) for name, part in value.items())
            forms = tuple([self._take_apart(part, name, addresses, values) for name, part in parts])
            return "dict", forms, tuple(value), tuple(map(type, value))  # 1 and True are equal
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            if value.requires_grad:
                raise TypeError("A CompactDeque cannot keep a tensor's graph. Store tensor.detach() instead.")
            return "tensor", *self._store(to_array(value), key, addresses, values), str(value.device)
        advice = "np.asarray(it)" if hasattr(value, "__array__") else "its fields as a tuple or a named tuple"
        raise TypeError(
            f"A CompactDeque cannot keep this {kind.__name__} exactly. It takes numbers, text, None, and NumPy arrays "
            f"and torch tensors of numbers, in tuples, named tuples, lists and dicts. Store {advice}."
        )

    def _store(self, array: Array, key: Any, addresses: list[int], values: list[Any]) -> Form:
        """Keeps the order of its axes in memory too, since torch chooses its kernels by that."""
        axes = None
        if not array.flags.c_contiguous:
            order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
            array, axes = array.transpose(order), tuple(np.argsort(order).tolist())
        if array.nbytes < LEAST_PACKED:
            place = _SMALL
            values.append(array.tobytes())
        elif len(addresses) < _MOST_ADDRESSES and (place := self._place_for((array.shape, array.dtype, key))) >= 0:
            addresses.append(place << _CELLS_SHIFT | self._cells[place].put(array))
        else:
            place = _COMPRESSED
            values.append(lz4.block.compress(array.tobytes()))
        return place, array.shape, array.dtype, axes

    def _place_for(self, kind: tuple[Any, ...]) -> int:
        if kind in self._kinds:
            return self._kinds.index(kind)
        if len(self._kinds) == _MOST_CELLS:
            return _COMPRESSED
        self._cells[len(self._kinds) :] = [Cells(kind[0], kind[1], 1, self._capacity)]
        self._kinds.append(kind)
        return len(self._kinds) - 1

    def unpack(self, record: bytes, is_kept: bool) -> Any:
        """The item. While the deque keeps it, nothing in it can be changed."""
        number, count = _HEAD.unpack_from(record)
        addresses = iter(struct.unpack_from(f"<{count}Q", record, _HEAD.size))
        values = iter(pickle.loads(record[_HEAD.size + 8 * count :]))
        return self._build(next(values) if number == _MOST_FORMS else self._forms[number], addresses, values, is_kept)

    def _build(self, form: Form, addresses: Iterator[int], values: Iterator[Any], is_kept: bool) -> Any:
        what = form[0]
        if what == "value":
            return next(values)
        if what == "number":
            return np.frombuffer(next(values), form[1])[0]
        if what in ("array", "tensor"):
            place, shape, dtype, axes = form[1:5]
            if place >= 0:
                array = self._cells[place].read(np.array(next(addresses) & _ADDRESS_MASK, "<u8"))
            else:
                data = next(values) if place == _SMALL else lz4.block.decompress(next(values))
                array = np.frombuffer(data, dtype).reshape(shape).copy()
            if what == "tensor":
                tensor = to_tensor(array, None if form[5] == "cpu" else form[5])
                tensor = tensor if axes is None else tensor.permute(axes)
                return import_module("caulk.rl._adapters.torchrl_views").read_only(tensor) if is_kept else tensor
            array.flags.writeable = not is_kept
            return array if axes is None else array.transpose(axes)
        parts = [self._build(part, addresses, values, is_kept) for part in form[1]]
        if what == "tuple":
            return tuple.__new__(form[2], parts)
        if what == "list":
            return ReadOnlyList(parts) if is_kept else parts
        return (ReadOnlyDict if is_kept else dict)(zip(form[2], parts, strict=True))

    def keep_only(self, records: Iterable[bytes], replace: Callable[[list[bytes]], None]) -> None:
        """Frees what none of these records has. If their addresses change, `replace` gets the new records."""
        if not self._cells:
            return
        records = list(records)
        ends = [_HEAD.size + 8 * (record[2] | record[3] << 8) for record in records]
        joined = b"".join([record[_HEAD.size : end] for record, end in zip(records, ends, strict=True)])
        addresses = np.frombuffer(joined, "<u8").copy()

        def move(places: Array, number: int, moved: Array) -> None:
            addresses[places] = moved | np.uint64(number << _CELLS_SHIFT)
            data, at, changed = addresses.tobytes(), 0, []
            for record, end in zip(records, ends, strict=True):
                changed.append(record[: _HEAD.size] + data[at : at + end - _HEAD.size] + record[end:])
                at += end - _HEAD.size
            replace(changed)

        for number, cells in enumerate(self._cells):
            places = np.flatnonzero(addresses >> np.uint64(_CELLS_SHIFT) == number)
            cells.keep_only(addresses[places] & np.uint64(_ADDRESS_MASK), partial(move, places, number))


def _is_named(value: tuple[Any, ...]) -> bool:
    return hasattr(value, "_fields") and not getattr(value, "__dict__", None)
