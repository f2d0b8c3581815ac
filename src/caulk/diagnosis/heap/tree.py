"""The holder tree through time: the same path in each census is one Holder, with a series for each figure."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from caulk.diagnosis import thresholds
from caulk.record.census import Census, Node


@dataclass(eq=False)
class Holder:
    """The objects at one path, through all the censuses."""

    parent: "Holder | None"
    nodes: list[Node | None]  # one for each census
    latest: Node
    children: dict[tuple[str, str], "Holder"] = field(default_factory=dict)
    _totals: dict[str, list[float]] = field(default_factory=dict)

    def own(self, figure: str) -> list[float]:
        """A figure of its own nodes, at each census."""
        return [getattr(node, figure) if node else 0 for node in self.nodes]

    def total(self, figure: str) -> list[float]:
        """A figure at each census, with everything below included."""
        if figure not in self._totals:
            parts = [self.own(figure), *(child.total(figure) for child in self.children.values())]
            self._totals[figure] = list(map(sum, zip(*parts, strict=True))) if self.children else parts[0]
        return self._totals[figure]

    def subtree(self) -> Iterator["Holder"]:
        yield self
        for child in self.children.values():
            yield from child.subtree()

    @property
    def lineage(self) -> list["Holder"]:
        """The holders from the root down to this one."""
        return [*self.parent.lineage, self] if self.parent else [self]


@dataclass(frozen=True)
class HolderTree:
    roots: list[Holder]
    by_number: list[list[Holder]]  # for each census, the holder of each of its nodes

    def everything(self) -> Iterator[Holder]:
        for root in self.roots:
            yield from root.subtree()


Path = tuple[tuple[str, str], ...]


def build_tree(censuses: list[Census]) -> HolderTree:
    seen = [_paths(census) for census in censuses]
    homes = _homes(censuses, seen)
    holders: dict[Path, Holder] = {}
    by_number = []
    for index, census in enumerate(censuses):
        found = set(seen[index])
        paths: list[Path] = []
        numbered: list[Holder] = []
        for node in census.nodes:
            path = (*(paths[node.parent - 1] if node.parent else ()), (node.edge, node.name))
            home, lineage = homes.get((node.address, node.type), (path, []))
            if node.objects == 1 and home != path and home not in found:
                for depth, ancestor in enumerate(lineage, 1):
                    _holder_at(holders, home[:depth], ancestor, len(censuses))
                path, node = home, node._replace(edge=home[-1][0], name=home[-1][1])
            holder = holders.get(path) or _holder_at(holders, path, node, len(censuses))
            holder.nodes[index] = holder.latest = _merged(holder.nodes[index], node)
            paths.append(path)
            numbered.append(holder)
        by_number.append(numbered)
    return HolderTree([holder for holder in holders.values() if not holder.parent], by_number)


def _holder_at(holders: dict[Path, Holder], path: Path, node: Node, count: int) -> Holder:
    if path not in holders:
        parent = holders.get(path[:-1])
        holders[path] = Holder(parent, [None] * count, node)
        if parent:
            parent.children[path[-1]] = holders[path]
    return holders[path]


def _merged(known: Node | None, node: Node) -> Node:
    return known._replace(bytes=known.bytes + node.bytes) if known else node


def _paths(census: Census) -> list[Path]:
    paths: list[Path] = []
    for node in census.nodes:
        paths.append((*(paths[node.parent - 1] if node.parent else ()), (node.edge, node.name)))
    return paths


def _homes(censuses: list[Census], seen: list[list[Path]]) -> dict[tuple[int, str], tuple[Path, list[Node]]]:
    """The usual path of each lasting object, with the nodes along it.

    A census names an object by the first path that reaches it, and that changes when a local variable points to it
    for a while, as `self` does in a callback. Its series must not break in two for that.
    """
    sightings: dict[Path, Counter[tuple[int, str]]] = defaultdict(Counter)
    nodes: dict[Path, Node] = {}
    late: set[Path] = set()  # a name from a function that has long returned is no use, however often it was seen
    for census, paths in zip(censuses, seen, strict=True):
        nodes.update(zip(paths, census.nodes, strict=True))
        if 2 * census.time >= censuses[0].time + censuses[-1].time:
            late.update(paths)
        for path, node in zip(paths, census.nodes, strict=True):
            if node.parent:
                sightings[path][node.address if node.objects == 1 else 0, node.type] += 1
    homes = {}
    ranked = [(counts.most_common(1)[0], counts.total(), path) for path, counts in sightings.items()]
    for (identity, count), total, path in sorted(ranked, key=lambda entry: (entry[2] in late, entry[0][1])):
        if identity[0] and count >= thresholds.MIN_HOME_CENSUSES and count == total:
            homes[identity] = path, [nodes[path[:depth]] for depth in range(1, len(path))]
    return homes
