"""A TorchRL storage, on a store."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase, is_leaf_nontensor
from torchrl.data import LazyStackStorage

from caulk.rl._adapters.torchrl_views import Column, read_only
from caulk.rl._adapters.torchrl_writers import follow
from caulk.rl._buffer import checkpoint, transitions
from caulk.rl._buffer.blocks import CHUNK
from caulk.rl._buffer.pickling import Pickled
from caulk.rl._buffer.store import Folder, Store
from caulk.rl._fields import Array, Field, Path, field_of, name_of, whole_number
from caulk.rl._frameworks import to_array, to_tensor
from caulk.rl._signals import holding_if_free

_KIND, _FILE, _ROOT = "TorchRLStorage", "storage.caulk", "data"


def _paths(field: Field) -> tuple[Path, ...]:
    return (field.path, (_ROOT, "next", *field.path[1:]))[: field.parts]


class TorchRLStorage(LazyStackStorage):  # type: ignore[misc]  # TorchRL picks the collate function by the base class
    """A compact storage for TorchRL.

    Pass it as a replay buffer's `storage`. It takes TensorDicts or tensors, and gives batches on `device`.

    An entry and its twin under "next" are stored together. `max_bytes` and `spill_dir` are as for ReplayBuffer.
    """

    def __init__(
        self, max_size: int, *, max_bytes: int | str | None = None, spill_dir: Folder = None, device: Any = "cpu"
    ) -> None:
        self._store = Store([], whole_number("max_size", max_size), 1, max_bytes, spill_dir)
        self._item_shape: list[int] = []  # an item's own batch size, as for a whole trajectory
        super().__init__(self._store.rows, device=torch.device(device))

    def __len__(self) -> int:
        return self._store.filled

    def __repr__(self) -> str:
        return f"<TorchRLStorage: {len(self):,} of {self.max_size:,} items in {self.nbytes:,} bytes>"

    @property
    def nbytes(self) -> int:
        """The memory in use now. What has spilled is not counted."""
        return self._store.nbytes

    @property
    def _position(self) -> int:
        """Where the next item goes."""
        return self._store.steps % self._store.rows

    def _max_size_along_dim0(self, **data: Any) -> int:
        """The capacity. A writer asks for it just before it moves its cursor, so the cursor is put right here."""
        follow(self)
        return int(super()._max_size_along_dim0(**data))

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        try:
            self._append(cursor, data)
            self._changed()
        except BaseException:  # a signal handler's too, which may have come in the call above
            self._changed()
            raise

    def _append(self, cursor: Any, data: Any) -> None:
        places = np.arange(*cursor.indices(self.max_size)) if isinstance(cursor, slice) else to_array(cursor)
        if not np.array_equal(places.ravel(), (self._store.steps + np.arange(places.size)) % self.max_size):
            raise ValueError(
                "A TorchRLStorage is written in order, and what it holds cannot be replaced. "
                "Use add() or extend() with a round-robin writer, or else a LazyTensorStorage."
            )
        if isinstance(data, list) and places.ndim:
            data = torch.stack(data)
        leaves = _leaves(data)
        if not places.ndim:
            leaves = {path: array[None] for path, array in leaves.items()}
        store, item_shape = self._store, self._item_shape
        if not store.steps:
            store = Store(_fields(leaves), store.rows, 1, store.max_bytes, store.spill_dir)
            item_shape = list(data.batch_size[places.ndim :]) if isinstance(data, TensorDictBase) else []
        transitions.check_keys(leaves, [path for field in store.fields for path in _paths(field)])
        columns = [
            tuple([transitions.conform(field, path, leaves[path], (places.size,)) for path in _paths(field)])
            for field in store.fields
        ]
        if places.size == 1:
            store.add(columns)
        elif places.size:
            store.extend([tuple(part[:, None] for part in parts) for parts in columns], places.size)
        if store is not self._store:
            self._use(store, item_shape)

    def _use(self, store: Store, item_shape: list[int]) -> None:
        old = self._store
        self.__dict__.update(_store=store, _item_shape=item_shape)
        del old  # only now, since closing its file runs Python code

    def _changed(self) -> None:
        follow(self)
        self._tell_samplers()

    def _tell_samplers(self) -> None:
        if hasattr(self, "_bump_mutation_revision"):
            self._bump_mutation_revision()
        cursor = (self._store.steps - 1) % self.max_size if len(self) else None
        getattr(self, "_set_last_cursor", functools.partial(setattr, self, "_last_cursor"))(cursor)

    def get(self, index: Any) -> Any:
        if isinstance(index, tuple) and len(index) == 1:
            [index] = index
        store = self._store
        if isinstance(index, slice) or index is Ellipsis:
            slots = np.arange(len(self))[index]
            leaves = {
                path: Column(functools.partial(_read, store, number, part, self.device), slots)
                for number, field in enumerate(store.fields)
                for part, path in enumerate(_paths(field))
            }
            return self._tree(leaves, slots.shape)
        slots = self._slots(index)
        leaves = {}
        for number, field in enumerate(store.fields):
            for path, array in zip(_paths(field), store.read(number, slots.reshape(-1)), strict=True):
                leaves[path] = to_tensor(array.reshape(slots.shape + field.shape), self.device)
        if not slots.ndim:  # a tensor storage gives a view for this too
            leaves = {path: read_only(tensor) for path, tensor in leaves.items()}
        return self._tree(leaves, slots.shape)

    def _slots(self, index: Any) -> Array:
        slots = to_array(index)
        if slots.dtype.kind == "b" and slots.shape == (len(self),):
            return np.flatnonzero(slots)
        if isinstance(index, tuple) or (slots.size and slots.dtype.kind not in "iu"):
            raise IndexError("A TorchRLStorage has one dimension: index it with whole numbers, a mask or a slice")
        if slots.size and not -len(self) <= slots.min() <= slots.max() < len(self):
            raise IndexError(f"An index is out of range for a storage that holds {len(self)} items")
        return np.asarray(slots.astype(np.int64) % max(len(self), 1))

    def _tree(self, leaves: dict[Path, Any], shape: tuple[int, ...]) -> Any:
        tree = transitions.unflatten(leaves.items()).get(_ROOT, {})
        return TensorDict(tree, [*shape, *self._item_shape], device=self.device) if isinstance(tree, dict) else tree

    def contains(self, item: Any) -> Any:
        return (item >= -len(self)) & (item < len(self))

    def _content_devices(self) -> Any:
        return {self.device}

    def _fork_safe(self) -> bool:
        return not self._store.blocks.file

    def _empty(self) -> None:
        old = self._store
        self._store = Store([], old.rows, 1, old.max_bytes, old.spill_dir)
        self._changed()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "_store": Pickled(state["_store"].snapshot())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if hasattr(LazyStackStorage, "__setstate__"):
            super().__setstate__(state)
        else:
            self.__dict__.update(state)
        self._tell_samplers()  # it may have been saved between a write and that

    def _serialized(self) -> Any:
        return checkpoint.serialize(self._store.snapshot(lambda: {"item_shape": self._item_shape}), _KIND)

    def _take(self, store: Store, state: dict[str, Any]) -> None:
        if store.rows != self.max_size:
            raise ValueError(f"The checkpoint is of a storage with max_size={store.rows}: make this one the same size")
        store.max_bytes = self._store.max_bytes
        self._use(store, state["item_shape"])
        self._changed()

    def _budget(self) -> tuple[int, Folder]:
        return self._store.max_bytes or sys.maxsize, self._store.spill_dir

    def dumps(self, path: checkpoint.File) -> None:
        with holding_if_free(self._store.lock):
            checkpoint.save(os.path.join(path, _FILE), self._serialized())

    def loads(self, path: checkpoint.File) -> None:
        self._take(*checkpoint.load(os.path.join(path, _FILE), _KIND, *self._budget()))

    def state_dict(self) -> dict[str, Any]:
        """A packed copy, in memory. `dumps` needs none."""
        data = bytearray()
        with holding_if_free(self._store.lock):
            for chunk in self._serialized():
                data += chunk
        return {"checkpoint": torch.frombuffer(data, dtype=torch.uint8)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "checkpoint" not in state_dict:
            raise ValueError("That is the state of another kind of storage: load it there, and extend this one from it")
        data = to_array(state_dict["checkpoint"]).data
        loader = checkpoint.Loader("The state dict", _KIND, *self._budget(), len(data))
        for start in range(0, len(data), CHUNK):
            loader.feed(data[start : start + CHUNK])
        self._take(*loader.finish())


def _read(store: Store, number: int, part: int, device: Any, slots: Array) -> Any:
    return to_tensor(store.read(number, slots, part)[0], device)


def _leaves(data: Any) -> dict[Path, Array]:
    if isinstance(data, torch.Tensor):
        return {(_ROOT,): to_array(data)}
    if not isinstance(data, TensorDictBase):
        raise TypeError(f"A TorchRLStorage takes TensorDicts or tensors, not {type(data).__name__}: wrap it in one")
    leaves = {}
    for key, value in data.items(include_nested=True, leaves_only=True, is_leaf=is_leaf_nontensor):
        path = (_ROOT, key) if isinstance(key, str) else (_ROOT, *key)
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{name_of(path)} is not a tensor, and cannot be stored: leave it out with exclude()")
        leaves[path] = to_array(value)
    return leaves


def _fields(leaves: dict[Path, Array]) -> list[Field]:
    fields, twins = [], set()
    for path, array in sorted(leaves.items(), key=lambda leaf: leaf[0][1:2] == ("next",)):
        if path not in twins:
            twin = leaves.get(twin_path := (_ROOT, "next", *path[1:])) if path[1:2] != ("next",) else None
            is_pair = twin is not None and (twin.shape, twin.dtype) == (array.shape, array.dtype)
            twins |= {twin_path} if is_pair else set()
            fields.append(field_of(path, array.shape[1:], array.dtype, 2 if is_pair else 1))
    return fields


TorchRLStorage.__module__ = "caulk.rl"
