"""Keeps the program's data out of the record where it comes as a name: of an attribute, a class, a function, a module.

A name that the user's source contains is code. One that the user's code made as it ran is a key, and is kept only where
a dict's key would be. A library's source is not read, so there the shape of the name decides.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from caulk.record import names
from caulk.record.census import ATTRIBUTE, GARBAGE, MODULE, OTHERS, Closer, Node, Place
from caulk.supervisor.source.files import Sources
from caulk.supervisor.source.vocabulary import Vocabulary

_MOST_NUMBERED = 100_000  # later names share one stand-in
_NAMING_FACTS = ("function", "stock", "type")  # of events
_POSITION = re.compile(r"argument \d{1,3}")  # the probe's name for one that goes into *args


class Names:
    def __init__(self, sources: Sources) -> None:
        self._vocabulary = Vocabulary(sources)
        self._numbers: dict[str, int] = {}  # of the names that were left out
        self._keys: set[str] = set()  # that the census in hand keeps, though they were made as the program ran

    def learn(self, running: list[Place], files: list[str]) -> None:
        self._vocabulary.learn([place.file for place in running], files)

    def in_census(self, census: dict[str, Any], crowded: set[int]) -> dict[str, Any]:
        """A copy of the census without the program's data.

        `crowded` has the nodes with more attributes than a dict may have named keys.
        """
        self._keys = set()
        nodes: list[Node] = census["nodes"]
        return census | {
            "nodes": [self._node(node, nodes, crowded) for node in nodes],
            "closers": [self._closer(Closer(*row), nodes, crowded) for row in census["closers"]],
            "stacks": {number: self.in_stack(stack) for number, stack in census["stacks"].items()},
            "spent": [spent._replace(function=self.qualified(spent.function)) for spent in census["spent"]],
            "recursions": [
                found._replace(function=self.qualified(found.function), keeps=self.qualified(found.keeps))
                for found in census["recursions"]
            ],
            "keys": sorted(self._keys),
        }

    def in_stack(self, stack: Iterable[Sequence[Any]]) -> list[Place]:
        places = [Place(*place) for place in stack]
        self._vocabulary.learn([place.file for place in places if place.user], [])
        return [place._replace(function=self.qualified(place.function)) for place in places]

    def in_facts(self, facts: dict[str, Any]) -> dict[str, Any]:
        result = facts | {name: self.qualified(facts[name]) for name in _NAMING_FACTS if facts.get(name)}
        if facts.get("argument"):
            given = facts["argument"].split(", ")
            result["argument"] = ", ".join(one if _POSITION.fullmatch(one) else self.qualified(one) for one in given)
        if facts.get("role"):  # such as "actor Roller"
            result["role"] = " ".join(map(self.qualified, facts["role"].split(" ")))
        if facts.get("lines"):
            result["lines"] = [[*line[:-1], self.in_stack(line[-1])] for line in facts["lines"]]
        return result

    def qualified(self, name: str) -> str:
        is_code = names.is_qualified_name(name) or self._vocabulary.has_qualified(name)
        return name if is_code else self._stand_in(name)

    def _node(self, node: Node, nodes: list[Node], crowded: set[int]) -> Node:
        parent = nodes[node.parent - 1] if node.parent else None
        edge, name, detail = node.edge, self._name(node.edge, node.name, parent, node.parent in crowded), node.detail
        if parent and name != node.name and edge == ATTRIBUTE and parent.edge != MODULE:
            edge = OTHERS  # whose holder shows no name, so that its fingerprint does not depend on the number
        if parent and parent.edge == GARBAGE and not detail.endswith(")"):  # its class's module, unless it is a shape
            detail = self.qualified(detail)
        kind, opaque_type = self.qualified(node.type), self.qualified(node.opaque_type)
        if (edge, name, kind, opaque_type, detail) == (node.edge, node.name, node.type, node.opaque_type, node.detail):
            return node
        return node._replace(edge=edge, name=name, type=kind, opaque_type=opaque_type, detail=detail)

    def _closer(self, closer: Closer, nodes: list[Node], crowded: set[int]) -> Closer:
        owner = nodes[closer.node - 1] if 0 < closer.node <= len(nodes) else None
        return closer._replace(name=self._name(closer.edge, closer.name, owner, closer.node in crowded))

    def _name(self, edge: str, name: str, owner: Node | None, is_crowded: bool) -> str:
        """The name to store for what hangs from `owner` by that edge."""
        if edge == ATTRIBUTE and owner and self._is_key(name, owner):
            if is_crowded or not names.is_field_name(name):
                return self._stand_in(name)
            if not name.startswith("_"):
                self._keys.add(name)
            return name
        if edge in names.VARIABLES:
            return name if names.is_variable_name(name) or self._vocabulary.has(name) else self._stand_in(name)
        return name if names.suits_edge(edge, name) else self.qualified(name)

    def _is_key(self, attribute: str, owner: Node) -> bool:
        vocabulary, is_special = self._vocabulary, attribute.startswith("__") and attribute.endswith("__")
        if owner.library or is_special or not vocabulary.is_whole or vocabulary.has(attribute):
            return False
        is_module = owner.edge == MODULE and not owner.type  # Ray's actor is a root too
        return is_module or vocabulary.covers(owner.name if owner.type == "type" else owner.type)

    def _stand_in(self, name: str) -> str:
        """A numbered name in its place. It is the same throughout the run, so that a holder keeps its series."""
        if name not in self._numbers and len(self._numbers) < _MOST_NUMBERED:
            self._numbers[name] = len(self._numbers) + 1
        return f"<name {self._numbers.get(name, 0)}>"
