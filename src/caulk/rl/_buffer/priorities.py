"""Draws slots in proportion to their priorities."""

from __future__ import annotations

from operator import setitem

import numpy as np

from caulk.rl._fields import Array
from caulk.rl._signals import Write

_WIDTH = 32  # of a node. A wide tree has few levels, and so takes few NumPy calls.
_NODES_AT_ONCE = 256
_CHILDREN = np.arange(_WIDTH)


def tree_bytes(slots: int) -> int:
    return 8 * (slots // (_WIDTH - 1) + 8)


class PriorityTree:
    """Sums over an array that the store owns. Each is worked out afresh from its children, so none drifts."""

    def __init__(self, leaves: Array) -> None:
        self._levels = [leaves]
        while len(self._levels) == 1 or len(self._levels[-1]) > 1:
            self._levels.append(np.zeros(-(-len(self._levels[-1]) // _WIDTH)))
        self._summed = 0
        self._stale: list[Array] = []  # slots whose leaves were set, and are not summed yet

    def _children(self, level: int, nodes: Array) -> Array:
        below, places = self._levels[level - 1], nodes[:, None] * _WIDTH + _CHILDREN
        return np.where(places < len(below), below.take(places, mode="clip"), 0.0)

    def _sum_up(self, nodes: Array) -> None:
        for level in range(1, len(self._levels)):
            self._levels[level][nodes] = self._children(level, nodes).sum(axis=1)
            nodes = np.unique(nodes // _WIDTH) if len(nodes) > _WIDTH else nodes // _WIDTH

    def catch_up(self, written: int) -> None:
        """Takes in the leaves that were set or written since the last call. `written` counts all the ring's writes."""
        for changed in self._stale:
            self._sum_up(changed // _WIDTH)
        self._stale = []
        slots = len(self._levels[0])
        start = max(self._summed, written - slots)
        while start < written:
            first = start % slots
            count = min(written - start, slots - first, _NODES_AT_ONCE * _WIDTH)
            self._sum_up(np.arange(first // _WIDTH, (first + count - 1) // _WIDTH + 1))
            start += count
        self._summed = written

    def setting(self, slots: Array, values: Array) -> list[Write]:
        """The writes that set these leaves. `catch_up` must follow before a draw."""
        return [(setitem, self._levels[0], slots, values), (setattr, self, "_stale", [*self._stale, slots])]

    def draw(self, shares: Array) -> tuple[Array, Array]:
        """For each number from 0 to 1, the slot that lies that far through the total, and its leaf."""
        total = self._levels[-1][0]
        if not total > 0:
            raise ValueError("Every priority is 0, so nothing can be drawn: add a small constant to the priorities")
        left, nodes, rows = shares * total, np.zeros(len(shares), np.int64), np.arange(len(shares))
        for level in range(len(self._levels) - 1, 0, -1):
            sums = self._children(level, nodes).cumsum(axis=1)
            left = np.minimum(left, np.nextafter(sums[:, -1], 0))  # rounding must not lead to an empty child
            child = (sums <= left[:, None]).sum(axis=1)
            left -= np.where(child > 0, sums[rows, child - 1], 0)
            nodes = nodes * _WIDTH + child
        return nodes, self._levels[0][nodes]
