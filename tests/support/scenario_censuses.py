"""What the probe would report of a scenario's program: nodes, sampled blocks and stacks."""

import numpy as np
from scenario_memory import Memory, trial_and_step, young_shares

from caulk.record.census import (
    ATTRIBUTE,
    EACH_ROUND,
    FRAME,
    IMPORTING,
    ITEMS,
    LOCAL,
    MODULE,
    OWN,
    UNHELD_NATIVE,
    UNHELD_PYTHON,
    Blocks,
    Census,
    Eviction,
    Node,
    Place,
    Young,
)

FILE = "/project/train.py"

_ONES = Place("/venv/lib/python3.11/site-packages/numpy/_core/numeric.py", 232, "ones", 0)
_SLOT_BYTES = {"list": 8, "collections.deque": 9, "dict": 72}
_MAIN, _TRAIN = 1, 2  # the numbers of the two roots
_TEMPORARY_STACK, _FIRST_STACK = 2, 3
_ADDRESS = 0x7F00_0000_0000
_BLANK = Node(0, "", "", "", "", "", *[0] * 13)._replace(objects=1)
_ROOTS = [
    _BLANK._replace(edge=MODULE, name="__main__", bytes=5776),
    _BLANK._replace(edge=FRAME, name="train", bytes=144, envs=1),
]
_LIBRARIES = [
    _BLANK._replace(edge=MODULE, name=name, library=1, bytes=size)
    for name, size in {"sys": 63_792, "builtins": 229_056, "typing": 310_000, "numpy": 1_900_000}.items()
]


def censuses_of(scenario, script, times, steps, before):
    """A census at each of those times, which are at those steps. `before` has the steps of the census before each."""
    memory, draws = Memory(scenario, steps), np.random.default_rng([scenario.seed, 3])
    stacks = _stacks(memory.parts, script)
    estimates = [_sampled(part, scenario.sample_bytes, draws) for part in memory.parts]
    shares = young_shares(scenario, steps, before)
    young = [_young(*column, scenario.sample_bytes, draws) for column in zip(estimates, shares, strict=True)]
    temporaries = scenario.temporaries
    batches = temporaries_at(scenario, len(steps), 4) * bool(temporaries and temporaries.span_steps)
    trials = trial_and_step(scenario, steps)[0].tolist()
    columns = [(part, part.items.tolist(), part.bytes.tolist()) for part in memory.parts]
    censuses = []
    for index, (time, step) in enumerate(zip(times, steps.tolist(), strict=True)):
        heap = _Heap(scenario, script, trials[index])
        for number, (part, items, sizes) in enumerate(columns):
            if items[index]:
                heap.add(
                    part,
                    items[index],
                    sizes[index],
                    _FIRST_STACK + number,
                    estimates[number][index],
                    young[number][index],
                )
        if batch := int(batches[index]):
            heap.add_temporary(batch)
        episodes = episodes_at(scenario, step)
        censuses.append(
            Census(
                time=time,
                trigger="step",
                steps=step,
                episodes=episodes,
                updates=0,
                resident=int(memory.resident[index]) + batch,
                malloc_free=int(memory.malloc_free[index]),
                arena_free=int(memory.arena_free[index]),
                sees_malloc=True,
                minor_bytes=7_400_000,
                nodes=heap.nodes + _LIBRARIES,
                blocks=heap.blocks,
                aliases=[],
                closers=[],
                stacks={blocks.stack: stacks[blocks.stack] for blocks in heap.blocks if blocks.stack in stacks},
                occasions=[episodes + trials[index] + 1, 0, 0],
                evictions=heap.evictions,
                young=heap.young,
                own_steps=step,
                envs_since=trials[max(index - 1, 0)] * scenario.trial_steps,
            )
        )
    return censuses


def episodes_at(scenario, steps):
    trials, step = divmod(steps, scenario.trial_steps)
    return trials * (scenario.trial_steps // scenario.episode_steps) + step // scenario.episode_steps


def temporaries_at(scenario, looks, stream):
    """The bytes of temporaries that each of so many looks finds."""
    if not (temporaries := scenario.temporaries):
        return np.zeros(looks, int)
    chance, size = np.random.default_rng([scenario.seed, stream]).random((looks, 2)).T
    return ((chance < temporaries.share) * temporaries.bytes * (1 + size) / 2).astype(int)


def _stacks(parts, script):
    caller = Place(FILE, script.line_of["trial"], "<module>", 1)
    stacks = {}
    if line := script.line_of.get("temporaries"):
        stacks[_TEMPORARY_STACK] = [Place(FILE, line, "train", 1), caller]
    for number, part in enumerate(parts, _FIRST_STACK):
        inner = [_ONES] if part.variable and (part.container or not part.capacity) else []
        stacks[number] = [*inner, Place(FILE, script.line_of[part.name], "train", 1), caller]
    return stacks


def _sampled(part, interval, draws):
    """The sampler's estimates of a part. A sample lasts as long as its block, so an error stays in later estimates."""
    sizes = part.bytes.tolist()
    if not part.is_in_heap or part.item_bytes >= 4 * interval:
        return sizes
    estimates, estimate, before = [], 0.0, 0
    for size in sizes:
        if size < before:
            estimate = before = 0
        estimate += interval * draws.poisson((size - before) / interval)
        estimates.append(int(estimate))
        before = size
    return estimates


def _young(estimates, shares, interval, draws):
    """The part of each estimate whose samples are young."""
    samples = np.maximum(np.array(estimates) // interval, 1)
    return (np.array(estimates) * draws.binomial(samples, shares) / samples).astype(int).tolist()


class _Heap:
    """The nodes and blocks of one census."""

    def __init__(self, scenario, script, trial):
        self._scenario, self._script, self._trial = scenario, script, trial
        self.nodes, self.evictions, self.young, self._containers = list(_ROOTS), [], [], {}
        self.blocks = [
            Blocks(0, IMPORTING, UNHELD_NATIVE, scenario.base_bytes // 14, 3),
            Blocks(0, IMPORTING, UNHELD_PYTHON, scenario.base_bytes // 6, 0),
        ]

    def add(self, part, items, size, stack, estimate, young):
        if part.container:
            self._add_items(part, items, size, stack)
        elif part.variable:
            shape = (part.capacity, part.item_bytes) if part.capacity else (part.item_bytes,)
            reserved = max(part.capacity * part.item_bytes - size, 0)
            self._add_variable(
                part, stack, type="numpy.ndarray", detail=f"uint8 {shape}", bytes=size, reserved=reserved
            )
        if estimate:
            node = self._containers.get(part.variable, len(self.nodes)) if part.variable else 0
            large = 0 if node or part.is_in_heap else 1
            self.blocks.append(Blocks(node, stack, OWN if node else UNHELD_NATIVE, estimate, large))
            self.young.append(Young(node, stack, young))

    def add_temporary(self, size):
        self.nodes.append(_BLANK._replace(parent=_TRAIN, edge=LOCAL, name="batch", type="mmap.mmap", bytes=size))
        self.blocks.append(Blocks(len(self.nodes), _TEMPORARY_STACK, OWN, size, 0))
        self.young.append(Young(len(self.nodes), _TEMPORARY_STACK, size))

    def _add_variable(self, part, stack, **figures):
        parent, edge, trial = (_MAIN, ATTRIBUTE, 0) if part.is_global else (_TRAIN, LOCAL, self._trial)
        address = _ADDRESS + 4096 * trial + 64 * (0 if part.variable == "rollout" else stack)
        self.nodes.append(_BLANK._replace(parent=parent, edge=edge, name=part.variable, address=address, **figures))

    def _add_items(self, part, items, size, stack):
        """Adds a container and the node of its items, or adds to them if another part has made them."""
        if part.variable not in self._containers:
            self._add_variable(part, stack, type=part.container, occupied=1, capacity=part.capacity)
            holder, detail = len(self.nodes), f"uint8 ({part.item_bytes},)"
            self.nodes.append(_BLANK._replace(parent=holder, edge=ITEMS, type="numpy.ndarray", detail=detail))
            self._containers[part.variable] = len(self.nodes)
            if part.variable == "rollout" and self._scenario.sawtooth.is_read:
                self.evictions.append(Eviction(holder, EACH_ROUND, 0, FILE, self._script.line_of["emptying"]))
        number = self._containers[part.variable]
        holder, held = self.nodes[number - 2 : number]
        slots, count = _SLOT_BYTES[part.container] * items, holder.items + items
        self.nodes[number - 2] = holder._replace(items=count, bytes=holder.bytes + slots)
        self.nodes[number - 1] = held._replace(
            objects=count, bytes=held.bytes + size - slots, address=holder.address + 8
        )
