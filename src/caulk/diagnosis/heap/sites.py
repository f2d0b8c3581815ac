"""The sampler's evidence through time, by line: what each holder has from it, and what nothing holds."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from caulk.diagnosis import thresholds
from caulk.diagnosis.heap.native_stacks import NativeStack, stack_behind_growth
from caulk.diagnosis.heap.tree import Holder, HolderTree
from caulk.diagnosis.trends.window import CensusWindow
from caulk.record.census import (
    AMONG_MANY,
    FRAMELESS,
    GRAPH,
    IMPORTING,
    OCCASIONS,
    OWN,
    RECYCLED,
    STORAGE,
    UNHELD_PYTHON,
    Census,
    NativeFrame,
    Place,
)

NO_FRAMES = Place("", 0, "", 0)
Stack = tuple[Place, ...]


class AllocationSites:
    """The sampled bytes of each line at each census, by holder, and those with no holder."""

    def __init__(self, window: CensusWindow, tree: HolderTree) -> None:
        count = len(window.moments)
        self._window, self._tree = window, tree
        self.unheld: dict[Place, list[float]] = defaultdict(lambda: [0] * count)
        self.unheld_objects: dict[Place, list[float]] = defaultdict(lambda: [0] * count)  # the part that is Python's
        self.large_blocks: dict[Place, list[float]] = defaultdict(lambda: [0] * count)
        self.imported: list[float] = [0] * count
        self.callees: dict[Place, Counter[Place]] = defaultdict(Counter)  # the library frames below a user's line
        self.callers: dict[Place, Counter[Place]] = defaultdict(Counter)
        self._by_occasion: dict[tuple[Place, int], list[float]] = defaultdict(lambda: [0] * count)  # 0: all of it
        self._joined: dict[Holder, dict[tuple[str, Place], list[float]]] = defaultdict(dict)
        self._data: dict[Holder, dict[Place, list[float]]] = defaultdict(dict)  # that small objects stand for
        self._young: dict[Holder | Place, list[float]] = defaultdict(lambda: [0] * count)
        for index, census in enumerate(window.moments):
            for young in census.young or ():
                if young.node:
                    self._young[tree.by_number[index][young.node - 1]][index] += young.bytes
                elif young.stack != IMPORTING:
                    self._young[_line_of(_stack_of(census, young.stack))][index] += young.bytes
            for blocks in census.blocks:
                if blocks.stack == IMPORTING:
                    self.imported[index] += 0 if blocks.node else blocks.bytes
                    continue
                stack = _stack_of(census, blocks.stack)
                users, line = [place for place in stack if place.user], _line_of(stack)
                if index >= window.start:
                    self.callees[line][stack[0]] += blocks.bytes
                    if len(users) > 1:
                        self.callers[line][users[1]] += blocks.bytes
                occasions = census.stack_occasions.get(blocks.stack, 0)
                for bit in (0, *OCCASIONS.values()) if blocks.role != GRAPH else ():
                    if bit & occasions == bit:
                        self._by_occasion[line, bit][index] += blocks.bytes
                if blocks.node:
                    holder = tree.by_number[index][blocks.node - 1]
                    self._joined[holder].setdefault((blocks.role, line), [0] * count)[index] += blocks.bytes
                    if blocks.data:
                        self._data[holder].setdefault(line, [0] * count)[index] += blocks.data
                else:
                    self.unheld[line][index] += blocks.bytes
                    self.unheld_objects[line][index] += blocks.bytes if blocks.role == UNHELD_PYTHON else 0
                    self.large_blocks[line][index] += blocks.large_blocks

    def joined(self, holders: Iterable[Holder], *roles: str) -> dict[Place, list[float]]:
        result: dict[Place, list[float]] = {}
        for holder in holders:
            for (role, line), series in self._joined.get(holder, {}).items():
                if role in roles and line != NO_FRAMES:
                    result[line] = add(result[line], series) if line in result else series
        return result

    def lasting(self, series: list[float], holders: Sequence[Holder], lines: Sequence[Place]) -> list[float] | None:
        """The part of `series`, the bytes of these holders and unheld lines, that outlived the census before each.

        None if the record does not tell, if the samples are too few to, or if these may be one block that is copied as
        it grows, and so is always new.
        """
        if any(census.young is None or not census.sees_malloc for census in self._window.judged):
            return None
        has_items = any(holder.latest.edge in AMONG_MANY and max(holder.own("objects")) > 1 for holder in holders)
        judged = series[self._window.start :]
        if not has_items and all(later >= earlier for earlier, later in itertools.pairwise(judged)):
            return None
        held = (
            sizes for holder in holders for (role, _), sizes in self._joined.get(holder, {}).items() if role != GRAPH
        )
        nothing = [0.0] * len(series)
        sampled = add(nothing, *held, *(self.unheld[line] for line in lines))
        young = add(nothing, *(self._young[part] for part in (*holders, *lines) if part in self._young))
        if sum(sampled) < thresholds.MIN_SAMPLED_SHARE * sum(series):
            return None
        return [
            size * (1 - new / whole) if whole else size for size, new, whole in zip(series, young, sampled, strict=True)
        ]

    def callee_of(self, line: Place) -> Place:
        """The innermost frame below a user's line that allocated most, or else the line itself."""
        return max(self.callees[line], key=self.callees[line].__getitem__, default=line)

    def native_frames(self, line: Place) -> tuple[NativeFrame, ...]:
        """The native stack behind most of a line's unheld growth, innermost first. It is empty if none was unwound."""
        sizes: list[Counter[NativeStack]] = []
        for census in self._window.moments:
            sizes.append(Counter())
            for blocks in census.native_blocks:
                if blocks.stack != IMPORTING and _line_of(_stack_of(census, blocks.stack)) == line:
                    sizes[-1][blocks.frames] += blocks.bytes
        return stack_behind_growth(sizes)

    def heaviest_stack(self, holders: Iterable[Holder], *roles: str, unheld: Sequence[Place] = ()) -> Stack:
        """The stack behind most of what these holders have in these roles, and of these lines' unheld blocks.

        It is one of the line that has most, since a line may reach its allocations by many ways.
        """
        wanted, start = set(holders), self._window.start
        stacks: Counter[Stack] = Counter()
        for census, numbered in zip(self._window.judged, self._tree.by_number[start:], strict=True):
            for blocks in census.blocks:
                if blocks.stack in (FRAMELESS, IMPORTING):
                    continue
                stack = census.stacks[blocks.stack]
                is_held = blocks.node and blocks.role in roles and numbered[blocks.node - 1] in wanted
                if is_held or (unheld and not blocks.node and _line_of(stack) in unheld):
                    stacks[tuple(stack)] += blocks.bytes + blocks.data
        lines: Counter[Place | None] = Counter()
        for places, size in stacks.items():
            lines[line_of(places)] += size
        return max(stacks, key=lambda places: (lines[line_of(places)], stacks[places]), default=())

    def share_at(self, line: Place, occasion: str) -> float:
        """The part of a line's growth that was allocated during resets, renders or evaluations."""
        part, whole = (self._window.change(self._by_occasion[line, bit]) for bit in (OCCASIONS[occasion], 0))
        return part / whole if whole > 0 else 0

    def blame(
        self, holders: Sequence[Holder], attached: Sequence[Place], by_size: bool = False
    ) -> tuple[Place, bool] | None:
        """The line behind the holders' growth, or their size, and whether it only stores what another line made.

        An object from a free list sits in a block that some earlier object had, perhaps from another line. So those
        count only if there is nothing else, and even the line that grows their container is better evidence. An array's
        small object counts for all its data where that has no such sample, or else a large and a small array would tie.
        """
        certain = self.joined(holders, OWN)
        data = [pair for holder in holders for pair in self._data.get(holder, {}).items()]
        for line, series in (*data, *((line, self.unheld[line]) for line in attached)):
            certain[line] = add(certain[line], series) if line in certain else series
        weigh = (lambda series: max(series[self._window.start :])) if by_size else self._gain
        own, recycled, storage = (
            {line: weigh(series) for line, series in lines.items() if line != NO_FRAMES}
            for lines in (certain, self.joined(holders, RECYCLED), self.joined(holders, STORAGE))
        )
        others = sum(recycled.values()) + sum(storage.values())
        if sum(own.values()) > thresholds.MIN_CERTAIN_SAMPLE_RATIO * others:
            return max(own, key=own.__getitem__), False
        for gains, stored_here in ((storage, True), (recycled, False), (own, False)):
            if any(gains.values()):
                return max(gains, key=gains.__getitem__), stored_here
        return None

    def _gain(self, series: list[float]) -> float:
        """A line's growth, with its size to break ties, as for an array that was allocated once and fills."""
        return max(self._window.change(series), 0) + thresholds.SIZE_TIE_BREAK_SHARE * max(series[self._window.start :])


def _stack_of(census: Census, number: int) -> list[Place]:
    return [NO_FRAMES] if number == FRAMELESS else census.stacks[number]


def line_of(stack: Sequence[Place]) -> Place | None:
    """The innermost frame in the user's own code, or the library's where the user has none."""
    return next((place for place in stack if place.user), stack[0] if stack else None)


def _line_of(stack: list[Place]) -> Place:
    return line_of(stack) or NO_FRAMES


def add(*series: Sequence[float]) -> list[float]:
    return list(map(sum, zip(*series, strict=True)))


def subtract(whole: Sequence[float], *parts: Sequence[float]) -> list[float]:
    return [first - sum(rest) for first, *rest in zip(whole, *parts, strict=True)]
