"""What a store keeps for each transition."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Path = tuple[str, ...]

# Bytes. Packing costs 22 a transition, which a value and its successor soon repay, and a lone value only if it shrinks.
_LEAST_PACKED = {2: 32, 1: 512}  # by `parts`
LARGEST_PACKED = 1 << 28
MOST_PLANES = 64
PAIR = 2  # the `parts` of a field that has an observation and the next one
USER_DEFINED = 2  # the `isbuiltin` of a dtype that another package adds to NumPy, such as bfloat16
ALIGNMENT = 64  # torch's and XLA's. Matrix products can round differently on memory that is aligned otherwise.


class Field(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    parts: int  # 1, or PAIR
    tail: int  # bytes in the last axes, where frames may be stacked; 0 if it is kept as a plain array

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def name(self) -> str:
        return name_of(self.path)


def name_of(path: Path) -> str:
    return path[0] + "".join(f"[{key!r}]" for key in path[1:])


def field_of(path: Path, shape: tuple[int, ...], dtype: npt.DTypeLike, parts: int = 1, plain: bool = False) -> Field:
    field = Field(path, tuple(map(int, shape)), np.dtype(dtype), parts, 0)
    if field.dtype.hasobject:
        raise TypeError(f"{field.name} holds Python objects, which cannot be stored: pass numbers or arrays of them")
    if plain or field.size < _LEAST_PACKED[parts]:
        return field
    if field.size > LARGEST_PACKED:
        raise ValueError(f"{field.name} takes {field.size:,} bytes a transition: split it into arrays of under 268 MB")
    tail = 1
    for length in reversed(field.shape):
        if tail > 1 and tail * length > MOST_PLANES // 2:
            break
        tail *= length
    return field._replace(tail=tail * field.dtype.itemsize)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """Checks an argument, and returns it as an int. A whole float will do: 1e6 is a common way to write a million."""
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number
