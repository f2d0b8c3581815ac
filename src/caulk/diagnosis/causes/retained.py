"""A reachable container grows without bound."""

import dataclasses
from collections.abc import Iterator, Sequence

from caulk import units
from caulk.diagnosis.growth import cures, library_advice, tables
from caulk.diagnosis.growth.buffers import as_one
from caulk.diagnosis.growth.component import HolderComponent
from caulk.diagnosis.growth.label import Label, label_holder
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.growth.storing import storing_in
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import add
from caulk.diagnosis.trends.fit import Series
from caulk.diagnosis.verdict import CLOSE_FIGURE, Cure
from caulk.record.census import ATTRIBUTE, DEFAULT, INSIDE, MODULE, UNNAMED, Node


def examine(data: ProcessData) -> Iterator[Label]:
    for grower in data.growers:
        if grower.trend.is_rising:
            label = label_holder(data, grower, "retained", _fix(data, grower), list(_evidence(data, grower)))
            is_figures = _is_pyplots_registry(grower)
            yield label.cured_by(Cure(CLOSE_FIGURE) if is_figures else cures.recycling(storing_in(data, grower)))


def _is_pyplots_registry(grower: HolderComponent) -> bool:
    return any(link.latest.name == "Gcf" for link in grower.holder.lineage)


def label_table(data: ProcessData, entries: Sequence[Label]) -> Label:
    """One label for the entries of a table that have grown alike. Their own fingerprints still accept it."""
    parts = [entry.holder for entry in entries if entry.holder]
    table = parts[0].holder.lineage[-2]
    whole = as_one(table, parts)
    whole = dataclasses.replace(whole, members=(table, *whole.members))
    label = label_holder(data, whole, "retained", _fix(data, whole), list(_evidence(data, whole)))
    finding = dataclasses.replace(label.finding, aliases=tuple(entry.finding.fingerprint for entry in entries))
    return dataclasses.replace(label, finding=finding, components=tuple(one for e in entries for one in e.components))


def _evidence(data: ProcessData, grower: HolderComponent) -> Iterator[str]:
    window, name, items = data.window, paths.variable(grower.holder), grower.holder.own("items")

    def ends(series: Series) -> tuple[float, float]:
        return series[window.start], series[-1]

    first, last = map(units.size, ends(grower.series))
    if grower.trend.swing:
        yield f"{name} shrinks again and again, but what stays in it each time went from {first} to {last}."
    elif entries := tables.growing_entries(window, grower.holder, grower.members):
        first, last = map(units.count, ends(add(*(entry.own("items") for entry in entries))))
        yield f"The entries of {name} went from {first} to {last} items in all, and no bound on them was found."
    elif window.change(items) > 0:
        first, last = map(units.count, ends(items))
        yield f"{name} went from {first} to {last} items, and no bound on it was found."
    else:
        yield f"{name}, with all that it refers to, went from {first} to {last}."
    opaque = max(grower.members, key=lambda member: member.latest.opaque).latest
    if grower.native_lines and opaque.opaque:
        yield f"It keeps {units.count(opaque.opaque)} {opaque.opaque_type} objects, and their C memory."
    if window.change(grower.figure("closed")) > 0:
        yield "Its envs or collectors have been closed, but closing does not free their memory."


def _fix(data: ProcessData, grower: HolderComponent) -> str:
    holder, below = grower.holder, [link.latest for link in data.below(grower)]
    parent, storing = holder.parent.latest if holder.parent else None, storing_in(data, grower)
    node, name = holder.latest, paths.variable(holder)
    kind = paths.short_type(node)
    if _is_pyplots_registry(grower):
        return (
            "pyplot keeps every figure until plt.close(figure). Even then it waits in a reference cycle, so it is best "
            "to make one figure and reuse it, with axes.clear()."
        )
    if advice := paths.KEPT_BY_THE_SHELL.get(holder.lineage[0].latest.name):
        return advice
    if node.name.endswith("_hooks") or (parent and parent.detail and node.edge == INSIDE and "Dict" in kind):
        return "A hook is registered again and again: register it once, or drop it with handle.remove() after use."
    if holder.lineage[0].latest.edge == UNNAMED and not storing.keeper:
        return _about_what_c_holds([node, *below])
    if storing.at_fault:
        return library_advice.for_a_librarys_holder(data.record.header, name, storing)
    if storing.keeper:
        return library_advice.for_what_is_handed_over(storing)
    if holder.lineage[0].latest.edge == MODULE and node.library:
        return (
            f"A library keeps this, in {holder.lineage[0].latest.name}. Look for its way to close, clear or bound what "
            "the line above makes, or try another version of it."
        )
    if grower.trend.swing:
        return f"Empty {name} altogether at the end of each round, or bound how much of it may stay."
    if tables.growing_entries(data.window, holder, grower.members):
        advice = f"Empty each entry of {name} once it has been used, or bound each with collections.deque(maxlen=...)."
    else:
        advice = _about_the_container(node, kind, name, parent)
    return " ".join(filter(None, (_about_the_items(below), advice)))


def _about_what_c_holds(way: list[Node]) -> str:
    held = next((node for node in way if node.edge == INSIDE), way[0])
    if paths.is_autograd_context(held):
        field = next((f"ctx.{node.name}" for node in way if node.edge == ATTRIBUTE), "An attribute of ctx")
        return (
            f"{field} keeps a tensor whose graph keeps ctx, a cycle through C++ that Python cannot collect. In "
            "forward(), use ctx.save_for_backward(tensor) in its place, and read ctx.saved_tensors in backward()."
        )
    objects = f"{paths.short_type(held)} objects".strip()
    return (
        f"Only C code refers to these {objects}. Unregister or close what they are passed to; "
        "if there is no way to, the extension leaks references, so try another version of it."
    )


def _about_the_items(below: list[Node]) -> str | None:
    kinds = [paths.short_type(node) for node in below]
    if "traceback" in kinds:
        return (
            "A kept exception keeps its traceback, and with it every local variable of its functions: keep str(error) "
            "instead."
        )
    if kinds and kinds[-1] == "jax.Array":
        return "These are device arrays: keep float(value) of the numbers that you need, and drop the rest."
    if kinds and kinds[-1] == "Tensor" and below[-1].detail.endswith(" ()"):
        return "Keep value.item(), not the tensor."
    return None


def _about_the_container(node: Node, kind: str, name: str, parent: Node | None) -> str:
    if node.edge == DEFAULT:
        return f"The default value of {name} is one object for all calls: make the default None, and drop it after use."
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
