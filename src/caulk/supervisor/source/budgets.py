"""Reads how much of a budget is used, where the evicting code adds up the lengths of the container's items."""

from collections.abc import Iterator

from caulk.record import census
from caulk.supervisor.source import terms
from caulk.supervisor.source.conditions import Case
from caulk.supervisor.source.heap import ITEM_EDGES, Heap
from caulk.supervisor.source.terms import FIELD, ITEM, LOCAL, Term

_SHORTEST_ITEMS = 8  # on average. The code may take 1 off each length, and that must hardly matter.


def budget_used(case: Case) -> int:
    """The sum that the removal holds under its limit, by the census. 0 if it is no such removal.

    A buffer of episodes is bounded in this way by its steps: `for key, episode in ...: total += len(episode["x"])`.
    """
    if len(case.budgets) != 1 or case.full_at or case.periods or case.is_exact or not case.loops:
        return 0
    if not _is_a_sum(size := case.budgets[0][0]):
        return 0
    heap, ways = case.evaluator.heap, set(_ways_to_what_is_counted(size, case))
    if len(ways) != 1:
        return 0
    nodes = [case.evaluator.node]
    for kind, name in ways.pop():
        nodes = [child for node in nodes for child in _children(heap, node, kind, name)]
    used, objects = sum(heap.node(node).items for node in nodes), sum(heap.node(node).objects for node in nodes)
    return used // max(heap.node(case.evaluator.node).objects, 1) if used >= _SHORTEST_ITEMS * objects else 0


def _is_a_sum(term: Term) -> bool:
    term = terms.value_of(term)
    if term.kind in ("+", "-"):
        return all(map(_is_a_sum, term.parts))
    return term.kind in (LOCAL, terms.NUMBER) or terms.measured(term) is not None


def _ways_to_what_is_counted(size: Term, case: Case) -> Iterator[tuple[tuple[str, str], ...]]:
    """For each length that the removal's own loop adds to a variable of `size`, the way to it from the container."""
    function, variables = case.route.functions[0], {part for part in terms.walk(size) if part.kind == LOCAL}
    for removal in function.changes:
        if removal.line != case.route.change.line or not removal.context.loops:
            continue
        for assignment in function.assignments:
            is_in_the_loop = assignment.context.loops == removal.context.loops
            if is_in_the_loop and assignment.target in variables and _is_a_sum(assignment.value):
                for counted in filter(None, map(terms.measured, terms.walk(assignment.value))):
                    if way := _way(terms.plain(removal.container), terms.plain(counted)):
                        yield way


def _way(container: Term, term: Term) -> tuple[tuple[str, str], ...]:
    """The items and attributes that lead from the container to the term. Empty if none do."""
    way: list[tuple[str, str]] = []
    while term != container:
        if term.kind not in (ITEM, FIELD):
            return ()
        way.insert(0, (term.kind, term.name))
        term = term.parts[0]
    return tuple(way)


def _children(heap: Heap, number: int, kind: str, name: str) -> Iterator[int]:
    edges = (census.ATTRIBUTE,) if kind == FIELD else ITEM_EDGES
    for child in heap.children(number):
        if heap.node(child).edge in edges and name in ("", heap.node(child).name):
            yield child
