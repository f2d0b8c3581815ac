"""The paths to one object, from a walk that sought it."""

import json
from dataclasses import dataclass
from typing import Any

from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import Link
from caulk.record.census import AMONG_MANY, GARBAGE, LAST_TRACEBACK, OUTPUT_HISTORY, UNNAMED, Node

_BLANK = Node(0, UNNAMED, "", "", "", "", *[0] * 13)


@dataclass(frozen=True)
class Chain:
    end: Holder
    is_late: bool = False  # through a variable that names the object, or the container that it came in
    through: str = ""  # describes the array at the end, if that is not the object itself
    suffix: str = ""

    @property
    def root(self) -> Node:
        return self.end.lineage[0].latest

    @property
    def is_variable(self) -> bool:
        """Whether it is one of the program's own variables, and so no news to whoever asks about it."""
        is_plain = not self.root.library and self.root.name not in (OUTPUT_HISTORY, LAST_TRACEBACK)
        return is_plain and (self.is_late or len(self.end.lineage) == 2)

    @property
    def text(self) -> str:
        return "".join(link.text for link in self.links("")).strip()

    def links(self, what: str) -> tuple[Link, ...]:
        lineage = self.end.lineage
        # The culprit is the object's owner, or the outermost container if it is one item among many.
        many = (holder.parent for holder in lineage[2:] if holder.latest.edge in AMONG_MANY)
        culprit = next(many, lineage[-2] if len(lineage) > 2 else self.end) or self.end
        *links, last = paths.path_of(culprit, lineage[len(culprit.lineage) :])
        return (*links, Link(last.text + self.suffix, what if self.suffix else self.through or what, last.culprit))

    @property
    def advice(self) -> str:
        if self.root.edge == GARBAGE:
            return "It waits in a reference cycle: break the cycle, or gc.collect() frees it."
        if self.root.edge == UNNAMED:
            return "An autograd graph, an extension or the iterator of a running `for` may refer to it."
        if any(link.latest.name == "user_ns_hidden" for link in self.end.lineage):  # IPython's second copy of _
            return paths.KEPT_BY_THE_SHELL[OUTPUT_HISTORY]
        return paths.KEPT_BY_THE_SHELL.get(self.root.name, "")


def chain_to(number: int, tree: dict[int, Any], is_late: bool) -> Chain:
    """The chain from a root to node `number` of `tree`, which is what `_core.find_retainers` returns."""
    nodes = []
    while number:
        number, edge, name, kind, library, objects, items = tree[number]
        name, kind = (
            json.loads(b'"' + raw + b'"') if raw.isascii() else raw.decode(errors="replace") for raw in (name, kind)
        )
        nodes.append(_BLANK._replace(edge=edge, name=name, type=kind, library=library, objects=objects, items=items))
    holder = Holder(None, [nodes[-1]], nodes[-1])
    for node in reversed(nodes[:-1]):
        holder = holder.children.setdefault((node.edge, node.name), Holder(holder, [node], node))
    return Chain(holder, is_late)


def say_little(found: list[Chain]) -> bool:
    return all(chain.is_variable or chain.root.edge == UNNAMED for chain in found)


def most_informative(found: list[Chain]) -> tuple[Chain, ...]:
    """The chains to show for a live object.

    The libraries' are left out where the program has one: a shell or a test runner has many, to whatever the program
    holds.
    """
    own = [chain for chain in found if not chain.root.library]
    for echo in [chain for chain in own if chain.root.name == LAST_TRACEBACK][1:]:  # the frames' copies of their locals
        own.remove(echo)
    if all(chain.is_variable for chain in own):
        named = [chain for chain in found if chain.root.library and chain.root.edge not in (UNNAMED, GARBAGE)]
        own += named or [chain for chain in found if chain.root.library and (chain.root.edge == UNNAMED or not own)][:2]
    unique = {chain.text: chain for chain in sorted(own, key=lambda chain: (chain.is_variable, not chain.through))}
    return tuple(unique.values()) or (Chain(Holder(None, [_BLANK], _BLANK._replace(library=1))),)
