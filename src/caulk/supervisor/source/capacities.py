"""Gives a census's containers their capacity, or else the code that takes items out of them."""

import contextlib
import time
from collections.abc import Hashable

from caulk.record.census import AT_A_SIZE, EACH_ROUND, GAUGED, Eviction, Node
from caulk.supervisor.source import rings
from caulk.supervisor.source.budgets import budget_used
from caulk.supervisor.source.code import Code
from caulk.supervisor.source.conditions import Case, cases_of
from caulk.supervisor.source.heap import Clues, Heap, totals_of
from caulk.supervisor.source.outline import ADD, STORE, TOP_LEVEL
from caulk.supervisor.source.rounds import round_length

_AS_GOOD_AS_NONE = 2**31 - 1  # what multiprocessing.Queue() takes for its size
_MOST_CONTAINERS = 200  # that are looked into at one census, the largest first
_MOST_SECONDS = 0.5  # of CPU time for them; the rest wait for the next census
_MOST_ANSWERS = 5000  # that are remembered
_LEAST_PUT_OFF = 0.02  # seconds of CPU time that a look took, and found nothing
_PATIENCE = 500  # times that, until the next look at a container with that path


class _OutOfTime(Exception):
    pass


class Bounds:
    """Reads the bounds of one run's containers."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._declared: set[tuple[str, str]] = set()
        self._gauges: dict[str, str] = {}
        self._answers: dict[Hashable, tuple[Hashable, tuple[int, Eviction | None]]] = {}  # by address and path
        self._put_off: dict[Hashable, tuple[int, float, float]] = {}  # by path: the files read, a length and a time
        self._deadline = 0.0

    def declare(self, container: str, capacity: str) -> None:
        """Notes the name of a library's container, and the name of its capacity."""
        self._declared.add((container, capacity))

    def declare_gauge(self, reading: str, end: str) -> None:
        """Notes the names of two numbers by which a library's object says how full it is."""
        self._gauges[reading] = end

    def _with_gauges(self, nodes: list[Node], clues: Clues) -> list[Node]:
        """Gives each object that has a gauge its reading as its items, and its end as its capacity."""
        sums: dict[tuple[int, str], int] = {}
        names = {*self._gauges, *self._gauges.values()}
        for number in clues.numbers if names else ():
            if number.name in names and number.node and not number.owner:
                sums[number.node, number.name] = sums.get((number.node, number.name), 0) + int(number.value or 0)
        for (at, name), reading in sums.items():
            if name in self._gauges and (end := sums.get((at, self._gauges[name]), 0)):
                nodes[at - 1] = nodes[at - 1]._replace(items=reading, capacity=end, detail=GAUGED)
        return nodes

    def read(self, nodes: list[Node], clues: Clues) -> tuple[list[Node], list[Eviction]]:
        """The nodes with their capacities, and the evictions of the containers whose capacity is not certain."""
        nodes = self._with_gauges([self._with_declared(node, clues) for node in nodes], clues)
        totals = totals_of(nodes)
        containers = [number for number, node in enumerate(nodes, 1) if _may_have_a_bound(node)]
        containers = sorted(containers, key=lambda number: -totals[number])[:_MOST_CONTAINERS]
        self._code.read(nodes, containers, clues)
        heap, evictions = Heap(nodes, clues, self._code.program), []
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
        state = self._code.files_read, node.items, node.objects
        last_state, bound = self._answers.pop(path, (None, (0, None)))
        if state != last_state and not self._is_put_off(path[1], node):
            began = time.thread_time()
            with contextlib.suppress(RecursionError, _OutOfTime):
                last_state, bound = state, self._bound(heap, number)
                if not any(bound) and (cost := time.thread_time() - began) >= _LEAST_PUT_OFF:
                    self._put_off[path[1]] = state[0], _length(node), time.monotonic() + _PATIENCE * cost
        self._answers[path] = last_state, bound
        if len(self._answers) > _MOST_ANSWERS:
            del self._answers[next(iter(self._answers))]
        return bound

    def _is_put_off(self, path: Hashable, node: Node) -> bool:
        """Whether a costly look has just found nothing here, and neither the code nor the length is much different.

        A library's record type has a dict that hundreds of its methods change, and a run has such records everywhere.
        """
        files_read, length, until = self._put_off.get(path, (0, 0.0, 0.0))
        return time.monotonic() < until and files_read == self._code.files_read and _length(node) < 2 * length

    def _with_declared(self, node: Node, clues: Clues) -> Node:
        names = {capacity for container, capacity in self._declared if container == node.name}
        if not names or not _may_have_a_bound(node):
            return node
        beside = [number for number in clues.numbers if number.node == node.parent and not number.owner]
        bounds = [int(number.value or 0) * node.objects for number in beside if number.name in names]
        fitting = [bound for bound in bounds if node.items <= bound + node.objects and 0 < bound < _AS_GOOD_AS_NONE]
        return node._replace(capacity=max(fitting, default=0))

    def _bound(self, heap: Heap, number: int) -> tuple[int, Eviction | None]:
        node = heap.node(number)
        usage = rings.usage_of(self._cases(heap, number), heap.classes(number), _length(node))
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
            used = budget_used(limit.case)
            return estimate, _eviction(number, AT_A_SIZE, limit.value, limit.case)._replace(used=used)
        return 0, None

    def _cases(self, heap: Heap, number: int) -> list[Case]:
        """The cases in which the program changes the node's containers again and again."""
        routes = []
        for found in self._code.routes_to(heap, number):
            self._check_time()
            routes += found
        entered = [route for route in routes if route.is_entered or heap.is_running(route.functions[-1])]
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
            is_main = outermost.name == TOP_LEVEL or (not outermost.owner and heap.is_running(case.route.functions[-1]))
            case.repeats = not is_main
        return [case for case in cases if case.repeats or case.loops]

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise _OutOfTime


def _length(node: Node) -> float:
    return node.items / max(node.objects, 1)


def _may_have_a_bound(node: Node) -> bool:
    return bool(node.items and node.parent) and not node.capacity


def _eviction(number: int, when: str, limit: float, case: Case) -> Eviction:
    return Eviction(number, when, int(limit), case.route.functions[0].file, case.route.change.line)


def promised_bytes(nodes: list[Node]) -> int:
    """About how much more the buffers will take once they are full."""
    return sum(
        node.reserved + (total * max(node.capacity - node.items, 0) // node.items if node.items else 0)
        for node, total in zip(nodes, totals_of(nodes)[1:], strict=True)
    )
