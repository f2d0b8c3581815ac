"""What the C needs to know to add a routine step in one call. codec/append.c does that.

A step is routine if its values are arrays or numbers that fit their fields, and nothing else is due: no new block, no
forecast, no search for stacks, and no block to drop or to spill.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from caulk.rl._fields import USER_DEFINED, Array, Field

# A rule says what a field's values may be. The rules of a step are a byte for each field; the last stands for the rest.
EXACT = 0  # the field's dtype and shape, after an env axis
CAST = 1  # any real numbers, for a field of floats
NO_ENV_AXIS = 2
EITHER_BEFORE = 4  # the value is ignored: it is whether either of the two fields before was true in the step before
ALL_EXACT = bytes([EXACT])


class Layout(NamedTuple):
    kind: int  # the character of the dtype's kind; 0, which no value has, if it is swapped or not NumPy's own
    item_size: int
    shape: tuple[int, ...]  # with the env axis
    parts: int
    is_packed: bool


def layout_of(field: Field, n_envs: int) -> Layout:
    dtype = field.dtype
    kind = ord(dtype.kind) if dtype.isnative and dtype.isbuiltin != USER_DEFINED else 0
    return Layout(kind, dtype.itemsize, (n_envs, *field.shape), field.parts, bool(field.tail))


@functools.lru_cache(16)
def all_false(shape: int | tuple[int, ...]) -> Array:
    flags = np.zeros(shape, bool)
    flags.flags.writeable = False
    return flags
