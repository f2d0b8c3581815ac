"""A quick way to send what most steps have: numbers, small arrays, and dicts of those. It is exact, types included.

Right after a switch between processes, pickle's way takes longer than the switch itself.
"""

from __future__ import annotations

import marshal
from collections.abc import Iterable
from typing import Any

import numpy as np

SCALARS = {np.dtype(code).type: code for code in "?bBhHiIlLqQefd"}
LARGE = 4096  # bytes from which an array is better copied straight into shared memory

_AS_THEY_ARE = frozenset([bool, int, float, str, type(None)])
_TYPES = {code: kind for kind, code in SCALARS.items()}
_DTYPES = {code: np.dtype(code) for code in _TYPES}


class _NotPlain(Exception):
    pass


def dumps(values: Iterable[Any]) -> bytes | None:
    """None if a value is of any other kind."""
    try:
        return marshal.dumps([value if type(value) in _AS_THEY_ARE else _flattened(value) for value in values])
    except (_NotPlain, RecursionError):
        return None


def loads(data: Any) -> list[Any]:
    """Reads from the start of a buffer, which may be longer."""
    return [value if type(value) in _AS_THEY_ARE else _restored(value) for value in marshal.loads(data)]


def _flattened(value: Any) -> Any:
    """An array becomes a tuple, and one of NumPy's numbers a list."""
    kind = type(value)
    if kind is np.ndarray:
        dtype: Any = value.dtype
        if dtype is _DTYPES.get(dtype.char) and value.nbytes < LARGE and (value.ndim < 2 or value.flags.c_contiguous):
            return dtype.char, value.shape, value.tobytes()
    elif kind is dict:
        if not value:
            return value
        if all(type(key) is str for key in value):
            return {key: part if type(part) in _AS_THEY_ARE else _flattened(part) for key, part in value.items()}
    elif kind in SCALARS:
        return [SCALARS[kind], float(value) if kind is np.float64 else value.item()]
    raise _NotPlain


def _restored(value: Any) -> Any:
    kind = type(value)
    if kind is tuple:
        return np.ndarray(value[1], _DTYPES[value[0]], bytearray(value[2]))
    if kind is list:
        return _TYPES[value[0]](value[1])
    return value and {key: part if type(part) in _AS_THEY_ARE else _restored(part) for key, part in value.items()}
