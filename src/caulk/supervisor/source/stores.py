"""Finds the lines that put things into the holders that have grown, and those that tie a cycle."""

import contextlib
import re
import time
from collections.abc import Iterable, Iterator

from caulk.record import census
from caulk.record.census import ADDS, CALLS, DEFINES, SETS, UPDATES, Closer, Node, Store
from caulk.supervisor.source import terms
from caulk.supervisor.source.code import Code
from caulk.supervisor.source.heap import Clues, Heap, paths_of, totals_of, weights_of
from caulk.supervisor.source.outline import ADD, CONSTRUCTORS, STORE, TOP_LEVEL, Context, Function, is_empty
from caulk.supervisor.source.terms import CALL, FIELD, GLOBAL, LOCAL, Term

_MOST_HOLDERS = 48  # that are looked into at one census, those that grew most first
_MOST_LINES = 3  # of one holder
_MOST_SECONDS = 0.25  # of CPU time at one census; the rest wait for the next
_MOST_PATHS = 50_000  # that are remembered
_LEAST_GROWTH = 50_000  # bytes
_LEAST_GARBAGE = 2_000_000  # bytes in a cycle
# Methods that keep what they are given. Those of torch that end in `_` change a tensor, and so add to its graph.
_KEEPING = re.compile(
    r"(add|append|extend|insert|push|put|store|record|register|remember|write|update|log)(_\w+)?|\w+_"
)
_CUTTING = {"detach", "item", "zeros", "zeros_like", "new_zeros"}  # a value from these leads back to nothing
_KINDS = {census.ATTRIBUTE: (FIELD, GLOBAL), census.KEY: (FIELD,), census.LOCAL: (LOCAL,), census.CLOSURE: (LOCAL,)}


class Stores:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._least: dict[int, int] = {}  # by path: the least weight that it has had
        self._answers: dict[tuple[int, str], tuple[int, list[Store]]] = {}  # by path and attribute

    def find(self, nodes: list[Node], clues: Clues, closers: list[Closer]) -> list[Store]:
        heap, paths, totals = Heap(nodes, clues, self._code.program), paths_of(nodes), totals_of(nodes)
        starts = {closer: [*heap.lineage(closer.node)][-2:][0] for closer in closers}
        closers = [closer for closer in closers if totals[starts[closer]] >= _LEAST_GARBAGE]
        self._code.read_later(one for closer in closers for one in clues.classes.get(starts[closer], ()))
        deadline, stores = time.thread_time() + _MOST_SECONDS, []
        for number, attribute in dict.fromkeys((*self._grown(nodes, paths), *_round_cycles(heap, closers))):
            files_read, found = self._answers.get((paths[number], attribute), (None, []))
            if files_read != self._code.files_read and time.thread_time() < deadline:
                with contextlib.suppress(RecursionError):
                    found = self._lines(heap, clues, number, attribute)
                self._answers[paths[number], attribute] = self._code.files_read, found
            stores += [store._replace(node=number) for store in found]
        if len(self._least) > _MOST_PATHS:
            self._least.clear()
            self._answers.clear()
        return stores

    def _grown(self, nodes: list[Node], paths: list[int]) -> list[tuple[int, str]]:
        """The holders that have grown since they were first seen. One that hands a graph on may not seem to."""
        weights = weights_of(nodes)
        growth = {}
        for number, node in enumerate(nodes, 1):
            least = self._least[paths[number]] = min(self._least.get(paths[number], weights[number]), weights[number])
            gain = weights[number] - (0 if node.carrier else least)
            if node.parent and (gain >= _LEAST_GROWTH or node.carrier) and (node.items or node.edge in _KINDS):
                growth[number] = gain
        return [(number, "") for number in sorted(growth, key=lambda number: -growth[number])[:_MOST_HOLDERS]]

    def _lines(self, heap: Heap, clues: Clues, number: int, attribute: str) -> list[Store]:
        if attribute:
            found = [*self._tying(heap, number, attribute)]
        else:
            found = [*self._adding(heap, number), *self._assigning(heap, number)] or [*self._calling(heap, number)]
        by_line = {(store.file, store.line): store for store in reversed(found)}
        lines = [store for store in found if by_line[store.file, store.line] is store][:_MOST_LINES]
        return lines if attribute else [*lines, *self._defining(heap, clues, number)]

    def _store(self, how: str, function: Function, line: int, attribute: str = "") -> Store:
        return Store(0, attribute, how, function.file, line, function.name, int(self._code.is_users(function.file)))

    def _adding(self, heap: Heap, number: int) -> Iterator[Store]:
        routes = [
            route
            for routes in self._code.routes_to(heap, number)
            for route in routes
            if route.change.action in (ADD, STORE)
            and _repeats(route.functions[-1], route.change.context)
            and not _adds_none(route.functions[0], route.change.line)
        ]
        entered = [route for route in routes if route.is_entered or heap.is_running(route.functions[-1])]
        for route in sorted(entered or routes, key=lambda route: route.change.action != ADD):
            yield self._store(ADDS, route.functions[0], route.change.line)
        # The calls may lead through code that was not read, as they do through wrappers.
        for function, change in self._code.changes_to(heap, number) if not routes else ():
            is_adding = change.action in (ADD, STORE) and _repeats(function, change.context)
            if is_adding and heap.is_at(change.container, number):
                yield self._store(ADDS, function, change.line)

    def _assigning(self, heap: Heap, number: int) -> Iterator[Store]:
        node = heap.node(number)
        names = (Term(kind, node.name, (terms.NOTHING,)) for kind in _KINDS.get(node.edge, ()))
        found = [
            (function, assignment)
            for name in names
            for function, assignment in heap.program.assignments_named(name)
            if not assignment.is_setup and _may_hold_on(assignment.value) and heap.is_at(assignment.target, number)
        ]
        updates = [(function, assignment) for function, assignment in found if assignment.is_update]
        for function, assignment in updates or found:
            yield self._store(UPDATES if updates else SETS, function, assignment.line)

    def _calling(self, heap: Heap, number: int) -> Iterator[Store]:
        """The user's calls that hand something to the node's object, unless they go to the user's own method."""
        for function in self._code.users_functions:
            for call, context, line in function.calls:
                if _KEEPING.fullmatch(call.name) and call.parts[1:] and _repeats(function, context):
                    methods = filter(None, (heap.program.method(owner, call.name) for owner in heap.classes(number)))
                    is_users = any(self._code.is_users(method.file) for method in methods)
                    if not is_users and heap.is_at(_first_receiver(call), number):
                        yield self._store(CALLS, function, line)

    def _tying(self, heap: Heap, number: int, attribute: str) -> Iterator[Store]:
        """The lines that give the node's objects that attribute, their constructors included."""
        for function, assignment in heap.program.assignments_named(Term(FIELD, attribute, (terms.NOTHING,))):
            if assignment.target.kind == FIELD and _may_hold_on(assignment.value):
                owner = terms.class_of(assignment.target.parts[0])
                if not owner or owner in heap.classes(number):
                    yield self._store(SETS, function, assignment.line, attribute)

    def _defining(self, heap: Heap, clues: Clues, number: int) -> Iterator[Store]:
        """The class that has the node as an attribute, where it is known whose that is."""
        node = heap.node(number)
        if node.edge != census.ATTRIBUTE:
            return
        name, file = next(iter(clues.classes.get(node.parent, [])), (heap.node(node.parent).type, ""))
        is_users = self._code.is_users(file) if file else heap.program.is_users_class(name)
        if file or is_users:
            yield Store(0, "", DEFINES, "" if is_users else file, 0, "", int(is_users))


def _round_cycles(heap: Heap, closers: Iterable[Closer]) -> Iterator[tuple[int, str]]:
    """Each attribute on the way round a cycle, with the node that has it, and each container there."""
    for closer in closers:
        if closer.edge == census.ATTRIBUTE:
            yield closer.node, closer.name
        for number in heap.lineage(closer.node):
            node = heap.node(number)
            if node.edge == census.ATTRIBUTE:
                yield node.parent, node.name
                yield from [(number, "")] if node.items else []


def _repeats(function: Function, context: Context) -> bool:
    return bool(context.loops) or function.name not in (TOP_LEVEL, *CONSTRUCTORS)


def _adds_none(function: Function, line: int) -> bool:
    return any(call.line == line and call.term.parts[1:] == (terms.NONE,) for call in function.calls)


def _may_hold_on(value: Term) -> bool:
    """Whether the value may refer to what came before. A constant or an empty container does not."""
    value = terms.value_of(value)
    is_cut = value.kind == CALL and value.name in _CUTTING
    return value.kind not in (terms.NUMBER, terms.TEXT) and not is_empty(value) and not is_cut


def _first_receiver(call: Term) -> Term:
    """The object at the start of a chain of in-place calls, as in `mean.mul_(a).add_(b)`."""
    receiver = call.parts[0]
    return _first_receiver(receiver) if receiver.kind == CALL and receiver.name.endswith("_") else receiver
