"""Each process's holders as a tree, by size and by growth."""

from collections.abc import Iterable

from caulk.diagnosis.charts.model import Branch, Holders
from caulk.diagnosis.growth.finding_builder import process_name
from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.tree import Holder, build_tree
from caulk.diagnosis.resolve.resolution import Resolution
from caulk.diagnosis.verdict import Memory
from caulk.record.census import Census
from caulk.record.run import Process, Record


def holders_of_process(resolution: Resolution, data: ProcessData, kinds: set[str]) -> Holders:
    """A judged process's holders, with the culprits marked of findings of those `kinds`."""
    stated = [label for label in resolution.of(data) if not label.is_silent]
    culprits = {
        paths.outermost(label.holder.holder): label.kind for label in stated if label.holder and label.kind in kinds
    }
    roots = _branches(data.tree.roots, data.window.start, culprits)
    name = process_name(data.process, data.record)
    return Holders(name, data.memory, data.window.judged[-1].time, roots)


def holders_of_census(process: Process, record: Record, census: Census, memory: Memory) -> Holders:
    roots = _branches(build_tree([census]).roots, None, {})
    return Holders(process_name(process, record), memory, census.time, roots)


def _branches(holders: Iterable[Holder], start: int | None, culprits: dict[Holder, str]) -> tuple[Branch, ...]:
    branches = []
    for holder in holders:
        sizes = holder.total("bytes")
        size, growth = round(sizes[-1]), None if start is None else round(sizes[-1] - sizes[start])
        if size or growth or holder in culprits:
            public = (child for child in holder.children.values() if not paths.is_internal(child))
            children = _branches(public, start, culprits)
            what = paths.describe(holder.latest)
            branches.append(Branch(paths.text_of(holder), what, size, growth, culprits.get(holder), children))
    return tuple(sorted(branches, key=lambda branch: -branch.bytes))
