"""Connects the source's terms with one census: which node a term stands for, and what number."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from caulk.record import census
from caulk.record.census import Node, Place
from caulk.supervisor.source import terms
from caulk.supervisor.source.outline import Function
from caulk.supervisor.source.program import Program
from caulk.supervisor.source.terms import FIELD, GLOBAL, ITEM, LOCAL, SELF, Term

ITEM_EDGES = (census.KEY, census.ITEMS, census.INDEX)
_BYTES_PER_GRAPH_NODE, _BYTES_PER_OPAQUE_OBJECT = 500, 1000


class Number(NamedTuple):
    """A variable's value, as the census saw it. It never reaches the record."""

    node: int  # that has it, or else the nearest listed one above
    owner: str  # the name of what has it, if that was too small to list
    name: str
    value: float | None


class Clues(NamedTuple):
    """What a census tells the supervisor besides its nodes."""

    numbers: list[Number]
    classes: dict[int, list[tuple[str, str]]]  # a node's class and its bases, each with its file
    running: list[Place]
    files: list[str]  # of the user's modules
    growers: Sequence[tuple[int, str]] = ()  # a container's node, and a file whose code was seen to enlarge its table


def totals_of(nodes: list[Node]) -> list[int]:
    """The bytes of each node with all below it, by its number."""
    return _summed_upwards(nodes, [node.bytes for node in nodes])


def weights_of(nodes: list[Node]) -> list[int]:
    """As `totals_of`, with a guess for what the census cannot size."""
    weights = [
        node.bytes
        + _BYTES_PER_GRAPH_NODE * (node.graph_nodes + node.graphs)
        + _BYTES_PER_OPAQUE_OBJECT * (node.opaque + node.envs + node.handles)
        for node in nodes
    ]
    return _summed_upwards(nodes, weights)


def _summed_upwards(nodes: list[Node], figures: list[int]) -> list[int]:
    totals = [0, *figures]
    for number in range(len(nodes), 0, -1):
        totals[nodes[number - 1].parent] += totals[number]
    return totals


def paths_of(nodes: list[Node]) -> list[int]:
    """A hash of each node's path, by its number."""
    paths = [0]
    for node in nodes:
        paths.append(hash((paths[node.parent], node.edge, node.name, node.type)))
    return paths


class Heap:
    def __init__(self, nodes: list[Node], clues: Clues, program: Program) -> None:
        self.program, self._nodes, self._clues = program, nodes, clues
        self.running = {(place.file, place.function) for place in clues.running}
        self._numbers: dict[str, list[Number]] = defaultdict(list)
        for number in clues.numbers:
            if 0 < number.node <= len(nodes):
                self._numbers[number.name].append(number)

    def node(self, number: int) -> Node:
        return self._nodes[number - 1]

    def is_running(self, function: Function) -> bool:
        return (function.file, function.name) in self.running

    def children(self, number: int) -> list[int]:
        return [child for child, node in enumerate(self._nodes, 1) if node.parent == number]

    def lineage(self, number: int) -> Iterator[int]:
        """The node and its ancestors."""
        while number:
            yield number
            number = self.node(number).parent

    def classes(self, number: int) -> set[str]:
        told = {name for name, _ in self._clues.classes.get(number, ())}
        node = self.node(number)
        return told | self.program.ancestors(node.name if node.type == "type" else node.type.rpartition(".")[2])

    def is_at(self, container: Term, number: int, in_place: bool = True) -> bool:
        """Whether the term stands for the node's objects."""
        for term in terms.spellings(container):
            if self._is_spelled(term, number, in_place):
                return True
            given = self.program.given_to_constructor(term) if in_place else ()
            if any(self._is_spelled(name, number, True) for _, value in given for name in terms.spellings(value)):
                return True
        return False

    def _is_spelled(self, term: Term, number: int, in_place: bool) -> bool:
        node = self.node(number)
        if term.kind == SELF:
            return term.scope in self.classes(number)
        if not node.parent:
            return False
        parent = self.node(node.parent)
        if term.kind == ITEM:
            is_other_key = node.edge == census.KEY and term.name not in ("", node.name)
            return node.edge in ITEM_EDGES and not is_other_key and self.is_at(term.parts[0], node.parent)
        if term.name != node.name:
            return False
        if term.kind == LOCAL:
            is_captured = node.edge in (census.CLOSURE, census.DEFAULT)
            return is_captured or (node.edge == census.LOCAL and parent.name in (term.scope, "generator"))
        is_global = parent.edge == census.MODULE and not parent.type
        if term.kind == GLOBAL:
            return is_global and (self._is_module(parent, term.scope) or not self._both_define(parent, term))
        if term.kind != FIELD or node.edge != census.ATTRIBUTE:
            return False
        if is_global:
            return terms.value_of(term.parts[0]).name == parent.name.rpartition(".")[2]
        return self._may_own(term.parts[0], node.parent)

    def _may_own(self, owner: Term, number: int) -> bool:
        classes, node = self.classes(number), self.node(number)
        if terms.class_of(owner) and terms.class_of(owner) not in classes:
            return False
        makers = self.program.makers(owner)
        if makers is None or node.type == "type":
            return True
        if makers <= self.program.bases.keys() and not makers & classes:
            return False
        # Two variables that are each given an object of their own do not share one.
        kind = {census.LOCAL: LOCAL, census.ATTRIBUTE: FIELD}.get(node.edge)
        if not kind or not node.parent or node.name in {term.name for term in terms.spellings(owner)}:
            return True
        above = self.node(node.parent)
        if above.edge == census.MODULE:
            kind = GLOBAL
        other = Term(kind, node.name, (terms.NOTHING,), above.name)
        return not (self.program.is_made_for(other) and any(map(self.program.is_made_for, terms.spellings(owner))))

    def _is_module(self, root: Node, file: str) -> bool:
        if root.name == "__main__":
            return any(place.file == file for place in self._clues.running[:1])
        path = os.path.splitext(file)[0].removesuffix(os.sep + "__init__")
        return os.path.basename(path) == root.name.rpartition(".")[2]

    def _both_define(self, root: Node, term: Term) -> bool:
        """Whether the module and the term's file each have a variable of their own with that name."""
        if root.library:
            return True
        files = [*self._clues.files, *(place.file for place in self._clues.running[:1])]
        if not self.program.defines(term.scope, term.name):
            return False
        return any(self._is_module(root, file) and self.program.defines(file, term.name) for file in files)

    def value(self, term: Term, near: int) -> float | None:
        """The value of a variable or attribute in code that works on the node `near`. NaN stands for None."""
        for group in self._candidates(term, self._numbers.get(term.name, []), near):
            values = {math.nan if number.value is None else float(number.value) for number in group}
            if values:
                return values.pop() if len(values) == 1 else None
        return None

    def _candidates(self, term: Term, numbers: list[Number], near: int) -> Iterator[list[Number]]:
        """The numbers that the term may stand for, in groups from the likeliest."""
        listed = [number for number in numbers if not number.owner]
        in_modules = [number for number in listed if self.node(number.node).edge == census.MODULE]
        if term.kind == LOCAL:
            yield [number for number in listed if self.node(number.node)[1:3] == (census.FRAME, term.scope)]
            closures = [above for above in self.lineage(near) if self.node(above).type == "function"]
            yield [number for number in listed if number.node in closures]
        elif term.kind == GLOBAL:
            yield [number for number in in_modules if self._is_module(self.node(number.node), term.scope)]
            yield [number for number in in_modules if not self._both_define(self.node(number.node), term)]
        elif term.kind in (FIELD, ITEM):
            yield from self._attributes(term.parts[0], numbers, near)

    def _attributes(self, owner: Term, numbers: list[Number], near: int) -> Iterator[list[Number]]:
        def owner_name(number: Number) -> str:
            return number.owner or self.node(number.node).name

        owner_class, lineage = terms.class_of(owner), list(self.lineage(near))
        names = {term.name for term in terms.spellings(owner) if term.kind != terms.CALL}
        for above in lineage if owner_class else ():
            if owner_class in self.classes(above):
                yield [number for number in numbers if number.node == above and not number.owner]
                for name in sorted(self.classes(above), key=lambda name: -len(self.program.ancestors(name))):
                    yield [number for number in numbers if owner_name(number) == name]
                return
        named = [number for number in numbers if owner_name(number) in names]
        for above in lineage:
            yield [number for number in named if number.node == above]
        yield named
        # The census lists an object under one of its names, which may be another.
        of_objects = [
            number
            for number in numbers
            if number.owner or self.node(number.node).edge not in (census.MODULE, census.FRAME)
        ]
        yield [number for number in of_objects if owner_name(number) not in self.program.bases]
        yield of_objects
