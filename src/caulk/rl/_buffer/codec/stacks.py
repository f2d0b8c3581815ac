"""Learns where the frames of a stack lie, by trying ways to cut an array. A wrong guess costs bytes, never data."""

from __future__ import annotations

import numpy as np

from caulk.rl._fields import MOST_PLANES, Array, Field

_MOST_FRAMES = 32
_LEAST_PLANE = 32  # bytes
_LEAST_MOVED = 0.4  # of the planes that changed. A stack of two has 0.5; strips of one picture have far less.
_MARGIN = 0.1  # by which more planes must beat fewer


class StackFinder:
    def __init__(self, field: Field) -> None:
        self._field = field
        self._trials = 0
        self._leading = dict.fromkeys(self._leading_counts(), 0.0)
        tail = field.tail // field.dtype.itemsize
        self._trailing = dict.fromkeys(self._divisors(tail) if field.tail < field.size else (), 0.0)

    def _divisors(self, length: int, times: int = 1) -> list[int]:
        most = min(_MOST_FRAMES, self._field.size // _LEAST_PLANE) // times
        return [times * count for count in range(2, most + 1) if length % count == 0]

    def _leading_counts(self) -> list[int]:
        counts, product = [], 1
        for length in self._field.shape:
            if product > 1 and product * length > _MOST_FRAMES:
                break
            counts += self._divisors(length, product)
            product *= length
        return counts

    def learn(self, before: Array, after: Array) -> bool:
        """Scores the ways to cut a stack, on one env's values at two steps in a row.

        Returns False if they are equal, and so show nothing.
        """
        old, new = (array.reshape(-1).view(np.uint8) for array in (before, after))
        if old.tobytes() == new.tobytes():
            return False
        self._trials += 1
        for count in self._leading:
            self._leading[count] += _moved(old.reshape(count, -1), new.reshape(count, -1))
        for count in self._trailing:
            piece = f"V{self._field.tail // count}"
            self._trailing[count] += _moved(old.view(piece).reshape(-1, count).T, new.view(piece).reshape(-1, count).T)
        return True

    def cut(self) -> tuple[int, int]:
        """The number of frames along the first axes, and along the last."""
        lead, trail = self._best(self._leading), self._best(self._trailing)
        size, planes = self._field.size, lead * trail
        fits = planes <= MOST_PLANES and size // planes >= _LEAST_PLANE and size // lead % self._field.tail == 0
        return lead, trail if fits else 1

    def _best(self, scores: dict[int, float]) -> int:
        best, to_beat = 1, _LEAST_MOVED * self._trials
        for count, score in sorted(scores.items()):
            if score > to_beat:
                best, to_beat = count, score + _MARGIN * self._trials
        return best


def _moved(before: Array, after: Array) -> float:
    """Of the planes that changed, the share that came from another place."""
    old = [plane.tobytes() for plane in before]
    changed = [new for plane, was in zip(after, old, strict=True) if (new := plane.tobytes()) != was]
    return sum(plane in old for plane in changed) / len(changed)
