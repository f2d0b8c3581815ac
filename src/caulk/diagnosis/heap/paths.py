"""Words for holders."""

import dataclasses
import itertools
import math
import re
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
NAMED = (census.ATTRIBUTE, census.LOCAL, census.CLOSURE, census.DEFAULT)
_INNER_ENV = re.compile(r"(\w*_)?v?env")  # what a wrapper calls the env that it wraps
_LONGEST_CHAIN = 1  # of inner envs, that is shown in full
# The classes of caulk.rl that store data and refer to nothing of the user's.
_OWN_STORES = frozenset(
    "CompactArray CompactDeque CompactDictReplayBuffer CompactNStepReplayBuffer CompactReplayBuffer SB3ReplayBuffer "
    "TorchRLStorage".split()
)
_COLLECTORS_STORES = ("_tracks", "_plain")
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


def is_autograd_context(node: Node) -> bool:
    """Whether it is the `ctx` of a custom autograd function, whose class torch names after the function's."""
    return node.edge == census.INSIDE and node.type.endswith("Backward")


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


def is_internal(holder: Holder) -> bool:
    """Whether it is a private field of one of caulk.rl's buffers, or of its collector's storage."""
    node, owner = holder.latest, holder.parent
    if not owner or node.edge != census.ATTRIBUTE or not node.name.startswith("_"):
        return False
    if owner.latest.type == "Collector":
        return node.name in _COLLECTORS_STORES
    # Many classes are called ReplayBuffer. Only caulk's has a Store with Blocks in it.
    store = owner.children.get((census.ATTRIBUTE, "_store"))
    has_blocks = (
        store and store.latest.type == "Store" and any(part.latest.type == "Blocks" for part in store.children.values())
    )
    return owner.latest.type in _OWN_STORES or bool(has_blocks)


def outermost(holder: Holder) -> Holder:
    """The object of caulk.rl that the holder is inside, or else the holder itself."""
    return next((link.parent for link in holder.lineage if link.parent and is_internal(link)), holder)


def variable(holder: Holder) -> str:
    """What the user calls it: the path from the last name before any that is an object's private business."""
    lineage = holder.lineage
    start = 0
    for index, link in enumerate(lineage):
        if start and (link.latest.edge == census.INSIDE or link.latest.name.startswith("_")):
            break
        if link.latest.edge in NAMED:
            start = index
    return lineage[start].latest.name + "".join(text_of(link) for link in lineage[start + 1 :]) or "it"


def shape_of(node: Node) -> tuple[int, ...] | None:
    """The shape of the node's largest array. None if it has no array."""
    shape = re.search(r"\(([\d, ]*)\)$", node.detail)
    return tuple(map(int, re.findall(r"\d+", shape[1]))) if shape else None


def elements_in(node: Node) -> int | None:
    """How many numbers that array has."""
    return None if (shape := shape_of(node)) is None else math.prod(shape)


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
    if is_autograd_context(node):
        return f"the ctx of {short_type(node).removesuffix('Backward')}"
    if node.detail and not node.items and node.type.endswith(("ndarray", "Tensor", "Parameter")):
        return f"{short_type(node)} {node.detail}"
    if node.items and node.objects == 1:
        return f"{short_type(node)}, {units.count(node.items)} item{'' if node.items == 1 else 's'}"
    return short_type(node)


def path_of(holder: Holder, below: list[Holder]) -> tuple[Link, ...]:
    """Links for display: the way to the holder, the holder, and what it holds."""
    lineage = holder.lineage
    if len(lineage) > 2:
        links = [_link(lineage[:-1], short_type(lineage[-2].latest)), _link([holder], describe(holder.latest), True)]
    elif below or any(map(text_of, lineage)):
        links = [_link(lineage, describe(holder.latest), True)]
    else:
        links = [Link("the script's globals", describe(holder.latest), True)]
    return (*links, _link(below, describe(below[-1].latest))) if below else tuple(links)


def _link(steps: Sequence[Holder], remark: str, culprit: bool = False) -> Link:
    """The steps as one link. A chain of wrappers becomes the class of the last, as in `env<RecordVideo>`."""
    text = ""
    for is_chain, group in itertools.groupby(steps, _is_an_inner_env):
        chain = list(group)
        is_long = is_chain and len(chain) > _LONGEST_CHAIN
        text += f"<{short_type(chain[-1].latest)}>" if is_long else "".join(map(text_of, chain))
    in_full = "".join(map(text_of, steps))
    link = Link(text, remark, culprit, "" if text == in_full else in_full)
    inside = next((index for index, step in enumerate(steps) if is_internal(step)), None)
    if inside is None:
        return link
    outer_remark = short_type(outermost(steps[inside]).latest)
    return dataclasses.replace(link, outer_text=_link(steps[:inside], "").text, outer_remark=outer_remark)


def _is_an_inner_env(holder: Holder) -> bool:
    node, parent = holder.latest, holder.parent
    if node.edge != census.ATTRIBUTE or not parent or not _INNER_ENV.fullmatch(node.name):
        return False
    return bool(parent.latest.envs or parent.latest.closed or re.search("(?i)env", parent.latest.name)) and bool(
        parent.parent
    )
