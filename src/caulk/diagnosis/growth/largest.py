"""What holds most of a process's memory at one moment."""

from collections.abc import Callable, Iterator

from caulk.diagnosis.growth.process import ProcessData
from caulk.diagnosis.heap import paths
from caulk.diagnosis.heap.sites import NO_FRAMES
from caulk.diagnosis.heap.tree import Holder
from caulk.diagnosis.verdict import Holding, Link, Site, joined, shortened
from caulk.record.census import AMONG_MANY


def largest_holders(data: ProcessData, least: float, size: Callable[[Holder], float]) -> list[Holder]:
    """The deepest single objects that have `least` or more, largest first. `size` includes what is below."""

    def deepest(holder: Holder) -> Iterator[Holder]:
        single = (child for child in holder.children.values() if child.latest.objects == 1)
        parts = [child for child in single if child.latest.edge not in AMONG_MANY and size(child) >= least]
        if sum(map(size, parts)) < size(holder) / 2:
            yield holder
        else:
            yield from (found for part in parts for found in deepest(part))

    found = (holder for root in data.tree.roots if size(root) >= least for holder in deepest(root))
    return sorted(found, key=size, reverse=True)


def locate(
    data: ProcessData, holder: Holder, members: list[Holder] | None = None, by_size: bool = False
) -> tuple[Site | None, tuple[Link, ...]]:
    """The line behind a holder's growth, or with `by_size` behind most of what it has, and the path to it."""
    members = members or list(holder.subtree())
    line, stored_here = data.sites.blame(members, [], by_size) or (None, False)
    path = paths.path_of(holder, paths.heaviest_below(data.window, holder, members))
    return data.builder.site(line, "Stored" if stored_here else "Allocated"), path


def holdings_of(moment: ProcessData, least: float) -> list[Holding]:
    """The holders, and the lines with no holder, that have `least` or more, largest first."""
    process, found = moment.process, []
    for holder in largest_holders(moment, max(least, 1), lambda holder: holder.total("bytes")[0]):
        site, path = locate(moment, holder)
        found.append((holder.total("bytes")[0], path, site))
    unheld = [(series[0], line) for line, series in moment.sites.unheld.items() if line != NO_FRAMES]
    found += [(size, (), moment.builder.site(line)) for size, line in unheld if size >= max(least, 1)]
    holdings = [
        Holding(
            process.pid,
            process.name,
            round(size),
            joined(path) or None,
            site,
            moment.memory.name,
            joined(shortened(path)) or None,
        )
        for size, path, site in found
    ]
    return sorted(holdings, key=lambda holding: -holding.bytes)
