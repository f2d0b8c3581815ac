"""Gives containers their capacity, from the numbers beside them. The numbers themselves never reach the record."""

import ast
import operator
from collections.abc import Callable, Iterator
from typing import Any

from caulk.record.census import INDEX, ITEMS, KEY, Node
from caulk.supervisor.source.rings import ITEM_COUNT, Ring, name_of

Number = tuple[int, str, int]  # the node that has it (0 if that was too small to list), its name, its value
_AS_GOOD_AS_NONE = 2**31 - 1  # what multiprocessing.Queue() takes for its size
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
}
_LARGEST = 2**62


def with_capacities(
    nodes: list[Node], numbers: list[Number], rings: list[Ring], declared: set[tuple[str, str]]
) -> list[Node]:
    result = []
    for node in nodes:
        if node.items and node.parent and not node.capacity:
            # A container that has outgrown a bound is not held to it.
            bounds = (int(bound) * node.objects for bound in _bounds(node, nodes, numbers, rings, declared))
            fitting = [bound for bound in bounds if node.items <= bound + node.objects and bound < _AS_GOOD_AS_NONE]
            node = node._replace(capacity=max(fitting, default=0))
        result.append(node)
    return result


def _bounds(
    node: Node, nodes: list[Node], numbers: list[Number], rings: list[Ring], declared: set[tuple[str, str]]
) -> Iterator[float]:
    named = nodes[node.parent - 1] if node.edge in (KEY, ITEMS, INDEX) else node  # a dict of parallel lists
    lineage = [named.parent]
    while lineage[-1]:
        lineage.append(nodes[lineage[-1] - 1].parent)

    def look_up(name: str) -> float | None:
        if name == ITEM_COUNT:
            return node.items / node.objects
        values = [(owner, value) for owner, known, value in numbers if known == name]
        for ancestor in lineage[:-1]:
            if nearest := [value for owner, value in values if owner == ancestor]:
                return max(nearest)
        distinct = {value for _, value in values}
        return distinct.pop() if len(distinct) == 1 else None

    for container, capacity in declared:
        if container == node.name:
            yield from (value for owner, name, value in numbers if owner == node.parent and name == capacity)
    owner_type = nodes[named.parent - 1].type if named.parent else ""
    for ring in rings:
        if ring.container == named.name and (not ring.owners or owner_type in ring.owners):
            if bound := _evaluate(ring.capacity, look_up):
                yield bound


def _evaluate(node: ast.expr, look_up: Callable[[str], float | None]) -> float | None:
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, int | float) and 0 < node.value < _LARGEST else None
    if isinstance(node, ast.Call):
        return _evaluate(node.args[0], look_up) if name_of(node.func) == "int" and node.args else None
    if isinstance(node, ast.BinOp):
        left, right = _evaluate(node.left, look_up), _evaluate(node.right, look_up)
        apply = _OPERATORS.get(type(node.op))
        return apply(left, right) if apply and left and right else None
    if isinstance(node, ast.Subscript):  # config["buffer_size"]
        return look_up(str(node.slice.value)) if isinstance(node.slice, ast.Constant) else None
    name = name_of(node)
    return look_up(name) if name else None


def promised_bytes(nodes: list[Node]) -> int:
    """About how much more the buffers will take once they are full."""
    totals = [0, *(node.bytes for node in nodes)]
    for number in range(len(nodes), 0, -1):
        totals[nodes[number - 1].parent] += totals[number]
    return sum(
        node.reserved + (total * max(node.capacity - node.items, 0) // node.items if node.items else 0)
        for node, total in zip(nodes, totals[1:], strict=True)
    )
