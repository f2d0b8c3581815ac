"""What a scenario's program has in memory after each step. Every function takes an array of steps of the whole run."""

from dataclasses import dataclass

import numpy as np
from scenarios import ARRAY, DICT, LIST, NATIVE, ROLLOUT

ARRAY_OVERHEAD = 144  # bytes of an ndarray, beside its data


@dataclass(frozen=True)
class Part:
    """The items from one line of the program."""

    name: str  # as in Script.line_of
    variable: str | None  # None if only C code has them
    container: str | None  # None if the variable is one array
    item_bytes: int
    items: np.ndarray
    is_global: bool = False
    capacity: int = 0
    is_in_heap: bool = True  # and not in a mapping of its own

    @property
    def bytes(self):
        return self.items * (self.item_bytes + (ARRAY_OVERHEAD if self.container else 0))


def trial_and_step(scenario, steps):
    """The trial that each step is in, and how many steps that has done. A trial's last step is still in it."""
    trial = np.maximum(steps - 1, 0) // scenario.trial_steps
    return trial, steps - trial * scenario.trial_steps


def parts_at(scenario, steps):
    trial, step = trial_and_step(scenario, steps)
    parts = []
    if tooth := scenario.sawtooth:
        ends = np.array([0, *scenario.round_ends()])
        began = ends[np.searchsorted(ends, step, side="right") - 1]
        parts.append(Part("sawtooth", "rollout", "list", tooth.item_bytes, step // tooth.every - began // tooth.every))
    if leak := scenario.leak:
        items = leak.items_after(step) * (leak.trial is None or trial == leak.trial)
        if leak.outlives_trial:
            earlier = trial if leak.trial is None else trial > leak.trial
            items = items + earlier * leak.items_after(scenario.trial_steps)
        container = {LIST: "list", ROLLOUT: "list", DICT: "dict", NATIVE: None}[leak.where]
        parts.append(Part("leak", leak.variable, container, leak.item_bytes, items, leak.is_global))
    if filling := scenario.filling:
        items, is_array = np.minimum(step // filling.every, filling.capacity), filling.where == ARRAY
        container = None if is_array else "collections.deque"
        parts.append(
            Part("filling", "replay", container, filling.item_bytes, items, False, filling.capacity, not is_array)
        )
    if warm_up := scenario.warm_up:
        items = (warm_up.bytes // warm_up.item_bytes * (1 - np.exp(-steps / warm_up.steps))).astype(int)
        holder = ("kernels", "dict") if warm_up.is_held else (None, None)
        parts.append(Part("warm-up", *holder, warm_up.item_bytes, items, is_global=True))
    for number, jump in enumerate(scenario.jumps):
        variable, items = f"weights_{number}" if jump.is_held else None, (steps >= jump.step).astype(int)
        parts.append(Part(f"jump {number}", variable, None, jump.bytes, items, is_global=True, is_in_heap=False))
    return parts


def young_shares(scenario, steps, before):
    """For each part, the share of it at `steps` that was allocated since the steps `before`."""
    is_new_trial = trial_and_step(scenario, steps)[0] != trial_and_step(scenario, before)[0]
    shares = []
    for now, then in zip(parts_at(scenario, steps), parts_at(scenario, before), strict=True):
        if now.name == "sawtooth" or (now.name == "filling" and now.container):  # the oldest items go first
            every = (scenario.sawtooth if now.name == "sawtooth" else scenario.filling).every
            new = steps // every - before // every
        else:
            new = 0 if now.capacity else now.items - then.items
        is_all_new = is_new_trial & bool(now.variable and not now.is_global)
        shares.append(np.where(is_all_new, 1, np.clip(new / np.maximum(now.items, 1), 0, 1)))
    return shares


class Memory:
    """The parts at some steps, and what the allocators have beside them. Temporaries are left out."""

    def __init__(self, scenario, steps):
        self.parts = parts_at(scenario, steps)
        heap = _heap(self.parts, steps)
        kept = scenario.kept_share * (np.maximum(_highest_heap(scenario, steps), heap) - heap)
        wander = scenario.wander_bytes * _drift(scenario, steps, stream=0, seconds=2.0)
        self.malloc_free = (100_000 + kept + scenario.slack_share * (heap + kept) + wander).astype(int)
        self.arena_free = (1_000_000 * _drift(scenario, steps, stream=1, seconds=0.7)).astype(int)
        unaccounted = (600_000 * _drift(scenario, steps, stream=2, seconds=1.3)).astype(int)
        live = sum(part.bytes for part in self.parts)
        self.resident = scenario.base_bytes + live + self.malloc_free + self.arena_free + unaccounted
        self.objects = sum((part.items for part in self.parts if part.container), np.zeros_like(steps))


def _heap(parts, steps):
    return sum((part.bytes for part in parts if part.is_in_heap), np.zeros_like(steps))


def _highest_heap(scenario, steps):
    """The most that the heap held at the end of any earlier round or trial."""
    in_trial = np.array([*(end - 1 for end in scenario.round_ends()), scenario.trial_steps])
    peaks = np.append(0, np.add.outer(np.arange(scenario.trials) * scenario.trial_steps, in_trial))
    highest = np.maximum.accumulate(_heap(parts_at(scenario, peaks), peaks))
    return highest[np.searchsorted(peaks, steps, side="right") - 1]


def _drift(scenario, steps, stream, seconds):
    """Noise between 0 and 1 that takes a new direction every so many seconds."""
    position = steps / (seconds * scenario.steps_a_second)
    turns = np.random.default_rng([scenario.seed, stream]).random(int(position.max()) + 2)
    return np.interp(position, np.arange(len(turns)), turns)
