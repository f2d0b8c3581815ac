"""Each process's holders as a tree, by size and by growth."""

from collections.abc import Iterable

from caulk.diagnosis import naming
from caulk.diagnosis.case import Case
from caulk.diagnosis.history import Branch, Holders
from caulk.diagnosis.holders import Holder, grow_forest
from caulk.diagnosis.verdict import Memory
from caulk.record.census import Census
from caulk.record.run import Process, Record


def holders_of_case(case: Case, kinds: set[str]) -> Holders:
    """`kinds` are those of the verdict's findings in this process."""
    culprits = {claim.grower.holder: claim.kind for claim in case.claims if claim.grower and claim.kind in kinds}
    roots = _branches(case.forest.roots, case.window.start, culprits)
    name = naming.process_name(case.window.process, case.scene.record)
    return Holders(name, case.memory, case.window.judged[-1].time, roots)


def holders_of_census(process: Process, record: Record, census: Census, memory: Memory) -> Holders:
    roots = _branches(grow_forest([census]).roots, None, {})
    return Holders(naming.process_name(process, record), memory, census.time, roots)


def _branches(holders: Iterable[Holder], start: int | None, culprits: dict[Holder, str]) -> tuple[Branch, ...]:
    branches = []
    for holder in holders:
        sizes = holder.total("bytes")
        size, growth = round(sizes[-1]), None if start is None else round(sizes[-1] - sizes[start])
        if size or growth or holder in culprits:
            children = _branches(holder.children.values(), start, culprits)
            what = naming.describe(holder.latest)
            branches.append(Branch(naming.text_of(holder), what, size, growth, culprits.get(holder), children))
    return tuple(sorted(branches, key=lambda branch: -branch.bytes))
