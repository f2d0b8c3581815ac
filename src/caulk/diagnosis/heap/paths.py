"""Words for holders."""

from collections import Counter
from collections.abc import Sequence

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.trends.window import CensusWindow
from caulk.diagnosis.verdict import Link
from caulk.record import census
from caulk.record.census import Node

_FORMS = {
    census.MODULE: "{}",
    census.FRAME: "{}()",
    census.UNNAMED: "(held by C code or a running loop) ",
    census.GARBAGE: "(garbage) ",
    census.ATTRIBUTE: ".{}",
    census.LOCAL: " local {}",
    census.CLOSURE: " closure {}",
    census.DEFAULT: " default {}",
    census.KEY: '["{}"]',
    census.INDEX: "[{}]",
    census.ITEMS: "[*]",
    census.KEYS: ".keys()",
    census.INSIDE: "<{}>",
    census.OTHERS: ".*",
}
_NAMED = (census.ATTRIBUTE, census.LOCAL, census.CLOSURE, census.DEFAULT)
KEPT_BY_THE_SHELL = {
    census.OUTPUT_HISTORY: (
        "IPython keeps each cell's result, in Out and _. `%xdel _2` drops that of cell 2, and `%reset -f out` all "
        "but the last three. End a cell with `;` to keep none."
    ),
    census.LAST_TRACEBACK: (
        "The last error keeps the variables of the functions that it came through, for the debugger. A new error, "
        "such as 1/0, takes its place, and gc.collect() then frees them."
    ),
}


def short_type(node: Node) -> str:
    if node.type in ("type", "ABCMeta"):
        return "class"
    return node.type.rpartition(".")[2].replace("_lru_cache_wrapper", "lru_cache").replace("ArrayImpl", "jax.Array")


def step_text(edge: str, name: str) -> str:
    return _FORMS[edge].format(name.rpartition(".")[2] if edge == census.INSIDE else name)


def text_of(holder: Holder) -> str:
    node, parent = holder.latest, holder.parent
    if node.edge == census.MODULE and node.name == "__main__":
        return "" if holder.children else "the script's globals"
    if parent and not parent.parent and parent.latest.edge == census.MODULE and parent.latest.name == "__main__":
        return node.name
    separator = ": " if parent and node.edge == census.FRAME else ""
    return separator + step_text(node.edge, node.name)


def variable(holder: Holder) -> str:
    """What the user calls it: the path from the last name before any that is an object's private business."""
    lineage = holder.lineage
    start = 0
    for index, link in enumerate(lineage):
        if start and (link.latest.edge == census.INSIDE or link.latest.name.startswith("_")):
            break
        if link.latest.edge in _NAMED:
            start = index
    return lineage[start].latest.name + "".join(text_of(link) for link in lineage[start + 1 :]) or "it"


def heaviest_below(window: CensusWindow, holder: Holder, members: Sequence[Holder]) -> list[Holder]:
    """The path from a holder down to where most of its members' growth is."""
    weights: Counter[Holder] = Counter()
    for member in members:
        series = member.own("bytes")
        for link in member.lineage:
            weights[link] += round(max(window.change(series), 0) + thresholds.SIZE_TIE_BREAK_SHARE * series[-1])
    path: list[Holder] = []
    while child := max(holder.children.values(), key=weights.__getitem__, default=None):
        if weights[child] <= thresholds.MIN_CHILD_GROWTH_SHARE * weights[holder]:
            break
        path.append(holder := child)
    return path


def describe(node: Node) -> str:
    if node.detail and not node.items and node.type.endswith(("ndarray", "Tensor", "Parameter")):
        return f"{short_type(node)} {node.detail}"
    if node.items and node.objects == 1:
        return f"{short_type(node)}, {units.count(node.items)} items"
    return short_type(node)


def path_of(holder: Holder, below: list[Holder]) -> tuple[Link, ...]:
    """Links for display: the way to the holder, the holder, and what it holds."""
    lineage = holder.lineage
    way = "".join(map(text_of, lineage[:-1]))
    links = [
        Link(way + text_of(holder) or ("" if below else "the script's globals"), describe(holder.latest), culprit=True)
    ]
    if len(lineage) > 2:
        links = [Link(way, short_type(lineage[-2].latest)), Link(text_of(holder), links[0].remark, culprit=True)]
    if below:
        links.append(Link("".join(map(text_of, below)), describe(below[-1].latest)))
    return tuple(links)
