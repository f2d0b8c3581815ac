"""What code gets when it reaches for a Stable-Baselines3 buffer's observations, which exist only in packed form.

Reading works. What would have been a view is read-only, and any other write is refused.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from caulk.rl._fields import Array

if TYPE_CHECKING:
    from caulk.rl._adapters.sb3 import SB3ReplayBuffer

_BYTES_AT_ONCE = 1 << 24
_IN_PLACE = {"fill", "flat", "partition", "put", "setfield", "sort"}
_WRITES_TO_FIRST = {np.copyto, np.place, np.put, np.put_along_axis, np.putmask}


def refuse_write(name: str) -> NoReturn:
    raise TypeError(
        f"This replay buffer is packed, so its {name} cannot be changed like that. "
        "Put transitions in with add(), and empty it with reset()."
    )


class Observations(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array of (rows, envs, ...). A row that was never written reads as zeros."""

    def __init__(self, buffer: SB3ReplayBuffer, name: str, field: int) -> None:
        self._buffer, self._name, self._field = buffer, name, field
        store = buffer._store
        self.shape = (store.rows, store.n_envs, *store.fields[field].shape)
        self.dtype = store.fields[field].dtype
        self.ndim, self.size, self.itemsize = len(self.shape), math.prod(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize

    def __repr__(self) -> str:
        return f"<packed {self._name}: {self.dtype} {self.shape}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def _rows(self, rows: Array) -> Array:
        result = np.zeros((len(rows), *self.shape[1:]), self.dtype)
        self.copy_rows(rows, result)
        result.flags.writeable = False
        return result

    def copy_rows(self, rows: Array, into: Array) -> None:
        store, part = self._buffer._store, int(self._name == "next_observations")
        envs, written = np.arange(store.n_envs), np.flatnonzero(rows < store.filled)
        count = max(_BYTES_AT_ONCE * len(self) // max(self.nbytes, 1), 1)
        for start in range(0, len(written), count):
            places = written[start : start + count]
            into[places] = store.read(self._field, rows[places, None] * store.n_envs + envs, part)[0]
        if self._buffer.optimize_memory_usage and store.steps:  # the stock buffer keeps the newest next_obs here
            newest = (store.steps - 1) % store.rows * store.n_envs + envs
            into[rows == store.steps % store.rows] = store.read(self._field, newest, 1)[0]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        if isinstance(first, slice):
            return self._rows(np.arange(*first.indices(len(self))))[(slice(None), *rest)]
        rows = np.asarray(first)
        if rows.dtype.kind == "b" and rows.shape == self.shape[: rows.ndim] and rows.ndim:
            return self[(*rows.nonzero(), *rest)]
        if rows.dtype.kind not in "iu":
            return np.asarray(self)[index]
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"index is out of bounds for axis 0 with size {len(self)}")
        distinct, places = np.unique(rows.astype(np.int64) % len(self), return_inverse=True)
        return self._rows(distinct)[(places.reshape(rows.shape) if rows.ndim else 0, *rest)]

    def __setitem__(self, index: Any, value: Any) -> None:
        refuse_write(self._name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            refuse_write(self._name)
        return np.array(self[:], dtype) if copy else np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        _refuse_as_targets(options.get("out", ()))
        if method == "at":  # NumPy lets this one write to an array that is read-only
            _refuse_as_targets(inputs[:1])
        return getattr(ufunc, method)(*map(_source, inputs), **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in _WRITES_TO_FIRST:
            _refuse_as_targets(arguments[:1])
        return function._implementation(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if name in _IN_PLACE:
            refuse_write(self._name)
        return getattr(self[:], name)

    def __reduce__(self) -> Any:
        return np.array, (self[:],)


def _refuse_as_targets(values: tuple[Any, ...]) -> None:
    for value in values:
        if isinstance(value, Observations):
            refuse_write(value._name)


def _source(value: Any) -> Any:
    return value[:] if isinstance(value, Observations) else value


class ObservationDict(dict[str, Any]):
    """The observations of a Dict space, by key. It refuses changes, since it is made anew for each access."""

    def __init__(self, name: str, arrays: dict[str, Any]) -> None:
        super().__init__(arrays)
        self._name = name

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def __setitem__(self, key: str, value: Any) -> None:
        if self.get(key) is not value:  # it is at the end of `observations[key] *= 2`, on a plain array
            refuse_write(self._name)

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        refuse_write(self._name)

    __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse
