"""The governor's actions. Each watches its own figures, is wanted once they have grown, and learns whether it pays.

A floor is the level just after the action last ran. It does not follow a fall, so only a new high calls for it again.
"""

import sys
import time
from dataclasses import dataclass

from caulk.remedy import freezer, gauges

_LEAST_GAIN = 1e6
_WORTHWHILE_SHARE = 1 / 8  # of the growth that called for it; the rest may be a buffer that fills
_NEAR_SHARE = 1 / 4  # of the usual growth, near the limit
_SECONDS_A_BLOCK = 1.5e-7  # in a full collection, until one has been timed
_THAW_GAP = 300.0  # seconds


@dataclass
class Levels:
    resident: int = 0
    in_use: int = 0
    on_gpus: int = 0
    gpu_surplus: int = 0
    near_limit: bool = False
    gpu_near_limit: bool = False


class Action:
    name: str
    least_growth: float
    share_of_size: float  # the growth that calls for it in a large process
    most_patience = 8

    def __init__(self, levels: Levels) -> None:
        self.floor = Levels(**vars(levels))
        self.patience = 1  # doubles each time that it does not pay
        self.expected_seconds = 0.001
        self.last_gain = 0

    def growth(self, levels: Levels) -> int:
        raise NotImplementedError

    def run(self) -> int:
        """Returns the bytes that it gave back."""
        raise NotImplementedError

    def is_near(self, levels: Levels) -> bool:
        return levels.near_limit

    def is_wanted(self, levels: Levels) -> bool:
        usual = max(self.least_growth, self.share_of_size * levels.resident)
        return self.growth(levels) >= usual * self.patience * (_NEAR_SHARE if self.is_near(levels) else 1)

    def learn(self, growth: int, gain: int, levels: Levels) -> bool:
        """Returns whether it paid."""
        paid = gain >= max(_LEAST_GAIN, _WORTHWHILE_SHARE * growth)
        self.patience = 1 if paid else min(2 * self.patience, self.most_patience)
        self.floor, self.last_gain = Levels(**vars(levels)), gain
        return paid


class Collection(Action):
    """Of what was made since the start-up objects were frozen."""

    name, least_growth, share_of_size = "collect", 6e6, 0.02

    def growth(self, levels: Levels) -> int:
        floor = self.floor
        return max(levels.resident - floor.resident, levels.in_use - floor.in_use, levels.on_gpus - floor.on_gpus)

    def is_near(self, levels: Levels) -> bool:
        return levels.near_limit or levels.gpu_near_limit

    def run(self) -> int:
        resident, in_use, on_gpus = gauges.resident(), gauges.in_use(), gauges.on_gpus()
        freezer.collect_the_rest()
        freezer.freeze_survivors()
        # Under another allocator only the resident size moves.
        return max(resident - gauges.resident(), in_use - gauges.in_use(), 0) + max(on_gpus - gauges.on_gpus(), 0)


class FullCollection(Collection):
    """Of the frozen objects too, such as the first model of a sweep."""

    name, least_growth, share_of_size = "full-collect", 32e6, 0.15

    def __init__(self, levels: Levels) -> None:
        super().__init__(levels)
        self.expected_seconds = _SECONDS_A_BLOCK * sys.getallocatedblocks()
        self.last_run = time.monotonic()
        self._is_forked = gauges.is_forked()  # then it would copy the pages that it shares with its parent

    def is_wanted(self, levels: Levels) -> bool:
        overdue = not self._is_forked and time.monotonic() - self.last_run > _THAW_GAP * self.patience
        return freezer.is_frozen() and (overdue or super().is_wanted(levels))

    def run(self) -> int:
        self.last_run = time.monotonic()
        freezer.thaw()
        return super().run()


class Trim(Action):
    name, least_growth, share_of_size = "trim", 10e6, 0.03

    def __init__(self, levels: Levels, collection: Collection) -> None:
        super().__init__(levels)
        self._collection, self._previous = collection, levels.resident

    def growth(self, levels: Levels) -> int:
        """Without the room that a collection has just made, which the next garbage will use."""
        return levels.resident - self.floor.resident - self._collection.last_gain

    def is_wanted(self, levels: Levels) -> bool:
        jump, self._previous = levels.resident - self._previous, levels.resident
        # What comes back all at once is the room that an update works in, and a trim only makes it fault again.
        if self.last_gain >= _LEAST_GAIN and 0.75 * self.last_gain < jump < 1.25 * self.last_gain:
            self.learn(0, 0, levels)
        return super().is_wanted(levels)

    def run(self) -> int:
        before = gauges.resident()
        gauges.malloc_trim(0)
        self._previous = gauges.resident()
        return max(before - self._previous, 0)


class GpuRelease(Action):
    """torch's cache. JAX has no such call."""

    name, least_growth, share_of_size = "gpu-release", 256e6, 0
    most_patience = 1024  # each release stalls the device

    def __init__(self, levels: Levels) -> None:
        super().__init__(levels)
        self._surplus_before = 0

    def growth(self, levels: Levels) -> int:
        return levels.gpu_surplus - max(self.floor.gpu_surplus, 0)

    def is_near(self, levels: Levels) -> bool:
        return levels.gpu_near_limit

    def is_wanted(self, levels: Levels) -> bool:
        if self.last_gain and levels.gpu_surplus >= self._surplus_before - self.last_gain / 4:
            self.learn(0, 0, levels)  # by the next look the pool had taken it back
        self.last_gain = 0
        return super().is_wanted(levels)

    def run(self) -> int:
        before, self._surplus_before = gauges.gpu_pool(), gauges.gpu_surplus()
        gauges.release_gpu_cache()
        return max(before - gauges.gpu_pool(), 0)
