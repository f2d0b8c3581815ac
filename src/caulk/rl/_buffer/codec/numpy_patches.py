"""A patch: the runs of bytes in which a plane differs from its key."""

from __future__ import annotations

import numpy as np

from caulk.rl._fields import Array

_LONGEST_RUN, _FILL, _SKIP_SHIFT, _LONGEST_SKIP = 31, 32, 6, 1023  # the bits of an entry
_LONGEST_GAP = 2  # equal bytes inside a run; a new run would cost as much
_LEAST_FILL = 6  # copies of one byte that are worth entries of their own


def _spread(starts: Array, lengths: Array) -> Array:
    """Every position in these runs."""
    ends = np.cumsum(lengths)
    positions: Array = np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1] if len(ends) else 0)
    return positions


def _runs(plane: Array, changed: Array) -> tuple[Array, Array, Array]:
    """The runs of changed bytes: the start and the length of each, and whether it is all one byte."""
    breaks = np.flatnonzero(np.diff(changed) > _LONGEST_GAP + 1)
    starts = changed[np.append(0, breaks + 1)]
    positions = _spread(starts, changed[np.append(breaks, -1)] + 1 - starts)
    after_skip = np.append(True, np.diff(positions) > 1)
    stretches = np.flatnonzero(after_skip | np.append(True, np.diff(plane[positions]) != 0))
    fills = np.diff(stretches, append=len(positions)) >= _LEAST_FILL
    begins = after_skip[stretches] | fills | np.append(False, fills[:-1])
    return positions[stretches[begins]], np.diff(stretches[begins], append=len(positions)), fills[begins]


def make_patch(plane: bytes, key: bytes, limit: int) -> bytes | None:
    new = np.frombuffer(plane, np.uint8)
    changed = np.flatnonzero(new != np.frombuffer(key, np.uint8))
    if not len(changed):
        return bytes(4)
    starts, lengths, fills = _runs(new, changed)
    skips = starts - np.append(0, (starts + lengths)[:-1])
    # A long skip takes empty entries before its run, and a long run takes several entries.
    empty = np.maximum(skips - 1, 0) // _LONGEST_SKIP
    counts = empty + (lengths + _LONGEST_RUN - 1) // _LONGEST_RUN
    run, piece = np.repeat(np.arange(len(counts)), counts), _spread(-empty, counts)
    skip = np.where(piece < 0, _LONGEST_SKIP, (skips - empty * _LONGEST_SKIP)[run] * (piece == 0))
    length = np.minimum(lengths[run] - piece * _LONGEST_RUN, _LONGEST_RUN) * (piece >= 0)
    fill = fills[run] & (piece >= 0)
    entries = (skip << _SKIP_SHIFT | fill * _FILL | length).astype("<u2")
    stored = new[_spread(starts[run] + piece * _LONGEST_RUN, np.where(fill, 1, length))]
    patch = len(entries).to_bytes(4, "little") + entries.tobytes() + stored.tobytes()
    return patch if len(patch) <= limit else None


def apply_patch(patch: bytes, key: Array) -> Array:
    count = int.from_bytes(patch[:4], "little")
    entries = np.frombuffer(patch, "<u2", count, 4).astype(np.intp)
    lengths, fills = entries & _LONGEST_RUN, (entries & _FILL) > 0
    copies = np.repeat(np.where(fills, lengths, 1), np.where(fills, 1, lengths))
    values = np.repeat(np.frombuffer(patch, np.uint8)[4 + 2 * count :], copies)
    plane = key.copy()
    plane[np.repeat(np.cumsum(entries >> _SKIP_SHIFT), lengths) + np.arange(len(values))] = values
    return plane
