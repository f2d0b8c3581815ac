"""The holder tree through time: the same path in each census is one Holder, with a series for each figure."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from caulk.record.census import Census, Node


@dataclass(eq=False)
class Holder:
    parent: "Holder | None"
    nodes: list[Node | None]  # one for each census
    latest: Node
    children: dict[tuple[str, str], "Holder"] = field(default_factory=dict)
    _totals: dict[str, list[float]] = field(default_factory=dict)

    def own(self, figure: str) -> list[float]:
        return [getattr(node, figure) if node else 0 for node in self.nodes]

    def total(self, figure: str) -> list[float]:
        """Including everything below."""
        if figure not in self._totals:
            parts = [self.own(figure), *(child.total(figure) for child in self.children.values())]
            self._totals[figure] = [sum(values) for values in zip(*parts, strict=True)]
        return self._totals[figure]

    def subtree(self) -> Iterator["Holder"]:
        yield self
        for child in self.children.values():
            yield from child.subtree()

    @property
    def lineage(self) -> list["Holder"]:
        """From the root down to this one."""
        return [*self.parent.lineage, self] if self.parent else [self]


@dataclass(frozen=True)
class Forest:
    roots: list[Holder]
    by_number: list[list[Holder]]  # for each census, the holder of each of its nodes

    def everything(self) -> Iterator[Holder]:
        for root in self.roots:
            yield from root.subtree()


def grow_forest(censuses: list[Census]) -> Forest:
    roots: dict[tuple[str, str], Holder] = {}
    by_number = []
    for index, census in enumerate(censuses):
        holders: list[Holder] = []
        for node in census.nodes:
            parent = holders[node.parent - 1] if node.parent else None
            siblings = parent.children if parent else roots
            if (node.edge, node.name) not in siblings:
                siblings[node.edge, node.name] = Holder(parent, [None] * len(censuses), node)
            holder = siblings[node.edge, node.name]
            holder.nodes[index] = holder.latest = node
            holders.append(holder)
        by_number.append(holders)
    return Forest(list(roots.values()), by_number)
