"""The governor's actions. Each watches its own figures, is wanted once they have grown, and learns whether it pays.

A floor is the level just after the action last ran. It does not follow a fall, so only a new high calls for it again.
"""

import sys
import time
from dataclasses import replace

from caulk.remedy import gauges
from caulk.remedy.gauges import Levels
from caulk.remedy.governor import freezer

_LEAST_GAIN = 1e6
_WORTHWHILE_SHARE = 1 / 8  # of the growth that called for it; the rest may be a buffer that fills
_NEAR_SHARE = 1 / 4  # of the usual growth, near the limit
_SECONDS_A_BLOCK = 1.5e-7  # in a full collection, until one has been timed
_THAW_GAP = 300.0  # seconds
_UNDONE_SHARE = 1 / 2  # of a trim's gain: a larger jump in resident size between two looks has undone it
_NEW_HEAP_SHARE = 1 / 8  # of such a jump: if the heap has grown by less, the same pages have come back
_URGENT_SHARE, _MOST_URGENT_SHARE = 1 / 8, 1 / 2  # of the room on a GPU, which garbage may take whatever the budget
_LEAST_URGENT_GROWTH = 64e6
_STILL_FREE_SHARE = 1 / 4  # of a GPU release's gain: if no more is free at the next look, the pool has taken it back


class Action:
    name: str
    least_growth: float
    share_of_size: float  # the growth that calls for it in a large process
    most_patience = 8

    def __init__(self, levels: Levels) -> None:
        self.before = self.floor = replace(levels)
        self.patience = 1  # doubles each time that it does not pay
        self.expected_seconds = 0.001
        self.last_gain = 0

    def growth(self, levels: Levels) -> int:
        raise NotImplementedError

    def act(self) -> None:
        raise NotImplementedError

    def gain(self, before: Levels, after: Levels) -> int:
        raise NotImplementedError

    def read(self, levels: Levels) -> Levels:
        return levels.read_all()

    def is_near(self, levels: Levels) -> bool:
        return levels.near_limit

    def is_urgent(self, levels: Levels) -> bool:
        """Whether it cannot wait for the budget."""
        return False

    def is_wanted(self, levels: Levels) -> bool:
        usual = max(self.least_growth, self.share_of_size * levels.resident)
        return self.growth(levels) >= usual * self.patience * (_NEAR_SHARE if self.is_near(levels) else 1)

    def run(self, levels: Levels) -> tuple[bool, int]:
        """Brings `levels` up to date. Returns whether it paid, and the bytes that it gave back."""
        self.before = replace(self.read(levels))
        growth = self.growth(levels)
        self.act()
        gain = max(self.gain(self.before, self.read(levels)), 0)
        if gain < max(_LEAST_GAIN, _WORTHWHILE_SHARE * growth):
            self.back_off(levels)
            return False, gain
        self.floor, self.patience, self.last_gain = replace(levels), 1, gain
        return True, gain

    def back_off(self, levels: Levels) -> None:
        self.floor, self.patience, self.last_gain = replace(levels), min(2 * self.patience, self.most_patience), 0


def _rises(low: Levels, high: Levels) -> tuple[int, int]:
    """How much memory in use has risen, on the host and on the GPUs.

    Under another allocator than glibc's, only the resident size moves.
    """
    in_use = high.in_malloc + high.in_objects - low.in_malloc - low.in_objects
    return max(high.resident - low.resident, in_use, 0), max(high.on_gpus - low.on_gpus, 0)


class Collection(Action):
    """Collects the garbage among what was made since the start-up objects were frozen."""

    name, least_growth, share_of_size = "collect", 6e6, 0.02

    def growth(self, levels: Levels) -> int:
        holes = max(levels.heap - levels.in_malloc - self.floor.heap + self.floor.in_malloc, 0)  # for a trim
        return sum(_rises(self.floor, replace(levels, resident=levels.resident - holes)))

    def act(self) -> None:
        freezer.collect_the_rest()

    def gain(self, before: Levels, after: Levels) -> int:
        return sum(_rises(after, before))

    def is_near(self, levels: Levels) -> bool:
        return levels.near_limit or levels.gpu_near_limit

    def is_urgent(self, levels: Levels) -> bool:
        """A GPU can fill in a second, and torch collects nothing before it raises its error."""
        growth = levels.on_gpus - self.floor.on_gpus
        if levels.gpu_room is None or growth < _LEAST_URGENT_GROWTH:
            return False
        return growth >= min(_URGENT_SHARE * self.patience, _MOST_URGENT_SHARE) * (levels.gpu_room + growth)


class Trim(Action):
    name, least_growth, share_of_size = "trim", 10e6, 0.03

    def __init__(self, levels: Levels, collection: Collection) -> None:
        super().__init__(levels)
        self._collection, self._previous = collection, levels.resident

    def growth(self, levels: Levels) -> int:
        """The rise in resident size, less the room that a collection has just made, which the next garbage will use."""
        return levels.resident - self.floor.resident - self._collection.last_gain

    def act(self) -> None:
        gauges.malloc_trim(0)

    def read(self, levels: Levels) -> Levels:
        levels.resident = self._previous = gauges.resident()
        return levels

    def gain(self, before: Levels, after: Levels) -> int:
        return before.resident - after.resident

    def is_wanted(self, levels: Levels) -> bool:
        """Whether the resident size has grown enough, after backing off if the last trim was undone at once.

        What comes back at once, with no growth of the heap, is the room that an update works in. A trim would only
        make it fault again.
        """
        jump, self._previous = levels.resident - self._previous, levels.resident
        if jump > _UNDONE_SHARE * self.last_gain > 0:
            levels.read_allocators()
            if levels.heap - self.before.heap < _NEW_HEAP_SHARE * jump:
                self.back_off(levels)
        return super().is_wanted(levels)


class FullCollection(Collection):
    """Collects among the frozen objects too, such as the first model of a sweep."""

    name, least_growth, share_of_size = "full-collect", 32e6, 0.15

    def __init__(self, levels: Levels, collection: Collection) -> None:
        super().__init__(levels)
        self.expected_seconds = _SECONDS_A_BLOCK * sys.getallocatedblocks()
        self.last_run = time.monotonic()
        self._collection = collection

    def growth(self, levels: Levels) -> int:
        """The growth that the quick collections have left."""
        return min(super().growth(self._collection.floor), super().growth(levels))

    def act(self) -> None:
        self.last_run = time.monotonic()
        freezer.thaw()
        super().act()
        freezer.freeze()

    def is_urgent(self, levels: Levels) -> bool:
        return False

    def is_wanted(self, levels: Levels) -> bool:
        overdue = time.monotonic() - self.last_run > _THAW_GAP * self.patience
        return freezer.is_frozen() and (overdue or super().is_wanted(levels))


class GpuRelease(Action):
    """Empties torch's GPU cache. JAX has no such call."""

    name, least_growth, share_of_size = "gpu-release", 256e6, 0
    most_patience = 1024  # each release stalls the device

    def growth(self, levels: Levels) -> int:
        """The pool's growth beyond what its tensors have ever needed at once: the rest would be taken straight back."""
        return levels.gpu_pool - levels.gpu_peak - max(self.floor.gpu_pool - self.floor.gpu_peak, 0)

    def act(self) -> None:
        gauges.release_gpu_cache()

    def gain(self, before: Levels, after: Levels) -> int:
        return before.gpu_pool - after.gpu_pool

    def is_near(self, levels: Levels) -> bool:
        return levels.gpu_near_limit

    def is_wanted(self, levels: Levels) -> bool:
        if self.last_gain:
            levels.read_allocators()
            if levels.gpu_pool >= self.before.gpu_pool - _STILL_FREE_SHARE * self.last_gain:
                self.back_off(levels)
            self.last_gain = 0
        return super().is_wanted(levels)
