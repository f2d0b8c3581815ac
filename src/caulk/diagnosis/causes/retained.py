"""A reachable container grows without bound."""

from caulk import units
from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.growers import Grower
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap import paths
from caulk.record.census import DEFAULT, INSIDE, MODULE, Node


def examine(data: ProcessData) -> None:
    for grower in _with_side_effects(data):
        series = grower.series(data.sites)
        if not data.window.rise(series, 0):
            continue
        items = grower.holder.own("items")
        name = paths.variable(grower.holder)
        if data.window.change(items) > 0:
            first, last = units.count(items[data.window.start]), units.count(items[-1])
            evidence = [f"{name} went from {first} to {last} items, and no bound on it was found."]
        else:
            evidence = [
                f"What {name} reaches went from {units.size(series[data.window.start])} to {units.size(series[-1])}."
            ]
        if (
            grower.native_lines
            and (opaque := max(grower.members, key=lambda member: member.latest.opaque).latest).opaque
        ):
            evidence.append(f"It keeps {units.count(opaque.opaque)} {opaque.opaque_type} objects, and their C memory.")
        if data.window.change(grower.figure("closed")) > 0:
            evidence.append("Its envs or collectors have been closed, but closing does not free their memory.")
        data.label_grower(grower, "retained", _fix(grower, [holder.latest for holder in data.below(grower)]), evidence)


def _with_side_effects(data: ProcessData) -> list[Grower]:
    """Folds a small grower into a much larger one from the same line, such as an index or a cache of its objects."""
    mains: dict[object, Grower] = {}
    growths = {grower: data.window.growth(grower.series(data.sites)) for grower in data.growers}
    for grower in sorted(growths, key=growths.__getitem__, reverse=True):
        line = data.sites.blame(grower.members, grower.native_lines)
        main = mains.setdefault(line[0] if line else grower, grower)
        if main is not grower and growths[grower] < thresholds.MINOR_GROWER_SHARE * growths[main]:
            main.members += grower.members
            main.native_lines += grower.graph_lines + grower.native_lines
            data.growers.remove(grower)
    return list(data.growers)


def _fix(grower: Grower, below: list[Node]) -> str:
    holder = grower.holder
    node, name = holder.latest, paths.variable(holder)
    kind = paths.short_type(node)
    if any(link.latest.name == "Gcf" for link in holder.lineage):  # pyplot's registry
        return (
            "pyplot keeps every figure until plt.close(figure). Even then it waits in a reference cycle, so it is best "
            "to make one figure and reuse it, with axes.clear()."
        )
    if advice := paths.KEPT_BY_THE_SHELL.get(holder.lineage[0].latest.name):
        return advice
    if holder.lineage[0].latest.edge == MODULE and node.library:
        return (
            f"A library keeps this, in {holder.lineage[0].latest.name}. Look for its way to close, clear or bound what "
            "the line above makes, or try another version of it."
        )
    parent = holder.parent.latest if holder.parent else None
    return " ".join(filter(None, (_about_the_items(below), _about_the_container(node, kind, name, parent))))


def _about_the_items(below: list[Node]) -> str | None:
    kinds = [paths.short_type(node) for node in below]
    if "traceback" in kinds:
        return "A kept exception keeps its traceback, and with it every local of its frames: keep str(error) instead."
    if kinds and kinds[-1] == "jax.Array":
        return "These are device arrays: keep float(value) of the numbers that you need, and drop the rest."
    if kinds and kinds[-1] == "Tensor" and below[-1].detail.endswith(" ()"):
        return "Keep value.item(), not the tensor."
    return None


def _about_the_container(node: Node, kind: str, name: str, parent: Node | None) -> str:
    if node.edge == DEFAULT:
        return f"The default value of {name} is one object for all calls: make the default None, and drop it after use."
    if node.name.endswith("_hooks") or (parent and parent.detail and node.edge == INSIDE and "Dict" in kind):
        return "A hook is registered again and again: register it once, or drop it with handle.remove() after use."
    if kind in ("StringIO", "BytesIO") or (parent and parent.type.endswith("BytesIO")):
        return (
            f"All that is written to {name} stays in memory: write to a file, or drop it with truncate(0) and seek(0)."
        )
    if kind == "lru_cache":
        return f"Bound the cache of {name}: lru_cache(maxsize=...) with a number."
    if parent and "Queue" in parent.type:
        return "More is put into this queue than is taken out: read it, or bound it with maxsize=... and drop the rest."
    if kind == "deque":
        return f"Bound {name} with maxlen=..., or take out what has been used."
    if kind == "list":
        return f"Write the items of {name} out and drop them, or bound it with collections.deque(maxlen=...)."
    if "dict" in kind.lower() or kind in ("set", "Counter"):
        return f"Drop each entry of {name} when it is done with (pop or del), or bound it by evicting the oldest."
    if kind in ("ndarray", "Tensor", "jax.Array", "str", "bytes", "bytearray"):
        return f"{name} is made larger each time: bound it to the recent part ({name}[-n:]), or write the rest out."
    return f"Everything that {name} links to stays alive: drop the links to old objects, or bound how many are kept."
