"""Gives a census's containers their capacity, or else the code that takes items out of them."""

import contextlib
import time
from collections.abc import Hashable

from caulk.record.census import AT_A_SIZE, EACH_ROUND, Eviction, Node
from caulk.supervisor.source import rings
from caulk.supervisor.source.conditions import Case, cases_of
from caulk.supervisor.source.files import Sources
from caulk.supervisor.source.heap import ITEM_EDGES, Clues, Heap
from caulk.supervisor.source.outline import ADD, STORE, TOP_LEVEL, Change, Outline, outline_of
from caulk.supervisor.source.program import Program
from caulk.supervisor.source.rounds import round_length
from caulk.supervisor.source.routes import Route, Routes
from caulk.supervisor.source.terms import FIELD, class_of

_AS_GOOD_AS_NONE = 2**31 - 1  # what multiprocessing.Queue() takes for its size
_MOST_USER_SOURCE = 1_000_000  # characters of imported modules that are read before any stack names them
_MOST_SOURCE_AT_ONCE = 200_000  # of those, at one census
_MOST_CLASS_FILES = 60
_MOST_CONTAINERS = 200  # that are looked into at one census, the largest first
_MOST_SECONDS = 0.5  # of CPU time for them; the rest wait for the next census
_MOST_ANSWERS = 5000  # that are remembered


class _OutOfTime(Exception):
    pass


class Bounds:
    """Reads the bounds of one run's containers. What it learns from a file is kept for later censuses."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._declared: set[tuple[str, str]] = set()
        self._outlines: dict[str, Outline] = {}
        self._program = Program()
        self._routes = Routes(self._program)
        self._sizes: dict[str, int] = {}  # of the user's modules; 0 for one that has not been read
        self._class_files: set[str] = set()
        self._lengths: dict[tuple[int, str], int] = {}  # of containers when first seen, by their count and name
        self._answers: dict[Hashable, tuple[Hashable, tuple[int, Eviction | None]]] = {}  # by address and path
        self._deadline = 0.0

    def declare(self, container: str, capacity: str) -> None:
        """Notes the name of a library's container, and the name of its capacity."""
        self._declared.add((container, capacity))

    def read(self, nodes: list[Node], clues: Clues) -> tuple[list[Node], list[Eviction]]:
        """The nodes with their capacities, and the evictions of the containers whose capacity is not certain."""
        nodes = [self._with_declared(node, clues) for node in nodes]
        totals = _totals(nodes)
        containers = [number for number, node in enumerate(nodes, 1) if _may_have_a_bound(node)]
        containers = sorted(containers, key=lambda number: -totals[number])[:_MOST_CONTAINERS]
        self._read_files([nodes[number - 1] for number in containers], clues)
        heap, evictions = Heap(nodes, clues, self._program), []
        self._deadline = time.thread_time() + _MOST_SECONDS
        for number in containers:
            capacity, eviction = self._latest_bound(heap, number)
            nodes[number - 1] = nodes[number - 1]._replace(capacity=capacity)
            if eviction:
                evictions.append(eviction._replace(node=number))
        return nodes, sorted(evictions)

    def _latest_bound(self, heap: Heap, number: int) -> tuple[int, Eviction | None]:
        """The container's bound. The last one stands if its length is the same, or if this census's time is up."""
        node = heap.node(number)
        path = node.address, tuple(heap.node(above).name for above in heap.lineage(number))
        state = len(self._outlines), node.items, node.objects
        last_state, bound = self._answers.pop(path, (None, (0, None)))
        if state != last_state:
            with contextlib.suppress(RecursionError, _OutOfTime):
                last_state, bound = state, self._bound(heap, number)
        self._answers[path] = last_state, bound
        if len(self._answers) > _MOST_ANSWERS:
            del self._answers[next(iter(self._answers))]
        return bound

    def _with_declared(self, node: Node, clues: Clues) -> Node:
        names = {capacity for container, capacity in self._declared if container == node.name}
        if not names or not _may_have_a_bound(node):
            return node
        beside = [number for number in clues.numbers if number.node == node.parent and not number.owner]
        bounds = [int(number.value or 0) * node.objects for number in beside if number.name in names]
        fitting = [bound for bound in bounds if node.items <= bound + node.objects and 0 < bound < _AS_GOOD_AS_NONE]
        return node._replace(capacity=max(fitting, default=0))

    def _read_files(self, containers: list[Node], clues: Clues) -> None:
        """Reads the user's modules, and the classes of the objects whose containers have grown."""
        room = min(_MOST_SOURCE_AT_ONCE, _MOST_USER_SOURCE - sum(self._sizes.values()))
        for file in (*(place.file for place in clues.running), *clues.files):
            if not self._sizes.setdefault(file, 0) and room > 0:
                self._sizes[file] = len(self._sources.text(file))
                room -= self._sizes[file]
                self._sources.read(file)
        for node in containers:
            if node.parent in clues.classes and len(self._class_files) < _MOST_CLASS_FILES:
                if node.items != self._lengths.setdefault((node.objects, node.name), node.items):
                    self._class_files |= {file for _, file in clues.classes[node.parent] if file.endswith(".py")}
        for file in self._class_files:
            self._sources.read(file)
        if len(self._outlines) < len(self._sources.trees):
            for file in sorted(self._sources.trees.keys() - self._outlines.keys()):
                self._outlines[file] = Outline()
                with contextlib.suppress(RecursionError):
                    self._outlines[file] = outline_of(self._sources.trees[file], file)
            with contextlib.suppress(RecursionError):
                users = [outline for file, outline in self._outlines.items() if file in self._sizes]
                libraries = [outline for file, outline in self._outlines.items() if file not in self._sizes]
                program = Program(users, libraries)
                self._program, self._routes = program, Routes(program)

    def _bound(self, heap: Heap, number: int) -> tuple[int, Eviction | None]:
        node = heap.node(number)
        usage = rings.usage_of(self._cases(heap, number), heap.classes(number), node.items / max(node.objects, 1))
        limits = list(rings.limits(usage))
        capacity = max((int(limit.value) * node.objects for limit in limits if limit.is_capacity), default=0)
        if 0 < capacity < _AS_GOOD_AS_NONE:
            return capacity, None
        for case in usage.removals:
            if (length := round_length(case, usage)) is not None:
                return 0, _eviction(number, EACH_ROUND, length, case)
        if limits and not capacity:
            limit = max(limits, key=lambda limit: limit.value)
            estimate = rings.items_within_budget(limit, usage) * node.objects
            return estimate, _eviction(number, AT_A_SIZE, limit.value, limit.case)
        return 0, None

    def _cases(self, heap: Heap, number: int) -> list[Case]:
        """The cases in which the program changes the node's containers again and again."""
        named = next(above for above in heap.lineage(number) if heap.node(above).edge not in ITEM_EDGES)
        changes = [
            (function, change)
            for name in sorted({heap.node(named).name, *heap.classes(named)})
            for function, change in self._routes.changes(name)
            if _may_change(change, heap, number)
        ]
        routes = []
        for function, change in changes:
            self._check_time()
            routes += [
                route
                for route in self._routes.to(function, change)
                if heap.is_at(route.change.container, number, in_place=not change.rebinds)
            ]
        entered = [route for route in routes if route.is_entered or _is_running(route, heap)]
        if not any(route.change.action in (ADD, STORE) for route in entered):
            # The items came from somewhere, so code that was not read calls a function that adds them.
            adding = {route.functions[-1] for route in routes if route.change.action in (ADD, STORE)}
            entered += [route for route in routes if route.functions[-1] in adding and route not in entered]
        cases: list[Case] = []
        for route in entered:
            self._check_time()
            cases += cases_of(route, heap, number)
        for case in cases:
            outermost = case.route.functions[-1]
            is_main = outermost.name == TOP_LEVEL or (not outermost.owner and _is_running(case.route, heap))
            case.repeats = not is_main
        return [case for case in cases if case.repeats or case.loops]

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise _OutOfTime


def _may_change(change: Change, heap: Heap, number: int) -> bool:
    """False if the change is plainly to another class's attribute, or is made by a method that the class overrides."""
    if change.container.kind == FIELD and (owner := class_of(change.container.parts[0])):
        is_shared = heap.program.given_to_constructor(change.container)
        if not is_shared and owner not in heap.classes(heap.node(number).parent):
            return False
    return not any(heap.program.method(owner, change.method) for owner in heap.classes(number))


def _is_running(route: Route, heap: Heap) -> bool:
    return (route.functions[-1].file, route.functions[-1].name) in heap.running


def _may_have_a_bound(node: Node) -> bool:
    return bool(node.items and node.parent) and not node.capacity


def _eviction(number: int, when: str, limit: float, case: Case) -> Eviction:
    return Eviction(number, when, int(limit), case.route.functions[0].file, case.route.change.line)


def _totals(nodes: list[Node]) -> list[int]:
    """The bytes of each node with all below it, by its number."""
    totals = [0, *(node.bytes for node in nodes)]
    for number in range(len(nodes), 0, -1):
        totals[nodes[number - 1].parent] += totals[number]
    return totals


def promised_bytes(nodes: list[Node]) -> int:
    """About how much more the buffers will take once they are full."""
    return sum(
        node.reserved + (total * max(node.capacity - node.items, 0) // node.items if node.items else 0)
        for node, total in zip(nodes, _totals(nodes)[1:], strict=True)
    )
