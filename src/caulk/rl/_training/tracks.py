"""A collector's storage. A track has a row for each step of a batch, and is made once, on the storing device."""

from __future__ import annotations

import functools
from importlib import import_module
from typing import Any

import numpy as np

from caulk.rl._frameworks import jax_device, to_array, to_numpy, to_tensor
from caulk.rl._training.acting import mover
from caulk.rl._trees import each, is_tree

_KINDS = "buifc"  # each holds the values of those before it


def _check_fit(shape: tuple[int, ...], kind: str, item_size: int, rows: Any, rows_kind: str) -> None:
    """Raises ValueError unless the value fits a row.

    Assigning would broadcast the value or cut it short. Floats may be rounded to the first one's width.
    """
    is_narrowed = rows_kind in "ui" and item_size > rows.dtype.itemsize
    if tuple(shape) != tuple(rows.shape[1:]) or _KINDS.find(kind) > _KINDS.find(rows_kind) or is_narrowed:
        raise ValueError(f"the first was {rows.dtype} {tuple(rows.shape[1:])}, and this one does not fit that")


def _kind_of(array: Any) -> str:
    """NumPy's letter for the dtype of a tensor or a JAX array, by the dtype's name."""
    name = str(array.dtype).removeprefix("torch.")
    return "f" if "float" in name else name[0]


class Track:
    """One value's rows, in NumPy.

    A tensor on the CPU is made from the same memory, since NumPy writes rows much sooner.
    """

    def __init__(self, steps: int, example: Any, output: str) -> None:
        row = to_array(example)
        if row.dtype.hasobject:
            raise TypeError(f"A collector stores arrays of numbers, not {type(example).__name__}")
        self.rows, self._output = np.zeros((steps, *row.shape), row.dtype), output

    def __setitem__(self, step: int, value: Any) -> None:
        rows, array = self.rows, value if type(value) is np.ndarray else to_array(value)
        if array.dtype is not rows.dtype or array.shape != rows.shape[1:]:
            _check_fit(array.shape, array.dtype.kind, array.dtype.itemsize, rows, rows.dtype.kind)
        rows[step] = array

    def read(self, copy: bool) -> Any:
        if self._output == "jax":  # whose arrays must not change
            return import_module("jax").device_put(to_numpy(self.rows.copy()), jax_device("cpu"))
        rows = self.rows.copy() if copy else self.rows
        return to_tensor(rows, aligned=False) if self._output == "torch" else to_numpy(rows)


class TorchTrack(Track):
    def __init__(self, steps: int, example: Any, device: Any) -> None:
        torch = self._torch = import_module("torch")
        self._from_host = mover("torch", "cpu")
        row = self._tensor(example)
        self._store = torch.zeros((steps, *row.shape), dtype=row.dtype, device=device)

    def _tensor(self, value: Any) -> Any:
        return value if isinstance(value, self._torch.Tensor) else self._from_host(value)

    def __setitem__(self, step: int, value: Any) -> None:
        row = self._tensor(value)
        _check_fit(row.shape, _kind_of(row), row.dtype.itemsize, self._store, _kind_of(self._store))
        self._store[step].copy_(row)

    def read(self, copy: bool) -> Any:
        return self._store.clone() if copy else self._store


class JaxTrack(Track):
    def __init__(self, steps: int, example: Any, device: Any) -> None:
        self._move = mover("jax", device)
        row = self._move(example)
        self._store = import_module("jax.numpy").zeros((steps, *row.shape), row.dtype, device=jax_device(device))

    def __setitem__(self, step: int, value: Any) -> None:
        row = self._move(value)
        _check_fit(row.shape, _kind_of(row), row.dtype.itemsize, self._store, _kind_of(self._store))
        self._store = _set_row()(self._store, step, row)

    def read(self, copy: bool) -> Any:
        return self._store.copy() if copy else self._store


@functools.cache
def _set_row() -> Any:
    """A jitted function that sets one row. The rows are donated, so they are written in place."""
    return import_module("jax").jit(lambda rows, step, row: rows.at[step].set(row), donate_argnums=0)


class TreeTrack(Track):
    def __init__(self, tracks: Any) -> None:
        self._tracks = tracks

    def __setitem__(self, step: int, value: Any) -> None:
        each(lambda track, part: track.__setitem__(step, part), self._tracks, value)

    def read(self, copy: bool) -> Any:
        return each(lambda track: track.read(copy), self._tracks)


def track_for(example: Any, steps: int, output: str, device: Any) -> Track:
    if is_tree(example):
        return TreeTrack(each(lambda part: track_for(part, steps, output, device), example))
    if output == "torch" and device is not None and import_module("torch").device(device).type != "cpu":
        return TorchTrack(steps, example, device)
    if output == "jax" and device is not None:
        return JaxTrack(steps, example, device)
    return Track(steps, example, output)
