"""A collector's storage. A track has a row for each step of a batch, and is made once, on the storing device."""

from __future__ import annotations

import functools
from importlib import import_module
from typing import Any

import numpy as np

from caulk.rl._acting import mover
from caulk.rl._frameworks import jax_device, to_array, to_numpy, to_tensor
from caulk.rl._trees import each, is_tree


class Track:
    """In NumPy. A tensor on the CPU is made from the same memory, since NumPy writes rows much sooner."""

    def __init__(self, steps: int, example: Any, output: str) -> None:
        row = to_array(example)
        if row.dtype.hasobject:
            raise TypeError(f"A collector stores arrays of numbers, not {type(example).__name__}")
        self._rows, self._output = np.zeros((steps, *row.shape), row.dtype), output

    def __setitem__(self, step: int, value: Any) -> None:
        self._rows[step] = value if type(value) is np.ndarray else to_array(value)

    def sink_for(self, example: Any) -> Any:
        """What to assign rows like this one to: if they need no conversion, the array itself."""
        return self._rows if type(self) is Track and type(example) is np.ndarray else self

    def read(self, copy: bool) -> Any:
        if self._output == "jax":  # whose arrays must not change
            return import_module("jax").device_put(to_numpy(self._rows.copy()), jax_device("cpu"))
        rows = self._rows.copy() if copy else self._rows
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
        self._store[step].copy_(self._tensor(value))

    def read(self, copy: bool) -> Any:
        return self._store.clone() if copy else self._store


class JaxTrack(Track):
    def __init__(self, steps: int, example: Any, device: Any) -> None:
        self._move = mover("jax", device)
        row = self._move(example)
        self._store = import_module("jax.numpy").zeros((steps, *row.shape), row.dtype, device=jax_device(device))

    def __setitem__(self, step: int, value: Any) -> None:
        self._store = _set_row()(self._store, step, self._move(value))

    def read(self, copy: bool) -> Any:
        return self._store.copy() if copy else self._store


@functools.cache
def _set_row() -> Any:
    """The rows are donated, so they are written in place."""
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
    if output == "torch" and import_module("torch").device(device or "cpu").type != "cpu":
        return TorchTrack(steps, example, device)
    if output == "jax" and device is not None:
        return JaxTrack(steps, example, device)
    return Track(steps, example, output)
