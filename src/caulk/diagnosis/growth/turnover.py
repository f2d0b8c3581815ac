"""Tells growth from turnover, where the sampler came late.

Blocks from before an attach have no samples. As a full buffer replaces them with new ones, its line seems to grow,
while the memory outside all known blocks shrinks by as much.
"""

from caulk.diagnosis import thresholds
from caulk.diagnosis.growth.native_owners import not_in_live_blocks
from caulk.diagnosis.heap.sites import AllocationSites, subtract
from caulk.diagnosis.heap.tree import HolderTree
from caulk.diagnosis.trends.window import CensusWindow


def level_replacing_lines(window: CensusWindow, tree: HolderTree, sites: AllocationSites) -> None:
    """Gives each line whose new blocks only replace old ones its last size throughout."""
    trend = window.rise(_old_bytes_freed(window, tree, sites), thresholds.MIN_GROWER_BYTES)
    freed = left = trend.growth if trend else 0
    growths = {line: window.growth(series) for line, series in sites.unheld.items()}
    for line in sorted(growths, key=lambda line: -growths[line]):
        most = max(thresholds.TURNOVER_MARGIN * left, left + thresholds.TURNOVER_ERROR_SHARE * freed)
        if 0 < growths[line] <= most:
            left -= growths[line]
            sites.unheld[line] = [sites.unheld[line][-1]] * len(window.moments)


def _old_bytes_freed(window: CensusWindow, tree: HolderTree, sites: AllocationSites) -> list[float]:
    """The fall of the memory that is neither in a known block nor free. Free heap need not be resident."""
    unknown = window.changes(not_in_live_blocks(window, tree, sites))
    free = window.changes([census.malloc_free for census in window.moments])
    resident = window.changes([census.resident for census in window.moments])
    return subtract([min(more, max(most, 0)) for more, most in zip(free, resident, strict=True)], unknown)
