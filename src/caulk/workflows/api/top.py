"""caulk.top."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from caulk import text, units
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder, build_tree
from caulk.record.census import AMONG_MANY, FRAME, Census, Node
from caulk.remedy.holders import asking

_NEARLY_ALL = 0.8


class Row(NamedTuple):
    bytes: int
    memory: str  # "host", or "cuda:0"
    holder: str
    what: str


class Rows(list[Row]):
    _unheld = 0
    _shown: Mapping[Row, Row] = MappingProxyType({})  # each row with a path that does not go inside caulk.rl's objects

    def __repr__(self) -> str:
        shown = (self._shown.get(row, row) for row in self)
        rows = (f"{units.size(row.bytes):>8}  {row.memory:7} {row.holder}   {row.what}".rstrip() for row in shown)
        lines = list(map(text.printable, rows))
        if self._unheld > 0:
            rest = "in no Python object: C libraries, autograd graphs and freed memory that malloc keeps"
            lines.append(f"{units.size(self._unheld):>8}  host    {rest}")
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(repr(self))


def top(n: int = 10) -> Rows:
    """The `n` largest holders in this process, on the host and on each GPU. Shared memory is counted once."""
    if isinstance(n, bool) or not isinstance(n, int) or n < 1:
        raise ValueError(f"caulk.top() takes the number of rows to list, 1 or more, not {n!r}")
    told = json.loads(asking().census().decode(errors="replace"))
    nodes = [Node(*row) for row in told["nodes"]]
    sizes = {"host": Counter({number: node.bytes for number, node in enumerate(nodes, 1)})}
    for number, _, ordinal, _, size, *_ in told["on_devices"]:
        sizes.setdefault(f"cuda:{ordinal}" if ordinal >= 0 else "cuda", Counter())[number] += size
    rows, shown = [], {}
    for memory, by_number in sizes.items():
        sized = [node._replace(bytes=by_number[number]) for number, node in enumerate(nodes, 1)]
        tree = build_tree([Census(0, "", 0, 0, 0, 0, 0, 0, False, 0, sized, [], [], [], {})])
        for holder in (holder for root in tree.roots for holder in _variables(root) if _size(holder)):
            rows.append(row := _row(holder, memory))
            shown[row] = _row(paths.outermost(holder), memory)._replace(bytes=row.bytes)
    largest = Rows(sorted(rows, key=lambda row: -row.bytes)[:n])
    largest._unheld = told["resident"] - told["minor_bytes"] - sizes["host"].total()
    largest._shown = shown
    return largest


def _size(holder: Holder) -> int:
    return round(holder.total("bytes")[0])


def _variables(root: Holder) -> Iterator[Holder]:
    if root.latest.edge == FRAME or not (root.latest.library or root.latest.name in paths.KEPT_BY_THE_SHELL):
        yield from map(_narrowed, root.children.values())
    else:
        yield _narrowed(root)


def _narrowed(holder: Holder) -> Holder:
    """The deepest holder below this one that has nearly all of its bytes."""
    child = max(holder.children.values(), key=_size, default=None)
    if child and child.latest.edge not in AMONG_MANY and _size(child) >= _NEARLY_ALL * _size(holder):
        return _narrowed(child)
    return holder


def _row(holder: Holder, memory: str) -> Row:
    path = "".join(link.text for link in paths.path_of(holder, []))
    return Row(_size(holder), memory, path.strip(), paths.describe(holder.latest))
